"""The discrete solution between its nodes, in JAX. It is differentiable in the values, points and shape."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec import fdm
from jaxprec.errors import InputError
from jaxprec.fdm.layout import by_node
from jaxprec.functions import bracket
from jaxprec.functions.composed import SLACK
from jaxprec.implicit.model import Model, Parts, placed
from jaxprec.linalg.matrices import is_traced
from jaxprec.mapping import with_cofactors
from jaxprec.mesh.cell_tree import CellTree, Polynomials
from jaxprec.mesh.locate import REACH
from jaxprec.solution import timeline
from jaxprec.system.field import Values
from jaxprec.typing import Numbers, Points, PyTree

Stencils = Sequence[tuple[Numbers, Numbers]]
"""For each component, the unknowns (..., k) that make its jet at a point, and their shares (..., k, j)."""

ROUNDING = 1e-5  # how far outside a grid, relative to its extent, a point in float32 may lie


class Sampler:
    """What all the results of one `differentiable` share, with its compiled code."""

    def __init__(self, model: Model, times: np.ndarray | None) -> None:
        self.model, self.dofs, self.times = model, model.system.dofs, times
        self.cache: dict[object, PyTree] = {}
        self._found, self._moved = jax.jit(self._find), jax.jit(self._move)

    def points(self, changes: Values) -> jax.Array:
        if self.model.system.geometry is None:
            return placed(self.dofs.points)
        return self._moved(self.model.parts, changes)

    def jets(self, values: jax.Array, changes: Values, points: Points, has_slopes: bool) -> jax.Array:
        """(n, components, j): the value, and if it `has_slopes` the derivatives in space and in any time."""
        x, dim = (jnp if is_traced(points) else np).array(points, float), self.dofs.dim
        width = dim + (self.times is not None)
        if x.ndim not in (1, 2) or x.shape[-1] != width:
            last = "" if self.times is None else " Time is the last column."
            raise InputError(
                f"Expected points of shape (n, {width}), or one of shape ({width},), not {x.shape}.{last}"
            )
        if isinstance(x, np.ndarray) and not np.isfinite(x).all():
            raise InputError("The points must be finite.")
        rows, interpolant = x.reshape(-1, width), self.model.interpolant
        if is_traced(x) or self.model.system.geometry:
            stencils = self._found(self.model.parts, changes, rows[:, :dim])
        elif has_slopes:
            stencils = interpolant.jet_stencils(rows[:, :dim], None)
        else:
            stencils = [(own, shares[..., None]) for own, shares in interpolant.stencils(rows[:, :dim])]
        if has_slopes and self.times is not None and len(self.times) == 1:
            raise InputError("grad includes the rate, which needs two kept times or more.")
        if self.times is None:
            jets = _gathered(values[None], np.zeros(len(rows), int), stencils)
        else:
            jets = _between(values, *self._steps(rows[:, dim]), stencils)
        return jets if x.ndim == 2 else jets[0]

    def _steps(self, t: Numbers) -> tuple[Numbers, Numbers, Numbers]:
        """For each time its step, how far into that it lies or NaN if in none, and the step's length."""
        times = self.times
        assert times is not None
        if len(times) == 1:
            is_kept = abs(t - times[0]) <= SLACK * abs(times[0])
            if isinstance(t, np.ndarray) and not is_kept.all():
                raise InputError(f"Only the time {times[0]:g} has been kept.")
            return np.zeros(len(t), int), jnp.where(is_kept, 0, np.nan), np.ones(len(t))
        if isinstance(t, np.ndarray):
            step, share = bracket(times, timeline.checked(times, t))
            return step, share, np.diff(times)[step]
        step, share = bracket(times.copy(), t)
        is_inside = abs(t - (times[0] + times[-1]) / 2) <= (0.5 + SLACK) * np.ptp(times)
        return step, jnp.where(is_inside, share, np.nan), jnp.array(np.diff(times))[step]

    def _move(self, parts: Parts, changes: Values) -> jax.Array:
        assert parts.geometry and parts.followers
        points = parts.followers.points(parts.geometry.nodes(parts.args | changes))
        sizes = self.dofs.fields.values()
        return jnp.vstack([x.repeat(size, axis=0) for x, size in zip(points, sizes, strict=True)])

    def _find(self, parts: Parts, changes: Values, points: jax.Array) -> Stencils:
        if isinstance(interpolant := self.model.interpolant, fdm.Interpolant):
            return jax.vmap(partial(on_grid, interpolant))(points)
        tree = placed(self._tree)
        if parts.geometry:
            tree = tree.refitted(parts.geometry.nodes(parts.args | changes)[:, : tree.geometry.shape[1]])
        return jax.vmap(partial(self._in_cells, tree))(points)

    def _in_cells(self, tree: CellTree, x: jax.Array) -> Stencils:
        cell = jax.lax.stop_gradient(tree).nearest(jax.lax.stop_gradient(x))
        xi, interpolant = tree.inverted(cell, x)[0], self.model.interpolant
        inverse = _inverse(jax.jacfwd(partial(tree.mapped, cell))(xi))
        is_inside = interpolant.mesh.reference_cell.heights(xi).min() >= -REACH
        found, start = [], 0
        for space, size in interpolant.spaces:
            basis, nodes = Polynomials.of(space.element), placed(space.cell_nodes)[cell]
            shares = jnp.c_[basis(xi), (jax.jacfwd(basis)(xi)[..., None] * inverse).sum(axis=1)]
            found += [
                (start + nodes * size + k, shares * jnp.where(is_inside, 1, np.nan)) for k in range(size)
            ]
            start += len(space.points) * size
        return found

    @cached_property
    def _tree(self) -> CellTree:
        cells = self.model.interpolant.cells
        return CellTree.of(cells.geometry, cells.element)


