"""From a mesh, fields and weak forms to a System, or to a matrix that JAX can differentiate."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from time import perf_counter
from typing import TypeVar

import jax
from jax.experimental.sparse import BCOO
from jax.typing import ArrayLike

from jaxprec import progress
from jaxprec.errors import InputError
from jaxprec.fem import linearity, spacetime
from jaxprec.fem.field import Field
from jaxprec.fem.form import WeakForm
from jaxprec.fem.geometry import Geometry, Map
from jaxprec.fem.space import MovedMesh
from jaxprec.fem.statement import BetweenForms, Statement
from jaxprec.mesh import Mesh, SpaceTimeMesh, Where
from jaxprec.system import Args, System, as_fields, checked_args, example_of, linearised, regions
from jaxprec.system.args import on_mesh
from jaxprec.system.at import regions_key
from jaxprec.system.complex_valued import ComplexSystem, recast
from jaxprec.system.missing import MissingFeature

T = TypeVar("T")


def system(
    mesh: Mesh,
    fields: Field | Sequence[Field],
    form: WeakForm,
    *,
    on: Mapping[Where, WeakForm] | None = None,
    between: BetweenForms | None = None,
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
        between: an integrand over all the facets between two cells, where u and v have `jump`, `avg`,
            `grad_jump`, `grad_avg`, `plus` and `minus`. Or one for each interface or region, by its name,
            with the key `...` for all other facets.
        quadrature: the polynomial degree that is integrated exactly. By default 2 k + 1 for degree k.
        args: what `at.args[name]` reads: numbers, arrays, `PerCell`s, `PerNode`s and pytrees of them,
            values by region, functions of the point, solutions, ranges and unknowns.
        geometry: `(x, args)` to where the mesh's point x, (d,), lies. `at.x` is then the moved point.
            Predicates, pins and periodic sides refer to the mesh as it is given.
    """
    return system_of(mesh, Statement(fields, form, on, between, quadrature), args, geometry)


def assemble(
    mesh: Mesh,
    fields: Field | Sequence[Field],
    form: WeakForm,
    *,
    on: Mapping[Where, WeakForm] | None = None,
    between: BetweenForms | None = None,
    quadrature: int | None = None,
    state: ArrayLike | None = None,
) -> tuple[BCOO, jax.Array]:
    """A and b of `system(...)`, in the caller's precision and under any of JAX's transformations.

    They are differentiable in whatever the forms and the boundary values close over. A nonlinear form needs
    the `state`, (N,), to linearise at: A⁻¹b is then the next iterate of Newton's method.
    """
    statement = Statement(fields, form, on, between, quadrature)

    def assembled(args: Args) -> tuple[BCOO, jax.Array]:
        discretisation, _, _ = statement.on_mesh(mesh, example_of(args))
        return linearised(discretisation, state, on_mesh(args, mesh))

    return _with_regions(assembled, _checked(mesh), {})


def system_of(mesh: Mesh, statement: Statement, args: Args | None, geometry: Map | None) -> System:
    """The system of a statement, for `fem.system` and `fem.strong`.

    An arg whose keys name regions is first tried as a pytree that the forms index. If they fail on that, it
    is a value by region.
    """
    started = perf_counter()
    mesh = _checked(mesh)
    fields, data = regions.with_data_as_args(as_fields(statement.fields, Field))
    statement = replace(statement, fields=fields[0] if isinstance(statement.fields, Field) else fields)

    def real_or_complex(args: Args) -> System:
        motion = None if geometry is None else Geometry.of(mesh, geometry, args)
        moved = motion.moved_mesh(args) if motion else mesh
        if not args:
            motion = None  # nothing can move the mesh again
        try:
            return replace(_assembled(moved, statement, args, started, are_parts=False), geometry=motion)
        except MissingFeature as missing:
            if missing.feature != "complex":
                raise
        parts = _assembled(moved, statement, args, started, are_parts=True)
        return recast(ComplexSystem, replace(parts, geometry=motion))

    with jax.enable_x64(True), progress.assembling():
        try:
            return _with_regions(real_or_complex, mesh, checked_args(args) | checked_args(data))
        except (TypeError, ValueError):
            values = args.values() if isinstance(args, Mapping) else ()
            if not any(regions.is_by_region(arg, mesh) for arg in values):
                raise
        return _with_regions(real_or_complex, mesh, checked_args(args, mesh) | checked_args(data))


def _assembled(mesh: Mesh, statement: Statement, args: Args, started: float, are_parts: bool) -> System:
    discretisation, dofs, interpolant = statement.on_mesh(mesh, example_of(args), are_parts)
    for integral in discretisation.integrals:
        # Each form is probed at the first vertex of each of its cells.
        points = mesh.points[mesh.cells[:, 0][integral.cells.number]] if integral.entries else mesh.points[:1]
        linearity.check_linear_in_test(integral.form, points)
        if are_parts:
            linearity.check_linear_in_complex(integral.form, points)
    if isinstance(mesh, SpaceTimeMesh):
        centre = mesh.geometry[len(mesh.cells) // 2].mean(axis=0)
        spacetime.refuse_waves(discretisation.forms[0], centre, "final" in (statement.on or {}))
    return System.assemble(discretisation, dofs, interpolant, args, started)


def _with_regions(build: Callable[[Args], T], mesh: Mesh, args: Args) -> T:
    """`build(args)`, with one more arg for each set of regions that the forms tell apart."""
    while True:
        try:
            return build(args)
        except MissingFeature as missing:
            names = missing.feature
            if not isinstance(names, tuple) or regions_key(names) in args:
                raise
            args = {**args, regions_key(names): regions.region_indices(mesh, names)}


def _checked(mesh: Mesh) -> Mesh:
    if not isinstance(mesh, Mesh):
        raise InputError(f"Finite elements need a Mesh, not {mesh!r}. See Mesh.read, .box and .from_grid.")
    if not isinstance(mesh, MovedMesh):
        mesh.require_sound()
    return mesh
