"""Names for the types that every layer passes around."""

from typing import Any, TypeAlias

import jax
import numpy as np

Numbers: TypeAlias = np.ndarray | jax.Array
"""An array on the host, or on a device, where it may be traced."""

PyTree: TypeAlias = Any
"""Arrays in nested containers. Python's types cannot describe one."""

Header: TypeAlias = dict[str, Any]
"""A JSON object in a stored file."""

Arrays: TypeAlias = dict[str, np.ndarray]
