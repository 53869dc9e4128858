"""Moves host arrays to the device, in the precision and at the padded sizes that compiled code sees."""

import contextlib
import math
import mmap
import weakref
from collections import deque
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.typing import DTypeLike

from jaxprec import memory
from jaxprec.errors import InputError
from jaxprec.mapping import default_platform
from jaxprec.typing import PyTree

MOST_SPARE = 2**26  # bytes, of each mapping that is kept for reuse
_spares: deque[tuple[tuple[int, int], mmap.mmap]] = deque(maxlen=4)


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


def capacity(size: int, least: int = 2**15) -> int:
    """The padded length of an array of `size` items. Matrices of equal capacity share compiled code."""
    if size > 2**30:
        raise InputError(f"the matrix takes {size} stored numbers; 32-bit indices allow up to 2**30")
    return max(least, 1 << (int(size) - 1).bit_length())


def untouched(length: int, dtype: DTypeLike) -> np.ndarray:
    """Zeros that take memory only where they are written, aligned so that JAX adopts them on a CPU."""
    return np.frombuffer(_mapping(length * np.dtype(dtype).itemsize, small=2**22), dtype)


def to_overwrite(length: int, dtype: np.dtype, written: int) -> np.ndarray:
    """As `untouched`, but the first `written` items may hold anything.

    It takes over the memory of a like array that has been dropped, since fresh pages cost more than writing.
    """
    size = length * dtype.itemsize, written * dtype.itemsize
    pages = _spare(size) or _mapping(size[0], small=0 if size[1] > 2**21 else 2**22)
    array = np.frombuffer(pages, dtype)
    if size[1] <= MOST_SPARE:
        weakref.finalize(array, _spares.append, (size, pages))
    return array


def _spare(size: tuple[int, int]) -> mmap.mmap | None:
    for spare in _spares.copy():
        if spare[0] == size:
            with contextlib.suppress(ValueError, IndexError):  # another thread was at the list
                _spares.remove(spare)
                return spare[1]
    return None


def _mapping(size: int, small: int) -> mmap.mmap:
    """Zeroed bytes, of which the first `small` are in small pages."""
    pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    if size > small and hasattr(mmap, "MADV_HUGEPAGE"):
        with contextlib.suppress(OSError):  # a hint: large arrays stream faster from large pages
            pages.madvise(mmap.MADV_HUGEPAGE, small)
    return pages


def joined(parts: Sequence[np.ndarray], length: int, dtype: DTypeLike | None = None) -> np.ndarray:
    """The parts end to end along their first axis, then zeros up to `length`."""
    shape = (length, *parts[0].shape[1:])
    result = untouched(math.prod(shape), dtype or parts[0].dtype).reshape(shape)
    np.concatenate(parts, out=result[: sum(map(len, parts))], casting="unsafe")
    return result


def on_device(tree: PyTree, platform: str | None = None) -> PyTree:
    """Concrete arrays, even while an enclosing function is being traced.

    If `platform` is not the default, here or in other threads, they are committed to it, so that JAX runs
    their computations there. Otherwise they stay free to move to any of its devices.
    """
    elsewhere = platform is not None and {default_platform(), jax.default_backend()} != {platform}
    device = jax.local_devices(backend=platform or default_platform())[0]
    memory.require_on(device, (leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, np.ndarray)))
    with jax.ensure_compile_time_eval():
        return jax.device_put(tree, device if elsewhere else None)


def placed(tree: Any) -> Any:
    """On the device, as copies: JAX takes an array that one of its traces holds to have that precision."""
    return on_device(jax.tree.map(np.array, tree))
