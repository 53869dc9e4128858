"""Finding the cell that holds a point, by a tree of boxes, in pure JAX or on the host."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.elements import Element, Lagrange, ReferenceCell
from jaxprec.elements.polynomials import Polynomials
from jaxprec.mapping import with_cofactors
from jaxprec.typing import Numbers, PyTree

REACH = 2.5  # a point further from its cell's centre than this many times the cell's side is drawn in


def gauge(cell: ReferenceCell) -> tuple[np.ndarray, np.ndarray]:
    """The centre c, and G such that max(G (ξ − c)) is below 1 inside the cell, and above it outside."""
    centre = cell.vertices.mean(axis=0)
    return centre, cell.normals / np.sum(cell.normals * (cell.vertices[cell.facets[:, 0]] - centre), 1)[
        :, None
    ]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CellTree:
    """A bounding volume hierarchy: a complete binary tree in which node i has the children 2i and 2i + 1."""

    boxes: Numbers  # (2 leaves, 2, d)
    cells: Numbers  # (leaves,)
    geometry: Numbers  # (m, nodes, d)
    basis: Polynomials
    straight: Numbers  # (nodes, v) the shares of the vertices in each node of a straight cell
    centre: Numbers
    gauge: Numbers
    iterations: int = field(metadata={"static": True})  # of Newton's method, that invert a cell's map

    @classmethod
    def of(cls, geometry: np.ndarray, element: Element) -> CellTree:
        (count, nodes, dim), centres = geometry.shape, geometry.mean(axis=1)
        cells = np.linspace(0, count, 2 ** (count - 1).bit_length(), endpoint=False).astype(np.int32)[None]
        while cells.shape[1] > 1:
            x = centres[cells]
            along = np.take_along_axis(x, np.ptp(x, axis=1).argmax(axis=1)[:, None, None], 2)[..., 0]
            cells = np.take_along_axis(cells, along.argsort(axis=1), 1).reshape(2 * len(cells), -1)
        straight = Lagrange(element.cell, 1).tabulate(element.nodes)[0]
        parts = Polynomials.of(element), straight, *gauge(element.cell), 1 if nodes == dim + 1 else 5
        return cls(centres, cells[:, 0], geometry, *parts).refitted(geometry)

    def refitted(self, geometry: Numbers) -> CellTree:
        """The same tree around cells that have these nodes, in NumPy or JAX."""
        xp: PyTree = np if isinstance(geometry, np.ndarray) else jnp
        nodes = (geometry if xp is np else jax.lax.stop_gradient(geometry))[self.cells]
        corners = nodes[:, : self.straight.shape[1]]
        low, high = corners.min(axis=1), corners.max(axis=1)
        bulge = abs(nodes - (self.straight[..., None] * corners[:, None]).sum(axis=2)).max(axis=1)
        margin = 1e-4 * (high - low) + 2 * bulge  # 2 is the Lebesgue constant of quadratic cells, at most
        levels = [xp.stack([low - margin, high + margin], axis=1)]
        while len(levels[0]) > 1:
            pairs = levels[0].reshape(-1, 2, 2, nodes.shape[-1])
            levels.insert(0, xp.stack([pairs[:, :, 0].min(axis=1), pairs[:, :, 1].max(axis=1)], axis=1))
        return replace(self, boxes=xp.concatenate([levels[0], *levels]), geometry=geometry)

    def candidates(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """On the host, the pairs of a point's row and a cell whose box holds it."""
        rows, nodes = np.arange(len(points)), np.ones(len(points), int)
        for _ in range(len(self.cells).bit_length() - 1):
            rows, nodes = rows.repeat(2), (2 * nodes[:, None] + [0, 1]).ravel()
            low, high = np.asarray(self.boxes)[nodes].swapaxes(0, 1)
            is_inside = ((low <= points[rows]) & (points[rows] <= high)).all(axis=1)
            rows, nodes = rows[is_inside], nodes[is_inside]
        return rows, np.asarray(self.cells)[nodes - len(self.cells)]

    def __call__(self, x: jax.Array, cell: jax.Array | None = None) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The nearest cell, and the reference coordinates and the point, drawn in if they lie far outside."""
        tree = jax.tree.map(jnp.asarray, self)
        cell = tree.nearest(jax.lax.stop_gradient(x)) if cell is None else cell
        xi, size = tree.inverted(cell, x)
        xi = tree.centre + (xi - tree.centre) / jnp.maximum(1, size / REACH)
        return cell, xi, jnp.where(size > REACH, tree.mapped(cell, xi), x)

    def nearest(self, x: jax.Array) -> jax.Array:
        leaves = len(self.cells)

        def gap(node: jax.Array) -> jax.Array:
            return jnp.sum((x - jnp.clip(x, *self.boxes[node])) ** 2)

        def distance(node: jax.Array) -> tuple[jax.Array, jax.Array]:
            cell = self.cells[jnp.maximum(node - leaves, 0)]
            xi, size = self.inverted(cell, x)
            miss = x - self.mapped(cell, self.centre + (xi - self.centre) / size)
            return jnp.where(size <= 1, 0, jnp.nan_to_num(jnp.sum(miss**2), nan=jnp.inf)), cell

        def descend(_: int, node: jax.Array) -> jax.Array:
            return 2 * node + (gap(2 * node + 1) < gap(2 * node))

        def after(node: jax.Array) -> jax.Array:
            """The next subtree, or 0 after the last."""
            following = (node + 1) >> jax.lax.population_count(node & ~(node + 1))
            return jnp.where(following == 1, 0, following)

        def visit(search: tuple[jax.Array, jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array, jax.Array]:
            """The next leaf that may be nearer. An inner loop finds it, as boxes cost less than cells."""
            node, least, best = search

            def advance(walk: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
                is_near = gap(node := walk[0]) < least
                is_found = is_near & (node >= leaves)
                return jnp.where(is_found, node, jnp.where(is_near, 2 * node, after(node))), is_found

            node, is_found = jax.lax.while_loop(
                lambda walk: (walk[0] > 0) & ~walk[1], advance, (node, least <= 0)
            )
            own, cell = distance(node)
            is_better = is_found & (own < least)
            return after(node) * is_found, jnp.where(is_better, own, least), jnp.where(is_better, cell, best)

        root = jnp.int32(1)
        first = distance(jax.lax.fori_loop(0, leaves.bit_length() - 1, descend, root) if leaves > 1 else root)
        return jax.lax.while_loop(lambda search: (search[0] > 0) & (search[1] > 0), visit, (root, *first))[2]

    def mapped(self, cell: jax.Array, xi: Numbers) -> jax.Array:
        return (self.basis(xi)[:, None] * self.geometry[cell]).sum(axis=0)

    def inverted(self, cell: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The reference coordinates of `x`, and their gauge."""
        offsets = self.geometry[cell] - x

        def step(xi: Numbers) -> jax.Array:
            def miss(xi: Numbers) -> jax.Array:
                return (self.basis(xi)[:, None] * offsets).sum(axis=0)

            volume, cofactors = with_cofactors(jax.jacfwd(miss)(xi))
            return xi - (cofactors * miss(xi)[:, None]).sum(axis=0) / volume

        xi = first = step(self.centre.astype(offsets.dtype))
        if self.iterations > 1:  # a curved cell's map can fold outside it
            xi = jax.lax.fori_loop(1, self.iterations, lambda _, xi: step(xi), first)
            xi = jnp.where(abs(xi - first).max() < 1, xi, first)
        return xi, (self.gauge * (xi - self.centre)).sum(axis=1).max()
