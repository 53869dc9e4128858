"""The equations at a grid's nodes, under their constraints."""

from dataclasses import dataclass, field

import jax
from jax.experimental.sparse import BCOO

from jaxprec import system
from jaxprec.fdm.equations import Equations
from jaxprec.fdm.form import Form
from jaxprec.kernels import array_module, scattered
from jaxprec.mesh import Where
from jaxprec.typing import Numbers


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Discretisation(system.Discretisation):
    equations: list[Equations]  # the main one, and then the conditions
    constraints: system.Constraints
    conditions: tuple[tuple[Where, tuple[Form, ...]], ...] = field(
        metadata={"static": True}
    )  # as `on` gave them

    @property
    def forms(self) -> list[Form]:
        return [part.form for part in self.equations]

    def linearise(self, inputs: system.ResidualArgs) -> tuple[Numbers, BCOO | None]:
        xp, constraints = array_module(), self.constraints
        residuals, entries = zip(*(part.linearise(inputs) for part in self.equations), strict=True)
        rows = xp.concatenate([part.rows for part in self.equations])
        free = scattered(xp.zeros(len(constraints.row_of) + 1), rows, xp.concatenate(residuals))
        if not inputs.derivatives:
            return constraints.residual(inputs, free), None
        data = scattered(constraints.own_entries(inputs), constraints.slot_of, xp.concatenate(entries))
        return constraints.residual(inputs, free), constraints.matrix(data)
