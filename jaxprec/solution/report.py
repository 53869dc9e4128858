"""What a run says about itself."""

from __future__ import annotations

from dataclasses import dataclass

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
        steps: the optimiser steps or sweeps taken.
        residual: ‖P⁻¹F(u)‖ / ‖u‖.
        errors: by field, the estimated relative error. Where `distance` is given, as after a default solve,
            it is in L2 against the PDE's solution, relative to the field's norm or to twice its spread if
            that is less. Otherwise it is the distance to the discrete solution, relative to the spread: in L2
            for `LocalMLPs` on a steady mesh or grid, and else at the nodes. Of a family it is the worst among
            as many random members as it was trained on. None if it cannot be estimated, as with a weak P.
        error: the largest of them.
        unknowns: the size of the system.
        parameters: the number of trained weights or polynomial coefficients, over all time levels.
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
        distance: from the discrete solution, for a method whose `error` is against the PDE's.
        time_error: the part of such an `error` that is the time step's.
        time_steps: how many a Runge-Kutta march took.
        advice: on how to get a better answer.
        members: of a family, how many were trained on.
        observations: of an inverse problem, how many values were used,
        missing: how many were skipped,
        noise: `Invert`'s standard deviation for each measured component, given or estimated,
        deviations: and the one that this noise leaves in each recovered number.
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
    preconditioner: str | None = None
    preconditioner_error: float | None = None
    drop_tol: float | None = None
    backend: str = "superlu"
    applications: int | None = None
    bound: float | None = None
    distance: float | None = None
    time_error: float | None = None
    time_steps: int | None = None
    advice: str | None = None
    members: int | None = None
    observations: int | None = None
    missing: int | None = None
    noise: list[float] | None = None
    deviations: dict[str, float] | None = None

    def __repr__(self) -> str:
        lines = {"stopped": REASONS[self.stopped], "size": f"{self.unknowns} unknowns"}
        if self.preconditioner and self.stopped == "direct":
            lines["stopped"] = f"iterated to 1e-10 with {self.preconditioner}, backend {self.backend}"
        elif self.preconditioner or self.distance is not None:
            facts = {"drop tolerance": self.drop_tol, "error": self.preconditioner_error}
            quality = [f"{name} {value:.1e}" for name, value in facts.items() if value is not None]
            lines["stopped"] += f", after {self.steps} steps"
            lines["size"] += f", {self.parameters} {'weights' if self.distance is None else 'coefficients'}"
            lines |= self._errors()
            if self.members and self.distance is not None:
                lines["family"] = (
                    f"built from {self.members} members; the errors are those of the worst checked"
                )
            elif self.members:
                lines["family"] = f"the upper estimate is for {self.members} training members, not the error"
            if self.applications:
                quality.append(f"applied {self.applications} times")
            if self.preconditioner:
                lines["preconditioner"] = ", ".join(
                    [self.preconditioner, *quality, f"backend {self.backend}"]
                )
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

    def _errors(self) -> dict[str, str]:
        if self.distance is not None:
            lines = {
                "estimated error": "unknown"
                if self.error is None
                else f"{self.error:.1e} from the PDE's solution"
            }
            lines["estimated error"] += (
                f"; the time step makes {self.time_error:.1e}" if self.time_error else ""
            )
        elif self.error is None:
            unknown = (
                f"unknown, as P is too weak or only the linear part; the residual is {self.residual:.1e}"
            )
            lines = {"estimated error": unknown}
        else:
            lines = {"estimated error": f"{self.error:.1e} of the spread from the discrete solution"}
        if self.errors and len(self.errors) > 1:
            lines["by field"] = ", ".join(f"{name} {error:.1e}" for name, error in self.errors.items())
        if self.distance is not None:
            lines["distance"] = f"{self.distance:.1e} of the spread from the discrete solution, at its nodes"
        elif self.bound is not None:
            lines["upper estimate"] = f"{self.bound:.1e} of its norm from it, not from the PDE's"
        return lines
