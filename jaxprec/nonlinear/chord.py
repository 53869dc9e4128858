"""Newton's method with one Jacobian, and Anderson's acceleration."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

ITERATIONS = 30
PATIENCE = 4  # iterations, in which the change must halve
STALL_MARGIN = 10  # an iteration that stalls is accepted if its change is within this many tolerances


class Root(NamedTuple):
    values: np.ndarray
    iterations: int


def chord(
    correction: Callable[[np.ndarray], np.ndarray],
    guess: np.ndarray,
    excess: Callable[[np.ndarray, np.ndarray], float],
    scales: Callable[[np.ndarray], np.ndarray],
) -> Root | None:
    """Iterate u ← u − J⁻¹F(u). The result is None if that does not contract, as J is then stale.

    Args:
        correction: from the values (n, N) to J⁻¹F.
        guess: where to start.
        excess: from a change and the changed values to the size of the change, in tolerances.
        scales: from values to the size (N,) of each unknown's field.
    """
    values = guess
    best = None  # the iterate after the shortest change, if that is nearly within the tolerance
    iterates = []
    changes = []  # weighted by the scales, and flattened
    shortest = [np.inf] * PATIENCE  # after each iteration, the length of the shortest change so far
    for count in range(1, ITERATIONS + 1):
        with np.errstate(all="ignore"):
            change = -correction(values)
            iterates.append(values + change)
            if not np.isfinite(change).all():
                break
            size = excess(change, iterates[-1])
        if size <= 1:
            return Root(iterates[-1], count)
        if count == 1:
            weights = 1 / (scales(iterates[0]) + 1e-150)
        changes.append((weights * change).ravel())
        length = float(np.linalg.norm(changes[-1]))
        if length < shortest[-1]:
            best = iterates[-1] if size <= STALL_MARGIN else None
        shortest.append(min(length, shortest[-1]))
        has_stalled = shortest[-1] > shortest[-1 - PATIENCE] / 2
        has_diverged = not length <= 100 * shortest[-1] < np.inf
        if has_stalled or has_diverged:
            break
        values = _anderson(iterates, changes)
    return None if best is None else Root(best, count)


def _anderson(iterates: list[np.ndarray], changes: list[np.ndarray]) -> np.ndarray:
    """The affine combination of the `iterates` for which that of their `changes` is shortest."""
    differences = np.diff(changes, axis=0)
    norms = np.linalg.norm(differences, axis=1) + 1e-300
    mixing = np.linalg.lstsq(differences.T / norms, changes[-1], 1e-8)[0] / norms
    return iterates[-1] - np.tensordot(mixing, np.diff(iterates, axis=0), 1)
