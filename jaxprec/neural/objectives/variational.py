"""The preconditioned loss of a network's own values and derivatives."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.flatten_util import ravel_pytree

from jaxprec import fem, memory
from jaxprec.core import Iterate, Objective, Problem
from jaxprec.devices import Devices
from jaxprec.equations import Equations, LinearEquations, Step
from jaxprec.fdm.collocated import Collocated, Orders
from jaxprec.functions import FieldFunction
from jaxprec.linalg import Preconditioning
from jaxprec.mapping import over_points
from jaxprec.neural.nets import Model
from jaxprec.neural.objectives import jets
from jaxprec.neural.objectives.blocks import past_levels
from jaxprec.neural.objectives.nodal import Nodal, evaluate
from jaxprec.neural.objectives.weak_residual import WeakResidual
from jaxprec.system import DofMap
from jaxprec.system.residual import residual_at
from jaxprec.typing import Numbers, PyTree

NETWORK_RESIDUAL = "own residual"  # the key in an iterate's report, until `reported` takes it out

Sampled = tuple[jax.Array, jax.Array]
"""The network at each level: its values (n, N) and its jets (n, points, derivatives, components)."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Variational(Objective):
    """The nodal loss, with the same P and weights, of F taken from the network and not its interpolant.

    A Newton step from u₀ with the damping λ and the Jacobian J takes λ F + (1 − λ) J (u − u₀) for F.

    Attributes:
        nodal: the nodal loss, which has the network, P and the weights.
        operator: computes F from the network's jets.
        steps: the times and coefficients of the slab's steps, stacked.
        step_data: the further arguments of the operator's `residual` in each step, stacked.
        history: the jets of the levels before the first.
        damped: in a Newton step, λ and the tangent's residuals at u₀. Otherwise None.
    """

    nodal: Nodal
    operator: WeakResidual | Collocated
    steps: Step
    step_data: PyTree
    history: Numbers
    damped: tuple[float, Numbers] | None

    @classmethod
    def build(cls, problem: Problem, iterate: Iterate, choice: Preconditioning) -> tuple[Objective, Iterate]:
        """An `ObjectiveBuilder`. A march's initial level has no equations, and is fitted at the nodes."""
        equations = problem.equations
        nodal, iterate = Nodal.build(problem, iterate, choice)
        if not equations.steps:
            return nodal, iterate
        with problem.clock.phase("assembly"):
            operator, data_at = _operator(problem)
            by_step = [(step, data_at(float(step.end))) for step in equations.steps]
            steps, data = jax.tree.map(lambda *parts: np.stack(parts), *by_step)
            objective = cls(nodal, operator, steps, data, _history(problem, operator), _damped(equations))
        return jax.device_put(objective), iterate

    @property
    def params(self) -> nnx.State:
        return self.nodal.params

    @jax.jit  # here and in `errors`, as a step of an optimiser traces them many times
    def sampled(self, params: nnx.State) -> Sampled:
        nodal, operator = self.nodal, self.operator
        network_jets = _jets(nodal.model, params, operator.derivatives, operator.points, nodal.nodes.devices)
        return nodal.values(params), network_jets

    @jax.jit
    def errors(self, sampled: Sampled, frozen: Sampled | None = None) -> jax.Array:
        """W P⁻¹ F, (n, N). Uncoupled steps take those before them from `frozen`, if it is given."""
        nodal = self.nodal
        blocks = nodal.blocks
        values, network_jets = sampled
        earlier = sampled if nodal.coupled or frozen is None else jax.lax.stop_gradient(frozen)
        earlier_values, earlier_jets = earlier

        def of_step(step: Step, data: PyTree, new: jax.Array, *levels: jax.Array) -> jax.Array:
            return self.operator.residual(step.inputs(levels), new, *data)

        past = past_levels(self.history, earlier_jets)
        residuals = jax.vmap(of_step)(self.steps, self.step_data, values, *past, network_jets)
        if self.damped is not None:
            damping, at_start = self.damped
            residuals = damping * residuals
            residuals += (1 - damping) * (blocks.residuals(values, earlier_values) - at_start)
        if nodal.coupled:
            return blocks.substitute(residuals) * nodal.weights
        return blocks.solve(residuals, nodal.nodes.devices) * nodal.weights

    def __call__(self, params: nnx.State) -> jax.Array:
        errors = self.errors(self.sampled(params))
        return (self.nodal.causal_weights(errors) @ jnp.sum(errors**2, axis=1)).astype(self.nodal.model.dtype)

    def residuals(self, params: nnx.State) -> jax.Array:
        return self.frozen_at(jax.lax.stop_gradient(params))(params)

    def frozen_at(self, params: nnx.State) -> Callable[[nnx.State], jax.Array]:
        weighted = self._weighted(self.sampled(params))
        return lambda changed: weighted(self.sampled(changed))

    def jacobian(self, params: nnx.State, sample: tuple[Numbers, Numbers] | None = None) -> jax.Array:
        """The network is differentiated point by point, and the columns go through the equations together."""
        theta, unravel = ravel_pytree(params)
        sampled = self.sampled(params)
        model, nodes = self.nodal.model, self.nodal.nodes
        operator = self.operator
        remedy = "Use a smaller network, a coarser mesh, a shorter window, or Train."
        memory.require(32 * sampled[1].size * theta.size, "The Jacobian of the network's derivatives", remedy)

        def at_point(x: jax.Array) -> jax.Array:
            return jax.jacrev(lambda t: jets.of_network(model, unravel(t), operator.derivatives, x))(theta)

        def at_node(x: jax.Array) -> jax.Array:
            return jax.jacrev(lambda t: model.outputs.apply(model.scaled_levels(unravel(t), x)))(theta)

        of_values = over_points(at_node, nodes.points, nodes.devices)[nodes.node, :, nodes.component]
        of_jets = over_points(at_point, jnp.asarray(operator.points), nodes.devices)
        _, tangent = jax.linearize(self._weighted(sampled), sampled)
        columns = of_values.swapaxes(0, 1).astype(float), of_jets.swapaxes(0, 1).astype(float)
        return jax.vmap(tangent, -1, 1)(columns).astype(theta.dtype)

    def evaluated(self, params: nnx.State) -> tuple[jax.Array, jax.Array]:
        """The values, and the `errors` stacked on those of the nodal loss."""
        sampled = self.sampled(params)
        return sampled[0], jnp.stack([self.errors(sampled), self.nodal.errors(sampled[0])])

    def measure(self, params: nnx.State, dofs: DofMap, start: Iterate) -> Iterate:
        """The loss and the residual are this objective's, and the report's errors are the nodal loss's.

        The methods around this one overwrite the residual, so the report keeps a copy for `reported`.
        """
        values, (errors, nodal_errors) = jax.device_get(evaluate(self, params))
        iterate = self.nodal.iterate(params, (values, errors), dofs, start)
        report = iterate.measured(dofs, nodal_errors / np.asarray(self.nodal.weights)).report
        return replace(iterate, report=report | {NETWORK_RESIDUAL: iterate.residual})

    def resumed(self, stored: FieldFunction) -> Variational:
        return replace(self, nodal=self.nodal.resumed(stored))

    def _weighted(self, frozen: Sampled) -> Callable[[Sampled], jax.Array]:
        """From a sampled network to the residuals, with the causal weights and earlier levels of `frozen`."""
        if self.nodal.model.levels == 1:
            return lambda sampled: self.errors(sampled).ravel()
        step_factors = jnp.sqrt(self.nodal.causal_weights(self.errors(frozen)))[:, None]
        return lambda sampled: (step_factors * self.errors(sampled, frozen)).ravel()


