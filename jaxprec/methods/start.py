"""The model that a window starts from: its network, and the scale of each field."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np
from scipy.sparse.linalg import LinearOperator, gmres

from jaxprec.errors import InputError
from jaxprec.methods.preconditioning import Preconditioning, made, solve_on_host, solver
from jaxprec.methods.run import Run, State
from jaxprec.nets import MLP, Model, Scaling
from jaxprec.system.window import Linear, Operator, Sweep

WIDE = {"width": 48, "depth": 3, "frequency": 3.0}  # for a march, whose heads need many features
OUTGROWN = 4  # a field that has grown or moved by this many times its spread is scaled again


def start(linear: Linear, residuals: np.ndarray, choice: Preconditioning, state: State, run: Run) -> Model:
    """`linear` has the window's matrices; `residuals` are of its first steps, at the state's values."""
    unknowns, model = linear.unknowns, state.model
    if model is None and state.sweep is not None:
        raise InputError("A network cannot follow Direct(): it learns from the residual alone.")
    run.kept.has_new_equations = True
    outputs = _output_scaling(linear, residuals, choice, state, run)
    if model is None:
        shape: Any = WIDE if len(linear.history) else {}
        net = MLP(unknowns.dim, unknowns.outputs, seed=run.seed, **shape) if run.net is None else run.net
        return Model.of(net, Scaling.onto(unknowns.points), outputs, run.dtype).repeated(len(state.values))
    old, fields = jax.device_get(model.outputs), unknowns.field_of_component
    squares = outputs.factor**2 + (outputs.offset - old.offset) ** 2
    spread = np.sqrt(np.bincount(fields, squares) / np.bincount(fields))[fields]
    grown = spread > OUTGROWN * old.factor
    return model.rescaled(np.where(grown, spread, old.factor)) if grown.any() else model


def _output_scaling(
    linear: Linear, residuals: np.ndarray, choice: Preconditioning, state: State, run: Run
) -> Scaling:
    """Each component's mean and each field's spread, read off u − P⁻¹F(u).

    A weak P gets the size of the solution wrong by decades, so a few Krylov steps correct it first. The
    spread is kept well above rounding noise, which is all there is in a field that is constant.
    """

    def solve(operator: Operator, b: np.ndarray) -> np.ndarray:
        P = made(choice, operator, run)
        if P.error is not None and P.error <= 0.3:
            return solve_on_host(P, b)
        inverse = LinearOperator(P.shape, partial(solve_on_host, P), dtype=float)
        return gmres(operator.matrix, b, M=inverse, rtol=1e-3, restart=40, maxiter=1)[0]

    linear = replace(linear, operators=linear.operators[: len(residuals)])
    unknowns, guess = linear.unknowns, state.values[: len(residuals)] - Sweep(linear, solve)(residuals)
    noise = Sweep(linear, solver(choice, run)).noise(guess)

    def average(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
        return np.bincount(groups, values.mean(axis=0)) / np.bincount(groups)

    mean = average(guess, unknowns.components)
    squares = (guess - mean[unknowns.components]) ** 2 + (1e4 * noise) ** 2
    return Scaling(mean, np.sqrt(average(squares, unknowns.field_of_unknown))[unknowns.field_of_component])
