"""The target u_θ − P⁻¹F(u_θ), which a network is fitted to between two evaluations of its residual."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from jaxprec.core import Iterate, Problem
from jaxprec.core.estimate import MARGIN, relative_errors
from jaxprec.core.iterate import ratio
from jaxprec.equations import ForwardSubstitution
from jaxprec.linalg import Preconditioning
from jaxprec.neural.nets import Model
from jaxprec.processes import Processes
from jaxprec.system import DofMap


@dataclass(frozen=True)
class Target:
    """The nodal values u_θ − P⁻¹F(u_θ) that a network is fitted to, and the network's distance from them.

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
        """The target of the network `model`, with the preconditioner `choice`.

        P drives an iteration on the network's own residual, so a weak one costs time and not accuracy.
        Nonlinear equations are linearised at the network's values. If their residual is not finite, the
        iterate's loss is NaN.
        """
        equations = problem.equations
        factors = problem.factors
        dofs = equations.dofs
        values = _values(model, dofs, Processes.of(problem.context.devices))
        scales = dofs.by_field(np.asarray(model.outputs.factor))
        iterate = replace(start, values=values, field=model, scales=scales, stopped="running")
        residuals = equations.residuals(values)
        if not np.isfinite(residuals).all():
            return cls(replace(iterate, loss=np.nan), values, np.full(len(scales), np.nan), is_known=False)

        tangent = equations.linearise(values)
        errors, is_known, is_accurate = factors.correction(choice, tangent, residuals)
        target = values - errors
        relative = relative_errors(dofs.rms(errors), dofs.spreads(target), scales)

        iterate = replace(iterate, loss=float(np.mean(relative**2))).measured(dofs, errors)
        iterate = iterate.with_errors(dofs, relative if is_known else None)
        P = factors.preconditioner(choice, tangent.jacobians[-1])
        iterate = iterate.preconditioned(P, ForwardSubstitution(tangent, factors.solver(choice)), is_accurate)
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
    """The network at the unknowns, (levels, N). Each process evaluates a part."""
    points, node = dofs.nodes
    part = processes.part(len(dofs))
    if processes.count > 1:
        used, node = np.unique(node[part], return_inverse=True)
        points = points[used]
    values = model.at_dofs(points, node, dofs.components[part.start : part.stop])
    return processes.joined([values.T]).T
