"""The cases on periodic boxes and with sine symmetry: Fourier collocation, and ETDRK4 in time."""

from collections.abc import Iterator

import numpy as np
from numpy import cos, exp, pi, sin
from scipy import fft

from benchmarks.references.case import Case
from benchmarks.references.stepping import etdrk4, sample
from jaxprec.problems.random_data import burgers_modes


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
    kx, ky = _wavenumbers(n, period=2)

    def forcing(state: np.ndarray, t: float) -> np.ndarray:  # the unknowns are 1 - u and v
        deficit, v = fft.irfft2(state)
        return fft.rfft2((1 - deficit) * v**2)

    rates = -np.array([1e-5 * (kx**2 + ky**2) + 0.04, 5e-6 * (kx**2 + ky**2) + 0.1])
    start = [exp(-80 * ((x + 0.05) ** 2 + (y + 0.02) ** 2)), exp(-80 * ((x - 0.05) ** 2 + (y - 0.02) ** 2))]
    states = etdrk4(rates, forcing, fft.rfft2(start), dt)
    return [1, 0] + [-1, 1] * _sample_periodic(states, (points[:, :2] + 1) / 2, points[:, 2] / dt, n)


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


def burgers_2d(points: np.ndarray, n: int) -> np.ndarray:
    """Burgers2d-C on one period, with n x n points. It is solved in the frame that moves with the mean."""
    A, B, mean, m = burgers_modes()
    waves = exp(2j * pi * np.outer(np.arange(n) / n, np.arange(4)))
    start = 2 / m * (waves @ (B - 1j * A) @ waves.T).real
    kx, ky = _wavenumbers(n, period=1)
    dx, dy, dt = (1j * kx).astype(np.complex64), (1j * ky).astype(np.complex64), 0.4 / n

    def forcing(w: np.ndarray, t: float) -> np.ndarray:  # (w . grad) w = grad |w|²/2 + curl(w) (-v, u)
        u, v, curl = map(fft.irfft2, (*w, dx * w[1] - dy * w[0]))
        energy = fft.rfft2((u * u + v * v) / 2)
        return np.array([fft.rfft2(curl * v) - dx * energy, -fft.rfft2(curl * u) - dy * energy])

    states = etdrk4(-0.001 * (kx**2 + ky**2), forcing, fft.rfft2(start.astype(np.float32)), dt)
    return mean + _sample_periodic(states, points[:, :2] - points[:, 2:] * mean, points[:, 2] / dt, n)


def _wavenumbers(n: int, period: float) -> tuple[np.ndarray, np.ndarray]:
    """Those along x (n, 1) and along y (n/2 + 1,), in the layout of `rfft2`."""
    return 2 * pi * fft.fftfreq(n, period / n)[:, None], 2 * pi * fft.rfftfreq(n, period / n)


def _half_waves(s: np.ndarray, n: int) -> np.ndarray:
    """The matrix whose product with an `rfft` has, as its real part, the function at `s` periods."""
    k = np.arange(n // 2 + 1)
    return np.where(k % (n // 2), 2, 1) / n * exp(2j * pi * np.outer(s, k))


def _sample_periodic(
    states: Iterator[np.ndarray], places: np.ndarray, times: np.ndarray, n: int
) -> np.ndarray:
    """Fields given by their `rfft2`, at `places` (points, 2) in periods and `times` in steps."""
    along_x, along_y = exp(2j * pi * places[:, :1] * fft.fftfreq(n, 1 / n)) / n, _half_waves(places[:, 1], n)

    def probe(w: np.ndarray, near: np.ndarray) -> np.ndarray:
        return (along_x[near].astype(w.dtype) @ w * along_y[near]).sum(axis=2).real.T

    return sample(states, times, probe)


CASES = {
    "burgers2d-c": Case([(0, 4), (0, 4), (0, 1)], burgers_2d, (768, 1024)),
    "heat2d-lt": Case([(0, 1), (0, 1), (0, 100)], long_heat, ((160, 0.0125), (256, 0.01))),
    "gs": Case([(-1, 1), (-1, 1), (0, 200)], gray_scott, ((384, 0.5), (512, 0.4))),
    "ks": Case([(0, 2 * pi), (0, 1)], kuramoto_sivashinsky, ((384, 20_000), (512, 40_000))),
}
