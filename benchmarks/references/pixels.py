"""The two cases whose coefficient is a picture, by one spectral element on each pixel."""

from collections.abc import Iterator

import numpy as np
from numpy import cos, exp, pi, sin
from scipy import sparse

from benchmarks.references.case import Case
from benchmarks.references.stepping import decay_modes, sample
from benchmarks.references.tensor import Axis, lobatto, probes, product
from jaxprec.problems.random_data import random_field

EDGES = (np.arange(257) - 0.5) / 255
"""Those of the pixels on [0, 1]. The first pixel and the last lie half outside."""


def heat(points: np.ndarray, degree: int) -> np.ndarray:
    """Heat2d-VC, exact in time on a Krylov space."""
    axis = Axis(EDGES.clip(0, 1), degree)
    interior = sparse.eye_array(len(axis.nodes), format="csr")[:, 1:-1]
    stiffness, mass = _assemble(axis, interior, axis.quadrature(lobatto(degree))[1], contrast=2)
    x = axis.nodes[1:-1]
    load = mass * 200 * np.outer(sin(pi * x), sin(5 * pi * x)).ravel()
    rates, shapes = decay_modes(stiffness, sparse.diags_array(mass), load, shift=100, count=8 * degree)
    t = points[:, 2:]
    response = (rates * sin(pi * t) - pi * cos(pi * t) + pi * exp(-rates * t)) / (rates**2 + pi**2)
    return np.vecdot(_probes(axis, interior, points) @ shapes, response)[:, None]


def wave(points: np.ndarray, degree: int) -> np.ndarray:
    """Wave2d-CG, by leapfrog.

    Half pixels would halve the stable step. So the outer pixels are kept whole, with half their weight,
    and the functions on them are even about the boundary.
    """
    axis = Axis(2 * EDGES - 1, degree)
    nodes = np.arange(len(axis.nodes))
    mirrored = np.minimum(np.maximum(nodes, degree - nodes), 2 * nodes[-1] - degree - nodes)
    kept, column = np.unique(mirrored, return_inverse=True)
    even = sparse.eye_array(len(kept), format="csr")[column]
    weights = Axis(axis.breaks.clip(-1, 1), degree).quadrature(lobatto(degree))[1]
    stiffness, mass = _assemble(axis, even, weights, contrast=12)
    operator = sparse.diags_array(1 / mass) @ stiffness
    dt = 2 / np.sqrt(abs(operator).sum(axis=1).max())  # stable by Gershgorin's bound
    advance = (2 * sparse.eye_array(len(mass)) - dt**2 * operator).todia()

    def levels() -> Iterator[np.ndarray]:
        x = axis.nodes[kept]
        u = exp(-((x[:, None] + 0.5) ** 2 + x**2) / 0.18).ravel()
        before = advance @ u / 2
        while True:
            yield u
            u, before = advance @ u - before, u

    rows = _probes(axis, even, points)
    return sample(levels(), points[:, 2] / dt, lambda u, near: (rows[near] @ u)[:, None])


def _assemble(
    axis: Axis, basis: sparse.csr_array, weights: np.ndarray, contrast: float
) -> tuple[sparse.csr_array, np.ndarray]:
    """The stiffness and the diagonal of the mass, by Lobatto's rule with these `weights`.

    The columns of `basis` are the functions of one coordinate, and the coefficient is `contrast` or 1.
    """
    values, gradients = (table @ basis for table in axis.tabulate(lobatto(axis.degree)))
    pixels = np.where(random_field().T > 0, contrast, 1)
    density = (np.kron(pixels, np.ones((axis.degree + 1,) * 2)) * np.outer(weights, weights)).ravel()
    stiffness = sum((d.T * density) @ d for d in (product(gradients, values), product(values, gradients)))
    return sparse.csr_array(stiffness), np.outer(weights @ values, weights @ values).ravel()


def _probes(axis: Axis, basis: sparse.csr_array, points: np.ndarray) -> sparse.csr_array:
    return probes(axis.at(points[:, 0]) @ basis, axis.at(points[:, 1]) @ basis)


CASES = {
    "heat2d-vc": Case([(0, 1), (0, 1), (0, 5)], heat, (2, 3)),
    "wave2d-cg": Case([(-1, 1), (-1, 1), (0, 5)], wave, (2, 3)),
}
