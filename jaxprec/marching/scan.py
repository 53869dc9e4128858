"""Scanning a system's data in time, for the jumps and the pulses that a step could pass over."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np

from jaxprec.equations.stages import Semidiscrete
from jaxprec.functions.pieces import lagrange
from jaxprec.marching.signals import Samples, Signals

EPS = np.finfo(float).eps


class _Series(NamedTuple):
    """Some times, and the signals at them."""

    times: np.ndarray
    samples: Samples

    def rows(self, index: slice | np.ndarray) -> _Series:
        return jax.tree.map(lambda array: array[index], self)


def _joined(*series: _Series) -> _Series:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *series)


@dataclass(frozen=True, eq=False)
class Scan:
    """The signals on a fine grid in time, which is bisected wherever one of them changes abruptly.

    Attributes:
        signals: of the system.
        times: the user's times, which join the grid.
        even: how many evenly spaced times the grid has.
        early: how many it has that crowd geometrically towards the start.
        most: how many times bisection may add.
        abrupt: the change from one time to the next, in a curve's range, above which it is not resolved.
        most_events: the most jumps in a step at which it is cut, and the most probes of each kind.
    """

    signals: Signals
    times: np.ndarray
    even: int = 2**14
    early: int = 2**11
    most: int = 2**18
    abrupt: float = 0.2
    most_events: int = 4

    @cached_property
    def jumps(self) -> np.ndarray:
        """The times at which the data jump or have a kink, throughout the domain. A step may end there."""
        has_switched = np.diff(self._grid.samples.switches, axis=0) != 0
        times = self._located(has_switched.all(axis=1))
        return times + 3 * EPS * abs(times)

    def first_jump(self, start: float, end: float) -> float:
        """The first jump in a step, or its end. Many, as in a long table, are left to the step's error."""
        inside = _between(self.jumps, start, end)
        return float(inside[0]) if 0 < len(inside) <= self.most_events else end

    def jumps_at(self, time: float) -> bool:
        return bool((abs(self.jumps - time) <= 16 * EPS * abs(time)).any())

    def probes(self, start: float, length: float, nodes: np.ndarray, checks: np.ndarray) -> np.ndarray:
        """The times in a step at which the data do what they do at neither its `nodes` nor its `checks`.

        All three are fractions of the step.
        """
        events = _between(self._events, start, start + length)
        events = events[:: 1 + len(events) // (4 * self.most_events)]
        return np.concatenate([(events - start) / length, self._hidden_peaks(start, length, nodes, checks)])

    def is_resolved_by(self, equations: Semidiscrete, times: np.ndarray) -> bool:
        """Whether steps that end at the `times` see all that the equations do between them."""
        system = equations.system
        assert system.discretisation is not None
        rates, values = system.start(times[0])
        state = np.stack([values, rates, np.zeros(system.size)])

        def residuals(at: np.ndarray) -> np.ndarray:
            """The residuals of the initial state, at some times."""
            states = state[:, None].repeat(len(at), axis=1)
            return equations.residuals(states, states[0], at, at)

        is_free = system.discretisation.constraints.row_of < system.size
        for step, at in self._suspect_times(times).items():
            start, end = times[step : step + 2]
            inner, ends = np.split(residuals(np.r_[at, start, end]), [len(at)])
            misses = inner - lagrange(np.array([start, end]), at)[0] @ ends
            for rows in is_free, ~is_free:
                change = np.linalg.norm((ends[1] - ends[0])[rows]) + 1e-10 * np.linalg.norm(ends[:, rows])
                if np.linalg.norm(misses[:, rows], axis=1).max() > 0.4 * change:
                    return False
        return True

    def _hidden_peaks(self, start: float, length: float, nodes: np.ndarray, checks: np.ndarray) -> np.ndarray:
        """Where a curve is far further from its polynomial on a step's `nodes` than at any of `checks`."""
        times, samples = self._grid
        inside = slice(*np.searchsorted(times, [start + 1e-6 * length, start + (1 - 1e-6) * length]))
        if not samples.curves[inside].size:
            return np.zeros(0)
        seen = self.signals.at(start + length * np.r_[nodes, checks]).curves
        at_nodes, at_checks = np.split(seen.reshape(len(seen), -1), [len(nodes)])
        at = np.r_[checks, (times[inside] - start) / length]
        curves = np.r_[at_checks, samples.curves[inside].reshape(-1, at_nodes.shape[1])]
        misses = abs(curves - lagrange(nodes, at)[0] @ at_nodes) / self._ranges
        worst = misses.max(axis=0)
        hidden = np.flatnonzero(worst > 4 * misses[: len(checks)].max(axis=0) + 1e-10)
        worst_first = hidden[np.argsort(-worst[hidden])]
        peaks = list(dict.fromkeys(misses.argmax(axis=0)[worst_first]))
        return at[peaks[: self.most_events]]

    def _suspect_times(self, times: np.ndarray) -> dict[int, np.ndarray]:
        """By the number of a step between `times`, where in it a signal jumps or is far from a line."""
        grid, samples = self._grid
        curves = samples.curves.reshape(len(grid), -1)
        at_ends = curves[np.searchsorted(grid, times)]
        steps = (np.searchsorted(times, grid, side="right") - 1).clip(max=len(times) - 2)
        fractions = ((grid - times[steps]) / np.diff(times)[steps])[:, None]
        rises = at_ends[steps + 1] - at_ends[steps]
        misses = abs(curves - at_ends[steps] - fractions * rises) / self._ranges
        peaks = grid[misses.argmax(axis=0)[misses.max(axis=0) > 0.5]]
        jumps = self.jumps[:: 1 + len(self.jumps) // 32]
        suspects = np.r_[peaks, jumps * (1 + 64 * EPS * np.sign(jumps))]
        steps = (np.searchsorted(times, suspects) - 1).clip(0, len(times) - 2)
        return {int(step): np.unique(suspects[steps == step]) for step in np.unique(steps)}

    @cached_property
    def _events(self) -> np.ndarray:
        """The times just after a sign or a switch has changed at some point."""
        samples = self._grid.samples
        has_changed = (np.diff(samples.signs, axis=0) != 0) | (np.diff(samples.switches, axis=0) != 0)
        times = self._located(has_changed.any(axis=1))
        return times + 32 * EPS * abs(times)

    @cached_property
    def _ranges(self) -> np.ndarray:
        """The scale of each curve at each point, flattened."""
        curves = self._grid.samples.curves
        return (np.ptp(curves, axis=0) + 1e-4 * abs(curves).max(axis=0)).ravel() + 1e-300

    @cached_property
    def _grid(self) -> _Series:
        """The signals on the bisected grid, in the order of time."""
        first, last = self.times[[0, -1]]
        early = first + (last - first) * np.geomspace(1e-16, 1 / 8, self.early)
        grid = self._sampled(np.unique(np.r_[self.times, np.linspace(first, last, self.even), early]))
        least = grid.samples.curves.min(axis=0)
        greatest = grid.samples.curves.max(axis=0)
        starts, ends = grid.rows(np.s_[:-1]), grid.rows(np.s_[1:])  # of the intervals to look at
        added: list[_Series] = []
        while sum(len(series.times) for series in added) < self.most:
            allowed = self.abrupt * (greatest - least) + 1e-10 * abs(greatest)
            is_open = _differ(starts.samples, ends.samples, allowed)
            is_open &= ~self._are_adjacent(starts.times, ends.times) & (starts.times > first)
            if not is_open.any():
                break
            starts, ends = starts.rows(is_open), ends.rows(is_open)
            middles = self._sampled((starts.times + ends.times) / 2)
            added.append(middles)
            least = np.minimum(least, middles.samples.curves.min(axis=0))
            greatest = np.maximum(greatest, middles.samples.curves.max(axis=0))
            starts, ends = _joined(starts, middles), _joined(middles, ends)
        grid = _joined(grid, *added)
        return grid.rows(np.argsort(grid.times))

    def _sampled(self, times: np.ndarray) -> _Series:
        return _Series(times, self.signals.at(times))

    def _located(self, has_changed: np.ndarray) -> np.ndarray:
        """The ends of the grid's intervals in which a change has been bisected to rounding, each once."""
        grid = self._grid.times
        times = grid[1:][has_changed & self._are_adjacent(grid[:-1], grid[1:])]
        times = _between(times, *self.times[[0, -1]])
        return times[np.diff(times, prepend=-np.inf) > 1024 * EPS * abs(times)]

    def _are_adjacent(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        return end - start <= 2 * EPS * np.maximum(abs(end), EPS * abs(self.times[0]))


def _differ(before: Samples, after: Samples, allowed: np.ndarray) -> np.ndarray:
    """For each pair of times, whether a switch or a sign changes, or a curve by more than is `allowed`."""
    is_abrupt = (abs(after.curves - before.curves) > allowed).any(axis=(1, 2))
    return is_abrupt | ((before.switches != after.switches) | (before.signs != after.signs)).any(axis=1)


def _between(times: np.ndarray, start: float, end: float) -> np.ndarray:
    """The sorted `times` that lie inside an interval by more than rounding."""
    low, high = np.searchsorted(times, [start + 16 * EPS * abs(start), end - 16 * EPS * abs(end)])
    return times[low:high]
