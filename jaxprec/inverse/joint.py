"""The paper's method for inverse problems (appendix D.2)."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, replace
from typing import NamedTuple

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
from jaxprec.inverse.parameters import FittedField, Parameters, parameters_of, values_of
from jaxprec.neural.nets import Model, Scaling
from jaxprec.neural.objectives.nodal import Nodal, evaluate
from jaxprec.neural.objectives.scaling import OUTGROWN
from jaxprec.neural.train import Train
from jaxprec.system import DofMap, ResidualArgs
from jaxprec.system.args import current
from jaxprec.system.at import Values
from jaxprec.system.residual import with_args
from jaxprec.typing import Numbers, PyTree

# A fit to noisy data leaves a rough residual, which is weighted by only this fraction of a smooth one's gain.
GAIN_FRACTION = 0.06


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
        >>> sol = jp.solve(system, jp.JointTrain(jp.Observations(points, values), 500, warmup=100))
    """

    handles = "unknowns"
    observations: Observations
    steps: int
    _: KW_ONLY
    warmup: int
    optimizer: optax.GradientTransformation | None = None

    def __post_init__(self) -> None:
        Observations.require(self.observations)
        self._phases()  # whose `Train`s check the numbers of steps and the optimiser

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        system = problem.system
        data = self.observations
        if system.is_time_dependent:
            raise InputError(
                "JointTrain cannot march. State the system on a space-time mesh, mesh.extrude(times), or use "
                "Invert."
            )
        context = problem.context
        parameters = parameters_of(
            system, context.dtype, all_layers=True, scale_by_known=context.defaults > 4
        )
        data.sampling(system, None)  # which refuses points outside the mesh
        nodal, iterate = Nodal.build(problem, iterate.reporting(**data.counts), linalg.jacobi)
        nodal = nodal.resumed(_scaled_to_data(nodal.model, data))
        targets = _Targets.of(data, nodal.model)
        moments = () if self.optimizer else None
        for train, with_residual in zip(self._phases(), (False, True), strict=True):
            joint = _JointLoss(nodal, system.function, current(system.args), targets, parameters)
            start = replace(iterate, is_accurate=False)
            phase_state = state.child("joint" if with_residual else "warm-up")
            if with_residual and problem.builder != Nodal.build:
                joint = replace(joint, collocation=problem.objective(start, linalg.jacobi)[0])
            elif with_residual:
                spreads = jax.device_get(nodal.model.outputs).divisor[system.components]
                joint = replace(joint, row_weights=_row_weights(problem) / spreads)
            chunk = 50 if with_residual else 500
            iterate = yield from train.descend(problem, joint, start, phase_state, chunk, moments)
            if moments is not None:
                moments = phase_state.get("memory", ())
            if iterate.stopped == "diverged" or not isinstance(iterate.field, Model):
                break
            nodal = replace(nodal.resumed(iterate.field), model=iterate.field)
            trained_fields = {
                name: replace(unknown, value=iterate.args[name])
                for name, unknown in parameters.items()
                if isinstance(unknown, FittedField)
            }
            parameters = parameters | trained_fields
        return iterate

    def _phases(self) -> list[Train]:
        """The warm-up, and the training after it."""
        return [Train(steps, self.optimizer) for steps in (self.warmup, self.steps)]


def _row_weights(problem: Problem) -> np.ndarray:
    """Weights for the rows of D⁻¹F, so that the constraints and the equations each count as a mean.

    A smooth residual stands for an error far larger than D⁻¹F. One solve, at the guess, measures that gain.
    """
    assert problem.system.discretisation is not None
    row = problem.equations.linear_part.jacobians[0]
    is_free = problem.system.discretisation.constraints.row_of == np.arange(problem.system.size)
    error = problem.factors.exact(row, is_free * row.matrix.diagonal())
    gain = GAIN_FRACTION * np.sqrt(np.mean(error[is_free] ** 2))
    constraints = max((~is_free).sum(), 1)
    return np.where(is_free, gain / is_free.sum() ** 0.5, constraints**-0.5)


