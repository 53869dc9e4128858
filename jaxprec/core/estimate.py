"""How far an iterate is from the discrete solution: to first order, A⁻¹F(u). No network learns from it."""

from dataclasses import replace

import numpy as np

from jaxprec.core.iterate import Iterate, ratio
from jaxprec.equations import Equations, ForwardSubstitution, Solver
from jaxprec.errors import DivergenceError, JaxprecError
from jaxprec.linalg import krylov, solve_on_host
from jaxprec.system import DofMap
from jaxprec.typing import Header

MARGIN = 1e-2  # the fraction added to the bound, to cover the error of the iterations that compute it


def discrete_error(
    equations: Equations, values: np.ndarray, solve: Solver, history: np.ndarray | None = None
) -> np.ndarray | None:
    """A⁻¹F(u), (n, N), by Krylov iteration preconditioned with `solve`. None if it does not converge."""
    try:
        inverse = ForwardSubstitution(equations.linearise(values), solve).iterated()
        return inverse(equations.residuals(values), history)
    except DivergenceError:
        return None


def meets(equations: Equations, iterate: Iterate, tol: float) -> bool:
    """Whether the loss is below tol². With an inaccurate P, a Krylov solve must confirm the error too."""
    if not iterate.loss <= tol**2:
        return False
    if iterate.is_accurate or iterate.loss == 0 or iterate.inverse is None:
        return True
    error = discrete_error(equations, iterate.values, iterate.inverse.solve)
    if error is None:
        return False
    dofs = equations.dofs
    errors = relative_errors(dofs.rms(error), dofs.spreads(iterate.values - error), iterate.scales)
    return bool(np.mean(errors**2) <= (2 * tol) ** 2)


def relative_errors(errors: np.ndarray, spreads: np.ndarray, scales: np.ndarray | None) -> np.ndarray:
    """Each field's error over its spread. A field that is constant within the error takes its scale."""
    if scales is None:
        return ratio(errors, spreads)
    is_varying = spreads > np.linalg.norm(ratio(errors, scales)) * scales
    return ratio(errors, np.where(is_varying, spreads, scales))


def assess(equations: Equations, iterate: Iterate, carried: Header) -> tuple[Iterate, Header]:
    """Add each field's estimated error, and the upper estimate, to the iterate's report.

    In a march the scheme itself propagates the errors from step to step. `carried` hands them from window to
    window, together with the sums over the levels so far, and is returned for the next window.
    """
    if iterate.preconditioner is None or iterate.inverse is None or iterate.stopped == "diverged":
        return iterate, carried
    dofs = equations.dofs
    values = iterate.values
    inverse = iterate.inverse
    is_march = len(equations.history) > 0
    residuals = equations.residuals(values)

    # There are two estimates, each with its own history: P⁻¹F, and the best one, which is iterated if it can.
    histories = carried.get("history", np.zeros((2, *equations.history.shape)))
    preconditioned = inverse(residuals, histories[0])
    iterated = None
    is_known = iterate.is_accurate
    has_jacobian = is_known or equations.is_linear  # the loss of Eq. 90 has only the linear part
    if is_march and has_jacobian and carried.get("is_bounded", True):
        linear = inverse.equations.through(values, residuals)
        iterated = discrete_error(linear, values, inverse.solve, histories[1])
    elif not is_known and iterate.stopped == "tolerance":
        iterated = discrete_error(equations, values, inverse.solve)
        is_known = iterated is not None
    best = preconditioned if iterated is None else iterated

    origin = carried.get("origin", dofs.means(values))
    window_sums = _sums(dofs, preconditioned, best, values, origin)
    sums = {name: part + carried.get(name, 0) for name, part in window_sums.items()}
    errors = _field_errors(dofs, sums, iterate.scales)
    residual, distance = np.sqrt(ratio(*sums["norms"].T)).tolist()
    iterate = replace(iterate, residual=residual).with_errors(dofs, errors if is_known else None)
    if is_march:
        bound = None if iterated is None else (1 + MARGIN) * distance
    else:
        bound = _steady_bound(equations, iterate, residuals[0])

    histories = np.concatenate([histories, [preconditioned, best]], axis=1)[:, len(values) :]
    carried = sums | {"history": histories, "origin": origin, "is_bounded": iterated is not None}
    return iterate.reporting(bound=bound), carried


def _sums(
    dofs: DofMap, preconditioned: np.ndarray, best: np.ndarray, values: np.ndarray, origin: np.ndarray
) -> Header:
    """The sums over a window's levels from which a march's errors follow.

    The solution's moments are taken about an `origin`, as a large offset would cancel in its variance. Each
    row of "norms" holds the squared norms of one estimate and of the values that it is relative to.
    """
    levels = len(values)
    solution = values - best - origin[dofs.components]
    return {
        "levels": levels,
        "errors": levels * dofs.rms(best) ** 2,
        "squares": levels * dofs.rms(solution) ** 2,
        "means": levels * dofs.means(solution),
        "norms": np.square([[preconditioned, values], [best, values - best]]).sum((2, 3)),
    }


def _field_errors(dofs: DofMap, sums: Header, scales: np.ndarray | None) -> np.ndarray:
    """Each field's relative error over all the levels in `sums`."""
    levels = sums["levels"]
    variances = sums["squares"] / levels - dofs.by_field((sums["means"] / levels) ** 2)
    return relative_errors(np.sqrt(sums["errors"] / levels), np.sqrt(variances.clip(0)), scales)


def _steady_bound(equations: Equations, iterate: Iterate, residual: np.ndarray) -> float | None:
    """‖A⁻¹P‖₂ ‖P⁻¹F(u_θ)‖ / ‖u‖ (Corollary 3.4), or None if A is singular, or P too weak to iterate with.

    A march has no such bound, as its worst case would need the factors of every step at once.
    """
    assert iterate.preconditioner is not None
    correction = solve_on_host(iterate.preconditioner, residual)
    if not correction.any():
        return 0.0
    try:
        A = equations.linearise(iterate.values).jacobians[0].matrix
        to_error = krylov.inverse_times(A, iterate.preconditioner, MARGIN / 100)  # A⁻¹P
        distance = (1 + MARGIN) * krylov.norm(to_error, correction, MARGIN) * np.linalg.norm(correction)
        return float(distance / np.linalg.norm(iterate.values[0] - to_error @ correction))
    except JaxprecError:  # a failed bound must not cost the user a finished run
        return None
