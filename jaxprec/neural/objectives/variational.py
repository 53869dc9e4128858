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
from jaxprec.equations import Equations, LinearEquations, Step
from jaxprec.fdm.collocated import Collocated, Orders
from jaxprec.functions import FieldFunction
from jaxprec.linalg import Preconditioning
from jaxprec.mapping import Devices, over_points
from jaxprec.neural.nets import Model
from jaxprec.neural.objectives import jets
from jaxprec.neural.objectives.nodal import Nodal, evaluate
from jaxprec.neural.objectives.tested import Tested
from jaxprec.system import DofMap
from jaxprec.system.residual import residual_at
from jaxprec.typing import Numbers, PyTree

OWN = "own residual"  # in an iterate's report, until `reported` takes it out

Sampled = tuple[jax.Array, jax.Array]
"""The network at each level: its values (n, N) and its jets (n, points, derivatives, components)."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Variational(Objective):
    """The nodal loss, with the same P and weights, of F taken from the network and not its interpolant.

    A Newton step from u₀ with the damping λ and the Jacobian J takes λ F + (1 − λ) J (u − u₀) for F.
    """

    nodal: Nodal
    operator: Tested | Collocated
    steps: Step  # stacked, and
    held: PyTree  # the Dirichlet data of each, for `Tested`
    history: Numbers  # the jets of the levels before the first
    damped: tuple[float, Numbers] | None  # in a Newton step, λ and the tangent's residuals at u₀

    @classmethod
    def build(cls, problem: Problem, iterate: Iterate, choice: Preconditioning) -> tuple[Objective, Iterate]:
        """An `ObjectiveBuilder`. A march's initial level has no equations, and is fitted at the nodes."""
        equations = problem.equations
        nodal, iterate = Nodal.build(problem, iterate, choice)
        if not equations.steps:
            return nodal, iterate
        with problem.clock.phase("assembly"):
            operator, held = _operator(problem)
            steps, data = jax.tree.map(
                lambda *parts: np.stack(parts), *((step, held(float(step.end))) for step in equations.steps)
            )
            objective = cls(nodal, operator, steps, data, _history(problem, operator), _damped(equations))
        return jax.device_put(objective), iterate

    @property
    def params(self) -> nnx.State:
        return self.nodal.params

    @jax.jit  # here and in `errors`, as a step of an optimiser traces them many times
    def sampled(self, params: nnx.State) -> Sampled:
        nodal, operator = self.nodal, self.operator
        own = _jets(nodal.model, params, operator.derivatives, operator.points, nodal.nodes.devices)
        return nodal.values(params), own

    @jax.jit
    def errors(self, sampled: Sampled, frozen: Sampled | None = None) -> jax.Array:
        """W P⁻¹ F, (n, N). Uncoupled steps take those before them from `frozen`, if it is given."""
        nodal, blocks, (values, own) = self.nodal, self.nodal.blocks, sampled
        earlier = sampled if nodal.coupled or frozen is None else jax.lax.stop_gradient(frozen)
        residuals = jax.vmap(
            lambda step, held, new, *levels: self.operator.residual(step.inputs(levels), new, *held)
        )(self.steps, self.held, values, *_past(self.history, earlier[1]), own)
        if self.damped is not None:
            damping, at_point = self.damped
            residuals = damping * residuals + (1 - damping) * (
                blocks.residuals(values, earlier[0]) - at_point
            )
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
        (theta, unravel), sampled = ravel_pytree(params), self.sampled(params)
        model, nodes, operator = self.nodal.model, self.nodal.nodes, self.operator
        remedy = "Use a smaller network, a coarser mesh, a shorter window, or Train."
        memory.require(32 * sampled[1].size * theta.size, "The Jacobian of the network's derivatives", remedy)

        def at_point(x: jax.Array) -> jax.Array:
            return jax.jacrev(lambda t: jets.of_network(model, unravel(t), operator.derivatives, x))(theta)

        def at_node(x: jax.Array) -> jax.Array:
            return jax.jacrev(lambda t: model.outputs.apply(model.raws(unravel(t), x)))(theta)

        columns = (
            over_points(at_node, nodes.points, nodes.devices)[nodes.node, :, nodes.component],
            over_points(at_point, jnp.asarray(operator.points), nodes.devices),
        )
        _, through = jax.linearize(self._weighted(sampled), sampled)
        return jax.vmap(through, -1, 1)(tuple(c.swapaxes(0, 1).astype(float) for c in columns)).astype(
            theta.dtype
        )

    def evaluated(self, params: nnx.State) -> tuple[jax.Array, jax.Array]:
        """The values, and the `errors` stacked on those of the nodal loss."""
        sampled = self.sampled(params)
        return sampled[0], jnp.stack([self.errors(sampled), self.nodal.errors(sampled[0])])

    def measure(self, params: nnx.State, dofs: DofMap, start: Iterate) -> Iterate:
        """The report's `error` is the nodal loss's, as in the methods around it, until `reported`."""
        values, (own, nodal) = jax.device_get(evaluate(self, params))
        iterate = self.nodal.iterate(params, (values, own), dofs, start)
        report = iterate.measured(dofs, nodal / np.asarray(self.nodal.weights)).report
        return replace(iterate, report=report | {OWN: iterate.residual})

    def resumed(self, stored: FieldFunction) -> Variational:
        return replace(self, nodal=self.nodal.resumed(stored))

    def _weighted(self, frozen: Sampled) -> Callable[[Sampled], jax.Array]:
        if self.nodal.model.levels == 1:
            return lambda sampled: self.errors(sampled).ravel()
        emphasis = jnp.sqrt(self.nodal.causal_weights(self.errors(frozen)))[:, None]
        return lambda sampled: (emphasis * self.errors(sampled, frozen)).ravel()


