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
from jaxprec.system.field import Values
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
    return linearised(_discretise(grid, fields, form, on, accuracy, {})[1], state)


def halved(coarse: System) -> System:
    """The same problem with a node between each two. A steady one must be `linearised` before it is used."""
    given, interpolant = coarse.discretisation, coarse.interpolant
    assert isinstance(given, Discretisation) and isinstance(interpolant, Interpolant)
    axes = interpolant.grid.axes
    grid = Grid(*(np.insert(x, range(1, len(x)), (x[:-1] + x[1:]) / 2) for x in axes))
    equation = given.forms[0]
    fields = given.constraints.as_given(equation.fields)
    layout = Layout(grid, tuple(fields), equation.example)
    fine = _on_grid(layout, equation, given.conditions, interpolant.accuracy)
    return coarse.restated(fine, [grid.points] * len(fields), replace(interpolant, grid=grid))


def _discretise(
    grid: Grid,
    given: Field | Sequence[Field],
    main: StrongForm,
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

    def forms(functions: StrongForm | Sequence[StrongForm], label: str) -> list[Form]:
        listed = functions if isinstance(functions, Sequence) else [functions]
        return [Form(function, layout.fields, several, grid.dim, True, label, example) for function in listed]

    several = not isinstance(given, Field)
    equation = Form(main, layout.fields, several, grid.dim, False, "The equation", example)
    conditions = [(where, forms(stated, f"A condition on {where!r}")) for where, stated in (on or {}).items()]
    return layout, _on_grid(layout, equation, conditions, accuracy)


def _refuse_unused(discretisation: Discretisation, dofs: DofMap) -> None:
    unused = np.setdiff1d(np.arange(len(dofs)), discretisation.constraints.indices[:, 1])
    if len(unused) and len(dofs.fields) > 1:
        raise InputError(
            f"No equation involves {dofs.describe(unused[0])}. That befalls a flow's pressure on a grid: "
            "give the same form to fem.strong, on Mesh.from_grid(grid), or use fem.navier_stokes."
        )


def _on_grid(
    layout: Layout, equation: Form, conditions: Sequence[tuple[Where, Sequence[Form]]], accuracy: int
) -> Discretisation:
    grid, example = layout.grid, layout.example
    require_memory(equation, grid, accuracy)
    equations = [Equations.of(part, layout, accuracy) for part in place(layout, equation, conditions)]
    constraints = Constraints.build(
        layout.fields, [grid] * len(layout.fields), partial(couplings, equations), example
    )
    return Discretisation(equations, constraints, tuple((where, tuple(forms)) for where, forms in conditions))
