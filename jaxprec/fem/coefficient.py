"""The coefficients of the ready-made forms."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxprec.errors import InputError
from jaxprec.linalg.matrices import is_traced
from jaxprec.system import At

Coefficient = ArrayLike | tuple[Any, ...] | list[Any] | str | Callable[[At], Any]
"""A number or an array, a function of `at` that returns one, or the name of one of the system's args."""


def check(name: str, given: Coefficient | None, holds: Callable[[np.ndarray], Any], demand: str) -> None:
    """Refuse what is no coefficient, and a constant of whose real part `holds` is false."""
    if given is None or isinstance(given, str) or callable(given) or is_traced(given):
        return
    try:
        value = np.asarray(given, complex)
    except (TypeError, ValueError):
        raise InputError(
            f"The {name} must be a number, an array, a function of `at` or the name of an arg, not "
            f'{given!r}. Give anything else to fem.system as args={{"c": ...}}, and "c" here.'
        ) from None
    if not (np.isfinite(value).all() and np.all(holds(value.real))):
        raise InputError(f"The {name} must be {demand}, not {given}.")


def value(name: str, given: Coefficient, at: At, *shapes: tuple[int, ...]) -> jax.Array:
    """The coefficient at a point, where it must have one of the `shapes`. With none it is a number."""
    found = jnp.asarray(at.args[given] if isinstance(given, str) else given(at) if callable(given) else given)
    if found.shape not in (shapes or [()]):
        wanted = " or ".join(f"of shape {shape}" if shape else "a number" for shape in shapes or [()])
        raise InputError(f"The {name} must be {wanted} at each point, but it has shape {found.shape}.")
    return found
