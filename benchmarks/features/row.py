"""One row of the table, and how it is timed."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import jax

Call = Callable[[], Any]
Setup = Callable[[int], Call]
"""From the input's scale, 1 or 10, to the call that is timed. The setup itself is not timed."""

SCALES = 1, 10
PATIENCE = 0.5  # seconds, after which no further warm call is started


@dataclass(frozen=True)
class Row:
    """A feature, and what it is held against: a peer's calls, or the seconds that it may take at scale 1."""

    name: str
    ours: Setup
    baseline: str
    theirs: Setup | float
    scales: tuple[int, ...] = SCALES

    def measured(self) -> dict[str, Any]:
        """The seconds of the first call in this process, and at each scale those of warm calls."""
        cold, ours = zip(*(first_and_best(self.ours(scale)) for scale in self.scales), strict=True)
        if callable(self.theirs):
            theirs = [first_and_best(self.theirs(scale))[1] for scale in self.scales]
        else:
            theirs = [self.theirs * scale for scale in self.scales]
        return {"cold": cold[0], "ours": ours, "theirs": theirs}


def first_and_best(call: Call) -> tuple[float, float]:
    """The seconds of the first call, and of the fastest of those after it."""
    first = _seconds(call)
    later = [_seconds(call)]
    while sum(later) < PATIENCE and len(later) < 20:
        later.append(_seconds(call))
    return first, min(later)


def _seconds(call: Call) -> float:
    started = perf_counter()
    jax.block_until_ready(call())
    return perf_counter() - started
