"""Points at the same place in many cells, and the geometry there, on the host."""

import numpy as np

from jaxprec.mesh.mesh import Mesh


class CellPoints:
    """The reference points `xi` (q, d), with `weights`, in each of the `cells` (k,), or on a facet `side`.

    Attributes:
        x: the points, (k, q, d).
        weights: the points' weights in an integral, (k, q).
        h: the size of the cell, (k, q).
        normal: the outward unit normal on a facet, (k, q, d). None inside the cells.
    """

    def __init__(
        self, mesh: Mesh, cells: np.ndarray, xi: np.ndarray, weights: np.ndarray, side: int | None = None
    ) -> None:
        values, gradients = mesh.element.tabulate(xi)
        # From a node of the facet, so that a facet in the plane x = c has points with exactly that x.
        origin = mesh.geometry[cells, values.mean(axis=0).argmax(), None]
        offsets = mesh.geometry[cells] - origin
        self.x = origin + np.where(abs(values) < 1e-14, 0, values) @ offsets
        is_affine = (gradients == gradients[0]).all()
        jacobians = offsets.mT[:, None] @ (gradients[:1] if is_affine else gradients)
        volumes = np.broadcast_to(abs(np.linalg.det(jacobians)), self.x.shape[:2])
        self.h = volumes ** (1 / mesh.dim)
        self.weights = volumes * weights
        self.normal = None
        if side is not None:
            conormal = mesh.reference_cell.normals[side] @ np.linalg.inv(jacobians)
            stretch = np.linalg.norm(conormal, axis=-1)
            self.normal = np.broadcast_to(conormal / stretch[..., None], self.x.shape)
            self.weights = self.weights * stretch
