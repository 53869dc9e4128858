"""A solution as a system sees it: what to start from, a coefficient, or what to find reactions for."""

from abc import ABC, abstractmethod

import jax.numpy as jnp
import numpy as np

from jaxprec.errors import InputError
from jaxprec.mesh import Where
from jaxprec.typing import PyTree


class Source(ABC):
    """What a system asks of a `Solution`."""

    @property
    @abstractmethod
    def fields(self) -> dict[str, int]:
        """The number of components of each field, in the order of the columns."""

    @property
    @abstractmethod
    def has_rate(self) -> bool:
        """Whether it depends on time."""

    @abstractmethod
    def final(self, name: str, points: np.ndarray, is_rate: bool) -> np.ndarray:
        """A field's last values, or their rate, (n, size) at the nodes of any mesh of about its domain."""

    @abstractmethod
    def __call__(self, points: PyTree) -> PyTree:
        """The values at some points, whose last coordinate is any time."""

    def at_point(self, x: PyTree, t: PyTree = None) -> PyTree:
        """In JAX, all its components at the point x (d,) and the time t, or a number if it has only one."""
        values = self(jnp.append(x, t) if self.has_rate else x)
        return values[0] if len(values) == 1 else values

    @abstractmethod
    def reaction_in(self, system: PyTree, where: Where) -> np.ndarray:
        """As `System.reaction`."""

    def matching(self, name: str, size: int, what: str, by_name: bool) -> str:
        """Which of its fields gives the values for another system's. A lone one may have any name."""
        found = name if by_name or len(self.fields) > 1 else next(iter(self.fields))
        if self.fields.get(found) != size:
            has = ", ".join(f"{own!r} with {count}" for own, count in self.fields.items())
            advice = " To start only some fields from it, give those initial=solution." if by_name else ""
            raise InputError(
                f"{what} needs a solution with the field {name!r} of {size} component{'s' * (size > 1)}, "
                f"but this one has {has}.{advice}"
            )
        return found
