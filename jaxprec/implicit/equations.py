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
from jaxprec.system.at import Values

Levels = Sequence[jax.Array]
"""The time levels that a step reads, each (N,), with the new one last."""

NEW_LEVEL = 3  # the key of the Jacobian in the new level. Those in u, u_t and u_tt have the keys 0, 1 and 2


def tabulated(steps: Sequence[Step]) -> Step:
    """The steps stacked along a leading axis, with tables for the last level and the differences from it.

    A table for the levels themselves would not sum to zero in float32, and a wave would drift.
    """
    stacked = jax.tree.map(lambda *rows: np.stack(rows), *steps)
    if stacked.table.shape[-1] > 1:
        stacked.table[..., -2] = stacked.table.sum(axis=-1)
    return stacked


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class StepEquations:
    """F(levels) = 0, for one of the steps that `tabulated` has stacked.

    Attributes:
        fixed_jacobians: the Jacobians' stored entries, if they are the same in every step. See `NEW_LEVEL`.
        load: F(0), if the system is steady and linear.
    """

    discretisation: Discretisation
    args: Values
    host: Host = field(metadata={"static": True})
    is_linear: bool = field(metadata={"static": True})
    fixed_jacobians: dict[int, jax.Array] | None = None
    load: jax.Array | None = None

    def assembled(self, order: int | None) -> StepEquations:
        """The equations with their `fixed_jacobians`. `order` is that in time, or None if they are steady."""
        constant = jax.lax.stop_gradient(self)
        if order is None:
            inputs = _steady_inputs(jnp.zeros(len(self.host.dofs)), constant.args)
            load, matrix = constant.discretisation.linearise(inputs)
            return replace(self, fixed_jacobians={0: matrix.data}, load=load)
        return replace(self, fixed_jacobians=constant.jacobians([*range(order + 1), NEW_LEVEL]))

    def jacobians(self, keys: list[int]) -> dict[int, jax.Array]:
        """The `fixed_jacobians` with these keys, assembled so that they are differentiable in the args."""
        inputs = _steady_inputs(jnp.zeros(len(self.host.dofs)), self.args)

        def entries(direction: jax.Array) -> jax.Array:
            directed = replace(inputs, derivatives=tuple(direction[:3]), new_derivative=direction[NEW_LEVEL])
            return self.discretisation.linearise(directed)[1].data

        return dict(zip(keys, jax.lax.map(entries, np.eye(4)[keys]), strict=True))

    def change_from_past(self, jacobians: dict[int, jax.Array], step: Step, changes: Levels) -> jax.Array:
        """What `changes` in the earlier levels add to the residual. Products cost less than assembly."""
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
        if self.fixed_jacobians is not None:
            return self.residual(step, levels), self.entries(step, levels)
        residual, matrix = self.discretisation.linearise(self._inputs(step, levels))
        return residual, matrix.data

    def entries(self, step: Step, levels: Levels) -> jax.Array:
        """The stored entries of the Jacobian in the new level."""
        if self.fixed_jacobians is None:
            return self.linearised(step, levels)[1]
        if len(levels) == 1:
            return self.fixed_jacobians[0]
        slopes = (*step.table[:, -1], 1)
        return jnp.asarray(sum(slopes[k] * entries for k, entries in self.fixed_jacobians.items()))

    def _inputs(self, step: Step, levels: Levels) -> ResidualArgs:
        if len(levels) == 1:
            return _steady_inputs(levels[0], self.args)
        *earlier, last, new = levels
        inputs = step.inputs([*(level - last for level in earlier), last, new - last])
        return replace(inputs, new=new, args=self.args)


def _steady_inputs(u: jax.Array, args: Values) -> ResidualArgs:
    return replace(ResidualArgs.steady(u), args=args)
