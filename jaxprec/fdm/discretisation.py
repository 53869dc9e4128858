"""The equations at a grid's nodes, under their constraints."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
from jax.experimental.sparse import BCOO

from jaxprec import system
from jaxprec.fdm.equations import Equations
from jaxprec.fdm.form import Form
from jaxprec.mesh import Where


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

    def linearise(self, inputs: system.ResidualArgs) -> tuple[jax.Array, BCOO]:
        parts = [part.linearise(inputs) for part in self.equations]
        residuals, entries = map(jnp.concatenate, zip(*parts, strict=True))
        rows = jnp.concatenate([part.rows for part in self.equations])
        residual = jnp.zeros_like(inputs.new).at[rows].add(residuals, mode="drop")
        return self.constraints.apply(inputs, residual, entries)
