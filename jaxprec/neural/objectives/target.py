"""The target u_θ − P⁻¹F(u_θ), which a network is fitted to between two evaluations of its residual."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from jaxprec.core import Iterate, Problem
from jaxprec.core.estimate import MARGIN, relative_errors
from jaxprec.core.factors import ACCURATE
from jaxprec.core.iterate import ratio
from jaxprec.equations import ForwardSubstitution
from jaxprec.errors import DivergenceError
from jaxprec.linalg import Preconditioning
from jaxprec.neural.nets import Model
from jaxprec.processes import Processes
from jaxprec.system import DofMap

REFINED = 0.03  # if a step of iterative refinement changes P⁻¹F by less than this share, one is enough
SPLIT = 1e-3  # the share of P⁻¹F that the devices' iteration with a Schwarz method may leave
KRYLOV = 1e-8  # the share of P⁻¹F that an iteration may leave. A weak P hides smooth errors in it


@dataclass(frozen=True)
class Target:
    """A network beside u_θ − P⁻¹F(u_θ).

    Attributes:
        iterate: the network, with its errors at the nodes in the report if they are known.
        values: (n, N) the target.
        errors: each field's distance from the target at the nodes, relative to its spread.
        is_known: whether the target is the discrete solution, which it is not if P is far too weak.
    """

    iterate: Iterate
    values: np.ndarray
    errors: np.ndarray
    is_known: bool

    @classmethod
    def of(cls, problem: Problem, model: Model, start: Iterate, choice: Preconditioning) -> Target:
        """P drives an iteration on the network's own residual, so a weak one costs time and not accuracy.

        Nonlinear equations are linearised at the network's values. If their residual is not finite, the
        iterate's loss is NaN.
        """
        equations, factors = problem.equations, problem.factors
        dofs = equations.dofs
        values = _values(model, dofs, Processes.of(problem.context.devices))
        scales = dofs.by_field(np.asarray(model.outputs.factor))
        iterate = replace(start, values=values, field=model, scales=scales, stopped="running")
        residuals = equations.residuals(values)
        if not np.isfinite(residuals).all():
            return cls(replace(iterate, loss=np.nan), values, np.full(len(scales), np.nan), is_known=False)

        tangent = equations.linearise(values)
        inverse = ForwardSubstitution(tangent, factors.solver(choice))
        P = factors.preconditioner(choice, tangent.jacobians[-1])
        errors: np.ndarray | None
        if factors.iterates(choice, tangent.jacobians[-1]):
            errors, is_accurate = (
                ForwardSubstitution(tangent, partial(factors.iterated, tol=SPLIT))(residuals),
                True,
            )
        else:
            errors, is_accurate = _errors(inverse, residuals, P.error is not None and P.error < ACCURATE)
        is_known = errors is not None
        if errors is None:
            errors = inverse.iterated(rough=True)(residuals)
        target = values - errors
        relative = relative_errors(dofs.rms(errors), dofs.spreads(target), scales)

        iterate = replace(iterate, loss=float(np.mean(relative**2))).measured(dofs, errors)
        iterate = iterate.with_errors(dofs, relative if is_known else None)
        iterate = iterate.preconditioned(P, inverse, is_accurate)
        iterate = iterate.reporting(applications=factors.applications.total())
        return cls(iterate, target, relative, is_known)

    @property
    def bound(self) -> float | None:
        """The Report's upper estimate of the distance from the discrete solution."""
        if not self.is_known:
            return None
        distance = ratio(np.linalg.norm(self.iterate.values - self.values), np.linalg.norm(self.values))
        return (1 + MARGIN) * float(distance)


def _values(model: Model, dofs: DofMap, processes: Processes) -> np.ndarray:
    """The network at the unknowns, (levels, N), of which each process takes a part."""
    (points, node), own = dofs.nodes, processes.part(len(dofs))
    if processes.count > 1:
        used, node = np.unique(node[own], return_inverse=True)
        points = points[used]
    return processes.joined([model.at_dofs(points, node, dofs.components[own.start : own.stop]).T]).T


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
