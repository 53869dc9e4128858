"""Fourier features (Tancik et al. 2020)."""

from __future__ import annotations

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from numpy.typing import ArrayLike

from jaxprec.errors import InputError
from jaxprec.neural.nets.activations import sine


class Fourier(nnx.Module):
    """x to (x, sin xB, cos xB), for fixed angular frequencies B of shape (d, m).

    x is the scaled point, in [-1, 1] along each axis. The coordinates in `hidden` are not passed on as
    they are.

    Example:
        >>> net = jp.MLP(2, 1, features=jp.Fourier.gaussian(2, 64, scale=10))
    """

    def __init__(self, frequencies: ArrayLike, hidden: Sequence[int] = ()) -> None:
        matrix = np.array(frequencies, float)
        if matrix.ndim != 2 or not np.isfinite(matrix).all():
            raise InputError(f"The frequencies must be finite and of shape (d, m); theirs is {matrix.shape}.")
        self.frequencies = nnx.Variable(matrix)
        self.hidden = tuple(map(int, hidden))
        self.inputs = len(matrix)
        self.outputs = len(self._shown()) + 2 * matrix.shape[1]

    @classmethod
    def log_spaced(cls, dim: int, count: int, lowest: ArrayLike, highest: ArrayLike) -> Fourier:
        """`count` frequencies along each axis, in geometric progression. The bounds may differ by axis."""
        progression = np.geomspace(np.asarray(lowest), np.asarray(highest), count, axis=-1)
        bands = np.broadcast_to(progression, (dim, count))
        return cls(np.repeat(np.eye(dim), count, axis=1) * bands.ravel())

    @classmethod
    def gaussian(cls, dim: int, count: int, scale: ArrayLike, *, seed: int = 0) -> Fourier:
        """`count` frequency vectors with normal entries of deviation `scale`, which may differ by axis."""
        return cls((np.random.default_rng(seed).standard_normal((count, dim)) * np.asarray(scale)).T)

    @classmethod
    def periodic(cls, dim: int, axes: Sequence[int], harmonics: int = 1) -> Fourier:
        """Features that make a network exactly periodic across the bounding box along `axes`."""
        if not all(0 <= axis < dim for axis in axes):
            raise InputError(f"The periodic axes {axes} must lie between 0 and {dim - 1}.")
        return cls(np.kron(np.eye(dim)[:, list(axes)], np.pi * np.arange(1, harmonics + 1)), hidden=axes)

    def __call__(self, x: jax.Array) -> jax.Array:
        phases = x @ jnp.asarray(self.frequencies.get_value(), x.dtype)
        coordinates = [x[..., k : k + 1] for k in self._shown()]
        return jnp.concatenate([*coordinates, sine(phases), sine(phases, 1)], -1)

    def _shown(self) -> list[int]:
        """The axes whose coordinates are passed on as they are."""
        return [axis for axis in range(self.inputs) if axis not in self.hidden]
