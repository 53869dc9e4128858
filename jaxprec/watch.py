"""Telling the user how a run goes, and making a Solution of what it has reached."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from jaxprec.methods import State
from jaxprec.methods.journal import Journal, logger
from jaxprec.methods.march import Progress
from jaxprec.methods.run import Stop
from jaxprec.solution import Report, Solution
from jaxprec.solution.trajectory import Trajectory
from jaxprec.system import System


@dataclass
class Watch:
    journal: Journal
    bar: tqdm
    callback: Callable[[Solution], object] | None
    callers_x64: bool
    facts: dict[str, Any] = field(default_factory=dict)  # for the report, that no State holds

    def show(self, state: State) -> None:
        self.bar.set_postfix_str(f"residual {state.error or 0:.1e}", refresh=False)
        self.bar.update(state.steps - self.bar.n)

    def record(self, state: State, solution: Callable[[Stop], Solution]) -> None:
        self.show(state)
        entry = state.steps, sum(self.journal.clock.read().values()), state.error or 0.0
        if self.journal.is_replaying or (
            state.model and entry[::2] in [e[::2] for e in self.journal.history[-1:]]
        ):
            return  # a run that has resumed comes by its last record again
        logger.debug("Step %d, %.1f s: residual %.2e", *entry)
        self.journal.history.append(entry)
        if self.callback is not None:
            with self.journal.clock.phase(None), jax.enable_x64(self.callers_x64):
                self.callback(solution("running"))

    def steady(self, system: System, state: State, stopped: Stop) -> Solution:
        model = jax.device_get(state.model)  # NumPy's float64 outlives the scope
        values = None if system.ranges else state.values[0]
        return self._solution(system, replace(state, stopped=stopped), None, values, model)

    def marched(self, progress: Progress, stopped: Stop) -> Solution:
        pieces: Any = progress.pieces[: progress.count]
        parts = (None, Trajectory.of(pieces)) if progress.state.model else (np.concatenate(pieces), None)
        return self._solution(
            progress.system, replace(progress.state, stopped=stopped), progress.times, *parts
        )

    def _solution(self, system: System, state: State, times: Any, values: Any, network: Any) -> Solution:
        args = {name: arg if callable(arg) else float(arg) for name, arg in state.args.items()}
        size = (network.size if network else 0) + sum(
            arg.model.size if callable(arg) else 1 for arg in args.values()
        )
        report = replace(
            Report.of(state, size, self.journal.clock.read(), self.journal.history), **self.facts
        )
        fixed = {n: arg for n, arg in system.args.items() if not (callable(arg) or n in system.inferred)}
        parts = system.dofs, system.interpolant, network, fixed | args, system.ranges
        return Solution(report, times, values, *parts)
