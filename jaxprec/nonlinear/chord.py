"""Newton's method with one Jacobian, and Anderson's acceleration."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

ITERATIONS = 30
PATIENCE = 4  # iterations, in which the change must halve
NEARLY = 10  # times the change that was asked for, at which an iteration may stall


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
    values, best = guess, None
    iterates, changes = [], []
    least = [np.inf] * PATIENCE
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
        if length < least[-1]:
            best = iterates[-1] if size <= NEARLY else None
        least.append(min(length, least[-1]))
        if least[-1] > least[-1 - PATIENCE] / 2 or not length <= 100 * least[-1] < np.inf:
            break
        differences = np.diff(changes, axis=0)
        norms = np.linalg.norm(differences, axis=1) + 1e-300
        mixing = np.linalg.lstsq(differences.T / norms, changes[-1], 1e-8)[0] / norms
        values = iterates[-1] - np.tensordot(mixing, np.diff(iterates, axis=0), 1)
    return None if best is None else Root(best, count)
