"""A logger's wide table: a column of times, and one for each sensor."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
from jax.typing import ArrayLike

from jaxprec.errors import InputError

Positions = Mapping[str, ArrayLike | Sequence[float]]
Sensors = Positions | Sequence[Positions | None]

CLOCK = re.compile(r"(\d+):([0-5]\d):([0-5]\d(?:[.,]\d+)?)")


@dataclass(frozen=True)
class Layout:
    """Each sensor's heading, the component that it measures, and its position."""

    headings: list[str]
    components: list[int]
    outputs: int
    positions: np.ndarray  # (sensors, d)

    @classmethod
    def of(cls, sensors: Sensors, time: str | None) -> Layout:
        given = list(sensors) if isinstance(sensors, tuple | list) else [sensors]
        example = 'like {"T1": (0.2, 0.5), "T2": (0.7, 0.5)}'
        if not (all(isinstance(own, Mapping | None) for own in given) and any(given)):
            raise InputError(f"sensors must map headings to positions, {example}, not {sensors!r}.")
        named = [
            (str(name), k, x)
            for k, own in enumerate(given)
            if isinstance(own, Mapping)
            for name, x in own.items()
        ]
        headings, components, places = map(list, zip(*named, strict=True))
        if len({time, *headings}) <= len(headings):
            raise InputError(f"A column is named twice among the time {time!r} and the sensors {headings}.")
        try:
            positions = np.array([np.ravel(np.asarray(x, float)) for x in places])
        except (TypeError, ValueError):
            raise InputError(f"Each sensor needs as many coordinates as the others, {example}.") from None
        if len(bad := np.flatnonzero(~np.isfinite(positions).all(axis=1))):
            raise InputError(f"The sensor {headings[bad[0]]!r} has no finite position: {places[bad[0]]!r}.")
        return cls(headings, components, len(given), positions)

    def lengthened(self, times: np.ndarray, readings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points and values of observations, time after time, from (rows, 1 or 0) and (rows, sensors).

        Sensors of different components at one place share a row.
        """
        own = list(zip(self.positions.tolist(), self.components, strict=True))
        keys = [(*x, own[:k].count((x, component))) for k, (x, component) in enumerate(own)]
        places = list(dict.fromkeys(keys))
        values = np.full((len(readings), len(places), self.outputs), np.nan)
        values[:, list(map(places.index, keys)), self.components] = readings
        points = np.c_[np.tile(np.array(places)[:, :-1], (len(times), 1)), times.repeat(len(places), axis=0)]
        return points, values.reshape(-1, self.outputs)


@dataclass(frozen=True)
class Stamps:
    """Dates or clock times, as the seconds since an `origin` that is written as they are."""

    origin: str
    format: str | None
    timezone: str | None = None

    def __post_init__(self) -> None:
        if self.timezone not in (None, "UTC") and self.timezone not in available_timezones():
            raise InputError(
                f'There is no timezone={self.timezone!r}. Name one like "Europe/Berlin", or "UTC".'
            )
        try:
            self._parsed(self.origin)
        except (TypeError, ValueError, OverflowError):
            raise InputError(f"origin={self.origin!r} is {self.complaint}") from None
        if self.timezone and not self.has_date:
            raise InputError("timezone= needs times with dates.")

    @property
    def complaint(self) -> str:
        if self.format:
            return f"no time in the format {self.format!r}."
        return 'no time like 2024-03-01 14:30:00 or 14:30:00. Give time_format=, such as "%d/%m/%Y %H:%M".'

    @property
    def has_date(self) -> bool:
        return not CLOCK.fullmatch(self.origin) and self._parsed(self.origin).date() != date(1900, 1, 1)

    def seconds(self, cell: str) -> float:
        """Raises ValueError or TypeError for what is not written as the origin is."""
        return (self._parsed(cell) - self._parsed(self.origin)) / timedelta(seconds=1)

    def elapsed(self, cells: Sequence[str], place: Callable[[int], str]) -> np.ndarray:
        """The true seconds at some dates. A local clock repeats an hour in one night of the year."""
        stamps, origin = list(map(self._parsed, cells)), self._parsed(self.origin)
        seconds = np.array(list(map(self.seconds, cells)))
        if origin.tzinfo and self.timezone:
            raise InputError("The times state their own offsets, so leave out timezone=.")
        if origin.tzinfo or self.timezone == "UTC" or (len(cells) < 2 and not self.timezone):
            return seconds
        steps = np.diff(seconds)
        usual = np.median(steps) if len(steps) else 0
        order = -1 if usual < 0 else 1  # some loggers put the newest first
        is_back = (order * steps >= -3600) & ((order * steps < 0) | ((steps == 0) & (abs(usual) >= 3600)))
        backs = [k + 1 for k in np.flatnonzero(is_back).tolist() if (stamps[k + 1].hour + 1) % 24 <= 4]
        if self.timezone is None:
            if backs:
                raise InputError(
                    f"The clock goes back on {place(backs[0])}, as when summer time ends. Give its "
                    "timezone=, "
                    'such as "Europe/Berlin", or "UTC" to take the times as they are.'
                )
            return seconds
        zone = ZoneInfo(self.timezone)

        def absolute(stamp: datetime, is_repeat: bool) -> float:
            return stamp.replace(tzinfo=zone, fold=int(is_repeat)).timestamp()

        is_later = [
            any(k >= j and abs(seconds[k] - seconds[j]) <= 3600 for j in backs) for k in range(len(cells))
        ]
        times = [absolute(stamp, later == (order > 0)) for stamp, later in zip(stamps, is_later, strict=True)]
        return np.array(times) - absolute(origin, False)

    def _parsed(self, cell: str) -> Any:
        if self.format:
            return datetime.strptime(cell, self.format)
        if clock := CLOCK.fullmatch(cell):
            return timedelta(
                seconds=float(np.dot([3600, 60, 1], [float(x.replace(",", ".")) for x in clock.groups()]))
            )
        return datetime.fromisoformat(cell)
