"""The sum of a weak form's integrals, under its constraints."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.experimental.sparse import BCOO

from jaxprec import system
from jaxprec.fem.form import Form
from jaxprec.fem.integral import Integral


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Discretisation(system.Discretisation):
    integrals: list[Integral]  # over the domain, and then one for each entry of `on`
    constraints: system.Constraints

    @property
    def forms(self) -> list[Form]:
        return [integral.form for integral in self.integrals]

    def linearise(self, inputs: system.ResidualArgs) -> tuple[jax.Array, BCOO]:
        constraints, start = self.constraints, 0
        residual, data = jnp.zeros_like(inputs.new), constraints.own_entries(inputs, jnp.result_type(float))
        for integral in self.integrals:
            slots = constraints.slot_of[start : (start := start + integral.entries)]
            residual, data = integral.added(inputs, slots, residual, data)
        return constraints.residual(inputs, residual), constraints.matrix(data)

    def residual(self, inputs: system.ResidualArgs) -> jax.Array:
        residual = jnp.zeros_like(inputs.new)
        for integral in self.integrals:
            residual = integral.residual(inputs, residual)
        return self.constraints.residual(inputs, residual)
