"""-Δu + k² u = f in a box without some balls, by isoparametric elements of high order.

gmsh supplies the mesh, the basis functions and the quadrature. Nothing here comes from jaxprec.
"""

from collections.abc import Callable
from dataclasses import dataclass

import gmsh
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg

ORDER = 4
CELLS_AT_ONCE = 1000

Coefficient = Callable[..., np.ndarray | float]
"""A function of the coordinate arrays x, y and, in 3D, z."""


@dataclass(frozen=True)
class Problem:
    """One such problem, and how finely to solve it.

    Attributes:
        low, high: the box is [low, high]^d.
        holes: the centre and then the radius of each ball.
        k, f: the equation's coefficients. In 3D, k may jump across the plane halfway up.
        dirichlet: u on the box and u on the holes, or None for du/dn = 0 on both.
        sizes: the edge lengths of a coarse mesh and of a fine one.
    """

    low: float
    high: float
    holes: list[tuple[float, ...]]
    k: Coefficient
    f: Coefficient
    dirichlet: tuple[float, float] | None
    sizes: tuple[float, float]

    @property
    def dim(self) -> int:
        return len(self.holes[0]) - 1

    def clearance(self, points: np.ndarray) -> np.ndarray:
        """The distance from each point to the nearest hole, negative inside one."""
        holes = np.array(self.holes)
        return (np.linalg.norm(points[:, None] - holes[:, :-1], axis=2) - holes[:, -1]).min(axis=1)


def reference(problem: Problem) -> tuple[np.ndarray, np.ndarray, float]:
    """Seeded uniform points (2000, d), u there (2000, 1), and its relative gap from a coarser solve."""
    points = np.random.default_rng(0).uniform(problem.low, problem.high, (4000, problem.dim))
    points = points[problem.clearance(points) > 0][:2000]
    coarse, fine = (solve(problem, points, size) for size in problem.sizes)
    return points, fine, float(np.linalg.norm(fine - coarse) / np.linalg.norm(fine))


def solve(problem: Problem, points: np.ndarray, size: float) -> np.ndarray:
    """The values (n, 1) at `points` (n, d) of the solution on one mesh."""
    gmsh.initialize(readConfigFiles=False)
    try:
        gmsh.option.setNumber("General.Verbosity", 2)
        nodes = _mesh(problem, size)
        matrix, load = _assemble(problem, nodes)
        u, free = np.zeros(len(nodes)), np.ones(len(nodes), bool)
        if problem.dirichlet is not None:
            rim = np.concatenate(gmsh.model.mesh.getElements(problem.dim - 1)[2]) - 1
            outer, holes = problem.dirichlet
            u[rim], free[rim] = np.where(problem.clearance(nodes[rim]) < 1e-6, holes, outer), False
            matrix, load = matrix[free][:, free], (load - matrix @ u)[free]
        u[free], failed = cg(matrix, load, rtol=1e-10, M=sparse.diags_array(1 / matrix.diagonal()))
        if failed:
            raise RuntimeError("Conjugate gradients did not converge.")
        return np.array([[_evaluate(u, point)] for point in points])
    finally:
        gmsh.finalize()


def _mesh(problem: Problem, size: float) -> np.ndarray:
    """Mesh the domain in gmsh's current model, and return the nodes (n, d) in the order of their tags."""
    occ, low, side, dim = gmsh.model.occ, problem.low, problem.high - problem.low, problem.dim
    if dim == 2:
        body = [occ.addRectangle(low, low, 0, side, side)]
        holes = [occ.addDisk(x, y, 0, r, r) for x, y, r in problem.holes]
    else:
        body = [occ.addBox(low, low, z, side, side, side / 2) for z in (low, low + side / 2)]
        holes = [occ.addSphere(*hole) for hole in problem.holes]
    occ.cut([(dim, tag) for tag in body], [(dim, tag) for tag in holes])
    if dim == 3:
        occ.removeAllDuplicates()  # the two halves share their face
    occ.synchronize()
    gmsh.option.setNumber("Mesh.MeshSizeMax", size)
    gmsh.option.setNumber("Mesh.MeshSizeFromCurvature", 16)
    gmsh.model.mesh.generate(dim)
    gmsh.model.mesh.setOrder(ORDER)
    gmsh.model.mesh.renumberNodes()
    tags, coordinates, _ = gmsh.model.mesh.getNodes()
    return coordinates.reshape(-1, 3)[np.argsort(tags), :dim]


def _assemble(problem: Problem, nodes: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
    mesh, dim = gmsh.model.mesh, problem.dim
    (kind,), (tags,), (connectivity,) = mesh.getElements(dim)
    cells = connectivity.astype(np.int32).reshape(len(tags), -1) - 1
    places, weights = mesh.getIntegrationPoints(kind, f"Gauss{2 * ORDER + 2}")
    values = mesh.getBasisFunctions(kind, places, "Lagrange")[1].reshape(len(weights), -1)
    slopes = mesh.getBasisFunctions(kind, places, "GradLagrange")[1].reshape(len(weights), -1, 3)
    slopes = slopes[..., :dim].swapaxes(1, 2)  # (places, d, functions)

    matrix, load = sparse.csr_array((len(nodes), len(nodes))), np.zeros(len(nodes))
    for batch in np.array_split(cells, 1 + len(cells) // CELLS_AT_ONCE):
        x = np.moveaxis(values @ nodes[batch], -1, 0)
        jacobians = slopes @ nodes[batch][:, None]
        volumes = np.linalg.det(jacobians)
        if (volumes * volumes[:, :1] <= 0).any():
            raise RuntimeError("A curved cell folds over itself. Try a slightly different size.")
        dx = abs(volumes) * weights
        grads = np.linalg.inv(jacobians) @ slopes
        rows = (len(batch), -1, batch.shape[1])
        local = (grads * dx[..., None, None]).reshape(rows).swapaxes(1, 2) @ grads.reshape(rows)
        local += (values.T * (problem.k(*x) ** 2 * dx)[:, None]) @ values
        i, j = np.broadcast_arrays(batch[:, :, None], batch[:, None])
        matrix += sparse.csr_array((local.ravel(), (i.ravel(), j.ravel())), matrix.shape)
        np.add.at(load, batch, (problem.f(*x) * dx) @ values)
    return matrix, load


def _evaluate(u: np.ndarray, point: np.ndarray) -> float:
    x, y, z = np.pad(point, (0, 3 - len(point)))
    _, kind, tags, *place = gmsh.model.mesh.getElementByCoordinates(x, y, z, dim=len(point))
    return gmsh.model.mesh.getBasisFunctions(kind, place, "Lagrange")[1] @ u[tags - 1]
