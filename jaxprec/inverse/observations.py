"""Measured values of a solution."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from jax.typing import ArrayLike

from jaxprec.errors import InputError
from jaxprec.functions import bracket
from jaxprec.inverse.logger import Layout, Sensors, Stamps
from jaxprec.inverse.table import read_columns
from jaxprec.system import DofMap, System
from jaxprec.typing import Numbers


@dataclass(frozen=True, eq=False, repr=False)
class Observations:
    """Noisy values of the solution, at any points.

    Attributes:
        points: (n, d). If the problem depends on time, that is the last column.
        values: (n, components), or (n,) for a scalar. NaN, None or a masked entry is missing, and is skipped.
        noise: the noise's standard deviation, or one for each component. If None it is estimated.

    Example:
        >>> data = jp.Observations([[0.2, 0.5], [0.7, 0.5]], [0.31, 0.28], noise=0.01)
    """

    points: np.ndarray
    values: np.ndarray
    noise: ArrayLike | None = None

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
        points: Sequence[str] | None = None,
        values: Sequence[str | None] | None = None,
        noise: ArrayLike | None = None,
        *,
        sensors: Sensors | None = None,
        time: str | None = None,
        origin: str | None = None,
        time_format: str | None = None,
        timezone: str | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        encoding: str = "utf-8-sig",
    ) -> Observations:
        """From a CSV file. A value that is empty, a dash, NA, N/A, NaN, null or None is missing.

        The header is the first row that holds all the headings, in any letter case. Titles, units, comments
        and a last row of totals are skipped. Give `points` and `values` for a table with a row for each
        reading, or `sensors` and `time` for a logger's, with a column for each sensor.

        Args:
            path: the file.
            points: the headings of the coordinates, with time last.
            values: the heading of each component of the solution, or None for one that was not measured.
            noise: as in the constructor.
            sensors: the position of each sensor, by its heading. If the solution has several components, a
                list with such a mapping, or None, for each.
            time: the heading of the sensors' times. Without it each row repeats a steady measurement.
            origin: if the times are dates or clock times, the one at which t = 0. They become seconds.
            time_format: theirs, as for `datetime.strptime`, unless it is ISO 8601 or h:mm:ss.
            timezone: that of a local clock, such as "Europe/Berlin", whose changes are then undone.
            delimiter: by default whichever of comma, semicolon, tab, bar and space separates the headings.
            decimal: by default a point, or a comma where the numbers leave no doubt.
            encoding: the file's, such as "utf-16" or "cp1252".

        Returns:
            Observations with a row for each line of numbers, or for each sensor on each line.

        Example:
            `Observations.read("sensors.csv", ["x", "y"], ["temperature"])`, or
            `Observations.read("log.csv", time="t", sensors={"T1": (0.2, 0.5), "T2": (0.7, 0.5)})`
        """
        layout = None
        if sensors is not None and points is None and values is None and isinstance(time, str | None):
            layout = Layout.of(sensors, time)
            points, values = [] if time is None else [time], layout.headings
        elif points is None or values is None or sensors is not None or time is not None:
            raise InputError(
                "Give the headings of either points and values, or of a logger's time= and sensors=."
            )
        if ((time_format or timezone) and origin is None) or (origin is not None and not points):
            raise InputError(
                "Dates and clock times need a column of times, and origin=, the one at which t = 0."
            )
        stamps = None if origin is None else Stamps(origin, time_format, timezone)
        table = read_columns(Path(path), points, values, delimiter, decimal, encoding, stamps)
        parts = table[:, : len(points)], table[:, len(points) :]
        return cls(*(layout.lengthened(*parts) if layout else parts), noise)

    @property
    def missing(self) -> int:
        """How many values are skipped, not counting a component that was never measured."""
        gaps = np.isnan(self.values)
        return int(gaps[:, ~gaps.all(axis=0)].sum())

    @property
    def counts(self) -> dict[str, int]:
        """The Report's entries on them."""
        return {"observations": int(np.isfinite(self.values).sum()), "missing": self.missing}

    @classmethod
    def require(cls, given: object) -> None:
        if not isinstance(given, cls):
            raise InputError(f"Expected jp.Observations(points, values), not {type(given).__name__}.")

    def __repr__(self) -> str:
        return f"Observations(at {len(self.points)} points, {self.missing} values missing)"

    def check(self, dofs: DofMap, times: np.ndarray | None) -> None:
        wanted = dofs.dim + (times is not None), dofs.outputs
        if (found := (self.points.shape[1], self.values.shape[1])) != wanted:
            raise InputError(
                f"The observations have {found[0]} coordinates and {found[1]} values each, and the problem "
                f"{wanted[0]} and {wanted[1]}. Time is the last coordinate, and NaN a value not measured."
            )

    def sampling(self, system: System, times: np.ndarray | None) -> list[sp.csr_array]:
        """For each component, the map from the unknowns of all time levels to its given values."""
        self.check(system.dofs, times)
        assert system.interpolant is not None
        count, space = len(self.points), self.points[:, : system.dofs.dim]
        levels: list[tuple[Numbers, Numbers]] = [(np.zeros(count, int), np.ones(count))]
        if times is not None:
            t, slack = self.points[:, -1], 1e-6 * np.ptp(times)
            if len(outside := t[(t < times[0] - slack) | (t > times[-1] + slack)]):
                raise InputError(
                    f"The time t = {outside[0]:g} is outside the march, {times[0]:g} to {times[-1]:g}."
                )
            step, share = bracket(times, t)
            levels = [(step, 1 - share), (step + 1, share)]
        matrices, size = [], system.size * (1 if times is None else len(times))
        for (own, shares), values in zip(system.interpolant.stencils(space), self.values.T, strict=True):
            columns = np.hstack([own + system.size * level[:, None] for level, _ in levels])
            entries = np.hstack([shares * share[:, None] for _, share in levels])
            rows = np.arange(0, columns.size + 1, columns.shape[1])
            matrices.append(
                sp.csr_array((entries.ravel(), columns.ravel(), rows), (count, size))[np.isfinite(values)]
            )
        return matrices
