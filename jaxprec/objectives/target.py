"""The target u_θ − P⁻¹F(u_θ), which a network is fitted to between two evaluations of its residual."""

from dataclasses import replace

import numpy as np

from jaxprec.core import Iterate, Problem
from jaxprec.core.estimate import MARGIN, relative_errors
from jaxprec.core.factors import ACCURATE
from jaxprec.core.iterate import ratio
from jaxprec.equations import ForwardSubstitution
from jaxprec.errors import DivergenceError
from jaxprec.linalg import Preconditioning
from jaxprec.nets import Model

REFINED = 0.03  # if a step of iterative refinement changes P⁻¹F by less than this share, one is enough
KRYLOV = 1e-8  # the share of P⁻¹F that an iteration may leave. A weak P hides smooth errors in it


def with_target(
    problem: Problem, model: Model, start: Iterate, choice: Preconditioning
) -> tuple[Iterate, np.ndarray]:
    """`start` with the network and its errors at the nodes, and the target (n, N).

    P drives an iteration on the network's own residual, so a weak one costs time and not accuracy. If
    it is too weak even for that, the target is rough and the report has no errors. Nonlinear equations are
    linearised at the network's values.
    """
    equations, factors = problem.equations, problem.factors
    dofs = equations.dofs
    values = model.at_dofs(*dofs.nodes, dofs.components)
    scales = dofs.by_field(np.asarray(model.outputs.factor))
    iterate = replace(start, values=values, field=model, scales=scales, stopped="running")
    residuals = equations.residuals(values)
    if not np.isfinite(residuals).all():
        return replace(iterate, loss=np.nan), values
    tangent = equations.linearise(values)
    inverse = ForwardSubstitution(tangent, factors.solver(choice))
    P = factors.preconditioner(choice, tangent.jacobians[-1])
    errors, is_accurate = _errors(inverse, residuals, P.error is not None and P.error < ACCURATE)
    is_known = errors is not None
    if errors is None:
        errors = inverse.iterated(rough=True)(residuals)
    relative = relative_errors(dofs.rms(errors), dofs.spreads(values - errors), scales)
    iterate = replace(iterate, loss=float(np.mean(relative**2))).measured(dofs, errors)
    iterate = iterate.with_errors(dofs, relative if is_known else None)
    iterate = iterate.preconditioned(P, inverse, is_accurate)
    return iterate.reporting(applications=factors.applications.total()), values - errors


def with_bound(iterate: Iterate, target: np.ndarray) -> Iterate:
    """With the Report's upper estimate of its distance from the discrete solution, if that is the target."""
    if iterate.report["error"] is None:
        return iterate
    distance = ratio(np.linalg.norm(iterate.values - target), np.linalg.norm(target))
    return iterate.reporting(bound=(1 + MARGIN) * float(distance))


def _errors(
    inverse: ForwardSubstitution, residuals: np.ndarray, is_tight: bool
) -> tuple[np.ndarray | None, bool]:
    """A⁻¹F, or None if P is too weak to find it, and whether P⁻¹F alone is near it."""
    tangent = inverse.equations
    first = inverse(residuals)
    second = inverse(-replace(tangent, history=0 * tangent.history, rhs=residuals).residuals(first))
    sizes, changes = tangent.dofs.rms(first), tangent.dofs.rms(second)
    is_accurate = is_tight and bool((changes <= ACCURATE * sizes).all())
    if is_tight and (changes <= REFINED * sizes).all():
        return first + second, True
    try:
        return inverse.iterated(KRYLOV**0.5 if is_tight else KRYLOV)(residuals), is_accurate
    except DivergenceError:
        return None, False
