"""Moves host arrays to the device, in the precision and at the padded sizes that compiled code sees."""

from typing import Any

import jax
import numpy as np

from jaxprec.errors import InputError


def precision(dtype: Any = None) -> np.dtype:
    """The type to store values in: `dtype`, or JAX's current default float."""
    default = np.dtype(jax.dtypes.canonicalize_dtype(np.float64))
    if dtype is None:
        return default
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise InputError(f"dtype must be float32 or float64, not {np.dtype(dtype)}")
    if np.dtype(dtype).itemsize > default.itemsize:
        raise InputError("dtype=float64 needs JAX's 64-bit mode: jax.config.update('jax_enable_x64', True)")
    return np.dtype(dtype)


def capacity(size: int) -> int:
    """The padded length of an array of `size` items. Matrices of equal capacity share compiled code."""
    return max(1024, 1 << (size - 1).bit_length())


def padded(array: np.ndarray, length: int, fill: int = 0) -> np.ndarray:
    out = np.full((length, *array.shape[1:]), fill, array.dtype)
    out[: len(array)] = array
    return out


def on_device(array: np.ndarray) -> jax.Array:
    """A concrete array, even while an enclosing function is being traced."""
    with jax.ensure_compile_time_eval():
        return jax.device_put(array)
