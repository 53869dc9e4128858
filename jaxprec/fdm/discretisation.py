"""The equations at a grid's nodes, under their constraints."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import jax
import numpy as np
from jax.experimental.sparse import BCOO

from jaxprec import memory, system
from jaxprec.fdm.equations import Equations, couplings
from jaxprec.fdm.form import Form
from jaxprec.fdm.layout import Layout
from jaxprec.kernels import array_module, scatter_add
from jaxprec.mesh import Grid, Where
from jaxprec.typing import Numbers, PyTree

BYTES_PER_ENTRY = 100  # of the stencils, at the peak of sorting them


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Discretisation(system.Discretisation):
    """A grid's equations and constraints.

    Attributes:
        equations: the differential equation, and then the boundary conditions.
        conditions: the boundary conditions by part, as `on` gave them.
    """

    equations: list[Equations]
    constraints: system.Constraints
    conditions: tuple[tuple[Where, tuple[Form, ...]], ...] = field(metadata={"static": True})

    @property
    def forms(self) -> list[Form]:
        return [part.form for part in self.equations]

    def linearise(self, inputs: system.ResidualArgs) -> tuple[Numbers, BCOO | None]:
        xp = array_module()
        constraints = self.constraints
        residuals, entries = zip(*(part.linearise(inputs) for part in self.equations), strict=True)
        rows = xp.concatenate([part.rows for part in self.equations])
        free = scatter_add(xp.zeros(len(constraints.row_of) + 1), rows, xp.concatenate(residuals))
        if not inputs.derivatives:
            return constraints.residual(inputs, free), None
        data = scatter_add(
            constraints.constraint_entries(inputs), constraints.slot_of, xp.concatenate(entries)
        )
        return constraints.residual(inputs, free), constraints.matrix(inputs, data)

    def entry_count(self, interpolant: PyTree, extra: int) -> float:
        return stencil_entries(self.forms[0], interpolant.grid, interpolant.raised(extra).accuracy)

    def raised(self, interpolant: PyTree, extra: int) -> tuple[Self, list[np.ndarray]]:
        equation = self.forms[0]
        grid = interpolant.grid
        require_memory(equation, grid, interpolant.accuracy)
        layout = Layout(grid, equation.fields, equation.example)
        equations = [Equations.of(part.placement, layout, interpolant.accuracy) for part in self.equations]
        constraints = self.constraints.coupled(partial(couplings, equations))
        return replace(self, equations=equations, constraints=constraints), [grid.points] * len(layout.fields)


def stencil_entries(equation: Form, grid: Grid, accuracy: int) -> int:
    """About how many weights the equation's stencils have, over all the nodes."""
    per_node = sum(math.prod(n + accuracy - 1 for n in orders if n) for _, orders, _ in equation.terms)
    return math.prod(grid.shape) * per_node


def require_memory(equation: Form, grid: Grid, accuracy: int) -> None:
    what = f"Assembling {math.prod(grid.shape)} nodes"
    memory.require(BYTES_PER_ENTRY * stencil_entries(equation, grid, accuracy), what, "Use a coarser grid.")
