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
from jaxprec.inverse.sensors import SensorLayout, Sensors
from jaxprec.inverse.table import read_columns
from jaxprec.inverse.timestamps import Timestamps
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
        bad = np.flatnonzero(~np.isfinite(points).all(axis=1) | np.isinf(values).any(axis=1))
        if len(bad):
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
        """Read a CSV file. A value that is empty, a dash, NA, N/A, NaN, null or None is missing.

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
            time_format: of such times, as for `datetime.strptime`. ISO 8601 and h:mm:ss need none.
            timezone: of a local clock, such as "Europe/Berlin". The clock's changes are then undone.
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
            layout = SensorLayout.of(sensors, time)
            points = [] if time is None else [time]
            values = layout.headings
        elif points is None or values is None or sensors is not None or time is not None:
            raise InputError(
                "Give the headings of either points and values, or of a logger's time= and sensors=."
            )
        if ((time_format or timezone) and origin is None) or (origin is not None and not points):
            raise InputError(
                "Dates and clock times need a column of times, and origin=, the one at which t = 0."
            )
        timestamps = None if origin is None else Timestamps(origin, time_format, timezone)
        table = read_columns(Path(path), points, values, delimiter, decimal, encoding, timestamps)
        coordinates, readings = np.split(table, [len(points)], axis=1)
        if layout:
            coordinates, readings = layout.points_and_values(coordinates, readings)
        return cls(coordinates, readings, noise)

    @property
    def missing(self) -> int:
        """How many values are skipped, not counting a component that was never measured."""
        gaps = np.isnan(self.values)
        return int(gaps[:, ~gaps.all(axis=0)].sum())

    @property
    def counts(self) -> dict[str, int]:
        """The numbers of given and of missing values, as entries of a `Report`."""
        return {"observations": int(np.isfinite(self.values).sum()), "missing": self.missing}

    @classmethod
    def require(cls, given: object) -> None:
        """Refuse anything but `Observations`."""
        if not isinstance(given, cls):
            raise InputError(f"Expected jp.Observations(points, values), not {type(given).__name__}.")

    def __repr__(self) -> str:
        return f"Observations(at {len(self.points)} points, {self.missing} values missing)"

    def check(self, dofs: DofMap, times: np.ndarray | None) -> None:
        """Refuse observations whose numbers of coordinates and components are not the problem's."""
        coordinates = self.points.shape[1]
        components = self.values.shape[1]
        dim = dofs.dim + (times is not None)
        if (coordinates, components) != (dim, dofs.outputs):
            raise InputError(
                f"The observations have {coordinates} coordinates and {components} values each, and the "
                f"problem {dim} and {dofs.outputs}. Time is the last coordinate, and NaN a value not "
                "measured."
            )

    def sampling(self, system: System, times: np.ndarray | None) -> list[sp.csr_array]:
        """For each component, the matrix from the nodal values of all time levels to its given values."""
        self.check(system.dofs, times)
        assert system.interpolant is not None
        in_time = self._time_stencil(times)
        in_space = system.interpolant.stencils(self.points[:, : system.dofs.dim])
        shape = len(self.points), system.size * (1 if times is None else len(times))
        matrices = []
        for (unknowns, weights), values in zip(in_space, self.values.T, strict=True):
            columns = np.hstack([unknowns + system.size * level[:, None] for level, _ in in_time])
            entries = np.hstack([weights * time_weight[:, None] for _, time_weight in in_time])
            row_starts = np.arange(0, columns.size + 1, columns.shape[1])
            matrix = sp.csr_array((entries.ravel(), columns.ravel(), row_starts), shape)
            matrices.append(matrix[np.isfinite(values)])
        return matrices

    def _time_stencil(self, times: np.ndarray | None) -> list[tuple[Numbers, Numbers]]:
        """The terms of linear interpolation in time. Each has a level and a weight for every point."""
        if times is None:
            return [(np.zeros(len(self.points), int), np.ones(len(self.points)))]
        t = self.points[:, -1]
        slack = 1e-6 * np.ptp(times)
        outside = t[(t < times[0] - slack) | (t > times[-1] + slack)]
        if len(outside):
            raise InputError(
                f"The time t = {outside[0]:g} is outside the march, {times[0]:g} to {times[-1]:g}."
            )
        step, fraction = bracket(times, t)
        return [(step, 1 - fraction), (step + 1, fraction)]
