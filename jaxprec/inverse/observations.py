"""Measured values of a solution."""

from __future__ import annotations

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from jaxprec.errors import InputError
from jaxprec.solution.trajectory import bracket
from jaxprec.system import System

MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none")


@dataclass(frozen=True, eq=False, repr=False)
class Observations:
    """Noisy values of the solution, at any points.

    Attributes:
        points: (n, d). If the problem depends on time, that is the last column.
        values: (n, components), or (n,) for a scalar. NaN, None or a masked entry is missing, and is skipped.
        noise: the noise's standard deviation, or one for each component. If None it is estimated.
    """

    points: Any
    values: Any
    noise: Any = None

    def __post_init__(self) -> None:
        for name in ("points", "values"):
            try:
                array: np.ndarray = np.ma.filled(np.ma.array(getattr(self, name), float), np.nan)
            except (TypeError, ValueError) as error:
                raise InputError(f"The observations' {name} must be numbers: {error}") from error
            object.__setattr__(self, name, array[:, None] if array.ndim == 1 else array)
        points, values = self.points, self.values
        if points.ndim != 2 or values.ndim != 2 or len(points) != len(values):
            raise InputError(
                f"Observations need one row of values for each point, not {values.shape} for {points.shape}."
            )
        if len(bad := np.flatnonzero(~np.isfinite(points).all(axis=1) | np.isinf(values).any(axis=1))):
            raise InputError(
                f"Observation {bad[0]} is {values[bad[0]]} at {points[bad[0]]}, which is not finite."
            )
        if np.isnan(values).all():
            raise InputError("The observations hold no values.")
        noise = np.asarray(1.0 if self.noise is None else self.noise, float)
        if noise.shape not in ((), values.shape[1:]) or not (np.isfinite(noise) & (noise > 0)).all():
            raise InputError(
                f"noise must be a positive number, or one for each component, not {self.noise!r}."
            )

    @classmethod
    def read(
        cls,
        path: str | PathLike[str],
        points: Sequence[str],
        values: Sequence[str | None],
        noise: Any = None,
        *,
        delimiter: str = ",",
        decimal: str = ".",
        encoding: str = "utf-8-sig",
    ) -> Observations:
        """From a CSV file with a heading. A value that is empty, NA, N/A, NaN, null or None is missing.

        Args:
            points: the headings of the coordinates, with time last.
            values: the heading of each component of the solution, or None for one that was not measured.
        """
        try:
            with Path(path).open(newline="", encoding=encoding) as file:
                lines = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
                rows = [
                    (lines.line_num, [cell.strip() for cell in row]) for row in lines if "".join(row).strip()
                ]
        except (UnicodeError, csv.Error) as error:
            raise InputError(
                f"{path} is not CSV in the encoding {encoding}; see encoding=. ({error})"
            ) from error
        heading = rows[0][1] if rows else []
        if isinstance(points, str) or isinstance(values, str):
            raise InputError('points and values are lists of headings, like ["x", "y"] and ["temperature"].')
        for name in (*points, *values):
            if name is not None and heading.count(name) != 1:
                hint = "" if heading[1:] else " If it is not separated by commas, give delimiter=."
                raise InputError(f"{path} needs one column called {name!r}, and has {heading}.{hint}")

        def number(line: int, row: list[str], name: str | None) -> float:
            if len(row) != len(heading):
                raise InputError(
                    f"Line {line} of {path} has {len(row)} cells, and its heading {len(heading)}."
                )
            cell = "" if name is None else row[heading.index(name)]
            if cell.lower() in MISSING and name not in points:
                return np.nan
            try:
                if np.isfinite(value := float(cell.translate({ord("."): "?", ord(decimal): "."}))):
                    return value
            except ValueError:
                pass
            raise InputError(
                f"Line {line} of {path} has {cell!r} for {name!r}: no number with decimal={decimal!r}."
            )

        table = np.reshape(
            [[number(*row, name) for name in (*points, *values)] for row in rows[1:]],
            (-1, len(points) + len(values)),
        )
        return cls(table[:, : len(points)], table[:, len(points) :], noise)

    @property
    def missing(self) -> int:
        """How many values are skipped, not counting a component that was never measured."""
        gaps = np.isnan(self.values)
        return int(gaps[:, ~gaps.all(axis=0)].sum())

    def __repr__(self) -> str:
        return f"Observations(at {len(self.points)} points, {self.missing} values missing)"

    def _check(self, system: System, times: np.ndarray | None) -> None:
        wanted = system._unknowns.dim + (times is not None), system._unknowns.outputs
        if (found := (self.points.shape[1], self.values.shape[1])) != wanted:
            raise InputError(
                f"The observations have {found[0]} coordinates and {found[1]} values each, and the problem "
                f"{wanted[0]} and {wanted[1]}. Time is the last coordinate, and NaN a value not measured."
            )

    def _sampling(self, system: System, times: np.ndarray | None) -> list[sp.csr_array]:
        """For each component, the map from the unknowns of all time levels to its given values."""
        self._check(system, times)
        assert system._interpolant is not None
        count, space = len(self.points), self.points[:, : system._unknowns.dim]
        levels = [(np.zeros(count, int), np.ones(count))]
        if times is not None:
            t, slack = self.points[:, -1], 1e-6 * np.ptp(times)
            if len(outside := t[(t < times[0] - slack) | (t > times[-1] + slack)]):
                raise InputError(
                    f"The time t = {outside[0]:g} is outside the march, {times[0]:g} to {times[-1]:g}."
                )
            step, share = bracket(times, t)
            levels = [(step, 1 - share), (step + 1, share)]
        matrices, size = [], system.size * (1 if times is None else len(times))
        for (own, shares), values in zip(system._interpolant.stencils(space), self.values.T, strict=True):
            columns = np.hstack([own + system.size * level[:, None] for level, _ in levels])
            entries = np.hstack([shares * share[:, None] for _, share in levels])
            rows = np.arange(0, columns.size + 1, columns.shape[1])
            matrices.append(
                sp.csr_array((entries.ravel(), columns.ravel(), rows), (count, size))[np.isfinite(values)]
            )
        return matrices
