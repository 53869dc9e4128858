"""A solution's fields on its mesh, in the formats that ParaView reads."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING
from xml.sax.saxutils import escape

import meshio
import numpy as np

from jaxprec import files
from jaxprec.errors import InputError
from jaxprec.fem.space import Space

if TYPE_CHECKING:
    from jaxprec.solution.solution import Solution

# For each dimension and degree, meshio's name of the cell and our nodes in VTK's order.
CELLS = {
    (1, 1): ("line", [0, 1]),
    (2, 1): ("triangle", [0, 1, 2]),
    (3, 1): ("tetra", [0, 1, 2, 3]),
    (1, 2): ("line3", [0, 1, 2]),
    (2, 2): ("triangle6", [0, 1, 2, 3, 5, 4]),
    (3, 2): ("tetra10", [0, 1, 2, 3, 4, 7, 5, 6, 8, 9]),
}


def export(solution: Solution, path: Path, overwrite: bool) -> None:
    suffix = ".vtu" if solution.times is None else ".xdmf"
    if path.suffix.lower() != suffix:
        kind = "A steady solution" if solution.times is None else "A march"
        raise InputError(f"{kind} is exported to a {suffix} file, not to {path.name!r}.")
    points, cells = _cells(solution)

    def fields(*time: float) -> dict[str, np.ndarray]:
        shown = solution.by_name(np.c_[points, np.tile(time, (len(points), 1))])
        return {name: _as_vtk(values) for name, values in shown.items()}

    in_space = np.pad(points, ((0, 0), (0, 3 - points.shape[1])))
    with files.writing(path, overwrite) as draft:
        if solution.times is None:  # meshio writes a VTU's names as they are
            named = {escape(name, {'"': "&quot;"}): values for name, values in fields().items()}
            meshio.write(draft, meshio.Mesh(in_space, cells, named), file_format="vtu")
            return
        with meshio.xdmf.TimeSeriesWriter(draft, data_format="XML") as series:
            series.write_points_cells(in_space, cells)
            series.xdmf_file.find(".//Topology").set(
                "NodesPerElement", str(cells[0][1].shape[1])
            )  # for lines
            for time in solution.times:
                series.write_data(time, fields(time))


def _cells(solution: Solution) -> tuple[np.ndarray, list[tuple[str, np.ndarray]]]:
    """Quadratic cells if the mesh is curved or has unknowns on its edges; bare points if there is no mesh."""
    sites = solution.dofs.nodes[0]
    if solution.interpolant is None:
        return sites, [("vertex", np.arange(len(sites))[:, None])]
    mesh = solution.interpolant.mesh
    space = Space(mesh, 2 if len(sites) > len(mesh.points) else mesh.degree)
    name, order = CELLS[mesh.dim, space.degree]
    return space.points, [(name, space.cell_nodes[:, order])]


def _as_vtk(values: np.ndarray) -> np.ndarray:
    """Scalars lose their axis, and plane vectors gain the third component that ParaView's arrows need."""
    return (
        values[:, 0] if values.shape[1] == 1 else np.pad(values, ((0, 0), (0, max(0, 3 - values.shape[1]))))
    )
