"""An equation in its strong form, on a mesh.

The residual is tested inside each cell. Second derivatives of continuous elements also have a part that sits
on the facets, the jump of the gradient, and the equation's own derivative in them says what that part adds.
For −∇·(k∇u) this gives the usual weak form again. A flux condition adds the same term for the amount by
which the normal derivative misses it.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from dataclasses import fields as attributes
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec import system
from jaxprec.errors import InputError
from jaxprec.fem.assembly import built
from jaxprec.fem.discretisation import Discretisation
from jaxprec.fem.field import Field
from jaxprec.fem.geometry import Map
from jaxprec.fem.integrand import Jet
from jaxprec.fem.interpolant import Interpolant
from jaxprec.fem.space import Space
from jaxprec.fem.statement import Statement
from jaxprec.frozen import Frozen
from jaxprec.mesh import Mesh, SpaceTimeMesh, Where, topology
from jaxprec.system import Args, At, System, as_fields
from jaxprec.system.field import STAYS_REAL, Lacking

StrongForm = Callable[[Any, At], Any]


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
        quadrature: as for `fem.system`, and
        args: likewise, and
        geometry: likewise.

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

    def stated(degrees: Sequence[int]) -> System:
        own = list(map(_on_elements, given, degrees))
        equation = _Equation(form, own, isinstance(fields, system.Field), "The equation", is_partial=False)
        conditions = {
            where: replace(equation, function=function, label=f"The condition on {where!r}", is_partial=True)
            for where, function in (on or {}).items()
        }
        held: dict[Where, np.ndarray] = {}
        terms = {where: partial(_flux, equation, conditions[where], where, held) for where in conditions}
        statement = Statement(own, equation.tested, terms, equation.between, quadrature, is_strong=True)
        result = built(mesh, statement, args, geometry)
        _check_conditions(result, held)
        return result

    result = stated([2] * len(given))
    degrees = [1 + is_second for is_second in _are_second_order(result)]
    is_mixed = len(set(degrees)) > 1 and not all(isinstance(field, Field) for field in given)
    return stated(degrees) if is_mixed else result


@dataclass(frozen=True)
class _Equation:
    """A user's equation, or with `is_partial` a condition, which need not be for every component."""

    function: StrongForm
    fields: Sequence[Field]
    is_single: bool
    label: str
    is_partial: bool

    def __call__(self, u: Sequence[Jet], at: At) -> jax.Array:
        """The residuals of all the components, with zeros for those that are not stated."""
        return self.evaluated(u, at)[0]

    def evaluated(self, u: Sequence[Jet], at: At) -> tuple[jax.Array, np.ndarray]:
        """The residuals, and whether each is stated."""
        if not callable(self.function):
            raise InputError(
                f"{self.label} must be one function (u, at), not {self.function!r}. Two conditions on a side "
                "belong to an equation of fourth order, which a mesh takes as two of second order."
            )
        results = [self.function(u[0], at)] if self.is_single else self.function(tuple(u), at)
        if not isinstance(results, tuple | list) or len(results) != len(u):
            raise InputError(f"{self.label} must return a tuple of {len(u)} residuals, one for each field.")
        residuals, stated = zip(*map(self._checked, self.fields, results), strict=True)
        if any(map(jnp.iscomplexobj, residuals)) and not jnp.iscomplexobj(u[0].val):
            raise Lacking("complex", f"{self.label} is complex. {STAYS_REAL}")
        return jnp.concatenate(residuals), np.concatenate(stated)

    def tested(self, u: Sequence[Jet], v: Sequence[Jet], at: At) -> jax.Array:
        return self(u, at) @ _values(v)

    def across(self, u: Sequence[Jet], at: At, gradients: Sequence[jax.Array]) -> jax.Array:
        """What the equation makes of second derivatives that are the `gradients` times the normal."""

        def residuals(hessians: list[jax.Array]) -> jax.Array:
            return self([replace(jet, second=hess) for jet, hess in zip(u, hessians, strict=True)], at)

        hessians = [jet.hess for jet in u]
        products = [gradient[..., None] * at.normal for gradient in gradients]
        changes = [(own + own.mT) / 2 for own in products]
        return jax.jvp(residuals, (hessians,), (changes,))[1]

    def between(self, u: Any, v: Any, at: At) -> jax.Array:
        """Each side has its own coefficients, so where those jump it is the flux that stays continuous."""
        means = [jax.tree.map(lambda plus, minus: (plus + minus) / 2, own.plus, own.minus) for own in u]
        leaving = self.across(means, at.plus, [own.plus.grad for own in u])
        entering = self.across(means, at.minus, [own.minus.grad for own in u])
        return (entering - leaving) @ _values([own.plus for own in v])

    def _checked(self, field: Field, result: Any) -> tuple[jax.Array, np.ndarray]:
        is_listed = isinstance(result, tuple | list) and field.shape == (len(result),)
        stated = np.array([part is not None for part in (result if is_listed else [result] * field.size)])
        if not (stated.all() or self.is_partial):
            raise InputError(f"{self.label} returned None for field {field.name!r}, which needs a residual.")
        if is_listed:
            result = [0.0 if part is None else part for part in result]
        array = jnp.zeros(field.shape) if result is None else jnp.asarray(result)
        if array.shape != field.shape and not array.size == field.size == 1:
            raise InputError(
                f"{self.label} must return a residual of shape {field.shape} for field {field.name!r}, but "
                f"it returned one of shape {array.shape}."
            )
        return 1.0 * array.ravel(), stated


