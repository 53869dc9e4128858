"""Moves host arrays to the device, in the precision that compiled code sees."""

from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxprec import memory
from jaxprec.devices import default_platform
from jaxprec.errors import InputError
from jaxprec.typing import PyTree


def precision(dtype: DTypeLike | None = None, is_complex: bool = False) -> np.dtype:
    """The type to store values, or their parts, in: `dtype`, or JAX's current default float."""
    default = np.dtype(jax.dtypes.canonicalize_dtype(np.float64))
    if dtype is None:
        return default
    if is_complex and np.dtype(dtype).kind == "c":
        dtype = np.finfo(np.dtype(dtype)).dtype
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise InputError(f"dtype must be float32 or float64, not {np.dtype(dtype)}")
    if np.dtype(dtype).itemsize > default.itemsize:
        raise InputError("dtype=float64 needs JAX's 64-bit mode: jax.config.update('jax_enable_x64', True)")
    return np.dtype(dtype)


def rounded(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`values` in `dtype`, which must be able to hold them."""
    with np.errstate(over="ignore"):
        result = values.astype(dtype, copy=False)
    if not np.isfinite(result).all():
        raise _out_of_range(dtype)
    return result


def check_pivots(diagonal: np.ndarray, dtype: np.dtype) -> None:
    """Refuse a diagonal unless it and its reciprocal are normal numbers in `dtype`."""
    tiny = float(np.finfo(dtype).tiny)
    if not tiny <= np.abs(diagonal).min() <= np.abs(diagonal).max() <= 1 / tiny:
        raise _out_of_range(dtype)


def _out_of_range(dtype: np.dtype) -> InputError:
    remedy = "rescale it, or use float64" if dtype == np.float32 else "rescale it"
    return InputError(f"the matrix or its inverse has entries outside the range of {dtype}; {remedy}")


def on_device(tree: PyTree, platform: str | None = None) -> PyTree:
    """The `tree` with concrete device arrays, even while an enclosing function is being traced.

    If `platform` is not the default, here or in other threads, they are committed to it, so that JAX runs
    their computations there. Otherwise they stay free to move to any of its devices.
    """
    elsewhere = platform is not None and {default_platform(), jax.default_backend()} != {platform}
    device = jax.local_devices(backend=platform or default_platform())[0]
    memory.require_on(device, (leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, np.ndarray)))
    with jax.ensure_compile_time_eval():
        return jax.device_put(tree, device if elsewhere else None)


def placed(tree: Any) -> Any:
    """Copies of the `tree`'s arrays, on the device.

    Without the copy, JAX would take an array that one of its traces holds to have that trace's precision.
    """
    return on_device(jax.tree.map(np.array, tree))
