"""What a run says about itself."""

from __future__ import annotations

from dataclasses import dataclass

from jaxprec.methods import State
from jaxprec.methods.run import Stop

REASONS: dict[Stop, str] = {
    "running": "still running",
    "tolerance": "reached the tolerance",
    "stalled": "progress stalled",
    "steps": "took all its steps",
    "diverged": "diverged: the loss became NaN or infinite",
    "interrupted": "interrupted",
    "direct": "solved directly",
}


@dataclass(frozen=True, repr=False)
class Report:
    """How a run ended, how good its answer is, and where the time went.

    Attributes:
        stopped: why: "tolerance", "stalled", "steps", "diverged", "interrupted" or "direct"; "running" in a
            callback. A march that reaches its last time says "steps".
        steps: the optimiser steps taken.
        residual: ‖P⁻¹F(u)‖ / ‖u‖.
        error: the estimated relative distance to the discrete solution at its nodes, not to the PDE's. It is
            `residual` where P is tight, and None where P is too weak for that to mean anything. Of a
            family it is the worst among as many random members as it was trained on.
        unknowns: the size of the system.
        parameters: the number of trained weights, over all time levels.
        preconditioner: P's kind.
        preconditioner_error: ‖P⁻¹Ax − x‖ / ‖x‖ on a smooth x.
        drop_tol: the drop tolerance of an incomplete factorisation.
        backend: what ran P's solves; "superlu" for a direct solve.
        seconds: by phase, from the start of assembly. Callbacks are not counted.
        history: (steps, seconds, residual) along the run; of a march, as often as the callback.
        bound: an upper bound on the relative distance to the discrete solution at its nodes, not to the PDE's
            (Corollary 3.4). If the system is nonlinear it holds to first order. None without a network, for a
            run that was cut short, and where P is too weak to compute it with. It covers a march's levels
            after the first, and a family's training members, taken together.
        members: of a family, how many were trained on.
        observations: of an inverse problem, how many values were used,
        missing: how many were skipped,
        noise: `Invert`'s standard deviation for each measured component, given or estimated,
        deviations: and the one that this noise leaves in each recovered number.
    """

    stopped: Stop
    steps: int
    residual: float | None
    error: float | None
    unknowns: int
    parameters: int
    preconditioner: str | None
    preconditioner_error: float | None
    drop_tol: float | None
    backend: str
    seconds: dict[str, float]
    history: list[tuple[int, float, float]]
    bound: float | None = None
    members: int | None = None
    observations: int | None = None
    missing: int | None = None
    noise: list[float] | None = None
    deviations: dict[str, float] | None = None

    @classmethod
    def of(
        cls, state: State, parameters: int, seconds: dict[str, float], history: list[tuple[int, float, float]]
    ) -> Report:
        P = state.preconditioner
        return cls(
            stopped=state.stopped,
            steps=state.steps,
            residual=state.error,
            error=state.unseen or (state.error if state.is_tight else None),
            unknowns=state.values.shape[1],
            parameters=parameters,
            preconditioner=type(P).__name__ if P else None,
            preconditioner_error=P.error if P else None,
            drop_tol=P.drop_tol if P else None,
            backend=P.backend if P else "superlu",
            seconds=seconds,
            history=list(history),
            bound=state.bound,
        )

    def __repr__(self) -> str:
        lines = {"stopped": REASONS[self.stopped], "size": f"{self.unknowns} unknowns"}
        if self.preconditioner:
            facts = {"drop tolerance": self.drop_tol, "error": self.preconditioner_error}
            quality = [f"{name} {value:.1e}" for name, value in facts.items() if value is not None]
            lines["stopped"] += f", after {self.steps} steps"
            lines["size"] += f", {self.parameters} weights"
            lines["estimated error"] = (
                f"unknown, as P is too weak or only the linear part; the residual is {self.residual:.1e}"
                if self.error is None
                else f"{self.error:.1e} from the discrete solution"
            )
            if self.bound is not None:
                lines["error bound"] = f"{self.bound:.1e} from the discrete solution, not from the PDE's"
            if self.members:
                lines["family"] = f"the bound is for {self.members} training members, the estimate for others"
            lines["preconditioner"] = ", ".join([self.preconditioner, *quality, f"backend {self.backend}"])
        if self.observations is not None:
            noise = f"; noise {', '.join(f'{size:.2g}' for size in self.noise)}" if self.noise else ""
            lines["observations"] = f"{self.observations} used, {self.missing} missing{noise}"
        if self.deviations:
            lines["deviations"] = ", ".join(f"{name} ± {size:.2g}" for name, size in self.deviations.items())
        phases = ", ".join(f"{name} {seconds:.1f}" for name, seconds in self.seconds.items())
        lines["time"] = f"{sum(self.seconds.values()):.1f} s: {phases}"
        return "\n".join(f"{name:<16} {text}" for name, text in lines.items())
