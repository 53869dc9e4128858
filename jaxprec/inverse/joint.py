"""The paper's method for inverse problems (appendix D.2)."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.tree_util import Partial

from jaxprec import linalg
from jaxprec.core import Iterate, Method, Objective, Problem, State, Steps
from jaxprec.errors import InputError
from jaxprec.functions import FieldFunction
from jaxprec.inverse.observations import Observations
from jaxprec.inverse.parameters import Function, Parameters, parameters_of, values_of
from jaxprec.neural.nets import Model, Scaling
from jaxprec.neural.objectives.nodal import Nodal, evaluate
from jaxprec.neural.objectives.scaling import OUTGROWN
from jaxprec.neural.train import Train
from jaxprec.system import DofMap, ResidualArgs
from jaxprec.system.args import current
from jaxprec.system.field import Values
from jaxprec.system.residual import with_args
from jaxprec.typing import Numbers, PyTree

TRUST = 0.06  # the share of a smooth residual's gain that any gets, as a fit to noisy data leaves a rough one


@dataclass(frozen=True)
class JointTrain(Method):
    """Train the solution's network and all the unknowns' weights together, on the data and the residual.

    A warm-up fits the observations alone. After it the residual joins the loss, through a Jacobi
    preconditioner that is made afresh in each step, or with `objective="collocation"` as an ordinary PINN's.
    Nothing regularises it but the networks.

    Attributes:
        observations: of the solution. Time must be an axis of the mesh.
        steps: how many to take after the warm-up.
        warmup: how many before.
        optimizer: as for `Train`. One of your own keeps its state from the warm-up.

    Example:
        >>> sol = jp.solve(system, jp.JointTrain(jp.Observations(points, values), 2000, warmup=500))
    """

    handles = "unknowns"
    observations: Observations
    steps: int
    _: KW_ONLY
    warmup: int
    optimizer: optax.GradientTransformation | None = None

    def __post_init__(self) -> None:
        Observations.require(self.observations)
        self._phases()

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        system, data = problem.system, self.observations
        if system.is_time_dependent:
            raise InputError(
                "JointTrain cannot march. State the system on a space-time mesh, mesh.extrude(times), or use "
                "Invert."
            )
        context = problem.context
        parameters = parameters_of(system, context.dtype, is_whole=True, by_known=context.defaults > 4)
        data.sampling(system, None)  # which refuses points outside the mesh
        nodal, iterate = Nodal.build(problem, iterate.reporting(**data.counts), linalg.jacobi)
        nodal, is_given = nodal.resumed(_scaled(nodal.model, data)), np.isfinite(data.values)
        points = np.asarray(jax.device_get(nodal.model.inputs).undo(data.points), nodal.model.dtype)
        observed = points, np.nan_to_num(data.values), np.sqrt(is_given / is_given.sum())
        moments = () if self.optimizer else None
        for train, is_warm in zip(self._phases(), (False, True), strict=True):
            joint = _Joint(nodal, system.function, current(system.args), observed, parameters)
            start, own = replace(iterate, is_accurate=False), state.child("joint" if is_warm else "warm-up")
            if is_warm and problem.builder != Nodal.build:
                joint = replace(joint, collocated=problem.objective(start, linalg.jacobi)[0])
            elif is_warm:
                spreads = jax.device_get(nodal.model.outputs).divisor[system.components]
                joint = replace(joint, weights=_row_weights(problem) / spreads)
            iterate = yield from train.descend(problem, joint, start, own, 50 if is_warm else 500, moments)
            moments = None if moments is None else own.get("memory", ())
            if iterate.stopped == "diverged" or not isinstance(iterate.field, Model):
                break
            nodal = replace(nodal.resumed(iterate.field), model=iterate.field)
            parameters = {
                name: replace(u, value=iterate.args[name]) if isinstance(u, Function) else u
                for name, u in parameters.items()
            }
        return iterate

    def _phases(self) -> list[Train]:
        return [Train(steps, self.optimizer) for steps in (self.warmup, self.steps)]


def _row_weights(problem: Problem) -> np.ndarray:
    """Those of D⁻¹F, with which the constraints and the equations each count as a mean, on any mesh.

    A smooth residual stands for an error far larger than D⁻¹F. One solve, at the guess, measures that gain.
    """
    assert problem.system.discretisation is not None
    row = problem.equations.linear_part.jacobians[0]
    is_free = problem.system.discretisation.constraints.row_of == np.arange(problem.system.size)
    error = problem.factors.exact(row, is_free * row.matrix.diagonal())
    gain = TRUST * np.sqrt(np.mean(error[is_free] ** 2))
    return np.where(is_free, gain / is_free.sum() ** 0.5, max((~is_free).sum(), 1) ** -0.5)


def _scaled(model: Model, data: Observations) -> Model:
    """Where the guesses make a component far smaller than it is observed, the observations set its scale."""
    old, values = jax.device_get(model.outputs), np.ma.masked_invalid(data.values)
    mean, spread = values.mean(axis=0).filled(0), values.std(axis=0).filled(0)
    grown = spread > OUTGROWN * old.factor
    return replace(
        model, outputs=Scaling(np.where(grown, mean, old.offset), np.where(grown, spread, old.factor))
    )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Joint(Objective):
    """The mean squared residual of the observations and of the known values, and ‖D⁻¹F‖², all scaled."""

    nodal: Nodal
    function: Partial
    fixed: Values
    observed: tuple[Numbers, Numbers, Numbers]  # the scaled points, the values, and the root of each's share
    parameters: Parameters
    weights: Numbers | None = None  # (N,) of the rows of D⁻¹F, after the warm-up
    collocated: PyTree = None  # the objective that takes the place of D⁻¹F

    @property
    def params(self) -> PyTree:
        return self.nodal.params, {name: unknown.weights for name, unknown in self.parameters.items()}

    def residuals(self, params: PyTree) -> jax.Array:
        (points, values, roots), model = self.observed, self.nodal.model
        misses = model.outputs.apply(jax.vmap(model.raw, (None, 0))(params[0], points)) - values
        parts = [roots * misses / model.outputs.divisor]
        for unknown in self._parameters(params).values():
            if isinstance(unknown, Function) and len(unknown.known):
                parts.append(
                    (jax.vmap(unknown.raw)(unknown.points) - unknown.known) / len(unknown.known) ** 0.5
                )
        if self.collocated:
            args = self.fixed | values_of(self._parameters(params))
            parts.append(replace(self.collocated, args=args).residuals(params[0]))
        elif self.weights is not None:
            parts.append(self.weights / self.nodal.weights * self.evaluated(params)[1])
        return jnp.concatenate([jnp.ravel(part) for part in parts])

    def evaluated(self, params: PyTree) -> tuple[jax.Array, jax.Array]:
        """D is differentiated too. Were it held, a coefficient could lower the loss by shrinking to zero."""
        values, args = self.nodal.values(params[0]), self.fixed | values_of(self._parameters(params))
        residual, matrix = with_args(self.function, args, ResidualArgs.steady(values[0]))
        return values, linalg.jacobi(matrix).solve(residual)[None] * self.nodal.weights

    def measure(self, params: PyTree, dofs: DofMap, start: Iterate) -> Iterate:
        start = replace(start, args=jax.device_get(values_of(self._parameters(params))))
        return self.nodal.iterate(params[0], evaluate(self, params), dofs, start)

    def at_step(self, step: int) -> _Joint:
        return replace(self, collocated=self.collocated and self.collocated.at_step(step))

    def resumed(self, stored: FieldFunction) -> _Joint:
        return replace(self, nodal=self.nodal.resumed(stored))

    def _parameters(self, params: PyTree) -> Parameters:
        return {name: unknown.with_weights(params[1][name]) for name, unknown in self.parameters.items()}
