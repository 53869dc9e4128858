"""Choosing the lengths of Runge-Kutta steps."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from jaxprec.equations.runge_kutta import RungeKutta

FIRST = 4  # the halvings of the span that give the first step
HIGHEST = 2  # those that give the longest step
DEEPEST = 100  # those that give the shortest
LARGEST_CHANGE = 3  # the most halvings or doublings from one step to the next


@dataclass(frozen=True)
class Ladder:
    """A step-size controller whose lengths are the whole span over a power of two.

    A step starts at a multiple of its length. So few lengths occur, each is factored once, and the last step
    ends on the last time. Only a jump in the data cuts a step short. Checkpoints store the fields by name.

    Attributes:
        rung: how often the span is halved to give the next step.
        count: the steps so far.
        wait: how many more steps to take before a longer one is tried.
        patience: the last wait, which doubles if the longer step fails too.
    """

    rung: int = FIRST
    count: int = 0
    wait: int = 0
    patience: int = 1

    def length(self, span: float) -> float:
        """The length of the next step."""
        return span / 2**self.rung

    @property
    def steps(self) -> int:
        """About how many steps' errors will add up with this one's."""
        return min(2**self.rung, 100 + 10 * self.count)

    def excess(self, scheme: RungeKutta, error: float, tol: float) -> float:
        """The factor by which a step's error is too large, by itself or by what it leaves for later steps."""
        carried = self.steps * scheme.drift(min(error, 1.0)) / tol
        return max(error / tol, carried ** ((scheme.stages + 1) / (scheme.order + 1)))

    def after_rejection(self, scheme: RungeKutta, excess: float, fraction: float) -> Ladder:
        """The controller for another try. `fraction` is the rejected step's length over the span."""
        rejected = max(self.rung, math.floor(1e-6 - math.log2(fraction)))
        halvings = math.ceil(math.log2(min(excess, 1e30)) / (scheme.stages + 1))
        rung = min(rejected + min(halvings, LARGEST_CHANGE), DEEPEST)
        patience = self.patience if self.wait else min(2 * self.patience, 32)
        return replace(self, rung=rung, wait=patience, patience=patience)

    def after_step(self, scheme: RungeKutta, excess: float, position: float) -> Ladder:
        """The controller for the next step. `position` is the fraction of the span that is done."""
        affordable = math.floor(-math.log2(excess + 1e-30) / (scheme.stages + 1))
        doublings = 0 if self.wait else max(min(affordable, LARGEST_CHANGE), 0)
        multiple = position * 2.0**self.rung
        if abs(multiple - round(multiple)) < 1e-6:  # a longer step too must start at a multiple of its length
            doublings = max(k for k in range(doublings + 1) if round(multiple) % 2**k == 0)
        return Ladder(
            rung=max(self.rung - doublings, HIGHEST),
            count=self.count + 1,
            wait=max(self.wait - 1, 0),
            patience=self.patience if self.wait else max(self.patience - 1, 1),
        )
