"""What a user can do about the estimated error."""

import numpy as np

from jaxprec.local.estimate import Estimate
from jaxprec.local.sampling import Sample
from jaxprec.mesh import Mesh
from jaxprec.typing import Header

ALARMING = 0.1  # an error that draws a warning, even if no tolerance was given
BENT = np.cos(np.radians(17.5))  # half the largest angle between two facets that stand for a curve

CHORDS = (
    "The boundary looks curved but its cells are straight, and the estimate is for the domain as meshed. "
    "Mesh it with order=2."
)


def on(mesh: Mesh, found: Estimate | None, is_met: bool) -> str | None:
    parts = [] if is_met else [_limit(found)]
    return " ".join(parts + [CHORDS] * _has_chords(mesh)) or None


def warning(report: Header, tol: float | None) -> str:
    if report["error"] is None:
        return f"It is not known whether the solution meets tol={tol:g}. {report['advice']}"
    wanted = "" if tol is None else f", which does not safely meet tol={tol:g}"
    return f"The solution's estimated error is {report['error']:.1e}{wanted}. {report['advice']}"


def _limit(found: Estimate | None) -> str:
    if found is None:
        return (
            "The error could not be estimated. That takes three time steps, or in a large system a tight P "
            "and the memory for elements of one degree more."
        )
    if (found.of_time or 0) > found.errors.max() / 2:
        return "The time step limits the accuracy. Take shorter ones."
    if found.spots is None:
        return "The mesh limits the accuracy. Refine it throughout, or raise the degree."
    places = " and ".join("(" + ", ".join(f"{x:.4g}" for x in spot) + ")" for spot in found.spots)
    return f"The mesh limits the accuracy. Refine it near {places}."


def _has_chords(mesh: Mesh) -> bool:
    """Whether straight facets of the boundary meet at slight angles."""
    if mesh.degree > 1 or mesh.dim == 1:
        return False
    (cells, sides), cell = mesh.facets(lambda x: True), mesh.reference_cell
    sums, counts = np.zeros(mesh.points.shape), np.zeros(len(mesh.points))
    for side in np.unique(sides):
        own, corners = cells[sides == side], cell.facets[side]
        normal = Sample(mesh, own, cell.vertices[corners].mean(axis=0)[None], np.ones(1), side).normal
        assert normal is not None
        np.add.at(sums, mesh.cells[own][:, corners], normal.transpose(1, 2, 0))
        np.add.at(counts, mesh.cells[own][:, corners], 1)
    cosines = np.linalg.norm(sums[counts > 0], axis=1) / counts[counts > 0]
    return bool(np.count_nonzero((cosines > BENT) & (cosines < 1 - 1e-7)) >= 4)
