"""A solution as a system sees it: what to start from, a coefficient, or what to find reactions for."""

from abc import ABC, abstractmethod

import jax.numpy as jnp
import numpy as np

from jaxprec.errors import InputError
from jaxprec.mesh import Where
from jaxprec.typing import PyTree


class Source(ABC):
    """The interface of a `Solution` that a system uses. `Solution` itself lies in a higher layer."""

    @property
    @abstractmethod
    def fields(self) -> dict[str, int]:
        """The number of components of each field, in the order of the columns."""

    @property
    @abstractmethod
    def has_rate(self) -> bool:
        """Whether the solution depends on time."""

    @abstractmethod
    def final(self, name: str, points: np.ndarray, is_rate: bool) -> np.ndarray:
        """A field's last values, or their rate, (n, size). The `points` may lie just outside the domain."""

    @abstractmethod
    def __call__(self, points: PyTree) -> PyTree:
        """The values at some points. If the solution depends on time, that is their last coordinate."""

    def at_point(self, x: PyTree, t: PyTree = None) -> PyTree:
        """All the components at the point x (d,) and the time t, in JAX. A lone component is a scalar."""
        values = self(jnp.append(x, t) if self.has_rate else x)
        return values[0] if len(values) == 1 else values

    @abstractmethod
    def reaction_in(self, system: PyTree, where: Where) -> np.ndarray:
        """The solution's reaction on a part of the `system`'s mesh, as `System.reaction` describes it."""

    def matching(self, name: str, size: int, what: str, by_name: bool) -> str:
        """The name of the solution's field that gives the values for another system's field.

        Args:
            name: that of the other system's field.
            size: its number of components.
            what: the argument that took the solution, for the error message.
            by_name: whether the names must agree even if the solution has only one field.
        """
        match = name if by_name or len(self.fields) > 1 else next(iter(self.fields))
        if self.fields.get(match) != size:
            has = ", ".join(f"{field!r} with {count}" for field, count in self.fields.items())
            advice = " To start only some fields from it, give those initial=solution." if by_name else ""
            raise InputError(
                f"{what} needs a solution with the field {name!r} of {size} component{'s' * (size > 1)}, "
                f"but this one has {has}.{advice}"
            )
        return match