def _scaled_to_data(model: Model, data: Observations) -> Model:
    """The model, in which the observations scale any component that the guesses make far too small."""
    old = jax.device_get(model.outputs)
    values = np.ma.masked_invalid(data.values)
    mean = values.mean(axis=0).filled(0)
    spread = values.std(axis=0).filled(0)
    is_too_small = spread > OUTGROWN * old.factor
    outputs = Scaling(np.where(is_too_small, mean, old.offset), np.where(is_too_small, spread, old.factor))
    return replace(model, outputs=outputs)


class _Targets(NamedTuple):
    """The observations, as the loss takes them."""

    points: Numbers  # (n, d) scaled as the network's inputs
    values: Numbers  # (n, components) with zero where a value is missing
    weights: Numbers  # (n, components) which turn a sum of squares into a mean over the given values

    @classmethod
    def of(cls, data: Observations, model: Model) -> _Targets:
        points = np.asarray(jax.device_get(model.inputs).undo(data.points), model.dtype)
        is_given = np.isfinite(data.values)
        return cls(points, np.nan_to_num(data.values), np.sqrt(is_given / is_given.sum()))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _JointLoss(Objective):
    """The mean squared residual of the observations and of the known values, and ‖D⁻¹F‖², all scaled.

    D is the Jacobian's diagonal. `params` pairs the weights of the solution's network with the unknowns'.
    """

    nodal: Nodal
    function: Partial  # the system's residual and Jacobian
    args: Values  # the system's, which the unknowns' values override
    targets: _Targets
    parameters: Parameters
    row_weights: Numbers | None = None  # (N,) of D⁻¹F, after the warm-up
    collocation: PyTree = None  # the objective that takes the place of D⁻¹F

    @property
    def params(self) -> PyTree:
        return self.nodal.params, {name: unknown.weights for name, unknown in self.parameters.items()}

    def residuals(self, params: PyTree) -> jax.Array:
        model = self.nodal.model
        predicted = model.outputs.apply(jax.vmap(model.scaled, (None, 0))(params[0], self.targets.points))
        parts = [self.targets.weights * (predicted - self.targets.values) / model.outputs.divisor]
        for unknown in self._parameters(params).values():
            if isinstance(unknown, FittedField) and len(unknown.known_outputs):
                misfits = jax.vmap(unknown.scaled)(unknown.known_points) - unknown.known_outputs
                parts.append(misfits / len(misfits) ** 0.5)
        if self.collocation:
            parts.append(replace(self.collocation, args=self._all_args(params)).residuals(params[0]))
        elif self.row_weights is not None:
            parts.append(self.row_weights / self.nodal.weights * self.evaluated(params)[1])
        return jnp.concatenate([jnp.ravel(part) for part in parts])

    def evaluated(self, params: PyTree) -> tuple[jax.Array, jax.Array]:
        """The nodal values, and the weighted D⁻¹F.

        D is differentiated too. If it were held, a coefficient could lower the loss by shrinking to zero.
        """
        values = self.nodal.values(params[0])
        residual, matrix = with_args(self.function, self._all_args(params), ResidualArgs.steady(values[0]))
        return values, linalg.jacobi(matrix).solve(residual)[None] * self.nodal.weights

    def measure(self, params: PyTree, dofs: DofMap, start: Iterate) -> Iterate:
        start = replace(start, args=jax.device_get(values_of(self._parameters(params))))
        return self.nodal.iterate(params[0], evaluate(self, params), dofs, start)

    def at_step(self, step: int) -> _JointLoss:
        return replace(self, collocation=self.collocation and self.collocation.at_step(step))

    def resumed(self, stored: FieldFunction) -> _JointLoss:
        return replace(self, nodal=self.nodal.resumed(stored))

    def _all_args(self, params: PyTree) -> Values:
        return self.args | values_of(self._parameters(params))

    def _parameters(self, params: PyTree) -> Parameters:
        return {name: unknown.with_weights(params[1][name]) for name, unknown in self.parameters.items()}
