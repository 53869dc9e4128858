"""The preconditioned loss of Algorithms 1 to 3, and of Eq. 90 for a nonlinear system."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.flatten_util import ravel_pytree

from jaxprec.core import Iterate, Objective, Problem
from jaxprec.equations import ForwardSubstitution
from jaxprec.functions import FieldFunction
from jaxprec.linalg import Preconditioning
from jaxprec.neural.nets import Model
from jaxprec.neural.objectives.blocks import Blocks
from jaxprec.neural.objectives.nodes import Nodes
from jaxprec.neural.objectives.scaling import scaled_model
from jaxprec.system import DofMap
from jaxprec.typing import Numbers, PyTree


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Nodal(Objective):
    """Σ w_k ‖W P_k⁻¹ F_k(u_θ)‖² over a slab's steps, where u_θ is the network's values at the unknowns.

    The diagonal W divides each field by its spread. With an exact P the loss is thus the mean, over the
    fields, of their squared relative errors. The network works in its own precision and the rest in float64.
    """

    model: Model
    nodes: Nodes
    shares: Numbers  # (N,) each unknown's share of the loss
    weights: Numbers  # (N,) W
    blocks: Blocks
    causality: float
    coupled: bool = field(metadata={"static": True})

    @classmethod
    def build(cls, problem: Problem, iterate: Iterate, choice: Preconditioning) -> tuple[Nodal, Iterate]:
        """An `ObjectiveBuilder`."""
        equations, factors = problem.equations, problem.factors
        with problem.clock.phase("assembly"):
            linear = equations.linear_part
        model = scaled_model(problem, iterate, choice)
        dofs = equations.dofs
        shares = shares_of(dofs)
        weights = weights_of(shares, model, dofs.components)
        tuned = [factors.tuned(choice, row, weights, model.levels) for row in linear.jacobians]
        preconditioners, accurate = zip(*tuned, strict=True)
        nodes = Nodes.of(dofs, model, problem.context.devices)
        blocks = Blocks.of(problem, linear, preconditioners)
        coupled = problem.coupled and model.levels > 1
        nodal = cls(model, nodes, shares, weights, blocks, problem.causality, coupled)
        inverse = ForwardSubstitution(linear, factors.solver(choice))
        is_accurate = all(accurate) and equations.is_linear
        return jax.device_put(nodal), iterate.preconditioned(preconditioners[-1], inverse, is_accurate)

    @property
    def params(self) -> nnx.State:
        return self.model.params

    def values(self, params: nnx.State) -> jax.Array:
        """u_θ, (n, N)."""
        return self.nodes.values(self.model, params)

    def errors(self, values: jax.Array, frozen: jax.Array | None = None) -> jax.Array:
        """W P⁻¹ F(u), (n, N). Uncoupled steps take those before them from `frozen`, if it is given."""
        if self.coupled:
            return self.blocks.substitute(self.blocks.residuals(values, values)) * self.weights
        earlier = values if frozen is None else jax.lax.stop_gradient(frozen)
        return self.blocks.solve(self.blocks.residuals(values, earlier), self.nodes.devices) * self.weights

    def causal_weights(self, errors: jax.Array) -> jax.Array:
        """The steps' weights, which pass no gradient."""
        return causal_weights(jax.lax.stop_gradient(jnp.sum(errors**2, axis=1)), self.causality)

    def __call__(self, params: nnx.State) -> jax.Array:
        errors = self.errors(self.values(params))
        return (self.causal_weights(errors) @ jnp.sum(errors**2, axis=1)).astype(self.model.dtype)

    def residuals(self, params: nnx.State) -> jax.Array:
        return self.frozen_at(jax.lax.stop_gradient(params))(params)

    def frozen_at(self, params: nnx.State) -> Callable[[nnx.State], jax.Array]:
        values, step_factors = self._frozen(params)
        return lambda changed: (step_factors * self.errors(self.values(changed), values)).ravel()

    @property
    def importance(self) -> np.ndarray:
        return np.tile(self.shares, self.model.levels) / self.model.levels

    def jacobian(self, params: nnx.State, sample: tuple[Numbers, Numbers] | None = None) -> jax.Array:
        """A sample takes P⁻¹A as the identity. The whole goes through P⁻¹A in one many-column solve."""
        theta, unravel = ravel_pytree(params)
        values, step_factors = self._frozen(params)
        model, nodes = self.model, self.nodes

        @jax.vmap
        def rows(entry: Numbers, factor: Numbers) -> jax.Array:
            level, unknown = jnp.divmod(entry, values.shape[1])
            x = nodes.points[nodes.node[unknown]]
            component = nodes.component[unknown]
            factor = (factor * model.outputs.factor[component]).astype(theta.dtype)
            return jax.grad(lambda t: factor * model.scaled_levels(unravel(t), x)[level, component])(theta)

        if sample is not None:
            entries, factors = sample
            return rows(entries, factors * (step_factors * self.weights).ravel()[entries])
        _, tangent = jax.linearize(lambda u: (step_factors * self.errors(u, values)).ravel(), values)
        columns = rows(jnp.arange(values.size), jnp.tile(self.weights, len(values)))
        columns = columns.reshape(*values.shape, -1) / self.weights[:, None]
        return jax.vmap(tangent, 2, 1)(columns).astype(theta.dtype)

    def evaluated(self, params: nnx.State) -> tuple[jax.Array, jax.Array]:
        """The values and their `errors`."""
        values = self.values(params)
        return values, self.errors(values)

    def measure(self, params: nnx.State, dofs: DofMap, start: Iterate) -> Iterate:
        return self.iterate(params, evaluate(self, params), dofs, start)

    def iterate(
        self, params: nnx.State, evaluated: Sequence[Numbers], dofs: DofMap, start: Iterate
    ) -> Iterate:
        """`measure`, given the values and errors that are `evaluated`. Each process copies the weights."""
        model = replace(self.model, params=jax.device_get(params) if self.nodes.devices else params)
        values, errors = map(np.asarray, evaluated)
        return measured(start, dofs, model, values, errors, np.asarray(self.weights))

    def resumed(self, stored: FieldFunction) -> Nodal:
        assert isinstance(stored, Model)
        model = replace(self.model, outputs=jax.device_get(stored.outputs))
        weights = weights_of(np.asarray(self.shares), model, np.asarray(self.nodes.component))
        return jax.device_put(replace(self, model=model, weights=weights))

    def _frozen(self, params: nnx.State) -> tuple[jax.Array, jax.Array]:
        """What a step holds fixed: the values (n, N), and the roots (n, 1) of the causal weights."""
        values, errors = self.evaluated(params)
        return values, jnp.sqrt(self.causal_weights(errors))[:, None]