def _flux(
    equation: _Equation,
    condition: _Equation,
    where: Where,
    held: dict[Where, np.ndarray],
    u: Sequence[Jet],
    v: Sequence[Jet],
    at: At,
) -> jax.Array:
    """The term of a condition. It notes in `held` which components that is for."""
    residuals, held[where] = condition.evaluated(u, at)
    stated = np.flatnonzero(held[where])
    ends = np.cumsum([jet.val.size for jet in u])[:-1]
    unit = at.normal / (at.normal @ at.normal)

    def gradients(slopes: jax.Array) -> list[jax.Array]:
        parts = jnp.split(jnp.zeros(len(residuals), slopes.dtype).at[stated].set(slopes), ends)
        return [part.reshape(jet.val.shape)[..., None] * unit for part, jet in zip(parts, u, strict=True)]

    def steeper(slopes: jax.Array) -> jax.Array:
        jets = [replace(jet, grad=jet.grad + more) for jet, more in zip(u, gradients(slopes), strict=True)]
        return condition(jets, at)[stated]

    zeros = jnp.zeros(len(stated), u[0].val.dtype)
    if not Frozen(steeper, zeros).reads[0]:
        raise InputError(
            f"{condition.label} does not involve the normal derivative. Give a value as dirichlet=."
        )
    matrix = jax.jacfwd(steeper, holomorphic=jnp.iscomplexobj(zeros))(zeros)
    excess = (
        residuals[stated] / matrix[0] if len(stated) == 1 else jnp.linalg.solve(matrix, residuals[stated])
    )
    return -equation.across(u, at, gradients(excess)) @ _values(v)


def _values(jets: Sequence[Jet]) -> jax.Array:
    return jnp.concatenate([jet.val.ravel() for jet in jets])


def _on_elements(field: system.Field, degree: int) -> Field:
    if not isinstance(field, Field):
        return Field(**{own.name: getattr(field, own.name) for own in attributes(field)}, degree=degree)
    if field.support.sharing == "none" or field.on is not None:
        raise InputError(
            f"Field {field.name!r} is discontinuous or lives in one region, and a strong form does not say "
            "what joins it across facets. State a weak form, with fem.system."
        )
    return field


def _are_second_order(result: System) -> list[bool]:
    assert isinstance(result.discretisation, Discretisation)
    return [bool(jet.second) for jet in result.discretisation.forms[0].frozen.reads[0]]


def _check_conditions(result: System, held: dict[Where, np.ndarray]) -> None:
    """A field with second derivatives needs a condition all round, and only such a one takes a flux."""
    interpolant, discretisation = result.interpolant, result.discretisation
    assert isinstance(interpolant, Interpolant) and isinstance(discretisation, Discretisation)
    mesh, dofs, constraints = interpolant.mesh, result.dofs, discretisation.constraints
    has_condition = constraints.row_of != np.arange(len(dofs))
    has_condition[constraints.originals] = True
    outer = topology.outer_facets(mesh.reference_cell, mesh.cells)
    if isinstance(mesh, SpaceTimeMesh):
        outer = outer[np.ptp(mesh.points[outer, -1], axis=1) > 0]
    outline = replace(mesh, boundaries={"outline": outer}).with_faults(())
    fields = zip(discretisation.forms[0].fields, interpolant.spaces, _are_second_order(result), strict=True)
    for k, (field, (space, size), is_second) in enumerate(fields):
        unknowns = np.flatnonzero(dofs.field_of_unknown == k).reshape(-1, size)
        for where, stated in held.items():
            own = stated.repeat(1 + dofs.are_parts)[dofs.field_of_component == k]
            if own.any() and not is_second:
                raise InputError(
                    f"The condition on {where!r} is for field {field.name!r}, which has no second derivative "
                    "in the equation. Return None in its place, or give a value as its dirichlet=."
                )
            has_condition[unknowns[space.nodes(where)][:, own]] = True
        on_boundary = unknowns[Space(outline, space.element).nodes("outline")] if is_second else unknowns[:0]
        if not has_condition[on_boundary].all():
            lacking = dofs.points[on_boundary[~has_condition[on_boundary]][0]].tolist()
            raise InputError(
                f"Field {field.name!r} has second derivatives, and no boundary condition at {lacking}. Give "
                "a dirichlet= value there, or a flux: on={part: lambda u, at: u.grad @ at.normal}."
            )
