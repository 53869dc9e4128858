"""Calls from compiled code into Python.

Nothing here calls JAX from inside a callback, which could wait for ever. SciPy frees SuperLU's memory only in
the thread that allocated it, so one worker thread runs all the calls.
"""

import atexit
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from multiprocessing.pool import ThreadPool

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from jaxprec.typing import PyTree


def call_on_host(
    function: Callable[..., np.ndarray], result: PyTree, vmap_method: str, *operands: PyTree
) -> jax.Array:
    """Call `function` on the operands in the worker thread. `result` gives the answer's shape and type.

    On a CPU it reads XLA's own buffers, and an error comes back as that of any foreign function.
    `pure_callback` would copy them with the threads that are running it, and can then wait for ever.
    """

    def on_host(*arrays: PyTree) -> np.ndarray:
        return _worker(os.getpid()).apply(function, [np.asarray(array).copy() for array in arrays])

    def in_place(context: object, out: PyTree, *buffers: PyTree) -> None:
        np.asarray(out)[...] = on_host(*buffers)

    if jax.default_backend() == "cpu":
        return buffer_callback(in_place, result, vmap_method=vmap_method)(*operands)
    return jax.pure_callback(on_host, result, *operands, vmap_method=vmap_method)


@cache
def _worker(process_id: int) -> ThreadPool:
    """The worker thread. Each process has its own, since a fork does not inherit its parent's threads."""
    pool = ThreadPool(1)
    atexit.register(pool.close)
    return pool


def release(holders: list[list]) -> None:
    """Empty these lists in the worker thread, which frees the factors in them."""
    with suppress(ValueError):  # the interpreter is closing
        _worker(os.getpid()).map_async(list.clear, holders)
