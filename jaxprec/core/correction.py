"""The correction A⁻¹F that takes some nodal values to the discrete solution, found with any P."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxprec.equations import ForwardSubstitution
from jaxprec.errors import DivergenceError

ACCURATE = 0.5  # the defect ‖P⁻¹A − I‖ below which P⁻¹F(u) stands for the error, to a factor of two
REFINED = 0.03  # if a step of iterative refinement changes P⁻¹F by less than this share, one is enough
KRYLOV_TOL = 1e-8  # the share of P⁻¹F that an iteration may leave. A weak P hides smooth errors in it


class Correction(NamedTuple):
    """The errors of some nodal values, as their residuals F show them.

    Attributes:
        errors: (n, N) A⁻¹F, or a rough estimate of it.
        is_known: whether they are A⁻¹F, which they are not if P is far too weak.
        is_accurate: whether P⁻¹F alone is near A⁻¹F.
    """

    errors: np.ndarray
    is_known: bool
    is_accurate: bool

    @classmethod
    def of(cls, inverse: ForwardSubstitution, residuals: np.ndarray, defect: float | None) -> Correction:
        """The correction by one step of iterative refinement if that is enough, or else by Krylov iteration.

        Args:
            inverse: applies P⁻¹.
            residuals: F, (n, N).
            defect: P's `error` as it was measured at set-up, if it was.
        """
        equations = inverse.equations
        for_errors = replace(equations, history=0 * equations.history, rhs=residuals)
        estimate = inverse(residuals)
        refinement = inverse(-for_errors.residuals(estimate))
        sizes = equations.dofs.rms(estimate)
        changes = equations.dofs.rms(refinement)
        is_tight = defect is not None and defect < ACCURATE
        if is_tight and (changes <= REFINED * sizes).all():
            return cls(estimate + refinement, is_known=True, is_accurate=True)
        is_accurate = is_tight and bool((changes <= ACCURATE * sizes).all())
        try:
            errors = inverse.iterated(KRYLOV_TOL**0.5 if is_tight else KRYLOV_TOL)(residuals)
        except DivergenceError:
            return cls(inverse.iterated(rough=True)(residuals), is_known=False, is_accurate=False)
        return cls(errors, is_known=True, is_accurate=is_accurate)