def reported(iterate: Iterate) -> Iterate:
    """As the user is shown it, with the network's own residual."""
    report = dict(iterate.report)
    residual = report.pop(OWN, iterate.residual)
    return replace(iterate, residual=residual, report=report)


def _operator(problem: Problem) -> tuple[Tested | Collocated, Callable[[float], tuple[PyTree, ...]]]:
    """The system's, and what gives the further arguments of its `residual` at a time."""
    system, cache = problem.system, problem.context.cache
    if cache.get("operator", [None])[0] is not system:
        if isinstance(system.discretisation, fem.Discretisation):
            tested, dirichlet = Tested.of(system)
            cache["operator"] = system, tested, lambda time: (tested.held(dirichlet, time),)
        else:
            cache["operator"] = system, Collocated.of(system), lambda time: ()
    return cache["operator"][1:]


def _history(problem: Problem, operator: Tested | Collocated) -> np.ndarray:
    system, depth = problem.system, len(problem.equations.history)
    derivatives, points = operator.derivatives, operator.points
    levels = [np.zeros((len(points), len(derivatives), system.dofs.outputs))] * (depth + 1)
    earlier = [level for level in problem.earlier[::-1][:depth] if isinstance(level, Model)][::-1]
    if len(earlier) < depth:
        cache = problem.context.cache
        if cache.get("initial jets", [None])[0] is not system:
            cache["initial jets"] = (
                system,
                jets.of_initial_data(system, problem.start_time, derivatives, points),
            )
        levels += list(cache["initial jets"][1])
    levels += [_jets(model, model.params, derivatives, points, ())[0] for model in earlier]
    return np.stack(levels)[len(levels) - depth :]


def _damped(equations: Equations) -> tuple[float, np.ndarray] | None:
    """Where a tangent touches, the share of the system's residuals that it has, and its own. Else None."""
    if not isinstance(equations, LinearEquations) or equations.point is None:
        return None
    steps, own = (
        zip(equations.steps, equations.levels(equations.point), strict=True),
        equations.residuals(equations.point),
    )
    whole = np.stack([residual_at(equations.system.linearise, step.inputs(levels)) for step, levels in steps])
    return float(np.clip(np.vdot(own, whole) / np.vdot(whole, whole), 0, 1)) if whole.any() else 1.0, own


@partial(jax.jit, static_argnums=(2, 4))
def _jets(
    model: Model, params: nnx.State, derivatives: tuple[Orders, ...], points: jax.Array, devices: Devices
) -> jax.Array:
    return over_points(partial(jets.of_network, model, params, derivatives), points, devices).swapaxes(0, 1)


def _past(history: Numbers, later: jax.Array) -> list[jax.Array]:
    """For each level that the steps read before their own, oldest first, a row for each step."""
    levels = jnp.concatenate([history, later])
    return [levels[k : k + len(later)] for k in range(len(history))]
