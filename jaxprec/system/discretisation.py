"""What an assembler has made of the user's forms."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import jax
from jax.experimental.sparse import BCOO

from jaxprec.system.constraints import Constraints
from jaxprec.system.evolution import Form
from jaxprec.system.residual import ResidualArgs


class Discretisation(ABC):
    """The terms of a residual and its constraints, as a pytree. `system.discretisation` is one.

    `fem.Discretisation` holds `integrals`, and `fdm.Discretisation` holds `equations`.
    """

    constraints: Constraints

    @property
    @abstractmethod
    def forms(self) -> Sequence[Form]:
        """The user's form of each term, with the main one first."""

    @abstractmethod
    def linearise(self, inputs: ResidualArgs) -> tuple[jax.Array, BCOO]:
        """The constrained residual (N,) and its Jacobian, in pure JAX."""

    def residual(self, inputs: ResidualArgs) -> jax.Array:
        """The residual alone, for those who differentiate it."""
        return self.linearise(inputs)[0]
