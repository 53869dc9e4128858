"""Cutting quadrilaterals into triangles, where a mesh has both."""

import numpy as np

# The nodes of two triangles among a quadrilateral's nine: with each edge collapsed, and across each diagonal.
HALVES = np.array(
    [
        [[1, 2, 3, 5, 7, 6]] * 2,
        [[2, 3, 0, 6, 4, 7]] * 2,
        [[3, 0, 1, 7, 5, 4]] * 2,
        [[0, 1, 2, 4, 6, 5]] * 2,
        [[0, 1, 2, 4, 8, 5], [0, 2, 3, 8, 7, 6]],
        [[0, 1, 3, 4, 7, 8], [1, 2, 3, 5, 8, 6]],
    ]
)


def count_quadrilaterals(corners: np.ndarray) -> int:
    """How many of the plane cells with the vertices `corners` (m, v) have four sides, none collapsed."""
    if corners.shape[1] != 4:
        return 0
    return int((~_collapsed_sides(corners).any(axis=1)).sum())


def halved(points: np.ndarray, corners: np.ndarray, midpoints: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `corners` and `midpoints` of two triangles for each plane cell. A triangle is listed twice.

    A quadrilateral is cut along the diagonal from which the other two corners stand further.
    """
    if corners.shape[1] == 3:
        return corners.repeat(2, axis=0), midpoints.repeat(2, axis=0)
    z = points[corners] @ [1, 1j]
    ahead = np.roll(z, -1, axis=1) - z
    behind = np.roll(z, 1, axis=1) - z
    # The height of each corner above the diagonal between its neighbours. It is negative at a dent.
    heights = (ahead.conj() * behind).imag / abs(ahead - behind).clip(1e-300)
    heights *= np.sign(heights.sum(axis=1, keepdims=True))
    takes_first_diagonal = heights[:, 1::2].min(axis=1) >= heights[:, ::2].min(axis=1)
    cases = np.c_[_collapsed_sides(corners), takes_first_diagonal, ~takes_first_diagonal].argmax(axis=1)
    halves = HALVES[cases].reshape(-1, 6)
    rows = np.arange(len(corners)).repeat(2)[:, None]
    midpoint_columns = halves[:, 3:] - 4 if midpoints.size else halves[:, :0]
    return corners[rows, halves[:, :3]], midpoints[rows, midpoint_columns]


def _collapsed_sides(corners: np.ndarray) -> np.ndarray:
    """Whether each side of the polygons with the vertices `corners` (m, v) starts where it ends."""
    return corners == np.roll(corners, -1, axis=1)