def reported(iterate: Iterate) -> Iterate:
    """The iterate as the user is shown it: with the residual of the network, and not of its interpolant."""
    report = dict(iterate.report)
    residual = report.pop(NETWORK_RESIDUAL, iterate.residual)
    return replace(iterate, residual=residual, report=report)


def _operator(problem: Problem) -> tuple[WeakResidual | Collocated, Callable[[float], tuple[PyTree, ...]]]:
    """The system's operator, and a function from a time to the further arguments of its `residual`."""
    system = problem.system

    def make() -> PyTree:
        if not isinstance(system.discretisation, fem.Discretisation):
            return Collocated.of(system), lambda time: ()
        operator, dirichlet = WeakResidual.of(system)
        return operator, lambda time: (operator.dirichlet_data(dirichlet, time),)

    return _cached(problem, "operator", make)


def _history(problem: Problem, operator: WeakResidual | Collocated) -> np.ndarray:
    """The jets of the levels before a slab's first: of the earlier networks, and before them of the data."""
    system = problem.system
    depth = len(problem.equations.history)
    derivatives, points = operator.derivatives, operator.points
    levels = [np.zeros((len(points), len(derivatives), system.dofs.outputs))] * (depth + 1)
    latest = problem.earlier[-depth:] if depth else ()
    models = [level for level in latest if isinstance(level, Model)]
    if len(models) < depth:
        make = partial(jets.of_initial_data, system, problem.start_time, derivatives, points)
        levels += list(_cached(problem, "initial jets", make))
    levels += [_jets(model, model.params, derivatives, points, ())[0] for model in models]
    return np.stack(levels)[len(levels) - depth :]


def _cached(problem: Problem, name: str, make: Callable[[], PyTree]) -> PyTree:
    """`make()`, which is kept for as long as the problem has the same system."""
    cache = problem.context.cache
    system, value = cache.get(name, (None, None))
    if system is not problem.system:
        value = make()
        cache[name] = problem.system, value
    return value


def _damped(equations: Equations) -> tuple[float, np.ndarray] | None:
    """For a Newton step from u₀, its damping λ and its tangent's residuals at u₀. For other equations None.

    The tangent's residuals there are λ times the system's, from which λ is recovered.
    """
    if not isinstance(equations, LinearEquations) or equations.point is None:
        return None
    steps = zip(equations.steps, equations.levels(equations.point), strict=True)
    damped = equations.residuals(equations.point)
    full = np.stack([residual_at(equations.system.linearise, step.inputs(levels)) for step, levels in steps])
    if not full.any():
        return 1.0, damped
    return float(np.clip(np.vdot(damped, full) / np.vdot(full, full), 0, 1)), damped


@partial(jax.jit, static_argnums=(2, 4))
def _jets(
    model: Model, params: nnx.State, derivatives: tuple[Orders, ...], points: jax.Array, devices: Devices
) -> jax.Array:
    """The network's jets, (levels, points, derivatives, components)."""
    return over_points(partial(jets.of_network, model, params, derivatives), points, devices).swapaxes(0, 1)
