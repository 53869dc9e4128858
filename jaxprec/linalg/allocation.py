"""Host arrays for the backends' plans: padded to a few lengths, in memory that JAX adopts without a copy."""

import contextlib
import math
import mmap
import weakref
from collections import deque
from collections.abc import Sequence

import numpy as np
from jax.typing import DTypeLike

from jaxprec.errors import InputError

LARGEST_SPARE = 2**26  # the written bytes of a mapping that is kept for reuse

_Size = tuple[int, int]  # a mapping's bytes, and how many of them have been written
_spares: deque[tuple[_Size, mmap.mmap]] = deque(maxlen=4)


def capacity(size: int, least: int = 2**15) -> int:
    """The padded length of an array of `size` items. Matrices of equal capacity share compiled code."""
    if size > 2**30:
        raise InputError(f"the matrix takes {size} stored numbers; 32-bit indices allow up to 2**30")
    return max(least, 1 << (int(size) - 1).bit_length())


def lazy_zeros(length: int, dtype: DTypeLike) -> np.ndarray:
    """Zeros that take memory only where they are written, aligned so that JAX adopts them on a CPU."""
    return np.frombuffer(_mapping(length * np.dtype(dtype).itemsize, in_small_pages=2**22), dtype)


def to_overwrite(length: int, dtype: np.dtype, written: int) -> np.ndarray:
    """As `lazy_zeros`, but the first `written` items may hold anything.

    It takes over the memory of a like array that has been dropped, since fresh pages cost more than writing.
    """
    all_bytes = length * dtype.itemsize
    written_bytes = written * dtype.itemsize
    size = all_bytes, written_bytes
    pages = _take_spare(size) or _mapping(all_bytes, in_small_pages=0 if written_bytes > 2**21 else 2**22)
    array = np.frombuffer(pages, dtype)
    if written_bytes <= LARGEST_SPARE:
        weakref.finalize(array, _spares.append, (size, pages))
    return array


def concatenated(parts: Sequence[np.ndarray], length: int, dtype: DTypeLike | None = None) -> np.ndarray:
    """The parts end to end along their first axis, then zeros up to `length`."""
    shape = (length, *parts[0].shape[1:])
    result = lazy_zeros(math.prod(shape), dtype or parts[0].dtype).reshape(shape)
    np.concatenate(parts, out=result[: sum(map(len, parts))], casting="unsafe")
    return result


def _take_spare(size: _Size) -> mmap.mmap | None:
    for spare_size, pages in _spares.copy():
        if spare_size == size:
            with contextlib.suppress(ValueError, IndexError):  # another thread was at the list
                _spares.remove((spare_size, pages))
                return pages
    return None


def _mapping(size: int, in_small_pages: int) -> mmap.mmap:
    """`size` zeroed bytes, of which so many at the start are `in_small_pages`."""
    pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    if size > in_small_pages and hasattr(mmap, "MADV_HUGEPAGE"):
        with contextlib.suppress(OSError):  # a hint: large arrays stream faster from large pages
            pages.madvise(mmap.MADV_HUGEPAGE, in_small_pages)
    return pages
