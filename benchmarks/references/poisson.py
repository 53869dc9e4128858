"""The three Poisson benchmarks on perforated boxes, stated apart from `jaxprec.problems`."""

import numpy as np
from numpy import exp, pi, sin

from benchmarks.references.perforated import Problem


def _source_3d(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    sx, sy, sz, r2 = sin(pi * x), sin(10 * pi * y), sin(5 * pi * z), x**2 + y**2 + z**2
    return 20 * exp(sx + sy + sz) * (r2 - 1) / (r2 + 1) + 100 * sx * sy * sz


PROBLEMS = {
    "poisson2d-c": Problem(
        low=-0.5,
        high=0.5,
        holes=[(x, y, 0.1) for x in (-0.3, 0.3) for y in (-0.3, 0.3)],
        k=lambda x, y: 0.0,
        f=lambda x, y: 0.0,
        dirichlet=(1.0, 0.0),
        sizes=(0.03, 0.02),
    ),
    "poisson2d-cg": Problem(
        low=-1.0,
        high=1.0,
        holes=[(0.5, 0.5, 0.2), (0.4, -0.4, 0.4), (-0.2, -0.7, 0.1), (-0.6, 0.5, 0.3)],
        k=lambda x, y: 8.0,
        f=lambda x, y: 10 * (17 + x**2 + y**2) * sin(pi * x) * sin(4 * pi * y),
        dirichlet=(0.2, 1.0),
        sizes=(0.045, 0.03),
    ),
    "poisson3d-cg": Problem(
        low=0.0,
        high=1.0,
        holes=[(0.4, 0.3, 0.6, 0.2), (0.6, 0.7, 0.6, 0.2), (0.2, 0.8, 0.7, 0.1), (0.6, 0.2, 0.3, 0.1)],
        k=lambda x, y, z: np.where(z < 0.5, 8.0, 10.0),
        f=_source_3d,
        dirichlet=None,
        sizes=(0.075, 0.06),
    ),
}
