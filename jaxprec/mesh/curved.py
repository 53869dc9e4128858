"""Cells whose edges bend: the quadratic map from the reference simplex."""

import numpy as np

from jaxprec.elements import Lagrange, simplex
from jaxprec.errors import InputError

STRAIGHT = 1e-9  # the bulge, relative to the cell's size, up to which an edge is straight


def straight_midpoints(corners: np.ndarray) -> np.ndarray:
    """The middle of each edge (m, edges, d) of the straight cells with these corners (m, d + 1, d)."""
    return corners[:, simplex(corners.shape[-1]).entities[1]].mean(axis=2)


def bent_midpoints(corners: np.ndarray, given: np.ndarray) -> np.ndarray | None:
    """The `given` edge nodes with round-off removed from straight edges, or None if no edge is bent.

    Refuses a cell whose map changes orientation between two of its nodes.
    """
    if not given.size:
        return None
    straight = straight_midpoints(corners)
    bent = abs(given - straight).max(axis=2) > STRAIGHT * np.ptp(corners, axis=1).max(axis=1, keepdims=True)
    midpoints, element = np.where(bent[..., None], given, straight), Lagrange(simplex(corners.shape[-1]), 2)
    offsets = np.concatenate([corners, midpoints], axis=1) - corners[:, :1]
    volumes = np.linalg.det(offsets.swapaxes(1, 2)[:, None] @ element.tabulate(element.nodes)[1])
    if (tangled := bent.any(axis=1) & (volumes.min(axis=1) * volumes.max(axis=1) < 0)).any():
        raise InputError(
            f"{tangled.sum()} of its curved cells fold over themselves, the first near "
            f"{corners[tangled][0].mean(axis=0)}. Refine there, or set Mesh.HighOrderOptimize = 2."
        )
    return midpoints if bent.any() else None


def invert(geometry: np.ndarray, points: np.ndarray, xi: np.ndarray) -> np.ndarray:
    """The reference coordinates of `points` (n, d) in the curved cells `geometry` (n, nodes, d).

    By Newton's method, from the straight cells' answer `xi` (n, d).
    """
    element = Lagrange(simplex(points.shape[1]), 2)
    for _ in range(4):
        values, grads = element.tabulate(xi)
        residual = np.einsum("pn,pni->pi", values, geometry - points[:, None])
        jacobian = np.einsum("pnj,pni->pij", grads, geometry - points[:, None])
        xi = xi - np.linalg.solve(jacobian, residual[..., None])[..., 0]
    return xi
