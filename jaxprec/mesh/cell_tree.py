"""Finding the cell that is nearest to a point, by a tree of boxes, in pure JAX or on the host."""

from __future__ import annotations

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.elements import Lagrange, ReferenceCell
from jaxprec.elements.lagrange import standard
from jaxprec.mesh.cell_maps import CellMaps
from jaxprec.mesh.traced_maps import inverted
from jaxprec.typing import Numbers, PyTree

REACH = 2.5  # the `gauge` beyond which a point is drawn in towards its cell


def gauge(cell: ReferenceCell, xi: PyTree) -> PyTree:
    """The distance of points (d, ...) from the reference cell's centre, which is 1 on its facets."""
    return 1 - cell.depth(xi) / float(cell.heights(cell.centre)[0])


def drawn_in(cell: ReferenceCell, xi: PyTree, reach: float = REACH) -> PyTree:
    """The points (d, ...), with those whose `gauge` exceeds `reach` moved towards the centre."""
    xp = xi.__array_namespace__()
    centre = float(cell.centre[0])
    size = gauge(cell, xi)
    return xp.where(size > reach, centre + (xi - centre) * reach / xp.maximum(size, reach), xi)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CellTree:
    """A bounding volume hierarchy: a complete binary tree in which node i has the children 2i and 2i + 1.

    Attributes:
        boxes: the lowest and the highest corner of each node's box, (2 leaves, 2, d).
        cells: the cell at each leaf, (leaves,).
        maps: from the reference cell to each cell.
    """

    boxes: Numbers
    cells: Numbers
    maps: CellMaps

    @classmethod
    def of(cls, geometry: np.ndarray, element: Lagrange) -> CellTree:
        maps = CellMaps.of(element, geometry).examined()
        return cls.around(leaves_of(maps.centres), maps, geometry)

    @classmethod
    def around(cls, cells: Numbers, maps: CellMaps, geometry: PyTree) -> CellTree:
        """The tree with these `cells` at its leaves, whose nodes are `geometry`, in NumPy or JAX."""
        xp = geometry.__array_namespace__()
        element = maps.element
        straight = standard(element.cell, 1).tabulate(element.nodes)[0]
        nodes = geometry[cells]
        corners = nodes[:, : straight.shape[1]]
        low, high = corners.min(axis=1), corners.max(axis=1)
        bulge = abs(nodes - (straight[..., None] * corners[:, None]).sum(axis=2)).max(axis=1)
        margin = 1e-4 * (high - low) + 2 * bulge  # 2 is the Lebesgue constant of quadratic cells, at most
        levels = [xp.stack([low - margin, high + margin], axis=1)]
        while len(levels[0]) > 1:
            pairs = levels[0].reshape(-1, 2, 2, nodes.shape[-1])
            levels.insert(0, xp.stack([pairs[:, :, 0].min(axis=1), pairs[:, :, 1].max(axis=1)], axis=1))
        return cls(xp.concatenate([levels[0], *levels]), cells, maps)

    def candidates(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """On the host, the pairs of a point's row and a cell whose box holds it."""
        rows = np.arange(len(points))
        nodes = np.ones(len(points), int)
        for _ in range(len(self.cells).bit_length() - 1):
            rows = rows.repeat(2)
            nodes = (2 * nodes[:, None] + [0, 1]).ravel()
            low, high = np.asarray(self.boxes)[nodes].swapaxes(0, 1)
            is_inside = ((low <= points[rows]) & (points[rows] <= high)).all(axis=1)
            rows, nodes = rows[is_inside], nodes[is_inside]
        return rows, np.asarray(self.cells)[nodes - len(self.cells)]

    def __call__(self, x: jax.Array, cell: jax.Array | None = None) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The cell nearest to one point `x`, the point's reference coordinates there, and the point.

        A point that lies far outside is `drawn_in`. Giving the `cell` spares the search.
        """
        tree = jax.tree.map(jnp.asarray, self)
        reference = self.maps.element.cell
        if cell is None:
            cell = jax.lax.stop_gradient(tree).nearest(jax.lax.stop_gradient(x))
        xi = inverted(tree.maps, cell, x)
        near = drawn_in(reference, xi)
        return cell, near, jnp.where(gauge(reference, xi) > REACH, tree.maps.mapped(cell, near), x)

    def nearest(self, x: jax.Array) -> jax.Array:
        """The cell that holds one point, or else the nearest, by a depth-first search in JAX."""
        leaves = len(self.cells)
        reference = self.maps.element.cell

        def gap(node: jax.Array) -> jax.Array:
            """The squared distance to a node's box."""
            return jnp.sum((x - jnp.clip(x, *self.boxes[node])) ** 2)

        def distance(node: jax.Array) -> tuple[jax.Array, jax.Array]:
            """About the squared distance to a leaf's cell, and that cell."""
            cell = self.cells[jnp.maximum(node - leaves, 0)]
            xi = inverted(self.maps, cell, x)
            miss = x - self.maps.mapped(cell, drawn_in(reference, xi, 1))
            squared = jnp.nan_to_num(jnp.sum(miss**2), nan=jnp.inf)
            return jnp.where(reference.depth(xi) >= 0, 0, squared), cell

        def descend(_: int, node: jax.Array) -> jax.Array:
            return 2 * node + (gap(2 * node + 1) < gap(2 * node))

        def after(node: jax.Array) -> jax.Array:
            """The next subtree, or 0 after the last."""
            following = (node + 1) >> jax.lax.population_count(node & ~(node + 1))
            return jnp.where(following == 1, 0, following)

        def visit(search: tuple[jax.Array, jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array, jax.Array]:
            """Try the next leaf that may be nearer. An inner loop finds it, as boxes cost less than cells."""
            node, least, best = search

            def advance(walk: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
                node = walk[0]
                is_near = gap(node) < least
                is_leaf = is_near & (node >= leaves)
                following = jnp.where(is_near, 2 * node, after(node))
                return jnp.where(is_leaf, node, following), is_leaf

            start = node, least <= 0
            node, is_leaf = jax.lax.while_loop(lambda walk: (walk[0] > 0) & ~walk[1], advance, start)
            squared, cell = distance(node)
            is_better = is_leaf & (squared < least)
            least = jnp.where(is_better, squared, least)
            best = jnp.where(is_better, cell, best)
            return after(node) * is_leaf, least, best

        def goes_on(search: tuple[jax.Array, jax.Array, jax.Array]) -> jax.Array:
            node, least, _ = search
            return (node > 0) & (least > 0)

        root = jnp.int32(1)
        first_leaf = jax.lax.fori_loop(0, leaves.bit_length() - 1, descend, root) if leaves > 1 else root
        _, _, best = jax.lax.while_loop(goes_on, visit, (root, *distance(first_leaf)))
        return best


def leaves_of(centres: np.ndarray) -> np.ndarray:
    """The cells in the order of a tree that halves them along their longest extent. Some come twice."""
    count = len(centres)
    cells = np.linspace(0, count, 2 ** (count - 1).bit_length(), endpoint=False).astype(np.int32)[None]
    while cells.shape[1] > 1:
        x = centres[cells]
        longest = np.ptp(x, axis=1).argmax(axis=1)
        along = np.take_along_axis(x, longest[:, None, None], 2)[..., 0]
        cells = np.take_along_axis(cells, along.argsort(axis=1), 1).reshape(2 * len(cells), -1)
    return cells[:, 0]
