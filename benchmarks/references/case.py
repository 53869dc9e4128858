"""What every reference shares: its random points, and the measure of its accuracy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

POINTS = 2000


@dataclass(frozen=True)
class Case:
    """A solver, and where and how finely to run it.

    Attributes:
        box: the range of each coordinate, with time last.
        solve: maps points (n, d) and a resolution to the solution there (n, components).
        resolutions: a coarse one and a fine one.
        inside: which points (n, d) of the box belong to the domain.
    """

    box: Sequence[tuple[float, float]]
    solve: Callable[[np.ndarray, Any], np.ndarray]
    resolutions: tuple[Any, Any]
    inside: Callable[[np.ndarray], np.ndarray] = lambda points: np.ones(len(points), bool)

    def reference(self) -> tuple[np.ndarray, np.ndarray, float]:
        """Seeded uniform points, the fine solution there, and its relative gap from the coarse one."""
        low, high = np.transpose(self.box)
        points = np.random.default_rng(0).uniform(low, high, (2 * POINTS, len(self.box)))
        points = points[self.inside(points)][:POINTS]
        coarse, fine = (self.solve(points, resolution) for resolution in self.resolutions)
        return points, fine, float(np.linalg.norm(fine - coarse) / np.linalg.norm(fine))
