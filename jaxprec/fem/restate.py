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
    """With the forms, values and parts as they were when it was built. Its args no longer move the mesh.

    A steady one must be `linearised` before it is used.
    """
    given = system.discretisation
    assert isinstance(given, Discretisation) and isinstance(system.interpolant, Interpolant)
    interpolant = system.interpolant.on(mesh)
    fields = given.constraints.as_given(given.forms[0].fields)
    require_memory(mesh, fields)
    spaces = [space for space, _ in interpolant.spaces]
    unknowns = cell_unknowns([field.size for field in fields], spaces)

    def inherited(integral: Integral) -> Integral:
        cells, sides = integral.cells.number, integral.cells.side
        if integral.between:
            cells, sides = integral.between.places(mesh, interpolant.selections)
        elif integral.at_points:
            cells, corners = mesh.entities_in(cells, sides[:, None])
            sides = corners[:, 0]
        elif integral.dim < mesh.dim:
            cells, sides = mesh.facets_in(cells, sides)
        else:
            cells, sides = np.flatnonzero(np.isin(mesh.division.parents, cells)), None
        elements = [space.element for space in spaces]
        return Integral.over(
            integral.form,
            interpolant.cells,
            elements,
            unknowns,
            integral.degree,
            cells,
            sides,
            integral.between,
        )

    discretisation = Discretisation.of(
        list(map(inherited, given.integrals)), fields, spaces, given.forms[0].example, given.is_strong
    )
    restated = system.restated(discretisation, [space.points for space in spaces], interpolant)
    return replace(restated, args=on_refined(system.args, mesh), geometry=None)