def shares_of(dofs: DofMap) -> np.ndarray:
    """Each unknown's share of the loss, (N,): equal among the fields, and among the unknowns of each."""
    return 1 / (len(dofs.fields) * np.bincount(dofs.field_of_unknown)[dofs.field_of_unknown])


def weights_of(shares: np.ndarray, model: Model, components: np.ndarray) -> np.ndarray:
    """The diagonal of W, (N,): the root of each unknown's share, over its field's scale."""
    return np.sqrt(shares) / jax.device_get(model.outputs).divisor[components]


def causal_weights(losses: Numbers, causality: float) -> jax.Array:
    """w_k ∝ exp(−ε Σ_{j<k} L_j), from the losses L of a window's steps. They sum to 1."""
    return jax.nn.softmax(-causality * jnp.cumsum(jnp.append(0, losses[:-1])))


def measured(
    start: Iterate, dofs: DofMap, model: Model, values: np.ndarray, errors: np.ndarray, weights: np.ndarray
) -> Iterate:
    """The iterate of a network that has these values, and the weighted errors W P⁻¹F."""
    scales = dofs.by_field(np.asarray(model.outputs.factor))
    with np.errstate(all="ignore"):
        loss = float(np.square(errors).sum() / len(errors))
        iterate = replace(start, values=values, field=model, loss=loss, scales=scales)
        return iterate.measured(dofs, errors / weights)


@jax.jit
def evaluate(objective: PyTree, params: PyTree) -> tuple[jax.Array, jax.Array]:
    """`objective.evaluated(params)`, compiled."""
    return objective.evaluated(params)
