"""Isoparametric elements of high order. gmsh supplies the mesh, the basis functions and the quadrature."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import gmsh
import numpy as np
from scipy import sparse

ORDER = 4
CELLS_AT_ONCE = 1000

Coefficient = Callable[..., np.ndarray | float]
"""A function of the coordinate arrays x, y and, in 3D, z."""


def clearance(points: np.ndarray, holes: Sequence[tuple[float, ...]]) -> np.ndarray:
    """The distance from each point to the nearest hole (its centre, then its radius), negative inside."""
    balls = np.array(holes)
    return (np.linalg.norm(points[:, None] - balls[:, :-1], axis=2) - balls[:, -1]).min(axis=1)


@contextmanager
def meshed(draw: Callable[[], object], size: float, per_turn: int = 16) -> Iterator[np.ndarray]:
    """Mesh what `draw` adds to gmsh's model, and give the nodes (n, d) in the order of their tags.

    The functions below work on that mesh, inside the `with` block.
    """
    gmsh.initialize(readConfigFiles=False)
    try:
        gmsh.option.setNumber("General.Verbosity", 2)
        draw()
        gmsh.model.occ.synchronize()
        gmsh.option.setNumber("Mesh.MeshSizeMax", size)
        gmsh.option.setNumber("Mesh.MeshSizeFromCurvature", per_turn)
        gmsh.model.mesh.generate(dim := gmsh.model.getDimension())
        gmsh.model.mesh.setOrder(ORDER)
        gmsh.model.mesh.renumberNodes()
        tags, coordinates, _ = gmsh.model.mesh.getNodes()
        yield coordinates.reshape(-1, 3)[np.argsort(tags), :dim]
    finally:
        gmsh.finalize()


def assemble(
    nodes: np.ndarray, dim: int, diffusion: float, reaction: Coefficient, source: Coefficient
) -> tuple[sparse.csr_array, np.ndarray]:
    """∫ diffusion ∇u·∇v + reaction u v and ∫ source v, over the domain or, with a lower `dim`, its edge."""
    mesh = gmsh.model.mesh
    (kind,), (tags,), (connectivity,) = mesh.getElements(dim)
    if mesh.getElementQualities(tags, "minSJ").min() <= 0 and dim > 1:
        raise RuntimeError("A curved cell folds over itself. Try a slightly different size.")
    cells = connectivity.astype(np.int32).reshape(len(tags), -1) - 1
    abscissae, weights = mesh.getIntegrationPoints(kind, f"Gauss{2 * ORDER + 2}")
    values = mesh.getBasisFunctions(kind, abscissae, "Lagrange")[1].reshape(len(weights), -1)
    gradients = mesh.getBasisFunctions(kind, abscissae, "GradLagrange")[1].reshape(len(weights), -1, 3)
    gradients = gradients[..., :dim].swapaxes(1, 2)  # (abscissae, dim, functions)

    matrix, load = sparse.csr_array((len(nodes), len(nodes))), np.zeros(len(nodes))
    for batch in np.array_split(cells, 1 + len(cells) // CELLS_AT_ONCE):
        x = np.moveaxis(values @ nodes[batch], -1, 0)
        jacobians = gradients @ nodes[batch][:, None]
        metrics = jacobians @ jacobians.mT
        dx = np.sqrt(np.linalg.det(metrics)) * weights
        fluxes = (np.linalg.inv(metrics) * (diffusion * dx)[..., None, None]) @ gradients
        local = np.vstack(gradients).T @ fluxes.reshape(len(batch), -1, batch.shape[1])
        local += (values.T * (reaction(*x) * dx)[:, None]) @ values
        i, j = np.broadcast_arrays(batch[:, :, None], batch[:, None])
        matrix += sparse.csr_array((local.ravel(), (i.ravel(), j.ravel())), matrix.shape)
        np.add.at(load, batch, (source(*x) * dx) @ values)
    return matrix, load


def evaluate(u: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Functions given at the nodes (nodes, m), at `points` (n, d)."""

    def at(point: np.ndarray) -> np.ndarray:
        x, y, z = np.pad(point, (0, 3 - len(point)))
        _, kind, tags, *place = gmsh.model.mesh.getElementByCoordinates(x, y, z, dim=len(point))
        return gmsh.model.mesh.getBasisFunctions(kind, place, "Lagrange")[1] @ u[tags - 1]

    return np.array([at(point) for point in points])
