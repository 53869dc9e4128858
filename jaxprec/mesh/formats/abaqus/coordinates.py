"""From the coordinates that an Abaqus file lists to global ones: local systems, and placed instances."""

import numpy as np
from scipy.spatial.transform import Rotation

from jaxprec.mesh.formats.abaqus.keywords import Keyword, Row, explaining, key, real


def frame_of(system: Keyword) -> list[float]:
    """The points of a *SYSTEM in a row: its origin, and optionally one on its x axis and in its xy plane."""
    numbers: list[float] = []
    for row, count in zip(system.rows, (6, 3), strict=False):
        numbers += _reals(row, count)
    is_origin_alone = system.rows and len(system.rows[0]) <= 3
    return numbers[:3] if is_origin_alone else numbers


def of_nodes(rows: list[Row], system: str, frame: list[float]) -> np.ndarray:
    """The points (n, 3) of *NODE `rows` in a rectangular, cylindrical or spherical `system` of a `frame`."""
    local = np.fromiter((_reals(row[1:], 3) for row in rows), (float, 3))
    kind = key(system)[0]
    if kind in "CS":
        r = local[:, 0]
        theta = np.radians(local[:, 1])
        z = local[:, 2]
        if kind == "S":
            elevation = np.radians(local[:, 2])
            r, z = r * np.cos(elevation), r * np.sin(elevation)
        local = np.c_[r * np.cos(theta), r * np.sin(theta), z]
    origin, *others = np.reshape(frame or [0.0] * 3, (-1, 3))
    if others:
        x_axis = others[0] - origin
        z_axis = np.cross(x_axis, others[1] - origin) if others[1:] else np.array([0.0, 0.0, 1.0])
        y_axis = np.cross(z_axis, x_axis)
        local = local @ [axis / np.linalg.norm(axis) for axis in (np.cross(y_axis, z_axis), y_axis, z_axis)]
    return origin + local


def placed(points: np.ndarray, instance: Keyword) -> np.ndarray:
    """A part's `points` (n, 3), translated and then turned about an axis as an *INSTANCE says."""
    with explaining(instance):
        rows = [np.array(_reals(row, 3 if len(row) <= 3 else 7)) for row in instance.rows]
    for numbers in rows:
        if len(numbers) == 3:
            points = points + numbers
        elif numbers[6]:  # two points on the axis, and the angle
            origin = numbers[:3]
            axis = numbers[3:6] - origin
            rotation = Rotation.from_rotvec(numbers[6] * axis / np.linalg.norm(axis), degrees=True)
            points = origin + rotation.apply(points - origin)
    return points


def _reals(row: Row, count: int) -> list[float]:
    """The first `count` fields of a row as numbers. Missing ones are 0."""
    numbers = [real(word) for word in row[:count]]
    return numbers + [0.0] * (count - len(numbers))
