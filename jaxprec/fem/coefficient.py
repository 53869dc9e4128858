"""The coefficients of the ready-made forms."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxprec.errors import InputError
from jaxprec.linalg.matrices import is_traced
from jaxprec.system import At
from jaxprec.system.field import evaluated

Coefficient = ArrayLike | tuple[Any, ...] | list[Any] | str | Callable[[At], Any] | Mapping[Any, Any]
"""A number or an array, a function of `at` that returns one, a `Solution`, or the name of one of the system's
args. Or any of those for each region, by its name."""


def check_coefficient(
    name: str, given: Coefficient | None, holds: Callable[[np.ndarray], Any], demand: str
) -> None:
    """Refuse a malformed coefficient, or a constant whose real part fails the test `holds`.

    `demand` is that test in words, for the message.
    """
    if isinstance(given, Mapping):
        for region, part in given.items():
            check_coefficient(f"{name} in {region!r}", part, holds, demand)
        return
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


def coefficient_at(name: str, given: Coefficient, at: At, *shapes: tuple[int, ...]) -> jax.Array:
    """The coefficient at a point, where it must have one of the `shapes`. With none it is a number."""
    if isinstance(given, Mapping):
        parts = {region: coefficient_at(name, part, at, *shapes) for region, part in given.items()}
        tensors = [part for part in parts.values() if part.ndim == 2]
        unit = jnp.eye(len(tensors[0])) if tensors else 1  # beside a tensor, a number is an isotropic one
        return at.by_region({region: part if part.ndim else part * unit for region, part in parts.items()})
    value = jnp.asarray(at.args[given] if isinstance(given, str) else evaluated(given, at))
    shapes = shapes or ((),)
    if value.shape not in shapes:
        wanted = " or ".join(f"of shape {shape}" if shape else "a number" for shape in shapes)
        raise InputError(f"The {name} must be {wanted} at each point, but it has shape {value.shape}.")
    return value
