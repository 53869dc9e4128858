"""A partition of unity over polynomials, one for each patch of a mesh."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from jaxprec.elements import Element, Lagrange, chebyshev
from jaxprec.mesh import Mesh
from jaxprec.mesh.cell_tree import CellTree, Polynomials
from jaxprec.nets.model import Scaling
from jaxprec.typing import Numbers


@dataclass(frozen=True, eq=False)
class LocalBasis:
    """One patch's polynomial without its coefficients.

    Attributes:
        field: which of the solution's fields it is a part of.
        style: with its own `vertices`, what the fit knows the patch by.
        cells: where its window is not zero, ascending, (k,).
        window: its values at their corners, (k, v).
        centre: with `axes`, its own coordinates: z = (x − centre) @ axes.
        degrees: of its features, the products of Chebyshev polynomials of z, (K, d). If there are none, each
            cell has a polynomial of its own, in the basis of the field's element.
    """

    field: int
    style: int
    vertices: np.ndarray
    cells: np.ndarray
    window: np.ndarray
    centre: np.ndarray
    axes: np.ndarray
    degrees: np.ndarray


Heads = Mapping[LocalBasis, np.ndarray]
"""The coefficients of the patches that make one function, each (features, components of its field)."""


class PolynomialPatches(nnx.Module):
    """u(x) = Σ_j w_j(x) u_j(x), from a scaled point (d,) to the scaled components. `sol.net` is one.

    The windows w_j are linear in each cell and sum to one. Each u_j is a sum of products of Chebyshev
    polynomials in affine coordinates. Their coefficients, the heads, are the `nnx.Param`s, one a field.

    Args:
        mesh: on which the patches lie.
        elements: of each field.
        levels: the heads of each time level.
        inputs: from the scaled point to the mesh's.
        outputs: from the scaled components to the heads'.
    """

    def __init__(
        self,
        mesh: Mesh,
        elements: Sequence[Element],
        levels: Sequence[Heads],
        inputs: Scaling,
        outputs: Scaling,
    ) -> None:
        tables, heads, start = [], [], 0
        for k, element in enumerate(elements):
            own = [{basis: head for basis, head in level.items() if basis.field == k} for level in levels]
            tables.append(_Table.of(len(mesh.cells), element, own, inputs))
            columns = np.s_[start : (start := start + next(iter(own[0].values())).shape[1])]
            parts = [_centred(*item, outputs.offset[columns]) for level in own for item in level.items()]
            heads.append(nnx.Param(np.concatenate(parts) / outputs.factor[columns]))
        tree = CellTree.of(inputs.undo(mesh.geometry), mesh.element)
        fixed, self.structure = jax.tree.flatten(
            (tree, Polynomials.of(Lagrange(mesh.reference_cell, 1)), tables)
        )
        self.structure = nnx.static(self.structure)
        self.heads, self.fixed = nnx.List(heads), nnx.List(nnx.Variable(np.array(x)) for x in fixed)

    def __call__(self, x: jax.Array, levels: Numbers | int = -1) -> jax.Array:
        """(components,), or for several `levels` (n,), (n, components)."""
        arrays = [jnp.asarray(variable.get_value()) for variable in self.fixed]
        tree, linear, tables = jax.tree.unflatten(self.structure, arrays)
        cell, xi, x = tree(jnp.asarray(x))
        parts = zip(tables, self.heads, strict=True)
        return jnp.concatenate(
            [
                table(jnp.asarray(heads.get_value()), levels, cell, linear(xi), xi, x)
                for table, heads in parts
            ],
            -1,
        )


def _centred(basis: LocalBasis, head: np.ndarray, offset: np.ndarray) -> np.ndarray:
    return np.r_[head[:1] - offset, head[1:]] if len(basis.degrees) else head - offset


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Table:
    """One field's patches, listed by cell."""

    starts: Numbers  # (m + 1,) of each cell's entries
    patches: Numbers  # (entries,)
    windows: Numbers  # (entries, v)
    skips: Numbers  # (entries,) the rows of a head before this cell's; -1 if the patch is smooth
    centres: Numbers  # (patches, d)
    axes: Numbers  # (patches, d, d)
    rows: Numbers  # (patches, K) of each feature in the head; -1 for none
    offsets: Numbers  # (levels, patches) of each head; -1 for none
    element: Polynomials
    degree: int = field(metadata={"static": True})
    most: int = field(metadata={"static": True})  # entries of a cell

    @classmethod
    def of(cls, count: int, element: Element, levels: Sequence[Heads], inputs: Scaling) -> _Table:
        bases = {basis: k for k, basis in enumerate(dict.fromkeys(b for level in levels for b in level))}
        nodes, dim = element.nodes.shape
        degree = int(max(dim * element.degree, *(b.degrees.sum(axis=1).max(initial=0) for b in bases)))
        places = {tuple(n): k for k, n in enumerate(chebyshev.exponents(dim, degree).tolist())}
        rows, offsets, size = (
            np.full((len(bases), len(places)), -1),
            np.full((len(levels), len(bases)), -1),
            0,
        )
        for basis, k in bases.items():
            own = [places[tuple(n)] for n in basis.degrees.tolist()] or list(range(nodes))
            rows[k, own] = np.arange(len(own))
        for row, level in zip(offsets, levels, strict=True):
            for basis, head in level.items():
                row[bases[basis]], size = size, size + len(head)
        cells = np.concatenate([b.cells for b in bases])
        order, counts = np.argsort(cells, kind="stable"), np.bincount(cells, minlength=count)
        skips = [
            np.full(len(b.cells), -1) if len(b.degrees) else nodes * np.arange(len(b.cells)) for b in bases
        ]
        return cls(
            np.asarray(np.r_[0, np.cumsum(counts)], np.int32),
            np.asarray(np.repeat(range(len(bases)), [len(b.cells) for b in bases])[order], np.int32),
            np.concatenate([b.window for b in bases])[order],
            np.asarray(np.concatenate(skips)[order], np.int32),
            inputs.undo(np.stack([b.centre for b in bases])),
            inputs.factor[:, None] * np.stack([b.axes for b in bases]),
            np.asarray(rows, np.int32),
            np.asarray(offsets, np.int32),
            Polynomials.of(element),
            degree,
            int(counts.max()),
        )

    def __call__(
        self,
        heads: jax.Array,
        levels: Numbers | int,
        cell: jax.Array,
        shares: jax.Array,
        xi: jax.Array,
        x: jax.Array,
    ) -> jax.Array:
        entries = self.starts[cell] + jnp.arange(self.most)
        is_entry, entries = entries < self.starts[cell + 1], jnp.minimum(entries, self.starts[cell + 1] - 1)
        patches, skips = self.patches[entries], self.skips[entries]
        z = ((x - self.centres[patches])[..., None] * self.axes[patches]).sum(axis=1)
        smooth, own = chebyshev.features(z.T, chebyshev.exponents(len(x), self.degree)).T, self.element(xi)
        features = jnp.where(skips[:, None] < 0, smooth, jnp.pad(own, (0, smooth.shape[1] - len(own))))
        features *= (is_entry * (self.windows[entries] * shares).sum(axis=1))[:, None]
        offsets, rows = self.offsets[jnp.asarray(levels)[..., None], patches][..., None], self.rows[patches]
        weights = heads[jnp.maximum(offsets + jnp.maximum(skips, 0)[:, None] + rows, 0)]
        return (jnp.where((offsets >= 0) & (rows >= 0), features, 0)[..., None] * weights).sum(axis=(-3, -2))
