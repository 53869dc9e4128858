"""A solution's fields on its mesh, in the formats that ParaView reads."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import chain, count, repeat
from pathlib import Path

import meshio
import numpy as np
from scipy.spatial import KDTree

from jaxprec import files
from jaxprec.elements import Lagrange, subdivision
from jaxprec.errors import InputError
from jaxprec.fem.field import CONTINUOUS, Support
from jaxprec.fem.space import Space
from jaxprec.functions import Interpolant
from jaxprec.mesh import cell_types
from jaxprec.mesh.formats.text import writable
from jaxprec.solution import paraview
from jaxprec.solution.contents import Contents
from jaxprec.solution.derived import at_nodes
from jaxprec.solution.laws import Law

INSIDE = 1e-7  # of the way from a node to its cell's centre, where a field that may jump is taken


def export(solution: Contents, path: Path, overwrite: bool, derived: Mapping[str, Law] | None) -> None:
    """Write the file of `Solution.export`."""
    suffixes = [".vtu"] if solution.times is None else [".pvd", ".xdmf"]
    if path.suffix.lower() not in suffixes:
        kind = "A steady solution" if solution.times is None else "A march"
        raise InputError(f"{kind} is exported to a {' or '.join(suffixes)} file, not to {path.name!r}.")
    if solution.interpolant is None:
        if derived:
            raise InputError("The solution of a bare matrix has no cells in which to derive quantities.")
        points = solution.dofs.nodes[0]
        cells = "vertex", np.arange(len(points))[:, None]
    else:
        interpolant = solution.interpolant
        is_refined = interpolant.coarse is not interpolant  # whose cells are too large to show at degree 1
        final = interpolant.raised(solution.raised_by) if is_refined else interpolant
        space, cells = _cells(final)
        points = space.points
    sampled = points
    if solution.interpolant and space.support != CONTINUOUS:  # each cell's nodes take its own values
        centres = space.mesh.geometry.mean(axis=1)[space.owners[0]]
        sampled = points + INSIDE * (centres - points)
    quantities: Iterator[dict[str, np.ndarray]] = (
        at_nodes(solution, space, derived) if derived else repeat({})
    )
    in_space = np.pad(points, ((0, 0), (0, 3 - points.shape[1])))

    errors = solution.errors_by_cell
    cell_data = {}
    if errors is not None and solution.interpolant and len(errors) == len(solution.interpolant.mesh.cells):
        cell_data["error"] = [errors.repeat(len(cells[1]) // len(errors))]

    def frame(*time: float) -> meshio.Mesh:
        shown = solution.by_name(np.c_[sampled, np.tile(time, (len(points), 1))])
        further = next(quantities)
        taken = shown.keys() & further.keys()
        if taken:
            raise InputError(
                f"The derived quantity {taken.pop()!r} has the name of a field. Give it another."
            )
        point_data = {writable(name): _as_vtk(values) for name, values in (shown | further).items()}
        return meshio.Mesh(in_space, [cells], point_data, cell_data)

    if solution.times is None:
        with files.writing(path, overwrite) as draft:
            paraview.write_vtu(draft, frame())
    else:
        paraview.write_series(path, ((float(time), frame(time)) for time in solution.times), overwrite)


def _cells(interpolant: Interpolant) -> tuple[Space, tuple[str, np.ndarray]]:
    """Linear or quadratic cells, cut until they have as many nodes as any field. Jumps keep them apart."""
    mesh = interpolant.mesh
    cell = mesh.reference_cell
    degrees = chain([mesh.degree], count(2, 2))
    if getattr(interpolant, "is_continuous", True):
        most = np.bincount(interpolant.components).max()
        spaces = (Space(mesh, Lagrange(cell, degree)) for degree in degrees)
        space = next(space for space in spaces if len(space.points) >= most)
    else:
        degree = next(degree for degree in degrees if degree >= max(interpolant.degrees))
        space = Space(mesh, Lagrange(cell, degree), support=Support("none"))
    piece = Lagrange(cell, min(space.degree, 2))
    xi = Lagrange(cell, 1).tabulate(piece.nodes)[0] @ subdivision.pieces(cell, space.degree // piece.degree)
    nodes = space.cell_nodes[:, KDTree(space.element.nodes).query(xi)[1]]
    return space, cell_types.for_writing(piece, space.points, nodes.reshape(-1, len(piece.nodes)))


def _as_vtk(values: np.ndarray) -> np.ndarray:
    """Scalars lose their axis. Vectors and tensors are padded to three dimensions, as ParaView needs."""
    if values.ndim == 3 and max(values.shape[1:]) <= 3:
        values = np.pad(values, [(0, 0), *((0, 3 - size) for size in values.shape[1:])])
    values = values.reshape(len(values), -1)
    if values.shape[1] == 1:
        return values[:, 0]
    return np.pad(values, ((0, 0), (0, max(0, 3 - values.shape[1]))))
