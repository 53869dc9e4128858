"""From a grid, fields and equations to a System, or to a matrix that JAX can differentiate."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from time import perf_counter

import jax
import numpy as np
from jax.experimental.sparse import BCOO
from jax.typing import ArrayLike

from jaxprec import progress
from jaxprec.errors import InputError
from jaxprec.fdm.discretisation import Discretisation, require_memory
from jaxprec.fdm.equations import Equations, couplings
from jaxprec.fdm.form import Form, StrongForm
from jaxprec.fdm.interpolant import Interpolant
from jaxprec.fdm.layout import Layout
from jaxprec.fdm.placement import place
from jaxprec.mesh import Grid, Where
from jaxprec.system import (
    Args,
    Constraints,
    DofMap,
    Field,
    System,
    as_fields,
    checked_args,
    example_of,
    linearised,
)
from jaxprec.system.at import Values
from jaxprec.system.regions import with_data_as_args

Conditions = Mapping[Where, StrongForm | Sequence[StrongForm]]


def system(
    grid: Grid,
    fields: Field | Sequence[Field],
    form: StrongForm,
    *,
    on: Conditions | None = None,
    accuracy: int = 2,
    args: Args | None = None,
) -> System:
    """Discretise the equation `form(u, at) = 0`, in float64.

    Args:
        grid: the domain.
        fields: one `Field`, or a list, in which case the forms get a tuple and return one.
        form: `(u, at)` to the residual at one node, in the field's shape. u has `val`, `grad`, `laplacian`,
            `d(*axes)` and the time derivatives `dt` and `dtt`; `at.x` is the node, `at.t` the time.
        on: for parts of the boundary, the residual of a condition (with `at.normal`), or a list of two. They
            replace the equation there. None in place of a field or a component states no condition for it.
        accuracy: the even order at which the stencils' error falls with the spacing.
        args: what `at.args[name]` reads: numbers, arrays, `PerNode`s and pytrees of them, functions of the
            point, ranges and unknowns.
    """
    started = perf_counter()
    restated, data = with_data_as_args(as_fields(fields, Field))
    fields = restated[0] if isinstance(fields, Field) else restated
    args = checked_args(args) | checked_args(data)
    with jax.enable_x64(True), progress.assembling():
        layout, discretisation = _discretise(grid, fields, form, on, accuracy, example_of(args))
        dofs = DofMap.of(layout.fields, [grid.points] * len(layout.fields))
        _refuse_unused(discretisation, dofs)
        return System.assemble(discretisation, dofs, Interpolant(grid, layout.sizes, accuracy), args, started)


def assemble(
    grid: Grid,
    fields: Field | Sequence[Field],
    form: StrongForm,
    *,
    on: Conditions | None = None,
    accuracy: int = 2,
    state: ArrayLike | None = None,
) -> tuple[BCOO, jax.Array]:
    """A and b of `system(...)`, in the caller's precision and under any of JAX's transformations.

    They are differentiable in whatever the forms and the boundary values close over. A nonlinear form needs
    the `state`, (N,), to linearise at: A⁻¹b is then the next iterate of Newton's method.
    """
    _, discretisation = _discretise(grid, fields, form, on, accuracy, {})
    return linearised(discretisation, state)


def halved(coarse: System) -> System:
    """The system on a grid of half the spacing. A steady result must be `linearised` before it is used."""
    given, interpolant = coarse.discretisation, coarse.interpolant
    assert isinstance(given, Discretisation) and isinstance(interpolant, Interpolant)
    axes = interpolant.grid.axes
    grid = Grid(*(np.insert(x, range(1, len(x)), (x[:-1] + x[1:]) / 2) for x in axes))
    equation = given.forms[0]
    fields = given.constraints.frozen_fields(equation.fields)
    layout = Layout(grid, tuple(fields), equation.example)
    fine = _on_grid(layout, equation, given.conditions, interpolant.accuracy)
    return coarse.restated(fine, [grid.points] * len(fields), replace(interpolant, grid=grid))


def _discretise(
    grid: Grid,
    given: Field | Sequence[Field],
    form: StrongForm,
    on: Conditions | None,
    accuracy: int,
    example: Values,
) -> tuple[Layout, Discretisation]:
    if not isinstance(grid, Grid):
        raise InputError(f"Finite differences need a Grid, not {grid!r}. See Grid and Grid.box.")
    if not isinstance(accuracy, Integral) or accuracy < 2 or accuracy % 2:
        raise InputError(f"accuracy={accuracy!r} must be one of 2, 4, 6, ...")
    if not isinstance(on, Mapping | None):
        raise InputError(
            f'on={on!r} must map boundaries to conditions, like {{"left": lambda u, at: u.d(0)}}.'
        )
    layout = Layout(grid, as_fields(given, Field), example)
    several = not isinstance(given, Field)
    equation = Form(
        form, layout.fields, several, grid.dim, on_boundary=False, label="The equation", example=example
    )
    conditions = []
    for where, stated in (on or {}).items():
        functions = stated if isinstance(stated, Sequence) else [stated]
        label = f"A condition on {where!r}"
        forms = [
            replace(equation, function=function, on_boundary=True, label=label) for function in functions
        ]
        conditions.append((where, forms))
    return layout, _on_grid(layout, equation, conditions, accuracy)


def _refuse_unused(discretisation: Discretisation, dofs: DofMap) -> None:
    if len(dofs.fields) == 1:
        return
    unused = np.flatnonzero(np.bincount(discretisation.constraints.indices[:, 1], minlength=len(dofs)) == 0)
    if len(unused):
        raise InputError(
            f"No equation involves {dofs.describe(unused[0])}. That befalls a flow's pressure on a grid: "
            "give the same form to fem.strong, on Mesh.from_grid(grid), or use fem.navier_stokes."
        )


def _on_grid(
    layout: Layout, equation: Form, conditions: Sequence[tuple[Where, Sequence[Form]]], accuracy: int
) -> Discretisation:
    require_memory(equation, layout.grid, accuracy)
    equations = [
        Equations.of(placement, layout, accuracy) for placement in place(layout, equation, conditions)
    ]
    spaces = [layout.grid] * len(layout.fields)
    constraints = Constraints.build(layout.fields, spaces, partial(couplings, equations), layout.example)
    return Discretisation(equations, constraints, tuple((where, tuple(forms)) for where, forms in conditions))
