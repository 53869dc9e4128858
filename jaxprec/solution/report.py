"""What a run says about itself."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from jaxprec.core import Stop

History = list[tuple[int, float, float]]

REASONS: dict[Stop, str] = {
    "running": "still running",
    "tolerance": "reached the tolerance",
    "stalled": "progress stalled",
    "steps": "took all its steps",
    "unconverged": "not converged: Newton's method ran out of iterations",
    "diverged": "diverged: the loss became NaN or infinite",
    "interrupted": "interrupted",
    "direct": "solved directly",
}


@dataclass(frozen=True, repr=False, kw_only=True)
class Report:
    """How a run ended, how good its answer is, and where the time went.

    Attributes:
        stopped: why: "tolerance", "stalled", "steps", "unconverged", "diverged", "interrupted" or "direct";
            "running" in a callback. A march that reaches its last time says "steps".
        steps: the optimiser steps taken. With no network the rounds of refinement, or a family's members.
        residual: ‖P⁻¹F(u)‖ / ‖u‖. With no network, the estimated error.
        errors: by field, the estimated L2 error against the PDE's solution, relative to the field's norm or
            to twice its spread if that is less. Of a family it is the worst among some random members. None
            if it cannot be estimated, and after `Direct()`.
        error: the largest of them.
        against: "PDE", or "discrete" for a bare matrix, which has no PDE. The errors are then the distance
            from its solution, relative to the spread.
        network: the setting for which a network was trained, unless that was `net=` or the method.
        unknowns: the size of the system.
        parameters: the number of trained weights, or of nodal values, over all time levels.
        preconditioner: P's kind.
        preconditioner_error: ‖P⁻¹Ax − x‖ / ‖x‖ on a smooth x.
        drop_tol: the drop tolerance of an incomplete factorisation.
        backend: what ran P's solves; "superlu" for a direct solve.
        applications: how often P was applied to find a network's targets, in inner iterations too.
        seconds: by phase, from the start of assembly. Callbacks are not counted.
        history: (steps, seconds, residual) along the run; of a march, as often as the callback.
        bound: an upper estimate of the distance to the discrete solution at its nodes, relative to that
            solution's norm (Corollary 3.4). It is a bound for a linear system, and right to first order for
            a nonlinear one. None without a network, for a run that was cut short, and where P is too weak
            to compute it with. It covers a march's levels after the first, and a family's training members.
        distance: from the discrete solution, relative to the spread: in L2 for `LocalMLPs` on a steady
            mesh or grid, and else at the nodes. None where P is too weak to find it.
        time_error: the part of such an `error` that is the time step's.
        geometry_error: the part that comes from the gap between the cells and a curved boundary.
        goal: the value of `Auto(goal=)`.
        goal_error: the estimated relative error of `goal`.
        cells: of the mesh that a solve with no network ended on.
        time_steps: how many a Runge-Kutta march took.
        degrees: by field, the degree or a grid's accuracy that a solve with no network reached.
        trained_degrees: by field, the degree that `Auto` chose for a network to train on.
        advice: on how to get a better answer.
        members: of a family, how many were trained on.
        observations: of an inverse problem, how many measured values were used.
        missing: how many measured values were skipped.
        noise: `Invert`'s standard deviation for each measured component, given or estimated.
        deviations: the standard deviation that the noise and the discretisation leave in each recovered
            number.
    """

    stopped: Stop
    steps: int
    residual: float | None
    unknowns: int
    parameters: int
    seconds: dict[str, float]
    history: History
    error: float | None = None
    errors: dict[str, float] | None = None
    against: Literal["PDE", "discrete"] = "PDE"
    network: str | None = None
    preconditioner: str | None = None
    preconditioner_error: float | None = None
    drop_tol: float | None = None
    backend: str = "superlu"
    applications: int | None = None
    bound: float | None = None
    distance: float | None = None
    time_error: float | None = None
    geometry_error: float | None = None
    goal: float | None = None
    goal_error: float | None = None
    cells: int | None = None
    time_steps: int | None = None
    degrees: dict[str, int] | None = None
    trained_degrees: dict[str, int] | None = None
    advice: str | None = None
    members: int | None = None
    observations: int | None = None
    missing: int | None = None
    noise: list[float] | None = None
    deviations: dict[str, float] | None = None

    @classmethod
    def direct(cls, unknowns: int) -> Report:
        """The report of an exact solve that nothing has timed."""
        return cls(
            stopped="direct", steps=0, residual=None, unknowns=unknowns, parameters=0, seconds={}, history=[]
        )

    def __repr__(self) -> str:
        lines = {"stopped": REASONS[self.stopped], "size": f"{self.unknowns} unknowns"}
        if self.preconditioner and self.stopped == "direct":
            lines["stopped"] = f"iterated to 1e-10 with {self.preconditioner}, backend {self.backend}"
        elif self.preconditioner or self.distance is not None:
            lines["size"] += f", {self.parameters} {'coefficients' if self.degrees else 'weights'}"
            if self.degrees:
                lines["method"] = "no network; degree " + " and ".join(map(str, self.degrees.values()))
                lines["method"] += f" on {self.cells} cells" if self.cells else ""
            else:
                lines["stopped"] += f", after {self.steps} steps"
            if self.network:
                lines["method"] = f"a network, for {self.network}"
            lines |= self._errors()
            if self.members and self.degrees:
                lines["family"] = (
                    f"built from {self.members} members; the errors are those of the worst checked"
                )
            elif self.members:
                lines["family"] = f"the upper estimate is for {self.members} training members, not the error"
            if self.preconditioner:
                lines["preconditioner"] = f"{self.preconditioner}, {self._preconditioner_facts()}"
        if self.observations is not None:
            noise = f"; noise {', '.join(f'{size:.2g}' for size in self.noise)}" if self.noise else ""
            lines["observations"] = f"{self.observations} used, {self.missing} missing{noise}"
        if self.deviations:
            lines["deviations"] = ", ".join(f"{name} ± {size:.2g}" for name, size in self.deviations.items())
        if self.advice:
            lines["advice"] = self.advice
        phases = ", ".join(f"{name} {seconds:.1f}" for name, seconds in self.seconds.items())
        lines["time"] = f"{sum(self.seconds.values()):.1f} s: {phases}"
        return "\n".join(f"{name:<16} {text}" for name, text in lines.items())

    def _preconditioner_facts(self) -> str:
        numbers = {"drop tolerance": self.drop_tol, "error": self.preconditioner_error}
        facts = [f"{name} {value:.1e}" for name, value in numbers.items() if value is not None]
        if self.applications:
            facts.append(f"applied {self.applications} times")
        return ", ".join([*facts, f"backend {self.backend}"])

    def _errors(self) -> dict[str, str]:
        """The printed lines about the errors, by their headings."""
        origin = (
            "from the PDE's solution" if self.against == "PDE" else "of the spread from the discrete solution"
        )
        lines = {"estimated error": "unknown" if self.error is None else f"{self.error:.1e} {origin}"}
        if self.time_error:
            lines["estimated error"] += f"; the time step makes {self.time_error:.1e}"
        if self.goal is not None and self.goal_error is not None:
            lines["goal"] = f"{self.goal:.12g} ± {self.goal_error * abs(self.goal):.1e}"
        if self.geometry_error:
            lines["geometry"] = f"the cells' gaps to a curved boundary make {self.geometry_error:.1e}"
        if self.errors and len(self.errors) > 1:
            lines["by field"] = ", ".join(f"{name} {error:.1e}" for name, error in self.errors.items())
        if self.distance is not None:
            lines["distance"] = f"{self.distance:.1e} of the spread from the discrete solution"
        elif (self.against == "PDE" or self.error is None) and self.residual is not None:
            lines["distance"] = (
                f"unknown, as P is too weak or only the linear part; the residual is {self.residual:.1e}"
            )
        if self.bound is not None:
            lines["upper estimate"] = f"{self.bound:.1e} of its norm from the discrete solution"
        return lines
