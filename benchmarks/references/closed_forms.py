"""The cases whose solution is a formula."""

from collections.abc import Callable

import numpy as np
from numpy import cos, exp, pi, sin, sinh
from scipy.special import softmax

from benchmarks.references.case import Case


def burgers_1d(points: np.ndarray, nodes: int) -> np.ndarray:
    """The Cole-Hopf integral for u_t + u u_x = nu u_xx from -sin(πx), by the trapezoid rule."""
    nu, s, (x, t) = 0.01 / pi, np.linspace(-14, 14, nodes), points.T[..., None]
    y = x - s * np.sqrt(4 * nu * t)
    weights = softmax(-(s**2) - cos(pi * y) / (2 * pi * nu), axis=1)
    return -(weights * sin(pi * y)).sum(axis=1, keepdims=True)


def _exact(box: list[tuple[float, float]], u: Callable[..., np.ndarray]) -> Case:
    return Case(box, lambda points, _: u(*points.T)[:, None], (None, None))


CASES = {
    "burgers1d-c": Case([(-1, 1), (0, 1)], burgers_1d, (401, 801)),
    "heat2d-ms": _exact(
        [(0, 1), (0, 1), (0, 5)],
        lambda x, y, t: sin(20 * pi * x) * sin(pi * y) * exp(-((20 / 500) ** 2 + 1) * t),
    ),
    "wave1d-c": _exact(
        [(0, 1), (0, 1)],
        lambda x, t: sin(pi * x) * cos(2 * pi * t) + 0.5 * sin(4 * pi * x) * cos(8 * pi * t),
    ),
    "wave2d-ms": _exact(
        [(0, 1), (0, 1), (0, 100)],
        lambda x, y, t: (sin(pi * x) * sinh(pi * y) + sinh(3 * pi * x) * sin(2 * pi * y)) * cos(pi * t),
    ),
}
