"""The answer so far, which passes from method to method."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from jaxprec.equations import ForwardSubstitution
from jaxprec.functions import FieldFunction, Pieces
from jaxprec.linalg import Preconditioner
from jaxprec.system import DofMap, System
from jaxprec.system.at import Values
from jaxprec.typing import Header, PyTree

Stop = Literal[
    "running", "tolerance", "inexact", "stalled", "steps", "unconverged", "diverged", "interrupted", "direct"
]

TRANSIENT = {"stored": False}  # a field that a checkpoint leaves out


@dataclass(frozen=True)
class Iterate:
    """An approximate solution, and what is known about it.

    Attributes:
        values: (n, N) at the unknowns, a row for each time level of the equations.
        field: the function that has these values. None before the first method has run.
        stopped: why the method stopped, as in the Report. "inexact" asks Newton's method to go on.
        steps: the optimiser steps taken in the whole run.
        loss: on the present equations, and infinite until it is measured on them.
        residual: ‖P⁻¹F(u)‖ / ‖u‖.
        is_accurate: whether P is close enough to the Jacobian for P⁻¹F(u) to be the error.
        scales: for each field, the size that the loss divides it by.
        report: entries for the Report, by the names of its attributes.
        warnings: for the user, if this is the final iterate.
        failure: the message of the error that `solve` raises, if a tolerance that the user gave is missed.
        inverse: the approximate inverse that the method used last.
        preconditioner: the P of `inverse`.
        args: the values that an inverse problem has recovered.
        times: in a march, the times of the levels of `field`. `values` are then the last window's.
        system: in a march, the system of the last window.
        pieces: in a Runge-Kutta march, how the levels make the solution. `times` are then the kept ones.
        is_interim: whether it solves only a part of the problem, such as one window. It is then not shown.
    """

    values: np.ndarray
    field: FieldFunction | None = None
    stopped: Stop = "running"
    steps: int = 0
    loss: float = np.inf
    residual: float | None = None
    is_accurate: bool = False
    scales: np.ndarray | None = None
    report: Header = dataclasses.field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    failure: str | None = None
    inverse: ForwardSubstitution | None = dataclasses.field(default=None, metadata=TRANSIENT)
    preconditioner: Preconditioner | None = dataclasses.field(default=None, metadata=TRANSIENT)
    args: Values = dataclasses.field(default_factory=dict, metadata=TRANSIENT)
    times: np.ndarray | None = dataclasses.field(default=None, metadata=TRANSIENT)
    system: System | None = dataclasses.field(default=None, metadata=TRANSIENT)
    pieces: Pieces | None = dataclasses.field(default=None, metadata=TRANSIENT)
    is_interim: bool = dataclasses.field(default=False, metadata=TRANSIENT)

    def unmeasured(self, **changes: PyTree) -> Iterate:
        """The iterate with its loss forgotten, as the start for other equations."""
        return replace(self, loss=np.inf, **changes)

    def reporting(self, **entries: object) -> Iterate:
        """With further entries for the Report."""
        return replace(self, report=self.report | entries)

    def preconditioned(self, P: Preconditioner, inverse: ForwardSubstitution, is_accurate: bool) -> Iterate:
        """With the preconditioner that a method is about to use, and its statistics for the Report."""
        iterate = replace(self, preconditioner=P, inverse=inverse, is_accurate=is_accurate)
        return iterate.reporting(**statistics(P))

    def measured(self, dofs: DofMap, correction: np.ndarray) -> Iterate:
        """With the residual and the errors that `correction`, P⁻¹F(u) of shape (n, N), stands for."""
        scales = dofs.spreads(self.values) if self.scales is None else self.scales
        errors = ratio(dofs.rms(correction), scales) if self.is_accurate else None
        with np.errstate(all="ignore"):
            residual = float(ratio(np.linalg.norm(correction), np.linalg.norm(self.values)))
        return replace(self, residual=residual).with_errors(dofs, errors).reporting(bound=None)

    def with_errors(self, dofs: DofMap, errors: np.ndarray | None) -> Iterate:
        """With each field's relative error in the Report, or with none."""
        if errors is None:
            return self.reporting(error=None, errors=None)
        by_field = dict(zip(dofs.fields, errors.tolist(), strict=True))
        return self.reporting(error=float(errors.max()), errors=by_field)


def statistics(P: Preconditioner) -> Header:
    """The Report's entries on a preconditioner."""
    return {
        "preconditioner": type(P).__name__,
        "preconditioner_error": P.error,
        "drop_tol": P.drop_tol,
        "backend": P.backend,
    }


def ratio(change: ArrayLike, size: ArrayLike) -> np.ndarray:
    """change / size, and zero if nothing changes."""
    with np.errstate(all="ignore"):
        return np.where(change == 0, 0, np.divide(change, size))
