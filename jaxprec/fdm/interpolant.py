"""Evaluating grid functions between the nodes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from itertools import permutations
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from jaxprec import system
from jaxprec.errors import InputError
from jaxprec.fdm.layout import by_node
from jaxprec.fdm.stencils import weights
from jaxprec.functions import Places
from jaxprec.functions.interpolant import Stencils
from jaxprec.mesh import Grid, Mesh
from jaxprec.mesh.sampling import grid_points
from jaxprec.system.dofmap import components_of
from jaxprec.system.point_args import locators
from jaxprec.tracing import fresh_views
from jaxprec.typing import Numbers, PyTree

REACH = 1e-6  # how far outside the grid, relative to its extent, a rounded point may lie
ROUNDING = 1e-5  # how far a traced point may, which can be in float32


@dataclass(frozen=True, eq=False)
class Interpolant(system.Interpolant):
    """Polynomials through `accuracy` nodes along each axis. `sizes` counts each field's components."""

    kind: ClassVar[str] = "grid"
    grid: Grid
    sizes: tuple[int, ...]
    accuracy: int

    @cached_property
    def mesh(self) -> Mesh:
        mesh = Mesh.from_grid(self.grid)
        locators[mesh] = partial(_place, self.grid)
        return mesh

    @cached_property
    def components(self) -> np.ndarray:
        return components_of(self.sizes, [len(self.grid.points)] * len(self.sizes))

    @property
    def degrees(self) -> list[int]:
        return [self.accuracy] * len(self.sizes)

    def raised(self, extra: int) -> Interpolant:
        return replace(self, accuracy=self.accuracy + 2 * extra) if extra else self

    def refinement(self) -> dict[str, np.ndarray]:
        return {str(k): axis for k, axis in enumerate(self.grid.axes)}

    def refined(self, arrays: Mapping[str, np.ndarray]) -> Interpolant:
        axes = [arrays[str(k)] for k in range(self.grid.dim)]
        return self if tuple(map(len, axes)) == self.grid.shape else replace(self, grid=Grid(*axes))

    def transfer(self, other: Interpolant) -> sp.csr_array:
        if other.grid is self.grid:
            return sp.eye_array(len(self.components), format="csr")
        factors = []
        for axis, x in zip(self.grid.axes, other.grid.axes, strict=True):
            nodes, shares = Interpolant(Grid(axis), (1,), self.accuracy).stencils(x[:, None])[0]
            starts = nodes.shape[1] * np.arange(len(x) + 1)
            factor = sp.csr_array((shares.round(15).ravel(), nodes.ravel(), starts), (len(x), len(axis)))
            factor.eliminate_zeros()
            factors.append(factor)
        return sp.block_diag([reduce(sp.kron, [*factors, sp.eye_array(size)]) for size in self.sizes], "csr")

    def cell_unknowns(self, component: int) -> np.ndarray:
        return self._numbers[self.mesh.cells, component]

    def locate(self, points: np.ndarray) -> None:
        low, high = self.grid.points[[0, -1]]
        outside = ~(abs(points - (low + high) / 2) <= (0.5 + REACH) * (high - low)).all(axis=1)
        if outside.any():
            raise InputError(
                f"{outside.sum()} of the points lie outside {self.grid}, the first at {points[outside][0]}."
            )

    def drawn_in(self, points: np.ndarray) -> tuple[np.ndarray, None]:
        return self.reached(points), None

    def stencils(
        self, points: np.ndarray, places: Places | None = None
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        return self._by_component(*self._stencil(points, None))

    def traced_stencils(self, points: Numbers, nodes: PyTree = None) -> tuple[Stencils, jax.Array]:
        return self._traced(points, (None,))

    def traced_jet_stencils(self, points: Numbers) -> Stencils:
        """The `jet_stencils` in JAX."""
        return self._traced(points, (None, *range(self.grid.dim)))[0]

    def _traced(self, points: Numbers, derivatives: tuple[int | None, ...]) -> tuple[Stencils, jax.Array]:
        axes = fresh_views(list(self.grid.axes))
        nodes, shares, is_inside = _located(axes, self.accuracy, derivatives, points)
        return [(jnp.array(numbers)[nodes], shares) for numbers in self._numbers.T], is_inside

    def jet_stencils(self, points: np.ndarray, places: Places | None) -> list[tuple[np.ndarray, np.ndarray]]:
        """The stencils of the jets. A derivative takes two more nodes along its axis, to be as accurate."""
        nodes, shares = zip(*(self._stencil(points, k) for k in (None, *range(self.grid.dim))), strict=True)
        entries = np.eye(len(shares)).repeat([part.shape[1] for part in shares], axis=0)
        return self._by_component(np.hstack(nodes), np.hstack(shares)[..., None] * entries)

    def sample(
        self, low: np.ndarray, high: np.ndarray, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
        """Random points, whose stencils take two more nodes along each axis and so add little error."""
        points, volumes = grid_points(self.grid, low, high, count, rng)
        return points, volumes, replace(self, accuracy=self.accuracy + 2).stencils(points)

    @cached_property
    def volumes(self) -> np.ndarray:
        lengths = [np.convolve(np.diff(axis), [0.5, 0.5]) for axis in self.grid.axes]
        of_nodes = reduce(np.multiply.outer, lengths).ravel()
        return np.concatenate([of_nodes.repeat(size) for size in self.sizes])

    def reached(self, points: np.ndarray) -> np.ndarray:
        return points.clip(*self.grid.points[[0, -1]])

    def _by_component(self, nodes: np.ndarray, shares: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        return [(numbers[nodes], shares) for numbers in self._numbers.T]

    @cached_property
    def _numbers(self) -> np.ndarray:
        """The unknown of each component at each node, (nodes, components)."""
        return by_node(np.arange(len(self.components)), self.sizes)

    def _stencil(self, points: np.ndarray, along: int | None) -> tuple[np.ndarray, np.ndarray]:
        """The nodes (n, k) and their shares in the value, or in the derivative `along` an axis."""
        self.locate(points)
        nodes = np.zeros((len(points), 1), int)
        shares = np.ones((len(points), 1))
        for k, (axis, x) in enumerate(zip(self.grid.axes, points.T, strict=True)):
            width = min(self.accuracy + 2 * (k == along), len(axis))
            first = (np.searchsorted(axis, x) - width // 2).clip(0, len(axis) - width)
            near = first[:, None] + np.arange(width)
            nodes = np.repeat(nodes, width, axis=1) * len(axis) + np.tile(near, nodes.shape[1])
            factors = weights(axis[near] - x[:, None], int(k == along))
            shares = np.repeat(shares, width, axis=1) * np.tile(factors, shares.shape[1])
        return nodes, shares

    def to_arrays(self) -> dict[str, np.ndarray]:
        axes = {f"axis_{k}": axis for k, axis in enumerate(self.grid.axes)}
        return axes | {"sizes": np.array(self.sizes), "accuracy": np.array(self.accuracy)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Interpolant:
        grid = Grid(*(arrays[key] for key in sorted(arrays) if key.startswith("axis_")))
        return cls(grid, tuple(arrays["sizes"].tolist()), int(arrays["accuracy"]))


@partial(jax.jit, static_argnums=(1, 2))
@partial(jax.vmap, in_axes=(None, None, None, 0))
def _located(
    axes: list[jax.Array], accuracy: int, derivatives: tuple[int | None, ...], x: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """A point's nodes (k,), their shares, and whether it is in the grid.

    Each of `derivatives` is an axis, or None for the value. Several give the shares a second axis over them.
    """
    low, high = (jnp.stack([axis[end] for axis in axes]) for end in (0, -1))
    is_inside = (abs(x - (low + high) / 2) <= (0.5 + ROUNDING) * (high - low)).all()
    x = jnp.where(is_inside, x, x.clip(low, high))

    def stencil(along: int | None) -> tuple[jax.Array, jax.Array]:
        nodes = jnp.zeros(1, int)
        shares = jnp.ones(1)
        for k, axis in enumerate(axes):
            width = min(accuracy + 2 * (k == along), len(axis))
            first = (jnp.searchsorted(axis, x[k]) - width // 2).clip(0, len(axis) - width)
            near = first + np.arange(width)
            factors = (jax.jacfwd(_lagrange) if k == along else _lagrange)(x[k], axis[near])
            nodes = (nodes[:, None] * len(axis) + near).ravel()
            shares = jnp.outer(shares, factors).ravel()
        return nodes, shares

    nodes, shares = zip(*map(stencil, derivatives), strict=True)
    table = jax.scipy.linalg.block_diag(*shares).T if len(shares) > 1 else shares[0]
    return jnp.hstack(nodes), table, is_inside


def _lagrange(x: jax.Array, knots: jax.Array) -> jax.Array:
    """The Lagrange polynomials of the `knots` at one `x`."""
    diagonal = np.eye(len(knots), dtype=bool)
    return jnp.where(diagonal, 1, (x - knots) / (knots[:, None] - knots + diagonal)).prod(axis=1)


def _place(grid: Grid, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A point's cell in `Mesh.from_grid`, and its reference coordinates there.

    Each simplex of a box walks along the box's axes in one order.
    """
    box = jnp.zeros((), int)
    fractions = []
    for axis, coordinate in zip(map(jnp.asarray, grid.axes), x, strict=True):
        k = (jnp.searchsorted(axis, coordinate) - 1).clip(0, len(axis) - 2)
        box = box * (len(axis) - 1) + k
        fractions.append((coordinate - axis[k]) / (axis[k + 1] - axis[k]))
    orders = np.array(list(permutations(range(grid.dim))))
    xi = -jnp.diff(jnp.stack(fractions)[orders], append=0)
    which = xi[:, :-1].min(axis=1, initial=1).argmax()
    return box * len(orders) + which, xi[which]
