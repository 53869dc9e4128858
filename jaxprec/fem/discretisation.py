"""The sum of a weak form's integrals, under its constraints."""

from dataclasses import dataclass
from itertools import pairwise

import jax
import numpy as np
from jax.experimental.sparse import BCOO

from jaxprec import system
from jaxprec.fem.form import Form
from jaxprec.fem.integral import Integral
from jaxprec.kernels import array_module
from jaxprec.typing import Numbers


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Discretisation(system.Discretisation):
    integrals: list[Integral]  # over the domain, and then one for each entry of `on`
    constraints: system.Constraints

    @property
    def forms(self) -> list[Form]:
        return [integral.form for integral in self.integrals]

    def linearise(self, inputs: system.ResidualArgs) -> tuple[Numbers, BCOO | None]:
        constraints = self.constraints
        residual = array_module().zeros(len(constraints.row_of) + 1)
        data = constraints.own_entries(inputs) if inputs.derivatives else None
        ends = np.cumsum([0, *(integral.entries for integral in self.integrals)]).tolist()
        for integral, (start, stop) in zip(self.integrals, pairwise(ends), strict=True):
            slots = None if data is None else constraints.slot_of[start:stop]
            residual, data = integral.added(inputs, slots, residual, data)
        return constraints.residual(inputs, residual), None if data is None else constraints.matrix(data)
