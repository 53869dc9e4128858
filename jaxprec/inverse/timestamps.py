"""Dates and clock times in a table, as seconds."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

import numpy as np

from jaxprec.errors import InputError

CLOCK = re.compile(r"(\d+):([0-5]\d):([0-5]\d(?:[.,]\d+)?)")
HOUR = 3600  # seconds
NIGHT_HOURS = (23, 0, 1, 2, 3)  # to which clocks are set back when summer time ends


@dataclass(frozen=True)
class Timestamps:
    """Converts dates or clock times to the seconds since an `origin`, which is written in the same way."""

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
        """The end of the message about a text that cannot be parsed."""
        if self.format:
            return f"no time in the format {self.format!r}."
        return 'no time like 2024-03-01 14:30:00 or 14:30:00. Give time_format=, such as "%d/%m/%Y %H:%M".'

    @property
    def has_date(self) -> bool:
        """Whether the times have dates. For a format with none, `strptime` gives 1 January 1900."""
        return not CLOCK.fullmatch(self.origin) and self._parsed(self.origin).date() != date(1900, 1, 1)

    def seconds(self, cell: str) -> float:
        """The clock's seconds since the origin. A cell unlike the origin raises ValueError or TypeError."""
        return (self._parsed(cell) - self._parsed(self.origin)) / timedelta(seconds=1)

    def elapsed(self, cells: Sequence[str], location: Callable[[int], str]) -> np.ndarray:
        """The true seconds since the origin, for a column of dates. A local clock repeats an hour each year.

        `location(k)` says where cell k is, for an error message.
        """
        stamps = list(map(self._parsed, cells))
        origin = self._parsed(self.origin)
        seconds = np.array(list(map(self.seconds, cells)))
        if origin.tzinfo and self.timezone:
            raise InputError("The times state their own offsets, so leave out timezone=.")
        if origin.tzinfo or self.timezone == "UTC" or (len(cells) < 2 and not self.timezone):
            return seconds
        steps = np.diff(seconds)
        usual_step = np.median(steps) if len(steps) else 0
        is_newest_first = usual_step < 0
        advances = -steps if is_newest_first else steps
        goes_back = (advances < 0) & (advances >= -HOUR)
        repeats = (steps == 0) & (abs(usual_step) >= HOUR)
        after_jumps = (np.flatnonzero(goes_back | repeats) + 1).tolist()
        setbacks = [k for k in after_jumps if stamps[k].hour in NIGHT_HOURS]
        if self.timezone is None:
            if setbacks:
                raise InputError(
                    f"The clock goes back on {location(setbacks[0])}, as when summer time ends. Give its "
                    'timezone=, such as "Europe/Berlin", or "UTC" to take the times as they are.'
                )
            return seconds
        zone = ZoneInfo(self.timezone)

        def absolute(stamp: datetime, is_second_pass: bool) -> float:
            return stamp.replace(tzinfo=zone, fold=int(is_second_pass)).timestamp()

        times = []
        for k, stamp in enumerate(stamps):
            is_below_setback = any(k >= j and abs(seconds[k] - seconds[j]) <= HOUR for j in setbacks)
            times.append(absolute(stamp, is_below_setback != is_newest_first))
        return np.array(times) - absolute(origin, False)

    def _parsed(self, cell: str) -> Any:
        """A `datetime`, or for a bare h:mm:ss a `timedelta`."""
        if self.format:
            return datetime.strptime(cell, self.format)
        clock = CLOCK.fullmatch(cell)
        if clock:
            parts = [float(part.replace(",", ".")) for part in clock.groups()]
            return timedelta(seconds=float(np.dot([HOUR, 60, 1], parts)))
        return datetime.fromisoformat(cell)
