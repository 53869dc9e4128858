"""The terms that a system's forms give a PINN, by forward-mode derivatives.

A weak form is g₀·v + Σ gᵢ·∂ᵢv. By parts, its equation is g₀ − Σ ∂ᵢgᵢ = 0 inside the domain. Where the
boundary has no other condition it is Σ gᵢnᵢ + b₀ = 0, with b₀·v the form's terms there.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product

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
from jaxprec.system.data import args_at, read_args
from jaxprec.system.field import Values
from jaxprec.typing import Numbers, PyTree


def terms_of(system: System, domain: Domain, start: float | None) -> list[Term]:
    """All of a system's, on the points at which each applies. `start` is the first time of a march."""
    discretisation = system.discretisation
    given, is_given = conditions.dirichlet(system, domain)
    repeated, is_repeated = conditions.periodic(system, domain, _orders(system))
    if isinstance(discretisation, fem.Discretisation):
        own = _of_weak_forms(discretisation, domain, ~(is_given | is_repeated))
    else:
        own = _of_grid(system, domain)
    terms = [*own, *given, *repeated, *([] if start is None else conditions.initial(system, domain, start))]
    used = (term.at(np.flatnonzero(term.points.factors.any(axis=1))) for term in terms)
    return [term for term in used if len(term)]


def _orders(system: System) -> list[int]:
    """The order in space of the equations, in each field."""
    fields = range(len(system.dofs.fields))
    if not isinstance(system.discretisation, fdm.Discretisation):
        return [2 for _ in fields]
    terms = system.discretisation.forms[0].terms
    return [max([1, *(sum(orders) for own, orders, _ in terms if own == k)]) for k in fields]


def _of_grid(system: System, domain: Domain) -> list[Term]:
    """Its conditions hold at the nodes at which the grid has them."""
    assert isinstance(system.discretisation, fdm.Discretisation)
    main, *others = system.discretisation.equations
    residual = partial(_on_grid, conditions.components(system))
    inside = Points(domain.inner, np.ones((len(domain.inner), system.dofs.outputs)))
    terms = [Term("equation", partial(residual, main.form), inside)]
    for part in others:
        points = Points(part.points, part.rows < system.size, part.normals)
        terms.append(Term("flux", partial(residual, part.form), points))
    return terms


def _on_grid(fields: list[slice], form: GridForm, u: Function, args: Values, point: Points) -> jax.Array:
    z = [jet(u, [(*orders, n)[: len(point.x)]], point.x)[0, fields[k]] for k, orders, n in form.terms]
    return form.at_node(jnp.hstack(z), At(*space_and_time(point.x, form.dim), point.data), args)


def _of_weak_forms(discretisation: fem.Discretisation, domain: Domain, is_free: np.ndarray) -> list[Term]:
    """`is_free` says which components have no other condition at each outer point."""
    dim = domain.mesh.dim
    # A strong form's terms between cells are jumps of the gradient, which a network does not have.
    integrals = [own for own in discretisation.integrals if not (own.between and discretisation.is_strong)]
    integrals = [own for own in integrals if own.entries]
    for integral in integrals:
        _require_pointwise(integral, domain)
    in_cells = [own for own in integrals if own.dim == dim]
    on_facets = [own for own in integrals if own.dim < dim]

    def is_within(cells: np.ndarray) -> list[np.ndarray]:
        return [np.isin(cells, own.cells.number) for own in in_cells]

    forms = [own.form for own in in_cells]
    inside = Points(domain.inner, np.ones((len(domain.inner), is_free.shape[1])), is_within(domain.cells))
    is_on = [np.isin(domain.facets, domain.numbers(own.cells.number, own.cells.side)) for own in on_facets]
    owners = domain.facets // len(domain.mesh.reference_cell.facets)
    outside = Points(domain.outer, is_free, (domain.normals, is_within(owners) + is_on))
    natural = partial(_natural, forms + [own.form for own in on_facets])
    return [Term("equation", partial(_strong, forms), inside), Term("flux", natural, outside)]


def _require_pointwise(integral: Integral, domain: Domain) -> None:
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


def _strong(forms: Sequence[Form], u: Function, args: Values, point: Points) -> jax.Array:
    def flux(axis: int, x: jax.Array) -> jax.Array:
        """g₀ for the axis -1."""
        fluxes = (_flux(form, u, args, x, None) for form in forms)
        return _sum([g if axis < 0 else gs[:, axis] for g, gs in fluxes], point.data)

    directions = np.eye(len(point.x))[: len(forms[0].integrand.at.x)]
    slopes = (jax.jvp(partial(flux, axis), (point.x,), (e,))[1] for axis, e in enumerate(directions))
    return flux(-1, point.x) - sum(slopes)


def _natural(forms: Sequence[Form], u: Function, args: Values, point: Points) -> jax.Array:
    normal, is_used = point.data
    fluxes = (_flux(form, u, args, point.x, normal if form.on_facets else None) for form in forms)
    return _sum(
        [g if form.on_facets else gs @ normal for form, (g, gs) in zip(forms, fluxes, strict=True)], is_used
    )


def _sum(parts: list[jax.Array], is_used: list[jax.Array]) -> jax.Array:
    return jnp.asarray(sum(jnp.where(used, part, 0) for used, part in zip(is_used, parts, strict=True)))


def _flux(
    form: Form, u: Function, args: Values, point: jax.Array, normal: jax.Array | None
) -> tuple[jax.Array, jax.Array]:
    """g₀ (components,) and the gᵢ (components, d)."""
    function, integrand = form.frozen, form.integrand
    dim = len(integrand.at.x)
    x, t = space_and_time(point, dim)
    at = replace(
        integrand.at, x=x, t=t, _normal=normal, _args=args_at(read_args(args, integrand.reads.args), x)
    )
    ends = np.cumsum([0, *(field.size for field in form.fields)])

    def field(k: int, y: jax.Array) -> jax.Array:
        return u(y)[ends[k] : ends[k + 1]]

    jets = [
        _jet(partial(field, k), point, like, reads)
        for k, (like, reads) in enumerate(zip(function.example[0], function.reads[0], strict=True))
    ]
    tests = jax.grad(function, argnums=1)(jets, jax.tree.map(np.zeros_like, function.example[1]), at)
    return jnp.hstack([v.val.ravel() for v in tests]), jnp.vstack([v.grad.reshape(-1, dim) for v in tests])


def _jet(u: Function, point: jax.Array, like: Jet, reads: Jet) -> Jet:
    """A field's, with only the derivatives that a form `reads`."""
    dim = like.grad.shape[-1]

    def derivatives(ones: np.ndarray, order: tuple[int, int], is_read: bool) -> Numbers:
        if not is_read:
            return ones
        in_space, in_time = order
        axes = product(range(dim), repeat=in_space)
        orders = [(*map(own.count, range(dim)), in_time)[: len(point)] for own in axes]
        return jet(u, orders, point).T.reshape(ones.shape)

    orders: PyTree = {"val": (0, 0), "grad": (1, 0), "rates": ((0, 1), (0, 2)), "rate_grad": (1, 1)}
    orders |= {"second": None if like.second is None else (2, 0), "previous": ((0, 0), (1, 0))}
    return jax.tree.map(derivatives, like, replace(like, **orders), reads)
