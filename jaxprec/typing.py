"""Names for the types that every layer passes around."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.typing import ArrayLike

Numbers: TypeAlias = np.ndarray | jax.Array
"""An array on the host, or on a device, where it may be traced."""

Points: TypeAlias = ArrayLike | Sequence[ArrayLike] | Sequence[Sequence[float]]
"""Coordinates as a user gives them: an array, or nested lists."""

PyTree: TypeAlias = Any
"""Arrays in nested containers. Python's types cannot describe one."""

Header: TypeAlias = dict[str, Any]
"""A JSON object in a stored file."""

Arrays: TypeAlias = dict[str, np.ndarray]

Ansatz = Callable[[jax.Array, jax.Array], jax.Array]
"""From a point (d,) and the network's output (components,) to the solution there, in the problem's units."""
