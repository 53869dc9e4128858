"""A finite-element system on a refinement of its mesh."""

from dataclasses import replace

import numpy as np

from jaxprec.fem.discretisation import Discretisation, require_memory
from jaxprec.fem.integral import Integral
from jaxprec.fem.interpolant import Interpolant
from jaxprec.fem.space import cell_unknowns
from jaxprec.mesh.refined import RefinedMesh
from jaxprec.system import System
from jaxprec.system.data import on_refined


def refined(system: System, mesh: RefinedMesh) -> System:
    """The system on a refined mesh, with its forms, values and parts as they were when it was built.

    Its args no longer move the mesh. A steady result must be `linearised` before it is used.
    """
    given = system.discretisation
    assert isinstance(given, Discretisation) and isinstance(system.interpolant, Interpolant)
    interpolant = system.interpolant.on(mesh)
    fields = given.constraints.frozen_fields(given.forms[0].fields)
    require_memory(mesh, fields)
    spaces = [space for space, _ in interpolant.spaces]
    unknowns = cell_unknowns([field.size for field in fields], spaces)

    elements = [space.element for space in spaces]

    def inherited(coarse: Integral) -> Integral:
        cells, sides = _refined_cells_and_sides(coarse, mesh, interpolant)
        return Integral.over(
            coarse.form, interpolant.cells, elements, unknowns, coarse.degree, cells, sides, coarse.between
        )

    integrals = list(map(inherited, given.integrals))
    discretisation = Discretisation.of(integrals, fields, spaces, given.forms[0].example, given.is_strong)
    restated = system.restated(discretisation, [space.points for space in spaces], interpolant)
    return replace(restated, args=on_refined(system.args, mesh), geometry=None)


def _refined_cells_and_sides(
    coarse: Integral, mesh: RefinedMesh, interpolant: Interpolant
) -> tuple[np.ndarray, np.ndarray | None]:
    """Where an integral of the coarse mesh lies in the refined one, as `Integral.over` takes it."""
    cells, sides = coarse.cells.number, coarse.cells.side
    if coarse.between:
        return coarse.between.cells_and_sides(mesh, interpolant.selections)
    if coarse.at_points:
        cells, corners = mesh.entities_in(cells, sides[:, None])
        return cells, corners[:, 0]
    if coarse.dim < mesh.dim:
        return mesh.facets_in(cells, sides)
    return np.flatnonzero(np.isin(mesh.division.parents, cells)), None