def on_grid(interpolant: fdm.Interpolant, x: jax.Array) -> Stencils:
    """Its `jet_stencils` at one point, in JAX."""

    def stencil(along: int | None) -> tuple[jax.Array, jax.Array]:
        nodes, shares = jnp.zeros(1, int), jnp.ones(1)
        for k, axis in enumerate(placed(interpolant.grid.axes)):
            width = min(interpolant.accuracy + 2 * (k == along), len(axis))
            near = (jnp.searchsorted(axis, x[k]) - width // 2).clip(0, len(axis) - width) + np.arange(width)
            factors = (jax.jacfwd(_lagrange) if k == along else _lagrange)(x[k], axis[near])
            nodes, shares = (nodes[:, None] * len(axis) + near).ravel(), jnp.outer(shares, factors).ravel()
        return nodes, shares

    nodes, shares = zip(*map(stencil, (None, *range(len(x)))), strict=True)
    low, high = interpolant.grid.points[[0, -1]]
    is_inside = (abs(x - (low + high) / 2) <= (0.5 + ROUNDING) * (high - low)).all()
    table = jax.scipy.linalg.block_diag(*shares).T * jnp.where(is_inside, 1, np.nan)
    numbers = by_node(np.arange(len(interpolant.grid.points) * sum(interpolant.sizes)), interpolant.sizes)
    return [(jnp.array(own)[jnp.hstack(nodes)], table) for own in numbers.T]


def _lagrange(x: jax.Array, knots: jax.Array) -> jax.Array:
    is_own = np.eye(len(knots), dtype=bool)
    return jnp.where(is_own, 1, (x - knots) / (knots[:, None] - knots + is_own)).prod(axis=1)


def _inverse(matrix: jax.Array) -> jax.Array:
    volume, cofactors = with_cofactors(matrix)
    return cofactors.T / volume


@jax.jit
def _gathered(values: jax.Array, levels: jax.Array, stencils: Stencils) -> jax.Array:
    return jnp.stack(
        [(values[levels[:, None], own][..., None] * w).sum(axis=1) for own, w in stencils], axis=1
    )


@jax.jit
def _between(
    values: jax.Array, step: jax.Array, share: jax.Array, length: jax.Array, stencils: Stencils
) -> jax.Array:
    """Linear in time, with the rate as one more entry."""
    before, after = (_gathered(values, k.clip(max=len(values) - 1), stencils) for k in (step, step + 1))
    change = after - before
    return jnp.dstack([before + share[:, None, None] * change, change[..., 0] / length[:, None]])
