"""The equations of n consecutive time steps, a time slab. A steady system is a slab of one.

The unknown is U, of shape (n, N). Step k's equations involve U[k] and the few levels before it, the earliest
of which are the slab's `history`. The Jacobian is thus block lower triangular.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

import jax
import numpy as np
import scipy.sparse as sp

from jaxprec.equations.schemes import Step
from jaxprec.linalg import krylov
from jaxprec.system import DofMap, System
from jaxprec.typing import PyTree

X = TypeVar("X", np.ndarray, jax.Array)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Jacobians:
    """One step's block row, with SciPy's matrices on the host or `linalg.Sparse` ones on the device.

    Attributes:
        matrix: the Jacobian with respect to the new level, (N, N).
        earlier: those with respect to the levels before it, oldest first.
        cache: the matrix's factors and the like, which are freed with it.
    """

    matrix: sp.csr_array
    earlier: Sequence[sp.csr_array] = ()
    cache: dict[object, PyTree] = field(default_factory=dict)

    def apply(self, past: Iterable[X], new: X) -> X:
        """The block row times the step's levels."""
        return self.matrix @ new + self._apply_earlier(past)

    def substitute(self, solve: Callable[[X], X], past: list[X], b: X) -> tuple[list[X], X]:
        """One step of forward substitution, as `lax.scan` takes it: the latest levels, and the new one."""
        new = solve(b - self._apply_earlier(past))
        return (past + [new])[1:], new  # noqa: RUF005

    def _apply_earlier(self, past: Iterable[X]) -> X | float:
        return sum(matrix @ level for matrix, level in zip(self.earlier, past, strict=True))


Solver = Callable[[Jacobians, np.ndarray], np.ndarray]
"""Applies the inverse of a step's `matrix`, or of its preconditioner, to (N,) or (N, k)."""


def rounding_error(solve: Solver, row: Jacobians, values: np.ndarray) -> np.ndarray:
    """A sample (N,) of the error that rounding leaves in a solve whose solution is like `values` (N,)."""
    signs = np.random.default_rng(0).choice([-1, 1], len(values))
    return np.finfo(float).eps * solve(row, signs * (abs(row.matrix) @ abs(values)))


@dataclass(frozen=True, eq=False)
class Equations(ABC):
    """F(U) = 0 for the values U, (n, N), of n time levels. They work on the host, in float64.

    Attributes:
        system: whose equations they are.
        history: (depth, N) the levels before the first, oldest first. A steady system has none.
        steps: each level's multistep coefficients and times. Empty for a plain interpolation, U = data.
    """

    system: System
    history: np.ndarray
    steps: Sequence[Step]

    is_linear = False

    @property
    def dofs(self) -> DofMap:
        return self.system.dofs

    @property
    def is_steady(self) -> bool:
        return bool(self.steps) and not len(self.history)

    @abstractmethod
    def residuals(self, values: np.ndarray) -> np.ndarray:
        """F(U), (n, N)."""

    @abstractmethod
    def linearise(self, values: np.ndarray) -> LinearEquations:
        """The equations of a Newton step from U (Eq. 88)."""

    @property
    @abstractmethod
    def linear_part(self) -> LinearEquations:
        """A tangent that stays the same from slab to slab, whose factors serve Eq. 90."""

    def levels(self, values: np.ndarray) -> list[np.ndarray]:
        """For each step, the levels that it involves, (depth + 1, N)."""
        levels = np.concatenate([self.history, values])
        return [levels[k : k + len(self.history) + 1] for k in range(len(values))]


