"""Any element's basis as a function that JAX can trace."""

from __future__ import annotations

from dataclasses import dataclass, field

import jax
import numpy as np

from jaxprec.elements.element import Element
from jaxprec.elements.lagrange import Lagrange, standard
from jaxprec.typing import Numbers


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Polynomials:
    """An element's basis as combinations of `Lagrange.products`, which lose fewer digits than monomials.

    Attributes:
        weights: the coefficient of each product in each basis function, (products, nodes). None if the
            products are the basis.
        lagrange: the Lagrange element of the same cell and degree, which gives the products.
    """

    weights: Numbers | None
    lagrange: Lagrange = field(metadata={"static": True})

    @classmethod
    def of(cls, element: Element) -> Polynomials:
        lagrange = standard(element.cell, element.degree)
        weights = np.linalg.solve(lagrange.products(lagrange.nodes), element.tabulate(lagrange.nodes)[0])
        return cls(None if np.allclose(weights, np.eye(*weights.shape), 0, 1e-14) else weights, lagrange)

    def __call__(self, xi: Numbers) -> Numbers:
        """From points (..., d) to values (..., nodes)."""
        products = self.lagrange.products(xi)
        if self.weights is None:
            return products
        with jax.default_matmul_precision("highest"):
            return products @ self.weights
