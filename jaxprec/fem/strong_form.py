"""An equation in its strong form, on a mesh. `strong_terms.py` restates it as a weak form."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from jaxprec import system
from jaxprec.errors import InputError
from jaxprec.fem.assembly import system_of
from jaxprec.fem.discretisation import Discretisation
from jaxprec.fem.field import Field
from jaxprec.fem.geometry import Map
from jaxprec.fem.interpolant import Interpolant
from jaxprec.fem.space import Space
from jaxprec.fem.statement import Statement
from jaxprec.fem.strong_terms import Equation, StrongForm, boundary_term
from jaxprec.mesh import Mesh, SpaceTimeMesh, Where, topology
from jaxprec.system import Args, System, as_fields


def strong(
    mesh: Mesh,
    fields: system.Field | Sequence[system.Field],
    form: StrongForm,
    *,
    on: Mapping[Where, StrongForm] | None = None,
    quadrature: int | None = None,
    args: Args | None = None,
    geometry: Map | None = None,
) -> System:
    """Discretise the equation `form(u, at) = 0` by finite elements, in float64.

    Args:
        mesh: the domain.
        fields: one continuous `Field`, or a list, in which case the forms get a tuple and return one. An
            `fdm.Field` gets degree 2, or degree 1 if only other fields have second derivatives, as in a flow.
        form: `(u, at)` to the residual at one point, in the field's shape. u has `val`, `grad`, `hess`,
            `laplacian`, `d(*axes)` to the second order, and the time derivatives `dt` and `dtt`.
        on: for parts of the boundary, the residual of a condition on the normal derivative, with
            `at.normal`. None in place of a field or a component states no condition for it.
        quadrature: as for `fem.system`.
        args: as for `fem.system`.
        geometry: as for `fem.system`.

    Example:
        >>> u = Field("u", degree=2, dirichlet={"left": 0.0})
        >>> insulated = {"right": lambda u, at: u.d(0)}
        >>> bar = strong(jp.Mesh.box(0, 1, 4), u, lambda u, at: -u.laplacian - 2, on=insulated)
        >>> jp.solve(bar, jp.Direct())([1.0]).round(12).tolist()
        [1.0]
    """
    given = as_fields(fields, system.Field)
    if not isinstance(on, Mapping | None):
        raise InputError(
            f'on={on!r} must map boundaries to conditions, like {{"left": lambda u, at: u.d(0)}}.'
        )

    def assembled(degrees: Sequence[int]) -> System:
        """The system in which the fields that have no degree of their own get these."""
        fem_fields = list(map(_on_elements, given, degrees))
        is_single = isinstance(fields, system.Field)
        equation = Equation(form, fem_fields, is_single, "The equation", is_condition=False)
        stated_on: dict[Where, np.ndarray] = {}
        terms = {}
        for where, function in (on or {}).items():
            condition = Equation(
                function, fem_fields, is_single, f"The condition on {where!r}", is_condition=True
            )
            terms[where] = partial(boundary_term, equation, condition, where, stated_on)
        statement = Statement(
            fem_fields, equation.cell_term, terms, equation.facet_term, quadrature, is_strong=True
        )
        result = system_of(mesh, statement, args, geometry)
        _check_conditions(result, stated_on)
        return result

    # Only a trace tells which fields have second derivatives, so a mixed problem is assembled twice.
    result = assembled([2] * len(given))
    degrees = [2 if is_second_order else 1 for is_second_order in _are_second_order(result)]
    is_mixed = len(set(degrees)) > 1 and not all(isinstance(field, Field) for field in given)
    return assembled(degrees) if is_mixed else result


def _on_elements(field: system.Field, degree: int) -> Field:
    """A finite-element field, checked. An `fdm.Field` becomes one of this `degree`."""
    if not isinstance(field, Field):
        settings = {setting.name: getattr(field, setting.name) for setting in dataclasses.fields(field)}
        return Field(**settings, degree=degree)
    if field.support.sharing == "none" or field.on is not None:
        raise InputError(
            f"Field {field.name!r} is discontinuous or lives in one region, and a strong form does not say "
            "what joins it across facets. State a weak form, with fem.system."
        )
    return field


def _are_second_order(result: System) -> list[bool]:
    """For each field, whether the equation reads its second derivatives."""
    assert isinstance(result.discretisation, Discretisation)
    return [bool(jet.second) for jet in result.discretisation.forms[0].frozen.reads[0]]


def _outline(mesh: Mesh) -> Mesh:
    """The mesh with one boundary, "outline": its outer facets, but for those at the first and last time."""
    outer = topology.outer_facets(mesh.reference_cell, mesh.cells)
    if isinstance(mesh, SpaceTimeMesh):
        outer = outer[np.ptp(mesh.points[outer, -1], axis=1) > 0]
    return replace(mesh, boundaries={"outline": outer}).with_faults(())


def _check_conditions(result: System, stated_on: dict[Where, np.ndarray]) -> None:
    """A field with second derivatives needs a condition all round, and only such a field takes a flux.

    `stated_on` says, for each part with a flux condition, which components that is stated for.
    """
    interpolant, discretisation, dofs = result.interpolant, result.discretisation, result.dofs
    assert isinstance(interpolant, Interpolant) and isinstance(discretisation, Discretisation)
    constraints = discretisation.constraints
    has_condition = constraints.row_of != np.arange(len(dofs))
    has_condition[constraints.originals] = True
    outline = _outline(interpolant.mesh)
    are_second_order = _are_second_order(result)
    for k, field in enumerate(discretisation.forms[0].fields):
        space, size = interpolant.spaces[k]
        unknowns = np.flatnonzero(dofs.field_of_unknown == k).reshape(-1, size)
        for where, is_stated in stated_on.items():
            has_flux = is_stated.repeat(2 if dofs.are_parts else 1)[dofs.field_of_component == k]
            if has_flux.any() and not are_second_order[k]:
                raise InputError(
                    f"The condition on {where!r} is for field {field.name!r}, which has no second derivative "
                    "in the equation. Return None in its place, or give a value as its dirichlet=."
                )
            has_condition[unknowns[space.nodes(where)][:, has_flux]] = True
        if not are_second_order[k]:
            continue
        on_boundary = unknowns[Space(outline, space.element).nodes("outline")]
        if not has_condition[on_boundary].all():
            lacking = dofs.points[on_boundary[~has_condition[on_boundary]][0]].tolist()
            raise InputError(
                f"Field {field.name!r} has second derivatives, and no boundary condition at {lacking}. Give "
                "a dirichlet= value there, or a flux: on={part: lambda u, at: u.grad @ at.normal}."
            )
