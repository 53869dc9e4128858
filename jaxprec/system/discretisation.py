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
        return self.linearise(replace(inputs, derivatives=()))[0]

    @property
    def can_split(self) -> bool:
        """Whether it has `around`."""
        return False

    def around(self, is_own: np.ndarray, layers: int, interpolant: Any) -> Self:
        """The terms that make the rows of some unknowns (N,), and of so many `layers` around them.

        Its other rows are empty, but for the constraints'.
        """
        raise NotImplementedError

    @abstractmethod
    def work(self, interpolant: Any, extra: int) -> float:
        """The entries of the element matrices or of the stencils, once `raised` from the `interpolant`."""

    @abstractmethod
    def raised(self, interpolant: Any, extra: int) -> tuple[Self, list[np.ndarray]]:
        """The same terms and conditions on an `interpolant` that is `raised`, and each field's nodes."""