@dataclass(frozen=True, eq=False)
class LinearEquations(Equations):
    """Step k reads: `jacobians[k]` applied to its levels = `rhs[k]`.

    Attributes:
        point: (n, N) the values at which these are the tangent of nonlinear equations. Otherwise None.
    """

    jacobians: Sequence[Jacobians]
    rhs: np.ndarray
    point: np.ndarray | None = None

    is_linear = True

    @classmethod
    def interpolating(cls, system: System, values: np.ndarray) -> LinearEquations:
        """The equations U = `values`, for one level (1, N)."""
        return cls(system, values[:0], (), [Jacobians(sp.eye_array(system.size, format="csr"))], values)

    def residuals(self, values: np.ndarray) -> np.ndarray:
        rows = zip(self.jacobians, self.levels(values), strict=True)
        return np.stack([row.apply(levels[:-1], levels[-1]) for row, levels in rows]) - self.rhs

    def linearise(self, values: np.ndarray) -> LinearEquations:
        return self

    @property
    def linear_part(self) -> LinearEquations:
        return self

    def through(self, values: np.ndarray, residuals: np.ndarray) -> LinearEquations:
        """The equations with these matrices that have the given residuals at `values`."""
        return replace(self, rhs=self.rhs + self.residuals(values) - residuals)


@dataclass(frozen=True)
class ForwardSubstitution:
    """The inverse of a slab's block-triangular matrix, with `solve` for the blocks on its diagonal."""

    equations: LinearEquations
    solve: Solver

    def __call__(self, residuals: np.ndarray, history: np.ndarray | None = None) -> np.ndarray:
        """The errors (n, N) that leave these residuals, given the error of the `history`, or none."""
        past = list(np.zeros_like(self.equations.history) if history is None else history)
        errors = []
        for row, residual in zip(self.equations.jacobians, residuals, strict=True):
            past, error = row.substitute(partial(self.solve, row), past, residual)
            errors.append(error)
        return np.stack(errors)

    def iterated(self, tol: float = 1e-5, rough: bool = False) -> ForwardSubstitution:
        """The inverse with each solve iterated to `tol`. A `solve` too weak for that raises an error."""
        return replace(self, solve=self.iterating(self.solve, tol, rough))

    @staticmethod
    def iterating(inverse: Solver, tol: float, rough: bool = False) -> Solver:
        """A Krylov iteration with an approximate `inverse`. Unless `rough`, its true residual is checked."""

        def solve(row: Jacobians, b: np.ndarray) -> np.ndarray:
            if rough:
                return krylov.solve(lambda x: inverse(row, row.matrix @ x), inverse(row, b), tol, rough)
            return krylov.checked(row.matrix, lambda x: inverse(row, x), b, tol)

        return solve

    @classmethod
    def refining(cls, inverse: Solver, tol: float) -> Solver:
        """A solver for use inside another iteration, which may leave a relative error of about `tol`.

        It takes one step of iterative refinement, or a Krylov iteration if that is not enough.
        """
        iterate = cls.iterating(inverse, tol**2)

        def solve(row: Jacobians, b: np.ndarray) -> np.ndarray:
            first = inverse(row, b)
            second = inverse(row, b - row.matrix @ first)
            is_near = np.linalg.norm(second) <= tol**0.5 * np.linalg.norm(first)
            return first + second if is_near else iterate(row, b)

        return solve

    def noise(self, values: np.ndarray) -> np.ndarray:
        """A sample (N,) of the rounding error in a solution of this size."""
        return rounding_error(self.solve, self.equations.jacobians[-1], values[-1])

    def scaled_norm(
        self, values: np.ndarray, scales: np.ndarray | None = None
    ) -> Callable[[np.ndarray], float]:
        """A norm for changes of `values`: the change beyond rounding, in the field that changes most.

        It is relative to that field's scale: by default its spread, or its size if it is constant.
        Rounding excuses only a small change: a matrix that makes it larger is all but singular.
        """
        dofs = self.equations.dofs
        floor = np.fmin(100 * dofs.rms(self.noise(values)), 1e-4 * dofs.rms(values).max())
        if scales is None:
            spreads = dofs.spreads(values)
            scales = np.where(spreads > 10 * floor, spreads, dofs.rms(values))

        def norm(change: np.ndarray) -> float:
            sizes = dofs.rms(change).clip(max=1e300)
            return float(np.max((sizes - floor).clip(0) / (scales + sizes + 1e-300)))

        return norm
