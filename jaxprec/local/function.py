"""Fitted polynomial patches as a solution's function: evaluating and storing them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from jaxprec.elements import Element, Lagrange, chebyshev
from jaxprec.errors import InputError
from jaxprec.functions import FieldFunction, Loader, Places, moved
from jaxprec.linalg.matrices import is_traced
from jaxprec.mesh import Mesh
from jaxprec.mesh.cell_tree import REACH, gauge
from jaxprec.mesh.locate import nearest
from jaxprec.nets import Scaling
from jaxprec.nets.local import Heads, LocalBasis, PolynomialPatches
from jaxprec.typing import Arrays, Header, Numbers, PyTree

POINTS_AT_ONCE = 2**16
TRACED_AT_ONCE = 2**10
PLAIN, RAGGED = (
    ("field", "style", "centre", "axes"),
    ("vertices", "cells", "window", "degrees"),
)  # of a LocalBasis


@dataclass(frozen=True, eq=False)
class LocalFunction(FieldFunction):
    """It runs on the host in float64, with nothing to compile. Traced points go to the Flax module.

    Attributes:
        mesh: on which the patches lie.
        elements: of each field.
        heads: of each time level.
    """

    kind = "local"
    mesh: Mesh
    elements: Sequence[Element]
    heads: Sequence[Heads]
    _modules: dict[np.dtype, tuple[nnx.GraphDef, nnx.State]] = field(default_factory=dict, init=False)

    @property
    def levels(self) -> int:  # type: ignore[override]
        return len(self.heads)

    @property
    def size(self) -> int:
        return sum(head.size for level in self.heads for head in level.values())

    @property
    def net(self) -> PolynomialPatches:
        graph, state = self._module()
        return nnx.merge(graph, jax.tree.map(jnp.asarray, state), copy=True)

    def level(self, k: int) -> LocalFunction:
        return self if self.levels == 1 else replace(self, heads=[self.heads[k]])

    @classmethod
    def stack(cls, segments: Sequence[LocalFunction]) -> LocalFunction:
        known: dict[tuple[int, int, bytes], LocalBasis] = {}  # those from a checkpoint come again and again

        def shared(basis: LocalBasis) -> LocalBasis:
            return known.setdefault((basis.field, basis.style, basis.vertices.tobytes()), basis)

        levels = [level for segment in segments for level in segment.heads]
        return replace(segments[0], heads=[{shared(b): head for b, head in own.items()} for own in levels])

    def __call__(self, points: Numbers, shift: Numbers | float = 0.0) -> jax.Array:
        level = np.full((len(points), 1), self.levels - 1)
        if is_traced(points):
            return self._traced(points, shift, level)[:, 0]
        return moved(self._jets(np.asarray(points, float), level, is_traced(shift))[:, 0], shift)

    def every_level(self, points: Numbers, shift: Numbers) -> jax.Array:
        """The values (n, levels, components)."""
        levels = np.tile(np.arange(self.levels), (len(points), 1))
        if is_traced(points):
            return self._traced(points, shift, levels)
        return moved(self._jets(np.asarray(points, float), levels, is_traced(shift)), shift)

    def combined(self, factors: np.ndarray) -> LocalFunction:
        """A level for each row of `factors`: the sum of these levels times it."""
        sums = {b: np.tensordot(factors[:, own], heads, 1) for b, (own, heads) in self._by_basis.items()}
        return replace(self, heads=[{b: own[k] for b, own in sums.items()} for k in range(len(factors))])

    def mixed(self, points: Numbers, shift: Numbers, factors: Numbers) -> jax.Array:
        """The values of one `combined` level, whose `factors` may be traced if all have the same patches."""
        if not is_traced((points, factors)):
            return self.combined(np.asarray(factors)[None])(points, shift)
        if not is_traced(points):  # so that compiled code is left with one product
            return jnp.einsum("nrc,r->nc", self.every_level(points, shift), factors, precision="highest")
        heads, fixed = nnx.split_state(self._module()[1], nnx.Param, ...)
        heads = jax.tree.map(
            lambda w: jnp.tensordot(factors, w.reshape(self.levels, -1, w.shape[1]), 1, precision="highest"),
            heads,
        )
        values = self._traced(points, shift, np.zeros(len(points), int), nnx.merge_state(heads, fixed))
        return values + self._scalings[1].offset.copy() * (factors.sum() - 1)

    def between(self, points: Numbers, step: Numbers, share: Numbers, shift: Numbers) -> jax.Array:
        levels = step[:, None] + np.arange(2)
        if is_traced(points):
            before, after = self._traced(points, shift, levels).swapaxes(0, 1)
            return before + share[:, None] * (after - before)
        jets = self._jets(np.asarray(points, float), np.asarray(levels), is_traced(shift))
        return moved(jets[:, 0], shift) + share[:, None] * moved(jets[:, 1] - jets[:, 0], shift)

    def at_dofs(self, points: np.ndarray, node: np.ndarray, component: np.ndarray) -> np.ndarray:
        levels = np.broadcast_to(np.arange(self.levels), (len(points), self.levels))
        return self._jets(points, levels, False)[node, :, component, 0].T

    def jets(self, points: np.ndarray, levels: np.ndarray, places: Places | None = None) -> np.ndarray:
        return self._jets(points, np.broadcast_to(levels, (len(points), len(levels))), True, places)

    def to_arrays(self) -> tuple[Header, Arrays]:
        elements = [element for element in self.elements if type(element) is Lagrange]
        if len(elements) < len(self.elements):
            raise InputError("Only a solution on Lagrange elements can be stored.")
        bases = list(self._by_basis)
        arrays = {name: np.concatenate([getattr(b, name) for b in bases]) for name in RAGGED}
        arrays |= {name: np.array([getattr(b, name) for b in bases]) for name in PLAIN}
        arrays["lengths"] = np.array([[len(getattr(b, name)) for name in RAGGED] for b in bases])
        arrays["shapes"] = np.array([heads.shape for _, heads in self._by_basis.values()])
        arrays["levels"] = np.concatenate([levels for levels, _ in self._by_basis.values()])
        arrays["heads"] = np.concatenate([heads.ravel() for _, heads in self._by_basis.values()])
        return {"degrees": [e.degree for e in elements], "lobatto": [e.lobatto for e in elements]}, arrays

    @classmethod
    def from_arrays(cls, header: Header, arrays: Arrays, loader: Loader) -> LocalFunction:
        mesh, shapes = loader.interpolant.mesh, arrays["shapes"]
        parts: dict[str, list[PyTree]] = {
            n: np.split(arrays[n], ends)
            for n, ends in zip(RAGGED, arrays["lengths"].cumsum(0).T, strict=True)
        }
        parts |= {name: list(arrays[name]) for name in PLAIN}
        levels = np.split(arrays["levels"], shapes[:, 0].cumsum())
        weights = np.split(arrays["heads"], shapes.prod(axis=1).cumsum())
        heads: list[dict[LocalBasis, np.ndarray]] = [{} for _ in range(arrays["levels"].max() + 1)]
        for k, shape in enumerate(shapes):
            basis = LocalBasis(*(parts[f.name][k] for f in fields(LocalBasis)))
            for level, head in zip(levels[k], weights[k].reshape(shape), strict=True):
                heads[level][basis] = head
        kinds = zip(header["degrees"], header["lobatto"], strict=True)
        return cls(mesh, [Lagrange(mesh.reference_cell, k, lobatto=lobatto) for k, lobatto in kinds], heads)

    @cached_property
    def _by_basis(self) -> dict[LocalBasis, tuple[np.ndarray, np.ndarray]]:
        """The levels (n,) that have each patch, and its coefficients there (n, features, components)."""
        levels: dict[LocalBasis, list[int]] = {}
        for k, level in enumerate(self.heads):
            for basis in level:
                levels.setdefault(basis, []).append(k)
        return {b: (np.array(own), np.stack([self.heads[k][b] for k in own])) for b, own in levels.items()}

    @cached_property
    def _columns(self) -> np.ndarray:
        """Where each field's components start, and where the last ends."""
        sizes = {basis.field: head.shape[1] for basis, head in self.heads[0].items()}
        return np.cumsum([0, *(sizes[k] for k in range(len(sizes)))])

    def _jets(
        self, points: np.ndarray, levels: np.ndarray, has_gradient: bool, places: Places | None = None
    ) -> np.ndarray:
        """At some `levels` (n, l) of each point, the value and any gradient, (n, l, components, 1 + d)."""
        jets = np.full((*levels.shape, self._columns[-1], 1 + has_gradient * self.mesh.dim), np.nan)
        finite = np.flatnonzero(np.isfinite(points).all(axis=1))
        if len(finite):
            cells, xi = places or nearest(self.mesh, points[finite])
            for part in np.array_split(np.argsort(cells), 1 + len(finite) // POINTS_AT_ONCE):
                own = finite[part]
                jets[own] = self._blend(points[own], cells[part], xi[part], levels[own], jets.shape[-1])
        return jets

    def _blend(
        self, x: np.ndarray, cells: np.ndarray, xi: np.ndarray, levels: np.ndarray, order: int
    ) -> np.ndarray:
        """For points in ascending `cells`. A jet has `order` entries."""
        mesh, (centre, normals) = self.mesh, gauge(self.mesh.reference_cell)
        excess = np.maximum(1, ((xi - centre) @ normals.T).max(axis=1, keepdims=True) / REACH)
        xi = centre + (xi - centre) / excess
        shares, gradients = mesh.element.tabulate(xi)
        x = np.where(excess > 1, np.einsum("pn,pni->pi", shares, mesh.geometry[cells]), x)
        inverse = (
            np.linalg.inv(np.einsum("pnj,pni->pij", gradients, mesh.geometry[cells])) if order > 1 else None
        )

        def tabulated(element: Element) -> np.ndarray:
            values, gradients = element.tabulate(xi)
            return values[..., None] if inverse is None else np.dstack([values, gradients @ inverse])

        linear, total = (
            tabulated(Lagrange(mesh.reference_cell, 1)),
            np.zeros((*levels.shape, self._columns[-1], order)),
        )
        for basis, (own, heads) in self._by_basis.items():
            first, last = np.searchsorted(cells, basis.cells), np.searchsorted(cells, basis.cells, "right")
            if not len(place := np.repeat(np.arange(len(first)), last - first)):
                continue
            rows = np.arange(len(place)) + (last - np.cumsum(last - first))[place]
            if len(basis.degrees):
                features = np.asarray(
                    chebyshev.features(((x[rows] - basis.centre) @ basis.axes).T, basis.degrees)
                )
                table = (chebyshev.jets(basis.degrees, basis.axes)[:order].swapaxes(1, 2) @ features).T
            else:
                table = tabulated(self.elements[basis.field])[rows]
            window, part = (
                np.einsum("pv,pvj->pj", basis.window[place], linear[rows]),
                np.s_[self._columns[basis.field] : self._columns[basis.field + 1]],
            )
            for column, wanted in enumerate(levels[rows].T):
                if not len(
                    has := np.flatnonzero(
                        own[(which := np.searchsorted(own, wanted).clip(max=len(own) - 1))] == wanted
                    )
                ):
                    continue
                if len(basis.degrees):
                    weights = heads[which[has[0]]] if np.ptp(which[has]) == 0 else heads[which[has]]
                else:
                    weights = heads.reshape(len(own), len(basis.cells), -1, heads.shape[-1])[
                        which[has], place[has]
                    ]
                jet = weights.swapaxes(-1, -2) @ table[has]
                blended = window[has, None, :1] * jet
                blended[..., 1:] += window[has, None, 1:] * jet[..., :1]
                total[rows[has], column, part] += blended
        return total

    @cached_property
    def _scalings(self) -> tuple[Scaling, Scaling]:
        """Those that a network has: the bounding box, and each component's mean and its field's spread."""
        x = self.mesh.points[:: 1 + len(self.mesh.points) // 2000]
        values = self._jets(x, np.full((len(x), 1), self.levels - 1), False)[:, 0, :, 0]
        spreads = np.sqrt(
            np.add.reduceat(values.var(axis=0), self._columns[:-1]) / (sizes := np.diff(self._columns))
        )
        return Scaling.onto(self.mesh.points), Scaling(
            values.mean(axis=0), np.where(spreads, spreads, 1).repeat(sizes)
        )

    def _module(self) -> tuple[nnx.GraphDef, nnx.State]:
        if (dtype := jnp.result_type(float)) not in self._modules:  # JAX remembers an array's precision
            self._modules[dtype] = nnx.split(
                PolynomialPatches(self.mesh, self.elements, self.heads, *self._scalings)
            )
        return self._modules[dtype]

    def _traced(
        self, points: Numbers, shift: Numbers | float, levels: Numbers, state: PyTree = None
    ) -> jax.Array:
        inputs, outputs = (Scaling(s.offset.copy(), s.factor.copy()) for s in self._scalings)
        (graph, own), x = self._module(), inputs.undo(points) + shift / inputs.factor
        return outputs.apply(_evaluate(graph, own if state is None else state, x, levels))


@partial(jax.jit, static_argnums=0)
def _evaluate(graph: nnx.GraphDef, state: PyTree, points: jax.Array, levels: jax.Array) -> jax.Array:
    return jax.lax.map(lambda row: nnx.merge(graph, state)(*row), (points, levels), batch_size=TRACED_AT_ONCE)
