"""The reader of polynomial patches, which the default solve wrote in format 3.

u(x) = Σ_j w_j(x) u_j(x). The windows w_j are linear in each cell. Each u_j is a sum of products of Chebyshev
polynomials in its patch's own affine coordinates, or in a rough place a polynomial of the field's element in
each cell.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.elements import Lagrange, chebyshev
from jaxprec.elements.polynomials import Polynomials
from jaxprec.functions import Loader, OnMesh, Places, shifted
from jaxprec.linalg.matrices import is_traced
from jaxprec.mesh import Mesh
from jaxprec.mesh.cell_tree import CellTree
from jaxprec.mesh.locate import nearest
from jaxprec.typing import Arrays, Header, Numbers, PyTree

POINTS_AT_ONCE = 2**8


@dataclass(frozen=True, eq=False)
class Patches(OnMesh):
    """A stored function of patches. It keeps its file's `header` and `arrays`, and writes them unchanged."""

    kind = "local"
    header: Header
    arrays: Arrays
    domain: Mesh

    @property
    def levels(self) -> int:  # type: ignore[override]
        return int(self.arrays["levels"].max()) + 1

    @property
    def size(self) -> int:
        return self.arrays["heads"].size

    @property
    def mesh(self) -> Mesh:
        return self.domain

    @property
    def raised_by(self) -> int:
        """The degrees that the patches' accuracy is about worth."""
        return 3

    def on(self, mesh: Mesh) -> Self:
        return replace(self, domain=mesh)

    def at_levels(self, points: Numbers, levels: Numbers, shift: Numbers | float) -> jax.Array:
        if is_traced(points):
            return _values(jax.tree.map(np.copy, self._tables), points + shift, None, levels)
        return shifted(self._jets(np.asarray(points, float), np.asarray(levels), None), shift)

    def jets(self, points: np.ndarray, levels: np.ndarray, places: Places | None = None) -> np.ndarray:
        return self._jets(points, np.broadcast_to(levels, (len(points), len(levels))), places)

    def at_dofs(self, points: np.ndarray, node: np.ndarray, component: np.ndarray) -> np.ndarray:
        return self.jets(points, np.arange(self.levels))[node, :, component, 0].T

    def to_arrays(self) -> tuple[Header, Arrays]:
        return self.header, self.arrays

    @classmethod
    def from_arrays(cls, header: Header, arrays: Arrays, loader: Loader) -> Patches:
        return cls(header, arrays, loader.interpolant.mesh)

    def _jets(self, points: np.ndarray, levels: np.ndarray, places: Places | None) -> np.ndarray:
        cells = (places or nearest(self.mesh, np.nan_to_num(points)))[0]
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            return np.array(_jets(self._tables, points, cells, levels))

    @cached_property
    def _tables(self) -> tuple[CellTree, Polynomials, list[_Table]]:
        cell = self.mesh.reference_cell
        kinds = zip(self.header["degrees"], self.header["lobatto"], strict=True)
        elements = [Lagrange(cell, degree, lobatto=lobatto) for degree, lobatto in kinds]
        tables = [_Table.of(self, k, element) for k, element in enumerate(elements)]
        return CellTree.of(self.mesh.geometry, self.mesh.element), Polynomials.of(Lagrange(cell, 1)), tables


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Table:
    """One field's patches, listed by cell. An entry is one patch in one cell."""

    starts: Numbers  # (m + 1,) of each cell's entries
    patches: Numbers  # (entries,)
    windows: Numbers  # (entries, v) at the cell's corners
    skips: Numbers  # (entries,) the rows of a rough patch before this cell's; -1 if the patch is smooth
    centres: Numbers  # (patches, d)
    axes: Numbers  # (patches, d, d)
    rows: Numbers  # (patches, K) of each feature among the patch's coefficients; -1 for none
    offsets: Numbers  # (levels, patches) of those coefficients; -1 for none
    coefficients: Numbers  # (rows, components)
    element: Polynomials
    degree: int = field(metadata={"static": True})
    most: int = field(metadata={"static": True})  # entries of a cell

    @classmethod
    def of(cls, function: Patches, which: int, element: Lagrange) -> _Table:
        arrays = function.arrays
        chosen = np.flatnonzero(arrays["field"] == which)
        shapes = arrays["shapes"]  # of each patch's coefficients: (levels, rows, components)
        _, cell_counts, _, feature_counts = arrays["lengths"].T

        def of_patches(name: str, lengths: np.ndarray) -> list[np.ndarray]:
            parts = np.split(arrays[name], lengths.cumsum())
            return [parts[k] for k in chosen]

        nodes, dim = element.nodes.shape
        degrees = of_patches("degrees", feature_counts)
        degree = int(max(dim * element.degree, *(patch.sum(axis=1).max(initial=0) for patch in degrees)))
        columns = {tuple(n): k for k, n in enumerate(chebyshev.exponents(dim, degree).tolist())}
        rows = np.full((len(chosen), len(columns)), -1, np.int32)
        for row, exponents in zip(rows, degrees, strict=True):
            features = [columns[tuple(n)] for n in exponents.tolist()] or list(range(nodes))
            row[features] = np.arange(len(features))

        offsets = np.full((function.levels, len(chosen)), -1, np.int32)
        start = 0
        for k, levels in enumerate(of_patches("levels", shapes[:, 0])):
            count = shapes[chosen[k], 1]
            offsets[levels, k] = start + count * np.arange(len(levels))
            start += count * len(levels)
        coefficients = np.concatenate(of_patches("heads", shapes.prod(axis=1))).reshape(start, -1)

        cells = np.concatenate(of_patches("cells", cell_counts))
        order = np.argsort(cells, kind="stable")
        counts = np.bincount(cells, minlength=len(function.mesh.cells))
        skips = [
            np.full(count, -1) if len(exponents) else nodes * np.arange(count)
            for count, exponents in zip(cell_counts[chosen], degrees, strict=True)
        ]
        return cls(
            np.r_[0, np.cumsum(counts)],
            np.arange(len(chosen)).repeat(cell_counts[chosen])[order],
            np.concatenate(of_patches("window", cell_counts))[order],
            np.concatenate(skips)[order],
            arrays["centre"][chosen],
            arrays["axes"][chosen],
            rows,
            offsets,
            coefficients,
            Polynomials.of(element),
            degree,
            int(counts.max()),
        )

    def __call__(self, levels: PyTree, cell: PyTree, shares: PyTree, xi: PyTree, x: PyTree) -> jax.Array:
        """The field (l, components) at one point, where the cell's corners have these `shares`."""
        entries = self.starts[cell] + jnp.arange(self.most)
        is_entry = entries < self.starts[cell + 1]
        entries = jnp.minimum(entries, self.starts[cell + 1] - 1)
        patches, skips = self.patches[entries], self.skips[entries]
        z = ((x - self.centres[patches])[..., None] * self.axes[patches]).sum(axis=1)
        smooth = chebyshev.features(z.T, chebyshev.exponents(len(x), self.degree)).T
        basis = self.element(xi)
        rough = jnp.pad(basis, (0, smooth.shape[1] - len(basis)))
        windows = is_entry * (self.windows[entries] * shares).sum(axis=1)
        features = jnp.where(skips[:, None] < 0, smooth, rough) * windows[:, None]
        offsets = self.offsets[levels[:, None], patches][..., None]
        rows = self.rows[patches]
        coefficients = self.coefficients[jnp.maximum(offsets + jnp.maximum(skips, 0)[:, None] + rows, 0)]
        features = jnp.where((offsets >= 0) & (rows >= 0), features, 0)
        return (features[..., None] * coefficients).sum(axis=(1, 2))


def _value(tables: PyTree, x: jax.Array, cell: jax.Array | None, levels: jax.Array) -> jax.Array:
    tree, linear, fields = tables
    cell, xi, x = tree(x, cell)
    return jnp.concatenate([table(levels, cell, linear(xi), xi, x) for table in fields], axis=-1)


def _jet(tables: PyTree, x: jax.Array, cell: jax.Array, levels: jax.Array) -> jax.Array:
    value = partial(_value, tables, cell=cell, levels=levels)
    return jnp.dstack([value(x), jax.jacfwd(value)(x)])


@jax.jit
def _values(tables: PyTree, *rows: PyTree) -> jax.Array:
    return jax.lax.map(lambda row: _value(tables, *row), rows, batch_size=POINTS_AT_ONCE)


@jax.jit
def _jets(tables: PyTree, *rows: PyTree) -> jax.Array:
    return jax.lax.map(lambda row: _jet(tables, *row), rows, batch_size=POINTS_AT_ONCE)
