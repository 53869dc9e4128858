"""What an assembler has made of the user's forms."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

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

    @property
    def reads_time(self) -> bool:
        """Whether a form or a Dirichlet value reads `at.t`."""
        return any(form.depends_on_time() for form in self.forms) or self.constraints.depend_on_time()

    @property
    def is_incremental(self) -> bool:
        """Whether a form reads the values after the last step, which then stand in the place of u_tt."""
        return False

    @property
    def why_unrefinable(self) -> str | None:
        """The reason why a higher degree would not solve the same problem better, if there is one."""
        return None

    def residual(self, inputs: ResidualArgs) -> Any:
        """The constrained residual (N,), without its Jacobian."""
        return self.linearise(replace(inputs, derivatives=()))[0]

    @property
    def can_split(self) -> bool:
        """Whether `restricted` can select a part of the terms, for one of several processes."""
        return False

    def restricted(self, is_own: np.ndarray, layers: int, interpolant: Any) -> Self:
        """The terms that make the rows marked by `is_own` (N,), and `layers` of neighbours around them.

        In the result the other rows are empty, except for those of constraints.
        """
        raise NotImplementedError

    @abstractmethod
    def entry_count(self, interpolant: Any, extra: int) -> float:
        """The cost of assembly at `extra` degrees more: the number of element matrix or stencil entries."""

    @abstractmethod
    def raised(self, interpolant: Any, extra: int) -> tuple[Self, list[np.ndarray]]:
        """The discretisation at `extra` degrees more, and each field's nodes there.

        The `interpolant` has already been raised.
        """
