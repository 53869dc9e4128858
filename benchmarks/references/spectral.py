"""The cases on periodic boxes and with sine symmetry: Fourier collocation, and ETDRK4 in time."""

import numpy as np
from numpy import cos, exp, pi, sin
from scipy import fft

from benchmarks.references.case import Case
from benchmarks.references.stepping import etdrk4, sample


def kuramoto_sivashinsky(points: np.ndarray, resolution: tuple[int, int]) -> np.ndarray:
    """KS on `n` points with `steps` steps."""
    n, steps = resolution
    alpha, beta, gamma = 100 / 16, 100 / 16**2, 100 / 16**4
    x, k = 2 * pi * np.arange(n) / n, np.arange(n // 2 + 1.0)

    def forcing(u: np.ndarray, t: float) -> np.ndarray:
        return -0.5j * alpha * k * fft.rfft(fft.irfft(u) ** 2)

    states = etdrk4(beta * k**2 - gamma * k**4, forcing, fft.rfft(cos(x) * (1 + sin(x))), 1 / steps)
    waves = _half_waves(points[:, 0] / (2 * pi), n)
    return sample(states, points[:, 1] * steps, lambda u, near: (waves[near] @ u).real[:, None])


def gray_scott(points: np.ndarray, resolution: tuple[int, float]) -> np.ndarray:
    """GS on n x n points with the step `dt`. The pattern never nears the sides, which are made periodic."""
    n, dt = resolution
    x, y = 2 * np.indices((n, n)) / n - 1
    kx, ky = pi * fft.fftfreq(n, 1 / n), pi * fft.rfftfreq(n, 1 / n)
    squares = kx[:, None] ** 2 + ky**2

    def forcing(state: np.ndarray, t: float) -> np.ndarray:  # the unknowns are 1 - u and v
        deficit, v = fft.irfft2(state)
        return fft.rfft2((1 - deficit) * v**2)

    rates = -np.array([1e-5 * squares + 0.04, 5e-6 * squares + 0.1])
    start = [exp(-80 * ((x + 0.05) ** 2 + (y + 0.02) ** 2)), exp(-80 * ((x - 0.05) ** 2 + (y - 0.02) ** 2))]
    states = etdrk4(rates, forcing, fft.rfft2(start), dt)
    along_x, along_y = exp(1j * kx * (points[:, :1] + 1)) / n, _half_waves((points[:, 1] + 1) / 2, n)
    values = sample(states, points[:, 2] / dt, lambda w, i: (along_x[i] @ w * along_y[i]).sum(axis=2).real.T)
    return values * [-1, 1] + [1, 0]


def long_heat(points: np.ndarray, resolution: tuple[int, float]) -> np.ndarray:
    """Heat2d-LT with n sine modes per unit length, on the strip x < 1/4 of which the rest is reflections."""
    n, dt = resolution
    i, j = np.arange(1, n // 4), np.arange(1, n)
    x, y = i[:, None] / n, j / n
    pattern = 5 * sin(4 * pi * x) * sin(2 * pi * y)

    def forcing(u: np.ndarray, t: float) -> np.ndarray:
        return (1 + 2 * sin(pi * t / 4)) * fft.dstn(sin(fft.idstn(u, type=1) ** 2) * pattern, type=1)

    rates = -0.001 * pi**2 * ((4 * i[:, None]) ** 2 + j**2)
    states = etdrk4(rates, forcing, fft.dstn(sin(4 * pi * x) * sin(3 * pi * y), type=1), dt)
    along_x, along_y = 4 / n * sin(4 * pi * points[:, :1] * i), sin(pi * points[:, 1:2] * j) / n
    return sample(
        states, points[:, 2] / dt, lambda u, near: np.vecdot(along_x[near] @ u, along_y[near])[:, None]
    )


def _half_waves(s: np.ndarray, n: int) -> np.ndarray:
    """The matrix whose product with an `rfft` has, as its real part, the function at `s` periods."""
    k = np.arange(n // 2 + 1)
    return np.where(k % (n // 2), 2, 1) / n * exp(2j * pi * np.outer(s, k))


CASES = {
    "heat2d-lt": Case([(0, 1), (0, 1), (0, 100)], long_heat, ((160, 0.0125), (256, 0.01))),
    "gs": Case([(-1, 1), (-1, 1), (0, 200)], gray_scott, ((384, 0.5), (512, 0.4))),
    "ks": Case([(0, 2 * pi), (0, 1)], kuramoto_sivashinsky, ((384, 20_000), (512, 40_000))),
}
