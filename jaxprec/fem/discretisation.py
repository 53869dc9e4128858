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
        residual, entries = jnp.zeros_like(inputs.new), []
        for integral in self.integrals:
            residuals, matrices = integral.linearise(inputs)
            residual = residual.at[integral.elements.unknowns].add(residuals)
            entries.append(matrices.ravel())
        return self.constraints.apply(inputs, residual, jnp.concatenate(entries))
