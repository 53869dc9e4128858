"""Chebyshev polynomials of each coordinate, and their products."""

from functools import cache
from itertools import product

import jax.numpy as jnp
import numpy as np

from jaxprec.typing import Numbers


@cache
def exponents(dim: int, degree: int) -> np.ndarray:
    """The degrees (K, d) of all products up to a total of `degree`, the lowest totals first."""
    degrees = [row for row in product(range(degree + 1), repeat=dim) if sum(row) <= degree]
    return np.array(sorted(degrees, key=sum))


def features(z: Numbers, degrees: np.ndarray) -> Numbers:
    """The products T_i(z_0) T_j(z_1) ..., (K, ...), for `degrees` (K, d) at the points `z` (d, ...)."""
    xp = np if isinstance(z, np.ndarray) else jnp
    twice = 2 * z
    terms = [xp.ones_like(z), z]
    while len(terms) <= degrees.max():
        terms.append(twice * terms[-1] - terms[-2])
    table = xp.stack(terms, axis=1)
    products = table[0][degrees[:, 0]]
    for axis in range(1, len(z)):
        products *= table[axis][degrees[:, axis]]
    return products
