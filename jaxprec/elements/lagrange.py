"""Lagrange elements on simplices."""

from itertools import combinations_with_replacement

import numpy as np

from jaxprec.elements.cell import ReferenceCell, barycentric
from jaxprec.errors import InputError


class Lagrange:
    """The `Element` of all polynomials up to `degree` on a simplex, with evenly spaced nodes.

    The nodes are the vertices, then those inside each edge, each face and the cell.

    Args:
        cell: `simplex(d)`, which is also a mesh's `reference_cell`.
        degree: 1 or more.

    Example:
        >>> from jaxprec.elements import simplex
        >>> values, gradients = Lagrange(simplex(2), 3).tabulate(np.zeros((5, 2)))
        >>> values.shape, gradients.shape
        ((5, 10), (5, 10, 2))
    """

    def __init__(self, cell: ReferenceCell, degree: int) -> None:
        if not isinstance(degree, int | np.integer) or degree < 1:
            raise InputError(f"The degree of a Lagrange element is a whole number from 1, not {degree!r}.")
        # A node is the mean of `degree` vertices, and lies inside the entity that they span.
        means = list(combinations_with_replacement(range(len(cell.vertices)), degree))
        means.sort(key=lambda mean: (len(set(mean)), sorted(set(mean))))
        self.cell, self.degree, self.nodes = cell, degree, cell.vertices[np.array(means)].mean(axis=1)
        self._indices = np.array([np.bincount(mean, minlength=len(cell.vertices)) for mean in means])
        dims = (self._indices > 0).sum(axis=1) - 1
        self.entity_dofs = [np.argwhere(dims == k).reshape(len(e), -1) for k, e in enumerate(cell.entities)]

    def tabulate(self, xi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Values (..., n) and gradients (..., n, d) at the reference points `xi` (..., d).

        By Silvester's formula: the basis function of the node with barycentric coordinates α / p is the
        product of (p λᵢ - k) / (k + 1) over all i and all k < αᵢ.
        """
        scaled, shape = self.degree * barycentric(xi), (*xi.shape[:-1], len(self.nodes))
        values, gradients = np.ones(shape), np.zeros((*shape, xi.shape[-1]))
        for i, k in np.ndindex(scaled.shape[-1], self.degree):
            has, factor = self._indices[:, i] > k, (scaled[..., i, None] - k) / (k + 1)
            gradients[..., has, :] *= factor[..., None]
            gradients[..., has, :] -= values[..., has, None] * self.degree / (k + 1) * self.cell.normals[i]
            values[..., has] *= factor
        return values, gradients
