"""A run's factorisations: made once for each matrix, and tightened in the norm that the loss uses."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import scipy.sparse as sp

from jaxprec.core.clock import Clock
from jaxprec.core.correction import ACCURATE, Correction
from jaxprec.core.iterate import statistics
from jaxprec.devices import Devices
from jaxprec.equations import ForwardSubstitution, Jacobians, LinearEquations, Solver
from jaxprec.errors import SingularError
from jaxprec.linalg import (
    Preconditioner,
    PreconditionerFactory,
    Preconditioning,
    amg,
    as_factory,
    ilu,
    schwarz,
    solve_on_host,
)
from jaxprec.linalg.cheapest import CHEAPEST, multigrid_if_cheaper
from jaxprec.linalg.lineage import PatternHistory
from jaxprec.linalg.partition import splits
from jaxprec.linalg.quality import defect, tightened
from jaxprec.linalg.schwarz import Schwarz
from jaxprec.linalg.shared import SharedFactory
from jaxprec.linalg.solver import Cycle, Inverse, LinearSolver
from jaxprec.system import DofMap
from jaxprec.typing import Header, PyTree

T = TypeVar("T")

STALE = 0.05  # the defect ‖P⁻¹A − I‖ at which an earlier matrix's P is replaced
SCHWARZ_TOL = 1e-6  # of the iteration with a Schwarz method, where it stands for P⁻¹
SCHWARZ_CORRECTION_TOL = 1e-3  # of that iteration, where it gives a `Correction`


class _CachedPreconditioner(NamedTuple):
    """A cached P. It is filed under its choice's id, so it keeps the choice alive."""

    P: Preconditioner
    choice: Preconditioning


