"""The condition number of the paper's Eq. 73 and 74, by Lanczos iteration on A⁻¹P."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator

from jaxprec import linalg
from jaxprec.core import Clock, Context, Iterate, Problem, State, finish
from jaxprec.core.factors import Factors
from jaxprec.direct import Direct
from jaxprec.errors import InputError
from jaxprec.linalg import Preconditioner, Preconditioning, krylov, solve_on_host
from jaxprec.linalg.diagonal import Diagonal
from jaxprec.neural.objectives import Nodal
from jaxprec.system import System


def condition_number(
    system: System, preconditioner: Preconditioning = None, *, eliminate: bool = False
) -> float:
    """How many times the relative error can exceed the relative residual: ‖P⁻¹b‖ ‖A⁻¹P‖₂ / ‖u‖.

    This is the paper's Eq. 74, or with no P Eq. 73, and not the matrix's ‖A‖ ‖A⁻¹‖. For a nonlinear system A
    is the Jacobian at the solution, and b is −F(0). It takes a direct solve and a few sparse iterations.

    Args:
        system: a steady one. State an evolution on a space-time mesh.
        preconditioner: P, a function that makes it from the matrix such as `jp.ilu`, or None.
        eliminate: whether to remove the Dirichlet unknowns (Eq. 77) and not keep their identity rows.

    Returns:
        A number of 1 or more, which is near 1 if P is accurate.

    Example:
        >>> jp.condition_number(system), jp.condition_number(system, jp.ilu)
    """
    norm = norms(system, preconditioner, eliminate)
    if not (norm.data and norm.solution):
        raise InputError("A relative condition number needs a solution and data that are not zero.")
    return norm.data / norm.solution * norm.inverse


class Norms(NamedTuple):
    """The factors of a condition number."""

    inverse: float  # ‖A⁻¹P‖₂
    data: float  # ‖P⁻¹b‖
    source: float  # ‖P⁻¹b‖ without the boundary values that elimination moves into b
    solution: float  # ‖u‖


def norms(system: System, preconditioner: Preconditioning, eliminate: bool) -> Norms:
    """The factors of `condition_number`, which has the same arguments."""
    if not isinstance(system, System):
        raise InputError(
            f"Expected a System, not {type(system).__name__}. For a matrix, see System.from_matrix."
        )
    free_args = [*system.ranges, *system.inferred]
    if free_args:
        raise InputError(f"The system leaves {free_args} open. Choose values with system.at(name=value).")
    with jax.enable_x64(True):
        clock = Clock({})
        problem = Problem(system, Context(clock), Factors(clock, system.dofs), Nodal.build)
        equations = problem.equations
        values = finish(Direct().run(problem, Iterate(system.guess()), State())).values
        jacobian = equations.linearise(values).jacobians[0].matrix
        is_free = ~_is_identity_row(jacobian) if eliminate else np.ones(system.size, bool)
        A = jacobian[is_free][:, is_free]
        P = linalg.as_factory(preconditioner).build(A)

        def residual_norm(u: np.ndarray) -> float:
            return float(np.linalg.norm(solve_on_host(P, equations.residuals(u)[0, is_free])))

        return Norms(
            inverse=_inverse_norm(A, P),
            data=residual_norm(values * ~is_free),
            source=residual_norm(0 * values),
            solution=float(np.linalg.norm(values[0, is_free])),
        )


def _inverse_norm(A: sp.csr_array, P: Preconditioner) -> float:
    """‖A⁻¹P‖₂. A diagonal P is too weak to iterate with, so A is then factored."""
    if isinstance(P, Diagonal):
        lu = linalg.lu(A)
        inverse = LinearOperator(A.shape, lu.solve, partial(lu.solve, transposed=True), dtype=float)
        operator = krylov.times_diagonal(inverse, P)
    else:
        operator = krylov.inverse_times(A, P, 1e-7)
    return krylov.norm(operator, np.random.default_rng(0).standard_normal(A.shape[0]), 1e-6)


def _is_identity_row(A: sp.csr_array) -> np.ndarray:
    return (A.diagonal() == 1) & (abs(A).sum(axis=1) == 1)
