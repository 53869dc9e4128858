"""The method that `solve` uses when it is given none."""

from dataclasses import KW_ONLY, dataclass, field, replace

from jaxprec import fdm, linalg
from jaxprec.core import Iterate, Method, Problem, State, Steps
from jaxprec.core.estimate import meets
from jaxprec.errors import InputError
from jaxprec.linalg import Preconditioning
from jaxprec.linalg.cheapest import CHEAPEST
from jaxprec.methods.defect_correction import DefectCorrection, is_supported
from jaxprec.methods.grid_correction import GridCorrection
from jaxprec.methods.least_squares import LeastSquares, has_affine_head
from jaxprec.methods.newton import Newton
from jaxprec.methods.train import Train
from jaxprec.nets import Model
from jaxprec.objectives import Nodal

FIRST_ROUND = 500
GROWTH = 3  # of the steps from one round to the next
WORTHWHILE = 0.8  # a round must shrink the error by this factor, or progress has stalled
FORCING = 0.05  # the share of a Newton step that may be left as error, while the steps are long


@dataclass(frozen=True)
class Auto(Method):
    """Local networks on patches of the mesh, driven by their own preconditioned residual.

    They go as far beyond the mesh as they can. `tol` is the relative L2 error against the PDE's solution, in
    each field. If it is missed, a warning says where to refine.

    With `net=`, on a bare matrix, or inside a method other than a plain `March`, it trains one network on the
    nodal loss, and `tol` is the distance from the discrete solution, relative to each field's spread. That
    takes rounds of annealed SOAP, each three times as long as the last, as annealing needs the length of the
    run in advance. A network that is already trained has its last layer fitted first. A nonlinear system
    takes damped Newton steps, each solved only as well as its length deserves.

    Attributes:
        tol: the error to reach. By default 5e-4, and missing it draws no warning.
        steps: the most sweeps for a steady system or a time step, or optimiser steps for a linear system.
        preconditioner: as for `Train`. By default `ilu`, or for local networks `amg` if that is cheaper.
        budget: the `tol` and the `steps` that stand in for None.

    Example:
        >>> sol = jp.solve(system, jp.Auto(tol=1e-3))
    """

    tol: float | None = None
    _: KW_ONLY
    steps: int | None = None
    preconditioner: Preconditioning = CHEAPEST
    budget: tuple[float, int] = field(default=(5e-4, 60_500), repr=False)

    def __post_init__(self) -> None:
        if not (self._rounds.tol >= 0 and isinstance(self._rounds.steps, int) and self._rounds.steps > 0):
            raise InputError(f"Auto needs tol >= 0 and steps > 0, not {self.tol!r} and {self.steps!r}.")

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        rounds = self._rounds
        if problem.equations.is_linear:
            return rounds.run(problem, iterate, state)
        newton = Newton(30, _Inexact(rounds), damping=None, tol=max(rounds.tol / 4, 1e-6))
        return newton.run(problem, iterate, state)

    def specialised(self, problem: Problem) -> Method:
        if problem.net is None and problem.context.defaults > 2:
            if is_supported(problem.system):
                return DefectCorrection(self.tol, self.steps, self.preconditioner)
            if isinstance(problem.system.discretisation, fdm.Discretisation):
                return GridCorrection(self.tol, self.steps, self.preconditioner)
        return self

    def preferred_window(self, problem: Problem) -> tuple[int, bool]:
        return 32 if problem.system.is_linear else 8, True

    def rough(self) -> Method:
        """Enough while the unknowns still move, as P⁻¹F corrects what is left."""
        return replace(self, tol=None, steps=None, budget=(1e-2, 2000))

    @property
    def preconditioning(self) -> Preconditioning:
        """An MLP's, whose loss needs a tight P."""
        return linalg.ilu if self.preconditioner is CHEAPEST else self.preconditioner

    @property
    def _rounds(self) -> "_Rounds":
        tol = self.budget[0] if self.tol is None else self.tol
        return _Rounds(tol, self.budget[1] if self.steps is None else self.steps, self.preconditioning)


@dataclass(frozen=True)
class _Rounds(Method):
    """Auto on linear equations."""

    tol: float
    steps: int
    preconditioner: Preconditioning

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        if "best" not in state and iterate.field is not None:
            iterate = yield from self._fit(problem, iterate, state.child("first"))
            if meets(problem.equations, iterate, self.tol):
                return replace(iterate, stopped="tolerance")
        best: Iterate = state.get("best", iterate)
        iterate = state.get("iterate", iterate)
        length, left = state.get("length", FIRST_ROUND), state.get("left", self.steps)
        while True:
            train = Train(min(length, left), preconditioner=self.preconditioner, tol=self.tol)
            iterate = yield from train.run(problem, iterate, state.child("train"))
            if iterate.stopped == "diverged":
                return iterate
            if len(problem.equations.history):  # in a march, what is left of the error is handed on
                iterate = yield from self._fit(problem, iterate, state.child("fit"))
            stalled = length > FIRST_ROUND and not iterate.loss < WORTHWHILE**2 * best.loss
            best = min(iterate, best, key=lambda candidate: candidate.loss)
            best = replace(
                best, steps=iterate.steps, inverse=iterate.inverse, preconditioner=iterate.preconditioner
            )
            length, left = length * GROWTH, left - length
            if meets(problem.equations, best, self.tol):
                return replace(best, stopped="tolerance")
            if stalled or left <= 0:
                return replace(best, stopped="stalled" if left > 0 else "steps")
            state.advance(iterate=iterate, best=best, length=length, left=left)

    def _fit(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        model, is_nodal = iterate.field, problem.builder == Nodal.build
        fits = is_nodal and isinstance(model, Model) and has_affine_head(model, problem)
        method = LeastSquares(self.preconditioner) if fits else Train(0, preconditioner=self.preconditioner)
        return method.run(problem, iterate, state)


@dataclass(frozen=True)
class _Inexact(Method):
    """Auto on one of Newton's tangent systems."""

    rounds: _Rounds

    @property
    def preconditioning(self) -> Preconditioning:
        return self.rounds.preconditioner

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        iterate = yield from Train(0, preconditioner=self.preconditioning).run(problem, iterate, State())
        tol = max(self.rounds.tol, FORCING * min(1, iterate.loss**0.5))
        iterate = yield from replace(self.rounds, tol=tol).run(problem, iterate, state)
        is_loose = iterate.stopped == "tolerance" and not meets(problem.equations, iterate, self.rounds.tol)
        return replace(iterate, stopped="inexact") if is_loose else iterate
