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
    """The basis as sums of the `products` of a Lagrange element of its degree, which keep their digits."""

    weights: Numbers
    lagrange: Lagrange = field(metadata={"static": True})

    @classmethod
    def of(cls, element: Element) -> Polynomials:
        lagrange = standard(element.cell, element.degree)
        weights = np.linalg.solve(lagrange.products(lagrange.nodes), element.tabulate(lagrange.nodes)[0])
        return cls(weights.round(14), lagrange)

    def __call__(self, xi: Numbers) -> Numbers:
        """From points (..., d) to values (..., nodes)."""
        products = self.lagrange.products(xi)
        if isinstance(products, np.ndarray):
            return products @ self.weights
        return (products[..., None] * self.weights).sum(axis=-2)  # which never rounds to TF32
