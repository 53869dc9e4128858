"""One time step's equations in pure JAX. A steady system is a step with no earlier levels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.equations import Step
from jaxprec.implicit.host import Host
from jaxprec.system import Discretisation, ResidualArgs
from jaxprec.system.field import Values

Levels = Sequence[jax.Array]
"""Those that a step reads, each (N,), with the new one last."""


def tabulated(steps: Sequence[Step]) -> Step:
    """The steps as one, with a leading axis. The table takes the last level, and the changes from it.

    A table for the levels themselves would not sum to zero in float32, and a wave would drift.
    """
    stacked = jax.tree.map(lambda *rows: np.stack(rows), *steps)
    if stacked.table.shape[-1] > 1:
        stacked.table[..., -2] = stacked.table.sum(axis=-1)
    return stacked


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Equations:
    """F(levels) = 0, for one of the steps that `tabulated` has stacked."""

    discretisation: Discretisation
    args: Values
    host: Host = field(metadata={"static": True})
    is_linear: bool = field(metadata={"static": True})
    fixed: dict[int, jax.Array] | None = None  # Jacobians' entries, in u, u_t, u_tt and the new level: 0 to 3
    load: jax.Array | None = None  # F(0), if it is steady and linear

    def assembled(self, order: int | None) -> Equations:
        """With its fixed Jacobians made once, up to this `order` in time, or if it is steady for None."""
        constant = jax.lax.stop_gradient(self)
        if order is None:
            inputs = replace(ResidualArgs.steady(jnp.zeros(len(self.host.dofs))), args=constant.args)
            load, matrix = constant.discretisation.linearise(inputs)
            return replace(self, fixed={0: matrix.data}, load=load)
        return replace(self, fixed=constant.jacobians([*range(order + 1), 3]))

    def jacobians(self, places: list[int]) -> dict[int, jax.Array]:
        """Some of the `fixed` ones, differentiable in the args."""
        inputs = replace(ResidualArgs.steady(jnp.zeros(len(self.host.dofs))), args=self.args)

        def entries(slopes: jax.Array) -> jax.Array:
            own = replace(inputs, derivatives=tuple(slopes[:3]), new_derivative=slopes[3])
            return self.discretisation.linearise(own)[1].data

        return dict(zip(places, jax.lax.map(entries, np.eye(4)[places]), strict=True))

    def of_past(self, jacobians: dict[int, jax.Array], step: Step, changes: Levels) -> jax.Array:
        """What changes in the earlier levels add to the residual. Products cost less than the elements."""
        states = self._inputs(step, [*changes, 0 * changes[0]]).states
        rows, columns = self.discretisation.constraints.indices.T
        terms = sum(entries * jnp.asarray(states[k])[columns] for k, entries in jacobians.items())
        return jax.ops.segment_sum(terms, rows, len(changes[0]), indices_are_sorted=True)

    def solve(self, entries: jax.Array, b: jax.Array, transposed: bool = False) -> jax.Array:
        """J⁻¹b or J⁻ᵀb, for the Jacobian with these entries. It cannot be differentiated."""
        return self.host.solve(jnp.asarray(self.discretisation.constraints.indices), entries, b, transposed)

    def residual(self, step: Step, levels: Levels) -> jax.Array:
        return self.discretisation.residual(self._inputs(step, levels))

    def linearised(self, step: Step, levels: Levels) -> tuple[jax.Array, jax.Array]:
        """The residual, and the stored entries of its Jacobian in the new level."""
        if self.fixed is not None:
            return self.residual(step, levels), self.entries(step, levels)
        residual, matrix = self.discretisation.linearise(self._inputs(step, levels))
        return residual, matrix.data

    def entries(self, step: Step, levels: Levels) -> jax.Array:
        if self.fixed is None:
            return self.linearised(step, levels)[1]
        slopes = (*step.table[:, -1], 1)
        return (
            self.fixed[0]
            if len(levels) == 1
            else jnp.asarray(sum(slopes[k] * own for k, own in self.fixed.items()))
        )

    def _inputs(self, step: Step, levels: Levels) -> ResidualArgs:
        if len(levels) == 1:
            return replace(ResidualArgs.steady(levels[0]), args=self.args)
        *earlier, last, new = levels
        inputs = step.inputs([*(level - last for level in earlier), last, new - last])
        return replace(inputs, new=new, args=self.args)
