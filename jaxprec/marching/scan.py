"""Scanning a system's data in time, for the jumps and the pulses that a step could pass over."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np

from jaxprec.equations.stages import Semidiscrete
from jaxprec.functions.pieces import lagrange
from jaxprec.marching.signals import Samples, Signals

EPS = np.finfo(float).eps


@dataclass(frozen=True, eq=False)
class Scan:
    """The signals on a fine grid in time, which is bisected wherever one of them changes abruptly.

    Attributes:
        signals: of the system.
        times: the user's, which join the grid.
        even: the grid's evenly spaced times, and
        early: those that crowd geometrically towards the start.
        most: the times that bisection may add.
        abrupt: the change from one time to the next, in a curve's range, above which it is not resolved.
        few: the most jumps in a step at which it is cut, and the most probes of each kind.
    """

    signals: Signals
    times: np.ndarray
    even: int = 2**14
    early: int = 2**11
    most: int = 2**18
    abrupt: float = 0.2
    few: int = 4

    @cached_property
    def jumps(self) -> np.ndarray:
        """The times at which the data jump or have a kink, throughout the domain. A step may end there."""
        times, samples = self._samples
        found = self._located(times, (np.diff(samples.switches, axis=0) != 0).all(axis=1))
        return found + 3 * EPS * abs(found)

    def first_jump(self, start: float, end: float) -> float:
        """The first in a step, or its end. Many, as in a long table, are left to the step's error."""
        inside = _between(self.jumps, start, end)
        return float(inside[0]) if 0 < len(inside) <= self.few else end

    def jumps_at(self, time: float) -> bool:
        return bool((abs(self.jumps - time) <= 16 * EPS * abs(time)).any())

    def probes(self, start: float, length: float, nodes: np.ndarray, checks: np.ndarray) -> np.ndarray:
        """Where the data in a step do what they do at neither its `nodes` nor its `checks`, in fractions."""
        times, samples = self._samples
        marks = _between(self._marks, start, start + length)
        marks = marks[:: 1 + len(marks) // (4 * self.few)]
        inside = slice(*np.searchsorted(times, [start + 1e-6 * length, start + (1 - 1e-6) * length]))
        found = [(marks - start) / length]
        if samples.curves[inside].size:
            seen = self.signals.at(start + length * np.r_[nodes, checks]).curves.reshape(
                len(nodes) + len(checks), -1
            )
            at = np.r_[checks, (times[inside] - start) / length]
            curves = np.r_[seen[len(nodes) :], samples.curves[inside].reshape(-1, seen.shape[1])]
            misses = abs(curves - lagrange(nodes, at)[0] @ seen[: len(nodes)]) / self._ranges
            worst = misses.max(axis=0)
            hidden = np.flatnonzero(worst > 4 * misses[: len(checks)].max(axis=0) + 1e-10)
            places = misses.argmax(axis=0)[hidden[np.argsort(-worst[hidden])]]
            found.append(at[list(dict.fromkeys(places))[: self.few]])
        return np.concatenate(found)

    def is_resolved_by(self, equations: Semidiscrete, times: np.ndarray) -> bool:
        """Whether steps that end at the `times` see all that the equations do between them."""
        state = np.r_[equations.system.start(times[0])[::-1], np.zeros((1, equations.system.size))]

        def residuals(at: np.ndarray) -> np.ndarray:
            return equations.residuals(state[:, None].repeat(len(at), axis=1), state[[0] * len(at)], at, at)

        assert equations.system.discretisation is not None
        is_free = equations.system.discretisation.constraints.row_of < equations.system.size
        steps = self._suspects(times)
        for step, at in steps.items():
            start, end = times[step : step + 2]
            inner, ends = np.split(residuals(np.r_[at, start, end]), [len(at)])
            misses = inner - lagrange(np.array([start, end]), at)[0] @ ends
            for rows in is_free, ~is_free:
                change = np.linalg.norm((ends[1] - ends[0])[rows]) + 1e-10 * np.linalg.norm(ends[:, rows])
                if np.linalg.norm(misses[:, rows], axis=1).max() > 0.4 * change:
                    return False
        return True

    def _suspects(self, times: np.ndarray) -> dict[int, np.ndarray]:
        """Some steps, with the times in each at which a signal jumps or is far from a straight line."""
        grid, samples = self._samples
        curves = samples.curves.reshape(len(grid), -1)
        at_ends = curves[np.searchsorted(grid, times)]
        steps = (np.searchsorted(times, grid, side="right") - 1).clip(max=len(times) - 2)
        shares = ((grid - times[steps]) / np.diff(times)[steps])[:, None]
        misses = abs(curves - at_ends[steps] - shares * (at_ends[steps + 1] - at_ends[steps])) / self._ranges
        peaks = grid[misses.argmax(axis=0)[misses.max(axis=0) > 0.5]]
        jumps = self.jumps[:: 1 + len(self.jumps) // 32]
        found = np.r_[peaks, jumps * (1 + 64 * EPS * np.sign(jumps))]
        steps = (np.searchsorted(times, found) - 1).clip(0, len(times) - 2)
        return {int(step): np.unique(found[steps == step]) for step in np.unique(steps)}

    @cached_property
    def _marks(self) -> np.ndarray:
        """The times just after a sign or a switch has changed at some point."""
        times, samples = self._samples
        changes = (np.diff(samples.signs, axis=0) != 0) | (np.diff(samples.switches, axis=0) != 0)
        found = self._located(times, changes.any(axis=1))
        return found + 32 * EPS * abs(found)

    @cached_property
    def _ranges(self) -> np.ndarray:
        curves = self._samples[1].curves
        return (np.ptp(curves, axis=0) + 1e-4 * abs(curves).max(axis=0)).ravel() + 1e-300

    @cached_property
    def _samples(self) -> tuple[np.ndarray, Samples]:
        first, last = self.times[[0, -1]]
        early = first + (last - first) * np.geomspace(1e-16, 1 / 8, self.early)
        grid = np.unique(np.r_[self.times, np.linspace(first, last, self.even), early])
        found = [(grid, self.signals.at(grid))]
        low = jax.tree.map(lambda x: x[:-1], found[0])
        high = jax.tree.map(lambda x: x[1:], found[0])
        least, greatest = found[0][1].curves.min(axis=0), found[0][1].curves.max(axis=0)
        while sum(len(times) for times, _ in found[1:]) < self.most:
            (start, before), (end, after) = low, high
            allowed = self.abrupt * (greatest - least) + 1e-10 * abs(greatest)
            is_open = (abs(after.curves - before.curves) > allowed).any(axis=(1, 2))
            is_open |= ((before.switches != after.switches) | (before.signs != after.signs)).any(axis=1)
            is_open &= ~self._are_adjacent(start, end) & (start > first)
            if not is_open.any():
                break
            middle = (start[is_open] + end[is_open]) / 2
            new = middle, self.signals.at(middle)
            found.append(new)
            least = np.minimum(least, new[1].curves.min(axis=0))
            greatest = np.maximum(greatest, new[1].curves.max(axis=0))
            low = jax.tree.map(lambda old, own, chosen=is_open: np.r_[old[chosen], own], low, new)
            high = jax.tree.map(lambda own, old, chosen=is_open: np.r_[own, old[chosen]], new, high)
        order = np.argsort(np.concatenate([times for times, _ in found]))
        return jax.tree.map(lambda *parts: np.concatenate(parts)[order], *found)

    def _located(self, times: np.ndarray, changes: np.ndarray) -> np.ndarray:
        """The ends of the intervals with `changes` that bisection has closed, but for repeats."""
        found = times[1:][changes & self._are_adjacent(times[:-1], times[1:])]
        found = _between(found, *self.times[[0, -1]])
        return found[np.diff(found, prepend=-np.inf) > 1024 * EPS * abs(found)]

    def _are_adjacent(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        return end - start <= 2 * EPS * np.maximum(abs(end), EPS * abs(self.times[0]))


def _between(times: np.ndarray, start: float, end: float) -> np.ndarray:
    """Those of some sorted times that lie inside an interval by more than rounding."""
    low, high = np.searchsorted(times, [start + 16 * EPS * abs(start), end - 16 * EPS * abs(end)])
    return times[low:high]
