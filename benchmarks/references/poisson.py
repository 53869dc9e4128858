"""The three Poisson cases on perforated boxes: -Δu + k² u = f in a box without some balls."""

from dataclasses import dataclass

import gmsh
import numpy as np
from numpy import exp, pi, sin
from scipy import sparse
from scipy.sparse.linalg import cg

from benchmarks.references import curved
from benchmarks.references.case import Case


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
    k: curved.Coefficient
    f: curved.Coefficient
    dirichlet: tuple[float, float] | None
    sizes: tuple[float, float]

    @property
    def dim(self) -> int:
        return len(self.holes[0]) - 1

    def inside(self, points: np.ndarray) -> np.ndarray:
        return curved.clearance(points, self.holes) > 0

    def solve(self, points: np.ndarray, size: float) -> np.ndarray:
        """The values (n, 1) at `points` (n, d) of the solution on one mesh."""
        with curved.meshed(self._draw, size) as nodes:
            matrix, load = curved.assemble(nodes, self.dim, 1, lambda *x: self.k(*x) ** 2, self.f)
            u, free = np.zeros(len(nodes)), np.ones(len(nodes), bool)
            if self.dirichlet is not None:
                rim = np.concatenate(gmsh.model.mesh.getElements(self.dim - 1)[2]) - 1
                outer, holes = self.dirichlet
                u[rim] = np.where(curved.clearance(nodes[rim], self.holes) < 1e-6, holes, outer)
                free[rim] = False
                matrix, load = matrix[free][:, free], (load - matrix @ u)[free]
            u[free], failed = cg(matrix, load, rtol=1e-10, M=sparse.diags_array(1 / matrix.diagonal()))
            if failed:
                raise RuntimeError("Conjugate gradients did not converge.")
            return curved.evaluate(u[:, None], points)

    def _draw(self) -> None:
        occ, low, side, dim = gmsh.model.occ, self.low, self.high - self.low, self.dim
        if dim == 2:
            body = [occ.addRectangle(low, low, 0, side, side)]
            holes = [occ.addDisk(x, y, 0, r, r) for x, y, r in self.holes]
        else:
            body = [occ.addBox(low, low, z, side, side, side / 2) for z in (low, low + side / 2)]
            holes = [occ.addSphere(*hole) for hole in self.holes]
        occ.cut([(dim, tag) for tag in body], [(dim, tag) for tag in holes])
        if dim == 3:
            occ.removeAllDuplicates()  # the two halves share their face


def _source_3d(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    sx, sy, sz, r2 = sin(pi * x), sin(10 * pi * y), sin(5 * pi * z), x**2 + y**2 + z**2
    return 20 * exp(sx + sy + sz) * (r2 - 1) / (r2 + 1) + 100 * sx * sy * sz


PROBLEMS = {
    "poisson2d-c": Problem(
        low=-0.5,
        high=0.5,
        holes=[(x, y, 0.1) for x in (-0.3, 0.3) for y in (-0.3, 0.3)],
        k=lambda x, y: 0.0,
        f=lambda x, y: 0.0,
        dirichlet=(1.0, 0.0),
        sizes=(0.03, 0.02),
    ),
    "poisson2d-cg": Problem(
        low=-1.0,
        high=1.0,
        holes=[(0.5, 0.5, 0.2), (0.4, -0.4, 0.4), (-0.2, -0.7, 0.1), (-0.6, 0.5, 0.3)],
        k=lambda x, y: 8.0,
        f=lambda x, y: 10 * (17 + x**2 + y**2) * sin(pi * x) * sin(4 * pi * y),
        dirichlet=(0.2, 1.0),
        sizes=(0.045, 0.03),
    ),
    "poisson3d-cg": Problem(
        low=0.0,
        high=1.0,
        holes=[(0.4, 0.3, 0.6, 0.2), (0.6, 0.7, 0.6, 0.2), (0.2, 0.8, 0.7, 0.1), (0.6, 0.2, 0.3, 0.1)],
        k=lambda x, y, z: np.where(z < 0.5, 8.0, 10.0),
        f=_source_3d,
        dirichlet=None,
        sizes=(0.075, 0.06),
    ),
}

CASES = {name: Case([(p.low, p.high)] * p.dim, p.solve, p.sizes, p.inside) for name, p in PROBLEMS.items()}
