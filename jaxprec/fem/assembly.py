"""From a mesh, fields and weak forms to a System, or to a matrix that JAX can differentiate."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from time import perf_counter

import jax
import numpy as np
from jax.experimental.sparse import BCOO
from jax.typing import ArrayLike

from jaxprec import progress
from jaxprec.errors import InputError
from jaxprec.fem import complex_valued, spacetime
from jaxprec.fem.discretisation import Discretisation, require_memory
from jaxprec.fem.form import Form, WeakForm
from jaxprec.fem.geometry import Geometry, Map
from jaxprec.fem.integral import Integral
from jaxprec.fem.integrand import Jet
from jaxprec.fem.interpolant import Interpolant
from jaxprec.fem.space import Field, MovedMesh, Selections, Space, cell_unknowns, isoparametric
from jaxprec.mesh import Mesh, SpaceTimeMesh, Where
from jaxprec.system import (
    Args,
    At,
    DofMap,
    System,
    as_fields,
    checked_args,
    example_of,
    linearised,
)
from jaxprec.system.complex_valued import ComplexSystem, recast
from jaxprec.system.field import Lacking, Values


def system(
    mesh: Mesh,
    fields: Field | Sequence[Field],
    form: WeakForm,
    *,
    on: Mapping[Where, WeakForm] | None = None,
    quadrature: int | None = None,
    args: Args | None = None,
    geometry: Map | None = None,
) -> System:
    """Discretise the problem whose weak residual is the integral of `form`, in float64.

    If a form or a given value is complex, so are all the fields. The forms must then be linear.

    Args:
        mesh: the domain.
        fields: one `Field`, or a list, in which case the forms get tuples of functions.
        form: `(u, v, at)` to the integrand at one point, linear in the test function v. Both have `val`,
            `grad`, `hess` and `laplacian`, and u has the time derivatives `dt` and `dtt`; `at.x` is the
            point, `at.t` the time.
        on: further integrands over boundaries (Neumann and Robin terms, with `at.normal`) or regions,
            and terms at named points (loads and springs), which are evaluated there.
        quadrature: the polynomial degree that is integrated exactly. By default 2 k + 1 for degree k.
        args: what `at.args[name]` reads: numbers, arrays, `PerCell`s, `PerNode`s and pytrees of them,
            functions of the point, ranges and unknowns.
        geometry: `(x, args)` to where the mesh's point x, (d,), lies. `at.x` is then the moved point.
            Predicates, pins and periodic sides refer to the mesh as it is given.
    """
    started, args = perf_counter(), checked_args(args)

    def assembled(mesh: Mesh, are_parts: bool) -> System:
        selections: Selections = {}
        discretisation, dofs = _discretise(
            mesh, fields, form, on, quadrature, example_of(args), are_parts, selections
        )
        for integral in discretisation.integrals:
            integral.form.check_linear_in_test(integral.cells.origin)
            if are_parts:
                integral.form.check_linear_in_complex(integral.cells.origin)
        if isinstance(mesh, SpaceTimeMesh):
            centre = mesh.geometry[len(mesh.cells) // 2].mean(axis=0)
            spacetime.refuse_waves(discretisation.forms[0], centre, "final" in (on or {}))
        elements = tuple((f.element or f.degree, f.size) for f in discretisation.forms[0].fields)
        return System.assemble(discretisation, dofs, Interpolant(mesh, elements, selections), args, started)

    with jax.enable_x64(True), progress.assembling():
        shape = None if geometry is None else Geometry.of(_checked(mesh), geometry, args)
        mesh = shape.moved_mesh(args) if shape else mesh
        shape = shape if args else None  # which could not move it again
        try:
            return replace(assembled(mesh, False), geometry=shape)
        except Lacking as lack:
            if lack.what != "complex":
                raise
        return recast(ComplexSystem, replace(assembled(mesh, True), geometry=shape))


def assemble(
    mesh: Mesh,
    fields: Field | Sequence[Field],
    form: WeakForm,
    *,
    on: Mapping[Where, WeakForm] | None = None,
    quadrature: int | None = None,
    state: ArrayLike | None = None,
) -> tuple[BCOO, jax.Array]:
    """A and b of `system(...)`, in the caller's precision and under any of JAX's transformations.

    They are differentiable in whatever the forms and the boundary values close over. A nonlinear form needs
    the `state`, (N,), to linearise at: A⁻¹b is then the next iterate of Newton's method.
    """
    return linearised(_discretise(mesh, fields, form, on, quadrature, {})[0], state)


def _discretise(
    mesh: Mesh,
    given: Field | Sequence[Field],
    main: WeakForm,
    on: Mapping[Where, WeakForm] | None,
    degree: int | None,
    example: Values,
    are_parts: bool = False,
    selections: Selections | None = None,
) -> tuple[Discretisation, DofMap]:
    mesh, fields = _checked(mesh), as_fields(given, Field)
    if isinstance(mesh, SpaceTimeMesh):
        fields = tuple(map(spacetime.field, fields))
    stated = fields[0] if isinstance(given, Field) else fields
    if are_parts:
        fields = tuple(map(complex_valued.field, fields))
    if degree is None:
        degree = 2 * max(f.degree for f in fields) + 1
    elif not isinstance(degree, int) or degree < 0:
        raise InputError(f"quadrature={degree!r} is no polynomial degree.")
    mesh = isoparametric(mesh, (f.degree for f in fields))
    require_memory(mesh, fields)
    spaces = [Space(mesh, f.element or f.degree, selections) for f in fields]
    numbers = cell_unknowns([f.size for f in fields], spaces)

    def integral(
        function: WeakForm, label: str, cells: object, sides: np.ndarray | None, on_facets: bool = False
    ) -> Integral:
        if not callable(function):
            raise InputError(f"{label} must be a function (u, v, at), not {function!r}.")
        if isinstance(mesh, SpaceTimeMesh):
            function = spacetime.form(function)
        if are_parts:
            function = complex_valued.form(function, stated)
        of_tuples = partial(_of_one_field, function) if isinstance(given, Field) else function
        form = Form.traced(of_tuples, fields, label, mesh.dim, on_facets, example)
        return Integral.over(form, mesh, [space.element for space in spaces], numbers, degree, cells, sides)

    integrals = [integral(main, "The weak form", slice(None), None)]
    for where, function in (on or {}).items():
        label = f"The term on {where!r}"
        if (cells := mesh.region(where)) is not None:
            integrals.append(integral(function, label, cells, None))
        elif (vertices := mesh.vertices(where)) is not None:
            integrals.append(integral(function, label, *vertices))
        else:
            integrals.append(integral(function, label, *mesh.facets(where), on_facets=True))
    return Discretisation.of(integrals, fields, spaces, example), replace(
        DofMap.of(fields, [space.points for space in spaces]), are_parts=are_parts
    )


def _of_one_field(form: WeakForm, u: tuple[Jet], v: tuple[Jet], at: At) -> object:
    return form(u[0], v[0], at)


def _checked(mesh: Mesh) -> Mesh:
    if not isinstance(mesh, Mesh):
        raise InputError(f"Finite elements need a Mesh, not {mesh!r}. See Mesh.read, .box and .from_grid.")
    if not isinstance(mesh, MovedMesh):
        mesh.require_sound()
    return mesh
