"""Errors that compiled code raises."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec import native
from jaxprec.errors import JaxprecError
from jaxprec.implicit.callback import call_on_host
from jaxprec.typing import Numbers


def required(holds: Numbers, error: Callable[..., JaxprecError], *details: Numbers) -> jax.Array:
    """Make the running program raise `error(*details)` unless the condition `holds`. Returns `holds`.

    `error` is called while tracing, with a placeholder for each detail. They are filled in as float32.
    """
    example = error(*["{}"] * len(details))
    numbers = jax.lax.stop_gradient(jnp.array([*details, 0], np.float32))
    shape = jax.ShapeDtypeStruct((), bool)
    on_host = partial(call_on_host, partial(_check, example), shape, "broadcast_all")
    if not native.has_routines():
        return on_host(holds, numbers)
    check = jax.ffi.ffi_call("jaxprec_require", shape, vmap_method="broadcast_all")
    natively = partial(check, message=f"{type(example).__name__}: {example}")
    return jax.lax.platform_dependent(holds, numbers, cpu=natively, default=on_host)


def _check(example: JaxprecError, holds: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    if not holds.all():
        details = [f"{number:.7g}" for number in numbers[~holds][0]]  # of a batch's first failure
        raise type(example)(str(example).format(*details))
    return holds
