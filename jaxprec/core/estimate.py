"""How far an iterate is from the discrete solution: to first order, A⁻¹F(u). No network learns from it."""

from dataclasses import replace

import numpy as np

from jaxprec.core.iterate import Iterate, ratio
from jaxprec.equations import Equations, ForwardSubstitution, Solver
from jaxprec.errors import DivergenceError, JaxprecError
from jaxprec.linalg import krylov, solve_on_host
from jaxprec.system import DofMap
from jaxprec.typing import Header

MARGIN = 1e-2  # by which the bound is raised, for the error of the iterations that find it


def discrete_error(
    equations: Equations, values: np.ndarray, solve: Solver, history: np.ndarray | None = None
) -> np.ndarray | None:
    """A⁻¹F(u), (n, N), by Krylov iteration with `solve`. None if that is too weak."""
    try:
        inverse = ForwardSubstitution(equations.linearise(values), solve).iterated()
        return inverse(equations.residuals(values), history)
    except DivergenceError:
        return None


def meets(equations: Equations, iterate: Iterate, tol: float) -> bool:
    """Whether the loss is below tol², and with a weak P, whether the true error bears that out."""
    if not iterate.loss <= tol**2:
        return False
    if iterate.is_accurate or iterate.loss == 0 or iterate.inverse is None:
        return True
    if (error := discrete_error(equations, iterate.values, iterate.inverse.solve)) is None:
        return False
    dofs = equations.dofs
    errors = relative_errors(dofs.rms(error), dofs.spreads(iterate.values - error), iterate.scales)
    return bool(np.mean(errors**2) <= (2 * tol) ** 2)


def relative_errors(errors: np.ndarray, spreads: np.ndarray, scales: np.ndarray | None) -> np.ndarray:
    """Each field's error over its spread. A field that is constant within the error takes its scale."""
    if scales is None:
        return ratio(errors, spreads)
    return ratio(errors, np.where(spreads > np.linalg.norm(ratio(errors, scales)) * scales, spreads, scales))


def assess(equations: Equations, iterate: Iterate, carried: Header) -> tuple[Iterate, Header]:
    """Add each field's estimated error, and the upper estimate, to the iterate's report.

    In a march the scheme itself carries the errors from step to step, and `carried` from window to window.
    """
    if iterate.preconditioner is None or iterate.inverse is None or iterate.stopped == "diverged":
        return iterate, carried
    dofs, values, inverse = equations.dofs, iterate.values, iterate.inverse
    residuals, depth = equations.residuals(values), len(equations.history)
    before = carried.get("history", np.zeros((2, *equations.history.shape)))
    estimated = inverse(residuals, before[0])
    iterated, is_known = None, iterate.is_accurate
    if (
        depth and (is_known or equations.is_linear) and carried.get("is_bounded", True)
    ):  # Eq. 90 has no Jacobian
        iterated = discrete_error(
            inverse.equations.through(values, residuals), values, inverse.solve, before[1]
        )
    elif not is_known and iterate.stopped == "tolerance":
        iterated = discrete_error(equations, values, inverse.solve)
        is_known = iterated is not None
    best = estimated if iterated is None else iterated
    origin = carried.get("origin", dofs.means(values))
    sums = _sums(dofs, estimated, best, values, origin)
    sums = {name: part + carried.get(name, 0) for name, part in sums.items()}
    variances = sums["squares"] / sums["levels"] - dofs.by_field((sums["means"] / sums["levels"]) ** 2)
    errors = relative_errors(
        np.sqrt(sums["errors"] / sums["levels"]), np.sqrt(variances.clip(0)), iterate.scales
    )
    residual, distance = np.sqrt(ratio(*sums["norms"].T)).tolist()
    bound = None if iterated is None else (1 + MARGIN) * distance
    iterate = replace(iterate, residual=residual).with_errors(dofs, errors if is_known else None)
    history = np.concatenate([before, [estimated, best]], axis=1)[:, len(values) :]
    carried = sums | {"history": history, "origin": origin, "is_bounded": iterated is not None}
    return iterate.reporting(bound=bound if depth else _bound(equations, iterate, residuals[0])), carried


def _sums(
    dofs: DofMap, estimated: np.ndarray, best: np.ndarray, values: np.ndarray, origin: np.ndarray
) -> Header:
    """What adds up over the levels. The solution is taken about an `origin`, or an offset would cancel."""
    solution, n = values - best - origin[dofs.components], len(values)
    return {
        "levels": n,
        "errors": n * dofs.rms(best) ** 2,
        "squares": n * dofs.rms(solution) ** 2,
        "means": n * dofs.means(solution),
        "norms": np.square([[estimated, values], [best, values - best]]).sum((2, 3)),
    }


def _bound(equations: Equations, iterate: Iterate, residual: np.ndarray) -> float | None:
    """‖A⁻¹P‖₂ ‖P⁻¹F(u_θ)‖ / ‖u‖ (Corollary 3.4), or None if A is singular, or P too weak to iterate with.

    A march has none of this kind, as its worst case would need the factors of every step at once.
    """
    assert iterate.preconditioner is not None
    if not (step := solve_on_host(iterate.preconditioner, residual)).any():
        return 0.0
    try:
        A = equations.linearise(iterate.values).jacobians[0].matrix
        undo = krylov.inverse_times(A, iterate.preconditioner, MARGIN / 100)
        distance = (1 + MARGIN) * krylov.norm(undo, step, MARGIN) * np.linalg.norm(step)
        return float(distance / np.linalg.norm(iterate.values[0] - undo @ step))
    except JaxprecError:  # which must not cost the user a finished run
        return None
