"""What a user can do about the estimated error."""

import numpy as np

from jaxprec.functions import Interpolant

ALARMING = 0.1  # an error that draws a warning, even if no tolerance was given

TIME_STEP = "The time step limits the accuracy. Take shorter ones."
OFFSET = "A field varies too little beside its offset for float64. Solve for its difference from that."
STEPS = "Give Auto more steps=."
CHORDS = (
    "Straight cells on a curved boundary limit the accuracy. Mesh it with order=2, or if the polygon is the "
    "true shape, use mesh.as_polygon()."
)


def warning(error: float | None, tol: float | None, advice: str) -> str:
    if error is None:
        return f"It is not known whether the solution meets tol={tol:g}. {advice}"
    wanted = "" if tol is None else f", which does not safely meet tol={tol:g}"
    return f"The solution's estimated error is {error:.1e}{wanted}. {advice}"


def hidden(point: np.ndarray) -> str:
    return f"A load near {_named(point)} is too narrow for the mesh, and is missed. Give Auto a tol=."


def where_to_refine(interpolant: Interpolant, by_cell: np.ndarray, has_refined: bool) -> str:
    mesh = interpolant.mesh
    spots = _worst_spots(mesh.points[mesh.cells], by_cell)
    where = f"near {' and '.join(map(_named, spots))}" if spots else "throughout"
    if has_refined:
        return f"Refining no longer cuts the error, which lies {where}. Check that there is a solution."
    domain = "grid" if interpolant.kind == "grid" else "mesh"
    return f"The {domain} limits the accuracy. Refine it {where}, or let Auto(tol=) do so."


def _named(point: np.ndarray) -> str:
    return "(" + ", ".join(f"{x:.4g}" for x in point) + ")"


def _worst_spots(corners: np.ndarray, indicators: np.ndarray) -> list[np.ndarray]:
    """Up to three places that hold half of the sum of the cells' indicators, each within a few cells."""
    centres = corners.mean(axis=1)
    left = indicators.copy()
    spots: list[np.ndarray] = []
    while len(spots) < 3 and left.sum() > indicators.sum() / 2:
        worst = left.argmax()
        spots.append(centres[worst])
        left[np.linalg.norm(centres - centres[worst], axis=1) < 3 * np.ptp(corners[worst], axis=0).max()] = 0
    return spots if left.sum() <= indicators.sum() / 2 else []
