"""Dropping the coordinates that a plane mesh or a straight line of cells does not need."""

import numpy as np

from jaxprec.errors import InputError
from jaxprec.mesh.groups import Contents

FLAT = 1e-6  # the thickness, relative to the extent, up to which a surface is plane or a curve straight


def coordinates(raw: Contents, nodes: np.ndarray, dim: int) -> np.ndarray:
    """The coordinates (n, dim) of all the points, in the plane or the line that holds the cells' `nodes`.

    If that lies askew, a warning is added to `raw`.
    """
    points = np.asarray(raw.points, float)
    used = points[np.flatnonzero(np.bincount(nodes))]
    extent = np.ptp(used, axis=0)
    if not (abs(used) < 1e100).all():
        raise InputError("A node's coordinates are not finite, or beyond 1e100.")
    if len(extent) < dim:
        raise InputError(f"Its cells have {dim} dimensions, but its nodes only {len(extent)} coordinates.")
    if (extent[dim:] <= FLAT * extent.max()).all():
        return points[:, :dim]
    offsets = used - points[nodes[0]]
    basis = np.linalg.svd(offsets, full_matrices=False)[2][:dim]
    if abs(offsets - offsets @ basis.T @ basis).max() > FLAT * extent.max():
        shape, kind, group = (("curve", "straight", "Surface"), ("surface", "flat", "Volume"))[dim - 1]
        raise InputError(
            f"Its cells form a {shape} that is not {kind}: their extents are {extent}. "
            f"If they only bound the domain, mesh it in {dim + 1}D and give it a Physical {group}: gmsh "
            "saves only what is in a physical group."
        )
    axes = _nearest_axes(basis)
    raw.warnings.append(
        f"The cells lie askew in space. Their coordinates are now those along {(axes.round(6) + 0).tolist()}."
    )
    return points @ axes.T


def _nearest_axes(basis: np.ndarray) -> np.ndarray:
    """Orthonormal axes in the span of the rows of `basis`, by Gram-Schmidt on the projected x, y and z."""
    axes = np.zeros((0, basis.shape[1]))
    for projected in basis.T @ basis:
        axis = projected - axes.T @ (axes @ projected)
        if len(axes) < len(basis) and np.linalg.norm(axis) > 0.1:
            axes = np.vstack([axes, axis / np.linalg.norm(axis)])
    return axes
