"""Which features one patch should have, and whether a trained tanh layer would pay.

Each fits exact values at 14 x 14 nodes with about 100 parameters, and is scored between the nodes.
"""

from time import process_time

import numpy as np
from scipy.optimize import least_squares

from jaxprec.elements import chebyshev

PARAMETERS = 105
FUNCTIONS = {
    "smooth": lambda x: np.cos(2.5 * x[0] - x[1]) * np.sin(2 * x[1] + x[0] ** 2 / 2),
    "a front": lambda x: np.tanh(6 * (x[0] + 0.4 * x[1] ** 2)),
    "a corner": lambda x: np.hypot(x[0] + 1, x[1] + 1) ** (2 / 3),
}


def polynomials(x: np.ndarray, values: np.ndarray, y: np.ndarray) -> np.ndarray:
    at_nodes, between = (chebyshev.features(z, chebyshev.exponents(2, 13)).T for z in (x, y))
    return between @ np.linalg.lstsq(at_nodes, values)[0]


def _tanh(layer: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.tanh(x.T @ layer[:2] + layer[2])


def random_tanh(x: np.ndarray, values: np.ndarray, y: np.ndarray) -> np.ndarray:
    layer = np.random.default_rng(0).normal(0, 0.6, (3, PARAMETERS))
    return _tanh(layer, y) @ np.linalg.lstsq(_tanh(layer, x), values)[0]


def trained_tanh(x: np.ndarray, values: np.ndarray, y: np.ndarray) -> np.ndarray:
    """By Levenberg-Marquardt, on all the weights of a layer a quarter as wide."""

    def network(weights: np.ndarray, x: np.ndarray) -> np.ndarray:
        return _tanh(weights.reshape(4, -1), x) @ weights.reshape(4, -1)[3]

    def jacobian(weights: np.ndarray) -> np.ndarray:
        hidden = _tanh(layer := weights.reshape(4, -1), x)
        slopes = (1 - hidden**2) * layer[3]
        return np.hstack([slopes * x[0, :, None], slopes * x[1, :, None], slopes, hidden])

    start = np.random.default_rng(0).normal(0, 0.6, PARAMETERS // 4 * 4)
    return network(
        least_squares(lambda w: network(w, x) - values, start, jacobian, method="lm", max_nfev=1000).x, y
    )


def main() -> None:
    x = np.reshape(np.meshgrid(*[np.linspace(-1, 1, 14)] * 2), (2, -1))
    y = np.random.default_rng(1).uniform(-1, 1, (2, 5000))
    for fit in (polynomials, random_tanh, trained_tanh):
        started = process_time()
        errors = {name: np.std(fit(x, f(x), y) - f(y)) / np.std(f(y)) for name, f in FUNCTIONS.items()}
        seconds = (process_time() - started) / len(errors)
        print(fit.__name__, *(f"{name} {error:.0e}," for name, error in errors.items()), f"{seconds:.3f} s")


if __name__ == "__main__":
    main()
