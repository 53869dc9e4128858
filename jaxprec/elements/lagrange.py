"""Lagrange elements on simplices, quadrilaterals and hexahedra."""

from functools import cache, reduce
from operator import mul
from typing import Any

import numpy as np
from scipy.special import roots_jacobi

from jaxprec.elements.cell import ReferenceCell
from jaxprec.elements.element import Element
from jaxprec.errors import InputError


class Lagrange:
    """The `Element` of all polynomials up to `degree`: in total on a simplex, and along each axis on a cube.

    The nodes are the vertices, then those inside each edge, each face and the cell.

    Args:
        cell: `simplex(d)` or `cube(d)`, such as a mesh's `reference_cell`.
        degree: 1 or more.
        lobatto: put the nodes at Gauss-Lobatto points, which keeps a high degree well conditioned, and not
            evenly. Inside a simplex they are the Lobatto grid of Blyth, Luo and Pozrikidis.

    Example:
        >>> from jaxprec.elements import simplex
        >>> values, gradients = Lagrange(simplex(2), 3).tabulate(np.zeros((5, 2)))
        >>> values.shape, gradients.shape
        ((5, 10), (5, 10, 2))
    """

    def __init__(self, cell: ReferenceCell, degree: int, *, lobatto: bool = False) -> None:
        if not isinstance(degree, int | np.integer) or degree < 1:
            raise InputError(f"The degree of a Lagrange element is a whole number from 1, not {degree!r}.")
        self.cell = cell
        self.degree = degree
        self.lobatto = lobatto and degree > 2  # up to degree 2 the Gauss-Lobatto points are evenly spaced
        lattice, self._indices, self.entity_dofs = _lattice(cell, int(degree))
        self._levels = np.arange(degree + 1.0)  # the heights at which nodes lie, times the degree
        self._to_nodal: np.ndarray | None = None  # from `products` to the nodal basis, where the two differ
        if self.lobatto:
            self._levels[1:-1] = degree * (roots_jacobi(degree - 1, 1, 1)[0] + 1) / 2
        self.nodes = self._levels[lattice] / degree
        if self.lobatto and cell.is_simplex:
            # Barycentric coordinates must sum to 1. The deficit is spread over those that are not zero.
            deficit = 1 - self._levels[self._indices].sum(axis=1, keepdims=True) / degree
            self.nodes += (lattice > 0) * deficit / (self._indices > 0).sum(axis=1, keepdims=True)
            self._to_nodal = np.linalg.inv(self._products_with_gradients(self.nodes)[0])

    def tabulate(self, xi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Values (..., n) and gradients (..., n, d) at the reference points `xi` (..., d)."""
        values, gradients = self._products_with_gradients(xi)
        if self._to_nodal is None:
            return values, gradients
        return values @ self._to_nodal, self._to_nodal.T @ gradients

    def products(self, xi: Any) -> Any:
        """Silvester's products (..., n) at `xi`, in NumPy or JAX. They span the element's polynomials.

        Let λᵢ be the height above facet i, and sₖ the levels of the nodes, from 0 to the degree p. The node
        on the levels α has the product of (p λᵢ - sₖ) / (s_αᵢ - sₖ) over all i and all k < αᵢ.
        """
        xp = xi.__array_namespace__()
        x = xp.moveaxis(xi, -1, 0)  # so that all arithmetic runs along the points
        denominators = self._denominators().tolist()

        def factors(height: Any, indices: np.ndarray) -> Any:
            table = [xp.ones_like(height)]
            for level in self._levels[:-1].tolist():
                table.append(table[-1] * (self.degree * height - level))
            return xp.stack([row / scale for row, scale in zip(table, denominators, strict=True)])[indices]

        return xp.moveaxis(reduce(mul, map(factors, self.cell.column_heights(x), self._indices.T)), 0, -1)

    def _products_with_gradients(self, xi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `products` (..., n) and their gradients (..., n, d), in NumPy."""
        levels = self._levels
        count, dim = self.nodes.shape
        denominators = self._denominators()[:, None]
        points = xi.reshape(int(np.prod(xi.shape[:-1])), dim)
        heights = self.degree * self.cell.heights(points).T
        values = np.ones((count, len(points)))
        gradients = np.zeros((dim, count, len(points)))
        for height, normal, indices in zip(heights, self.cell.normals, self._indices.T, strict=True):
            factors = np.ones((len(levels), len(points)))
            slopes = np.zeros((len(levels), len(points)))
            for k, level in enumerate(levels[:-1]):
                slopes[k + 1] = slopes[k] * (height - level) + self.degree * factors[k]
                factors[k + 1] = factors[k] * (height - level)
            factor = (factors / denominators)[indices]
            gradients *= factor
            for axis in np.flatnonzero(normal):
                gradients[axis] -= values * (normal[axis] * slopes / denominators)[indices]
            values *= factor
        shape = (*xi.shape[:-1], count)
        return values.T.copy().reshape(shape), gradients.T.copy().reshape(*shape, dim)

    def _denominators(self) -> np.ndarray:
        """For each level s_α, the product of s_α - sₖ over k < α."""
        return np.array([np.prod(level - self._levels[:k]) for k, level in enumerate(self._levels)])


@cache
def standard(cell: ReferenceCell, degree: int) -> Lagrange:
    """The element of a field that gives only a degree: Gauss-Lobatto, except on simplices up to degree 4."""
    return Lagrange(cell, degree, lobatto=degree > 4 or not cell.is_simplex)


def hessians(element: Element, xi: np.ndarray) -> np.ndarray:
    """The second derivatives (..., n, d, d) of any element's basis at the reference points `xi` (..., d).

    The basis's gradients are polynomials, which a Lagrange element of the same degree interpolates exactly.
    """
    lagrange = standard(element.cell, max(element.degree, 1))
    gradients = element.tabulate(lagrange.nodes)[1]
    derivatives = np.tensordot(lagrange.tabulate(xi)[1], gradients - gradients[0], (-2, 0))
    return np.moveaxis(derivatives, -3, -1)


@cache
def _lattice(cell: ReferenceCell, degree: int) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """The integer points of the cell scaled by `degree`, in the order of the element's nodes.

    Returns:
        The points (n, d), their integer heights above the facets (n, facets), and the `entity_dofs`.
    """
    points = np.array(list(np.ndindex((degree + 1,) * cell.dim)), int)
    heights = np.rint(degree * cell.heights(points / degree)).astype(int)
    order = np.lexsort(-heights.T[::-1])
    order = order[heights[order].min(axis=1) >= 0]
    point_is_on_facet = heights[order] == 0
    vertex_is_on_facet = cell.heights(cell.vertices) == 0
    nodes: list[int] = []
    entity_dofs = []
    for entities in cell.entities:  # a point is inside the entity that lies on the same facets
        entity_is_on_facet = vertex_is_on_facet[entities].all(axis=1)
        inside = np.nonzero((entity_is_on_facet[:, None] == point_is_on_facet).all(axis=2))[1]
        entity_dofs.append(len(nodes) + np.arange(len(inside)).reshape(len(entities), -1))
        nodes += order[inside].tolist()
    return points[nodes], heights[nodes], entity_dofs
