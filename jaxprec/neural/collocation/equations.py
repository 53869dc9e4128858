"""The terms that a system's forms give a PINN, by forward-mode derivatives.

A weak form is g₀·v + Σ gᵢ·∂ᵢv. By parts, its equation is g₀ − Σ ∂ᵢgᵢ = 0 inside the domain. Where the
boundary has no other condition it is Σ gᵢnᵢ + b₀ = 0, with b₀·v the form's terms there.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec import fdm, fem
from jaxprec.errors import InputError
from jaxprec.fdm.form import Form as GridForm
from jaxprec.fem.form import Form
from jaxprec.fem.integral import Integral
from jaxprec.fem.integrand import Jet
from jaxprec.neural.collocation import conditions
from jaxprec.neural.collocation.conditions import space_and_time
from jaxprec.neural.collocation.domain import Domain
from jaxprec.neural.collocation.term import Function, Points, Term
from jaxprec.neural.objectives.jets import jet
from jaxprec.system import At, System
from jaxprec.system.at import Values
from jaxprec.system.point_args import args_at, read_args
from jaxprec.typing import Numbers, PyTree


def terms_of(system: System, domain: Domain, start: float | None) -> list[Term]:
    """All of a system's terms, each on the points at which it applies. `start` is a march's first time."""
    discretisation = system.discretisation
    dirichlet, is_dirichlet = conditions.dirichlet(system, domain)
    periodic, is_periodic = conditions.periodic(system, domain, _orders(system))
    if isinstance(discretisation, fem.Discretisation):
        equations = _of_weak_forms(discretisation, domain, ~(is_dirichlet | is_periodic))
    else:
        equations = _of_grid(system, domain)
    terms = [*equations, *dirichlet, *periodic]
    if start is not None:
        terms += conditions.initial(system, domain, start)
    used = (term.at(np.flatnonzero(term.points.factors.any(axis=1))) for term in terms)
    return [term for term in used if len(term)]


def _orders(system: System) -> list[int]:
    """The order in space of the equations, in each field."""
    count = len(system.dofs.fields)
    if not isinstance(system.discretisation, fdm.Discretisation):
        return [2] * count
    highest = [1] * count
    for field, orders, _ in system.discretisation.forms[0].terms:
        highest[field] = max(highest[field], sum(orders))
    return highest


def _of_grid(system: System, domain: Domain) -> list[Term]:
    """The terms of a finite-difference system. Its boundary equations hold at the grid's own nodes."""
    assert isinstance(system.discretisation, fdm.Discretisation)
    main, *others = system.discretisation.equations
    residual = partial(_grid_residual, conditions.components(system))
    inside = Points(domain.inner, np.ones((len(domain.inner), system.dofs.outputs)))
    terms = [Term("equation", partial(residual, main.form), inside)]
    for part in others:
        points = Points(part.points, part.rows < system.size, part.normals)
        terms.append(Term("flux", partial(residual, part.form), points))
    return terms


def _grid_residual(
    outputs: list[slice], form: GridForm, u: Function, args: Values, point: Points
) -> jax.Array:
    """A finite-difference form on the exact derivatives of u. `outputs` has a slice for each field."""
    derivatives = []
    for field, in_space, in_time in form.terms:
        orders = (*in_space, in_time)[: len(point.x)]
        derivatives.append(jet(u, [orders], point.x)[0, outputs[field]])
    return form.at_node(jnp.hstack(derivatives), At(*space_and_time(point.x, form.dim), point.data), args)


def _of_weak_forms(discretisation: fem.Discretisation, domain: Domain, is_free: np.ndarray) -> list[Term]:
    """The terms of a finite-element system: its equation, and its natural boundary condition.

    `is_free` says which components have no other condition at each outer point. The points' data say which
    of the forms apply there.
    """
    dim = domain.mesh.dim
    # A strong form's terms between cells are jumps of the gradient, which a network does not have.
    integrals = [part for part in discretisation.integrals if not (part.between and discretisation.is_strong)]
    integrals = [part for part in integrals if part.entries]
    for integral in integrals:
        _require_pointwise(integral, domain)
    in_cells = [part for part in integrals if part.dim == dim]
    on_facets = [part for part in integrals if part.dim < dim]

    def is_within(cells: np.ndarray) -> list[np.ndarray]:
        return [np.isin(cells, part.cells.number) for part in in_cells]

    inside = Points(domain.inner, np.ones((len(domain.inner), is_free.shape[1])), is_within(domain.cells))
    strong = partial(_strong_residual, [part.form for part in in_cells])

    is_on = [np.isin(domain.facets, domain.numbers(part.cells.number, part.cells.side)) for part in on_facets]
    outside = Points(domain.outer, is_free, (domain.normals, is_within(domain.outer_cells) + is_on))
    natural = partial(_natural_residual, [part.form for part in in_cells + on_facets])
    return [Term("equation", strong, inside), Term("flux", natural, outside)]


