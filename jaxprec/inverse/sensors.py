"""A data logger's wide table, which has a column of times and a column for each sensor."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from jax.typing import ArrayLike

from jaxprec.errors import InputError

Positions = Mapping[str, ArrayLike | Sequence[float]]
Sensors = Positions | Sequence[Positions | None]


@dataclass(frozen=True)
class SensorLayout:
    """Each sensor's heading, the component that it measures, and its position."""

    headings: list[str]
    components: list[int]
    outputs: int  # the number of the solution's components
    positions: np.ndarray  # (sensors, d)

    @classmethod
    def of(cls, sensors: Sensors, time: str | None) -> SensorLayout:
        """The layout for the `sensors` and the `time` of `Observations.read`, which it checks."""
        by_component = list(sensors) if isinstance(sensors, tuple | list) else [sensors]
        example = 'like {"T1": (0.2, 0.5), "T2": (0.7, 0.5)}'
        if not (all(isinstance(group, Mapping | None) for group in by_component) and any(by_component)):
            raise InputError(f"sensors must map headings to positions, {example}, not {sensors!r}.")
        headings = []
        components = []
        given_positions = []
        for component, group in enumerate(by_component):
            if isinstance(group, Mapping):
                headings += [str(heading) for heading in group]
                components += [component] * len(group)
                given_positions += list(group.values())
        if time in headings or len(set(headings)) < len(headings):
            raise InputError(f"A column is named twice among the time {time!r} and the sensors {headings}.")
        try:
            positions = np.array([np.ravel(np.asarray(x, float)) for x in given_positions])
        except (TypeError, ValueError):
            raise InputError(f"Each sensor needs as many coordinates as the others, {example}.") from None
        is_finite = np.isfinite(positions).all(axis=1)
        if not is_finite.all():
            k = int(is_finite.argmin())
            raise InputError(f"The sensor {headings[k]!r} has no finite position: {given_positions[k]!r}.")
        return cls(headings, components, len(by_component), positions)

    def points_and_values(self, times: np.ndarray, readings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Observations, time after time, from `times` (rows, 1 or 0) and `readings` (rows, sensors).

        Sensors of different components at one position share a row. Sensors of the same component do not.
        """
        earlier: Counter[tuple[float, ...]] = Counter()
        keys = []  # for each sensor its position, and how many earlier ones measure its component there
        for position, component in zip(self.positions.tolist(), self.components, strict=True):
            keys.append((*position, earlier[*position, component]))
            earlier[*position, component] += 1
        sites = list(dict.fromkeys(keys))
        site_of_sensor = [sites.index(key) for key in keys]
        values = np.full((len(readings), len(sites), self.outputs), np.nan)
        values[:, site_of_sensor, self.components] = readings
        positions = np.array(sites)[:, :-1]
        points = np.c_[np.tile(positions, (len(times), 1)), times.repeat(len(sites), axis=0)]
        return points, values.reshape(-1, self.outputs)
