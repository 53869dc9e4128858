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
        self.cell, self.degree, self.lobatto = cell, degree, lobatto and degree > 2
        lattice, self._indices, self.entity_dofs = _lattice(cell, int(degree))
        self._levels, self._to_nodal = np.arange(degree + 1.0), None
        if self.lobatto:
            self._levels[1:-1] = degree * (roots_jacobi(degree - 1, 1, 1)[0] + 1) / 2
        self.nodes = self._levels[lattice] / degree
        if self.lobatto and cell.is_simplex:  # the heights that are not zero share what their sum lacks
            lacking = 1 - self._levels[self._indices].sum(axis=1, keepdims=True) / degree
            self.nodes += (lattice > 0) * lacking / (self._indices > 0).sum(axis=1, keepdims=True)
            self._to_nodal = np.linalg.inv(self._products(self.nodes)[0])

    def tabulate(self, xi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Values (..., n) and gradients (..., n, d) at the reference points `xi` (..., d)."""
        values, gradients = self._products(xi)
        if self._to_nodal is None:
            return values, gradients
        return values @ self._to_nodal, self._to_nodal.T @ gradients

    def products(self, xi: Any) -> Any:
        """The values (..., n) of `_products`, in NumPy or JAX. They span the element's polynomials."""
        xp = xi.__array_namespace__()
        levels = self._levels.tolist()
        normals = self.cell.normals.copy()  # JAX takes an array that a trace holds to have its precision
        offsets = (self.cell.vertices @ normals.T).max(axis=0)
        heights = self.degree * (offsets - (xi[..., None, :] * normals).sum(axis=-1))
        factors = [xp.ones_like(heights)]
        for level in levels[:-1]:
            factors.append(factors[-1] * (heights - level))
        scales = [np.prod(level - self._levels[:k]) for k, level in enumerate(levels)]
        table = xp.stack(factors, axis=-1) / np.array(scales)
        return reduce(mul, (table[..., facet, indices] for facet, indices in enumerate(self._indices.T)))

    def _products(self, xi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Silvester's formula, with λᵢ the height above facet i and sₖ the levels of the nodes, from 0 to p.

        The node on the levels α has the product of (p λᵢ - sₖ) / (s_αᵢ - sₖ) over all i and all k < αᵢ.
        """
        levels, count = self._levels, len(self.nodes)
        scales = np.array([np.prod(level - levels[:k]) for k, level in enumerate(levels)])[:, None]
        points = xi.reshape(int(np.prod(xi.shape[:-1])), self.cell.dim)
        values, gradients = np.ones((count, len(points))), np.zeros((self.cell.dim, count, len(points)))
        facets = self.degree * self.cell.heights(points).T, self.cell.normals, self._indices.T
        for height, normal, indices in zip(*facets, strict=True):
            factors, slopes = np.ones((len(levels), len(points))), np.zeros((len(levels), len(points)))
            for k, level in enumerate(levels[:-1]):
                slopes[k + 1] = slopes[k] * (height - level) + self.degree * factors[k]
                factors[k + 1] = factors[k] * (height - level)
            gradients *= (factor := (factors / scales)[indices])
            for axis in np.flatnonzero(normal):
                gradients[axis] -= values * (normal[axis] * slopes / scales)[indices]
            values *= factor
        shape = (*xi.shape[:-1], count)
        return values.T.copy().reshape(shape), gradients.T.copy().reshape(*shape, self.cell.dim)


@cache
def standard(cell: ReferenceCell, degree: int) -> Lagrange:
    """The element that a bare degree stands for. Even nodes do on a simplex up to degree 4."""
    return Lagrange(cell, degree, lobatto=degree > 4 or not cell.is_simplex)


def hessians(element: Element, xi: np.ndarray) -> np.ndarray:
    """The second derivatives (..., n, d, d) of any element's basis at the reference points `xi` (..., d).

    Its gradients are polynomials, which a Lagrange element of its degree holds exactly.
    """
    whole = standard(element.cell, max(element.degree, 1))
    slopes = element.tabulate(whole.nodes)[1]
    return np.moveaxis(np.tensordot(whole.tabulate(xi)[1], slopes - slopes[0], (-2, 0)), -3, -1)


@cache
def _lattice(cell: ReferenceCell, degree: int) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """The whole points (n, d) of the cell times `degree`, their heights (n, facets), and `entity_dofs`."""
    points = np.array(list(np.ndindex((degree + 1,) * cell.dim)), int)
    heights = np.rint(degree * cell.heights(points / degree)).astype(int)
    order = np.lexsort(-heights.T[::-1])
    order = order[heights[order].min(axis=1) >= 0]
    on_facet, inside, dofs = cell.heights(cell.vertices) == 0, list[int](), []
    for entities in cell.entities:  # a point is inside the entity that lies on the same facets
        rows, own = np.nonzero((on_facet[entities].all(axis=1)[:, None] == (heights[order] == 0)).all(axis=2))
        dofs.append(len(inside) + np.arange(len(rows)).reshape(len(entities), -1))
        inside += order[own].tolist()
    return points[inside], heights[inside], dofs
