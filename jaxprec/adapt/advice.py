"""What a user can do about the estimated error."""

import numpy as np

from jaxprec.functions import Interpolant

ALARMING = 0.1  # an error that draws a warning, even if no tolerance was given

TIME_STEP = "The time step limits the accuracy. Take shorter ones."
OFFSET = "A field varies too little beside its offset for float64. Solve for its difference from that."
STEPS = "Give Auto more steps=."
CHORDS = (
    "The cells do not follow a curved boundary closely enough. Mesh it with order=2 and smaller cells, or if "
    "they are the true shape, use mesh.as_polygon()."
)
NO_ESTIMATE = "The error was not estimated, as one degree more would be too large. A tol= asks for it."

FIXED_BY_USER = CHORDS, TIME_STEP  # limits under which a missed tolerance is a warning, and no failure


def warning(error: float | None, tol: float | None, advice: str) -> str:
    """The message for an `error` that misses `tol`, is alarming, or is unknown."""
    if error is None:
        return f"It is not known whether the solution meets tol={tol:g}. {advice}"
    wanted = "" if tol is None else f", which does not safely meet tol={tol:g}"
    return f"The solution's estimated error is {error:.1e}{wanted}. {advice}"


def hidden_load(point: np.ndarray) -> str:
    return f"A load near {_formatted(point)} is too narrow for the mesh, and is missed. Give Auto a tol=."


def where_to_refine(interpolant: Interpolant, by_cell: np.ndarray, has_refined: bool) -> str:
    """Advice for an error that the mesh limits, with the places where the indicators `by_cell` are large."""
    mesh = interpolant.mesh
    spots = _worst_spots(mesh.points[mesh.cells], by_cell)
    where = f"near {' and '.join(map(_formatted, spots))}" if spots else "throughout"
    if has_refined:
        return f"Refining no longer cuts the error, which lies {where}. Check that there is a solution."
    domain = "grid" if interpolant.kind == "grid" else "mesh"
    return f"The {domain} limits the accuracy. Refine it {where}, or let Auto(tol=) do so."


def _formatted(point: np.ndarray) -> str:
    return "(" + ", ".join(f"{x:.4g}" for x in point) + ")"


def _worst_spots(corners: np.ndarray, indicators: np.ndarray) -> list[np.ndarray]:
    """Up to three places that hold half of the sum of the cells' indicators, each within a few cells."""
    centres = corners.mean(axis=1)
    half = indicators.sum() / 2
    remaining = indicators.copy()
    spots: list[np.ndarray] = []
    while len(spots) < 3 and remaining.sum() > half:
        worst = remaining.argmax()
        spots.append(centres[worst])
        radius = 3 * np.ptp(corners[worst], axis=0).max()
        remaining[np.linalg.norm(centres - centres[worst], axis=1) < radius] = 0
    return spots if remaining.sum() <= half else []
