"""The model that a run starts from: its network, and the scale of each field."""

from functools import partial

import numpy as np
from scipy.sparse.linalg import LinearOperator, gmres

from jaxprec import linalg
from jaxprec.linalg import Preconditioner
from jaxprec.methods.preconditioning import solve_on_host
from jaxprec.methods.run import Run
from jaxprec.nets import MLP, Model, Scaling
from jaxprec.system import System


def start(system: System, preconditioner: Preconditioner, run: Run) -> Model:
    unknowns = system.unknowns
    net = MLP(unknowns.dim, unknowns.outputs, seed=run.seed) if run.net is None else run.net
    return Model.of(net, Scaling.onto(unknowns.points), output_scaling(system, preconditioner), run.dtype)


def output_scaling(system: System, preconditioner: Preconditioner) -> Scaling:
    """Each component's mean and each field's spread, read off P⁻¹b.

    A weak P gets the size of the solution wrong by decades, so a few Krylov steps correct it first. The
    spread is kept well above rounding noise, which is all there is in a field that is constant.
    """
    unknowns, matrix = system.unknowns, linalg.to_scipy(system.matrix)
    solve = partial(solve_on_host, preconditioner)
    guess = solve(system.rhs)
    if preconditioner.error is None or preconditioner.error > 0.3:
        operator = LinearOperator(matrix.shape, solve, dtype=float)
        guess = gmres(matrix, system.rhs, M=operator, rtol=1e-3, restart=40, maxiter=1)[0]
    signs = np.random.default_rng(0).choice([-1, 1], len(guess))
    noise = np.finfo(float).eps * solve(signs * (abs(matrix) @ abs(guess)))

    def average(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
        return np.bincount(groups, values) / np.bincount(groups)

    mean = average(guess, unknowns.components)
    squares = (guess - mean[unknowns.components]) ** 2 + (1e4 * noise) ** 2
    spread = np.sqrt(average(squares, unknowns.field_of_component[unknowns.components]))
    return Scaling(mean, spread[unknowns.field_of_component])
