"""Heat2d-CG on a quarter of its domain: curved elements, and exact in time on a Krylov space."""

import gmsh
import numpy as np

from benchmarks.references import curved
from benchmarks.references.case import Case
from benchmarks.references.stepping import decay_modes

WIDTH, HEIGHT = 8, 12
LARGE = [(0, 0, 1), (0, 6, 1), (4, 3, 1), (4, 9, 1)]
SMALL = [(3.2, 0, 0.4), (3.2, 6, 0.4)]
NEAR = 1e-4


def solve(points: np.ndarray, resolution: tuple[float, int]) -> np.ndarray:
    """u at `points`, with edges of length `size` and so many Krylov vectors."""
    size, vectors = resolution
    with curved.meshed(_draw, size, per_turn=round(5 / size)) as nodes:
        stiffness, _ = curved.assemble(nodes, 2, 1, lambda x, y: 0, lambda x, y: 0)
        mass, _ = curved.assemble(nodes, 2, 0, lambda x, y: 1, lambda x, y: 0)
        transfer, load = curved.assemble(nodes, 1, 0, lambda x, y: _ambient(x, y) > 0, _ambient)
        rates, shapes = decay_modes(stiffness + transfer, mass, load, shift=20, count=vectors)
        response = -np.expm1(-rates * points[:, 2:]) / rates
        return np.vecdot(curved.evaluate(shapes, abs(points[:, :2])), response)[:, None]


def _draw() -> None:
    occ = gmsh.model.occ
    quarter = occ.addRectangle(0, 0, 0, WIDTH, HEIGHT)
    occ.cut([(2, quarter)], [(2, occ.addDisk(x, y, 0, r, r)) for x, y, r in LARGE + SMALL])


def _ambient(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The value of du/dn + u on the boundary, and zero on the two lines of symmetry."""
    places = np.column_stack([x.ravel(), y.ravel()])
    large, small = (curved.clearance(places, holes).reshape(x.shape) < NEAR for holes in (LARGE, SMALL))
    return np.select([large, small, (x > WIDTH - NEAR) | (y > HEIGHT - NEAR)], [5, 1, 0.1])


CASES = {
    "heat2d-cg": Case(
        [(-WIDTH, WIDTH), (-HEIGHT, HEIGHT), (0, 3)],
        solve,
        ((0.25, 50), (0.17, 70)),
        lambda points: curved.clearance(abs(points[:, :2]), LARGE + SMALL) > 0,
    )
}
