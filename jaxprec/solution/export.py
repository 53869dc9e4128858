"""A solution's fields on its mesh, in the formats that ParaView reads."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import meshio
import numpy as np

from jaxprec import files
from jaxprec.errors import InputError
from jaxprec.fem.space import Space
from jaxprec.solution import paraview

if TYPE_CHECKING:
    from jaxprec.solution.solution import Solution

# For each dimension and degree: meshio's name of the cell, our nodes in VTK's order, and in its mirror image.
CELLS = {
    (1, 1): ("line", [0, 1], [1, 0]),
    (2, 1): ("triangle", [0, 1, 2], [1, 0, 2]),
    (3, 1): ("tetra", [0, 1, 2, 3], [1, 0, 2, 3]),
    (1, 2): ("line3", [0, 1, 2], [1, 0, 2]),
    (2, 2): ("triangle6", [0, 1, 2, 3, 5, 4], [1, 0, 2, 3, 4, 5]),
    (3, 2): ("tetra10", [0, 1, 2, 3, 4, 7, 5, 6, 8, 9], [1, 0, 2, 3, 4, 5, 7, 8, 6, 9]),
}


def export(solution: Solution, path: Path, overwrite: bool) -> None:
    suffixes = [".vtu"] if solution.times is None else [".pvd", ".xdmf"]
    if path.suffix.lower() not in suffixes:
        kind = "A steady solution" if solution.times is None else "A march"
        raise InputError(f"{kind} is exported to a {' or '.join(suffixes)} file, not to {path.name!r}.")
    points, cells = _cells(solution)
    in_space = np.pad(points, ((0, 0), (0, 3 - points.shape[1])))

    def frame(*time: float) -> meshio.Mesh:
        shown = solution.by_name(np.c_[points, np.tile(time, (len(points), 1))])
        return meshio.Mesh(in_space, [cells], {name: _as_vtk(values) for name, values in shown.items()})

    if solution.times is None:
        with files.writing(path, overwrite) as draft:
            paraview.write_vtu(draft, frame())
    else:
        paraview.write_series(path, ((float(time), frame(time)) for time in solution.times), overwrite)


def _cells(solution: Solution) -> tuple[np.ndarray, tuple[str, np.ndarray]]:
    """Quadratic cells if the mesh is curved or has unknowns on its edges; bare points if there is no mesh.

    A mesh's cells may have either orientation, and VTK gives the mirrored ones a negative volume.
    """
    locations = solution.dofs.nodes[0]
    if solution.interpolant is None:
        return locations, ("vertex", np.arange(len(locations))[:, None])
    mesh = solution.interpolant.mesh
    space = Space(mesh, 2 if len(locations) > len(mesh.points) else mesh.degree)
    name, order, mirrored = CELLS[mesh.dim, space.degree]
    positive = np.linalg.det(mesh.points[mesh.cells[:, 1:]] - mesh.points[mesh.cells[:, :1]]) > 0
    nodes = np.where(positive[:, None], space.cell_nodes[:, order], space.cell_nodes[:, mirrored])
    return space.points, (name, nodes)


def _as_vtk(values: np.ndarray) -> np.ndarray:
    """Scalars lose their axis, and plane vectors gain the third component that ParaView's arrows need."""
    return (
        values[:, 0] if values.shape[1] == 1 else np.pad(values, ((0, 0), (0, max(0, 3 - values.shape[1]))))
    )
