"""The seeded random data of Heat2d-VC, Wave2d-CG and Burgers2d-C.

NumPy keeps the stream of its legacy generator fixed, so these are the same on every installation.
The arrays are cached, and therefore read-only.
"""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np

SEED = 20220722


@cache
def random_field() -> np.ndarray:
    """A Gaussian field g (256, 256) of mean 0 and variance 1, whose amplitudes fall like 1/|k|².

    Entry g[r, c] sits at (x, y) = (c/255, r/255): the row is y. The cases use the nearest entry.
    """
    real, imaginary = np.random.RandomState(SEED).standard_normal((2, 256, 256))
    k = np.fft.fftfreq(256, 1 / 256)
    squares = k[:, None] ** 2 + k**2
    squares[0, 0] = np.inf
    g = np.fft.ifft2((real + 1j * imaginary) / squares).real
    return _read_only((g - g.mean()) / g.std())


@cache
def burgers_modes() -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """A (2, 4, 4), B (2, 4, 4), c (2,) and m of Burgers2d-C, whose component k starts as 2 S_k / m + c[k].

    S_k(x, y) sums A[k, i, j] sin(2π(ix + jy)) + B[k, i, j] cos(2π(ix + jy)) over i and j, and m is the
    largest value of either S_k on the 512 x 512 grid over [0, 4]², ends included.
    """
    rng = np.random.RandomState(SEED)
    A, B = rng.standard_normal((2, 2, 4, 4)).swapaxes(0, 1)
    c = rng.standard_normal(2)
    waves = np.exp(2j * np.pi * np.outer(np.linspace(0, 4, 512), np.arange(4)))
    m = (waves @ (B - 1j * A) @ waves.T).real.max()
    return _read_only(A), _read_only(B), _read_only(c), float(m)


def _read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


def two_phases(x: jax.Array, contrast: float) -> jax.Array:
    """At a point of the unit square, `contrast` where the random field is positive and 1 elsewhere."""
    column, row = jnp.round(255 * x).astype(int)
    return jnp.where(jnp.asarray(random_field() > 0)[row, column], contrast, 1)