def _require_pointwise(integral: Integral, domain: Domain) -> None:
    """Refuse an integral that has no equation at a point to stand for it."""
    form, cells = integral.form, integral.cells
    tests = form.frozen.reads[1]
    is_on_boundary = form.on_facets and not integral.between
    is_outer = is_on_boundary and np.isin(domain.numbers(cells.number, cells.side), domain.facets).all()
    if integral.dim < domain.mesh.dim and not is_outer:
        reason = "lies on points or on inner facets, where a smooth network has no kink to balance it"
    elif form.reads_size or form.integrand.at.has_metric:
        reason = "reads the size of a cell, which belongs to the discretisation and not to the PDE"
    elif any(test.second or (is_on_boundary and test.grad) for test in tests):
        reason = "has derivatives of the test function that are not integrated by parts once"
    else:
        return
    raise InputError(f"{form.label} {reason}. So collocation cannot take it.")


def _strong_residual(forms: Sequence[Form], u: Function, args: Values, point: Points) -> jax.Array:
    """g₀ − Σ ∂ᵢgᵢ, of the forms that apply at the point."""

    def source(x: jax.Array) -> jax.Array:
        return _sum([_coefficients(form, u, args, x).source for form in forms], point.data)

    def flux(axis: int, x: jax.Array) -> jax.Array:
        return _sum([_coefficients(form, u, args, x).flux[:, axis] for form in forms], point.data)

    def derivative_of_flux(axis: int) -> jax.Array:
        direction = np.eye(len(point.x))[axis]
        return jax.jvp(partial(flux, axis), (point.x,), (direction,))[1]

    dim = len(forms[0].integrand.at.x)
    return source(point.x) - sum(map(derivative_of_flux, range(dim)))


def _natural_residual(forms: Sequence[Form], u: Function, args: Values, point: Points) -> jax.Array:
    """Σ gᵢnᵢ + b₀, of the forms that apply at the point."""
    normal, is_used = point.data
    parts = []
    for form in forms:
        if form.on_facets:
            parts.append(_coefficients(form, u, args, point.x, normal).source)
        else:
            parts.append(_coefficients(form, u, args, point.x).flux @ normal)
    return _sum(parts, is_used)


def _sum(parts: list[jax.Array], is_used: list[jax.Array]) -> jax.Array:
    return jnp.asarray(sum(jnp.where(used, part, 0) for used, part in zip(is_used, parts, strict=True)))


class _Coefficients(NamedTuple):
    """What multiplies the test function in a form, at one point."""

    source: jax.Array  # g₀, (components,), the coefficient of its value
    flux: jax.Array  # the gᵢ, (components, d), those of its gradient


def _coefficients(
    form: Form, u: Function, args: Values, point: jax.Array, normal: jax.Array | None = None
) -> _Coefficients:
    """A form is linear in the test functions, so its gradient in them is their coefficients."""
    function, integrand = form.frozen, form.integrand
    dim = len(integrand.at.x)
    x, t = space_and_time(point, dim)
    args = args_at(read_args(args, integrand.reads.args), x)
    at = replace(integrand.at, x=x, t=t, _normal=normal, _args=args)
    ends = np.cumsum([0, *(field.size for field in form.fields)])

    def field(k: int, y: jax.Array) -> jax.Array:
        return u(y)[ends[k] : ends[k + 1]]

    jets = [
        _jet(partial(field, k), point, example, reads)
        for k, (example, reads) in enumerate(zip(function.example[0], function.reads[0], strict=True))
    ]
    tests = jax.grad(function, argnums=1)(jets, jax.tree.map(np.zeros_like, function.example[1]), at)
    return _Coefficients(
        source=jnp.hstack([v.val.ravel() for v in tests]),
        flux=jnp.vstack([v.grad.reshape(-1, dim) for v in tests]),
    )


def _jet(u: Function, point: jax.Array, example: Jet, reads: Jet) -> Jet:
    """A field's jet, in the shapes of `example`. Only the derivatives that a form `reads` are computed."""
    dim = example.grad.shape[-1]

    def derivatives(placeholder: np.ndarray, order: tuple[int, int], is_read: bool) -> Numbers:
        if not is_read:
            return placeholder
        in_space, in_time = order
        orders = []
        for axes in product(range(dim), repeat=in_space):
            by_axis = [axes.count(axis) for axis in range(dim)]
            orders.append((*by_axis, in_time)[: len(point)])
        return jet(u, orders, point).T.reshape(placeholder.shape)

    orders_in_space_and_time: PyTree = {
        "val": (0, 0),
        "grad": (1, 0),
        "rates": ((0, 1), (0, 2)),
        "second": None if example.second is None else (2, 0),
        "rate_grad": (1, 1),
        "previous": ((0, 0), (1, 0)),
    }
    return jax.tree.map(derivatives, example, replace(example, **orders_in_space_and_time), reads)
