"""What a Runge-Kutta march is asked to do, which is the same for all its passes through time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxprec.core import Problem
from jaxprec.equations.runge_kutta import RungeKutta
from jaxprec.equations.stages import Semidiscrete
from jaxprec.marching.scan import Scan
from jaxprec.marching.signals import Signals
from jaxprec.system import System


@dataclass(frozen=True)
class TimeProblem:
    """An initial value problem, with its scheme and its tolerance.

    Attributes:
        problem: whose system depends on time.
        scheme: of the steps.
        times: from the start to the end. With no `tol`, the steps end there, and where the data jump.
        tol: the relative error that the steps may leave in each field, for which their lengths are chosen.
        aim: steps that are not chosen for a `tol` are solved well within this, or with None to rounding.
    """

    problem: Problem
    scheme: RungeKutta
    times: np.ndarray
    tol: float | None
    aim: float | None = None

    @property
    def system(self) -> System:
        return self.problem.system

    @cached_property
    def span(self) -> float:
        return float(np.ptp(self.times))

    @cached_property
    def has_rate(self) -> np.ndarray:
        """For each field, whether the equations have its time derivative."""
        return np.array(self.system.evolution.orders) > 0

    @cached_property
    def equations(self) -> Semidiscrete:
        with self.problem.clock.phase("assembly"):
            return Semidiscrete(self.system, float(self.times[0]))

    @cached_property
    def scan(self) -> Scan | None:
        """The jumps and the pulses of the data, or None if these do not depend on time."""
        return Scan(Signals.of(self.system), self.times) if self.equations.reads_time else None

    def data_jump_at(self, time: float) -> bool:
        return self.scan is not None and self.scan.jumps_at(time)
