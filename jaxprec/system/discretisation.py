"""What an assembler has made of the user's forms."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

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
    def linearise(self, inputs: ResidualArgs) -> tuple[Any, Any]:
        """The constrained residual (N,), and its Jacobian as a BCOO if `inputs` has derivatives.

        It works under JAX's transformations. Outside them, its kernels are compiled for no particular mesh.
        """

    def residual(self, inputs: ResidualArgs) -> Any:
        return self.linearise(replace(inputs, derivatives=()))[0]