@dataclass(frozen=True)
class Factors:
    """Makes and caches a run's preconditioners and exact inverses.

    What is made of a matrix is kept in its `Jacobians`, and so lives as long as they do.

    Attributes:
        clock: is charged for the factoring.
        dofs: the system's DOF map, whose points and components multigrid needs.
        tolerances: by kind of factory, the drop tolerance that it has had to be tightened to.
        sharing: for a family, the number of members and of the factorisations that they share.
        lineage: the record by which an ILU is made on the pattern of an earlier one.
        applications: counts how often a `solver` has applied P.
        report: entries for the Report, where an iteration has taken the place of exact factors.
        latest: the Report's entries on the last P that was built.
        devices: the devices among which the solves are split, if any.
    """

    clock: Clock
    dofs: DofMap
    tolerances: dict[str, float] = field(default_factory=dict)
    sharing: tuple[int, int] | None = None
    lineage: PatternHistory = field(default_factory=PatternHistory)
    applications: Counter[str] = field(default_factory=Counter)
    report: Header = field(default_factory=dict)
    latest: Header = field(default_factory=dict)
    devices: Devices = ()
    _solvers: dict[int, LinearSolver] = field(default_factory=dict)

    def cached(self, key: object, row: Jacobians, make: Callable[[sp.csr_array], T]) -> T:
        """`make(row.matrix)`, which is made once."""
        if key not in row.cache:
            with self.clock.phase("factoring"):
                row.cache[key] = make(row.matrix)
        return row.cache[key]

    def preconditioner(self, choice: Preconditioning, row: Jacobians) -> Preconditioner:
        """P for a step's matrix. `choice` is a method's `preconditioner`."""

        def build(A: sp.csr_array) -> _CachedPreconditioner:
            P = self._cheaper_than_ilu(row) if choice is CHEAPEST else None
            if P is None:
                factory = self._factory(choice)
                drop_tol = self.tolerances.get(_kind(choice)) if factory.adjustable else None
                P = factory.build(A, drop_tol)
            self.latest.update(statistics(P))
            return _CachedPreconditioner(P, choice)

        return self.cached(id(choice), row, build).P

    def inverse(self, row: Jacobians, cycle: Cycle | None = None) -> Inverse:
        """The exact inverse of a step's matrix. A `cycle` that the caller has is tried first."""
        size = row.matrix.shape[0]
        if size not in self._solvers:
            layout = self._layout(row.matrix)
            if not layout:
                layout = {"points": np.zeros((size, 1)), "components": np.zeros(size, int)}
            self._solvers[size] = LinearSolver(**layout, devices=self.devices)
        return self.cached("exact", row, partial(self._solvers[size].inverse, cycle=cycle))

    def exact(self, row: Jacobians, b: np.ndarray) -> np.ndarray:
        """A⁻¹b, as a `Solver`."""
        x = self.inverse(row).solve(b)
        P = self._solvers[len(b)].preconditioner
        self.report.clear()
        self.report.update(statistics(P) if P else {})
        return x

    def solver(self, choice: Preconditioning) -> Solver:
        """P⁻¹ on the host. A Schwarz method is too rough for that, so the devices iterate with it."""

        def solve(row: Jacobians, b: np.ndarray) -> np.ndarray:
            P = self.preconditioner(choice, row)
            if self._is_schwarz(choice, row):
                return self._iterated(row, b, SCHWARZ_TOL)
            self._count_applications(1)
            return solve_on_host(P, b)

        return solve

    def correction(
        self, choice: Preconditioning, equations: LinearEquations, residuals: np.ndarray
    ) -> Correction:
        """A⁻¹F for the `residuals` F, (n, N), by as much iteration with P as that takes."""
        row = equations.jacobians[-1]
        P = self.preconditioner(choice, row)
        if self._is_schwarz(choice, row):
            inverse = ForwardSubstitution(equations, partial(self._iterated, tol=SCHWARZ_CORRECTION_TOL))
            return Correction(inverse(residuals), is_known=True, is_accurate=True)
        return Correction.of(ForwardSubstitution(equations, self.solver(choice)), residuals, P.error)

    def tuned(
        self, choice: Preconditioning, row: Jacobians, weights: np.ndarray, steps: int
    ) -> tuple[Preconditioner, bool]:
        """P, tightened if it can and must be, and whether it is accurate in the norm with these `weights`.

        `ilu` judges itself on a smooth vector. On a flow, factors that pass can still turn a small, rough
        error in the velocity into a large one in the pressure. And P's error adds up over the `steps` of a
        window: in a wave it acts as a force, and grows with their square.
        """

        def tune(A: sp.csr_array) -> float:
            factory = self._factory(choice)
            P = self.preconditioner(choice, row)
            measure = partial(defect, A, weights)
            if not (factory.adjustable and P.drop_tol):
                return measure(P)
            target = 0.1 / steps ** min(len(row.earlier), 2)
            better, error = tightened(P, partial(factory.build, A), measure, target, safety=0.1, attempts=1)
            if better is not P:
                row.cache[id(choice)] = _CachedPreconditioner(better, choice)
                self.tolerances[_kind(choice)] = better.drop_tol or 0.0
            return error

        is_accurate = self.cached(("defect", id(choice)), row, tune) < ACCURATE
        return self.preconditioner(choice, row), is_accurate

    def reuse_preconditioners(self, old: Jacobians, new: Jacobians) -> None:
        """Let a matrix take each of an earlier one's preconditioners that still suits it."""
        for key, entry in old.cache.items():
            if not isinstance(entry, _CachedPreconditioner):
                continue
            if defect(new.matrix, np.ones(entry.P.shape[0]), entry.P) < STALE:
                new.cache[key] = entry

    def schwarz(self, A: sp.csr_array, drop_tol: float) -> Preconditioner:
        """The Schwarz method with an ILU in each subdomain, or if one is singular the whole matrix's ILU."""
        try:
            return schwarz(A, drop_tol, **self._layout(A), devices=self.devices)
        except SingularError:
            return as_factory(ilu, self.lineage).build(A, drop_tol)

    def _cheaper_than_ilu(self, row: Jacobians) -> Preconditioner | None:
        """The Schwarz method of a split solve, or multigrid where factors would be costly, or else None."""
        A = row.matrix
        if splits(A.shape[0], self.devices):
            method = self.inverse(row).method
            P = method.on_device if isinstance(method, Cycle) else None
            return P.measured(A) if isinstance(P, Schwarz) else None
        layout = self._layout(A)
        return multigrid_if_cheaper(A, **layout) if layout else None

    def _is_schwarz(self, choice: Preconditioning, row: Jacobians) -> bool:
        """Whether P is the Schwarz method of a split solve, with which the devices iterate."""
        return choice is CHEAPEST and splits(row.matrix.shape[0], self.devices)

    def _iterated(self, row: Jacobians, b: np.ndarray, tol: float) -> np.ndarray:
        """A⁻¹b to a relative error of `tol`, by the devices' iteration."""
        return self.inverse(row).solve(b, tol=tol, tally=self._count_applications)

    def _count_applications(self, count: int) -> None:
        self.applications["P"] += count

    def _factory(self, choice: Preconditioning) -> PreconditionerFactory:
        """The factory for `choice`. `amg` and `schwarz` get the system's layout, unless the user gave one."""
        function: PyTree = getattr(choice, "func", choice)

        def with_layout(A: sp.csr_array) -> Preconditioner:
            options = self._layout(A)
            if function is schwarz:
                options["devices"] = self.devices or None
            options |= getattr(choice, "keywords", {})
            return function(A, **options)

        factory = as_factory(with_layout if function in (amg, schwarz) else choice, self.lineage)
        return SharedFactory(factory, *self.sharing) if self.sharing else factory

    def _layout(self, A: sp.csr_array) -> dict[str, PyTree]:
        """The `points` and `components` of A's unknowns, or nothing if those are not the system's.

        A Runge-Kutta stage has a real and an imaginary part for each unknown.
        """
        if A.shape[0] not in (len(self.dofs), 2 * len(self.dofs)):
            return {}
        parts = A.shape[0] // len(self.dofs)
        components = parts * self.dofs.components[:, None] + np.arange(parts)
        return {"points": self.dofs.points.repeat(parts, axis=0), "components": components.ravel()}


def _kind(choice: Preconditioning) -> str:
    return type(choice).__name__
