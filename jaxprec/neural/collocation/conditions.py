"""The terms that a system's fields give a PINN: Dirichlet values, periodic sides and initial values.

In a march a point's last coordinate is time. These terms have it at zero, and `Collocated` draws it.
"""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.errors import InputError
from jaxprec.frozen import Frozen
from jaxprec.neural.collocation.domain import Domain
from jaxprec.neural.collocation.term import Function, Points, Term
from jaxprec.neural.objectives.jets import jet
from jaxprec.system import Periodic, System
from jaxprec.system.args import current
from jaxprec.system.data import args_at, read_args
from jaxprec.system.field import Values
from jaxprec.system.given import Given


def dirichlet(system: System, domain: Domain) -> tuple[list[Term], np.ndarray]:
    """The terms, and which components they hold at each outer point, (m, components). Later ones win."""
    assert system.discretisation is not None
    prescribed = iter(system.discretisation.constraints.prescribed)
    terms, is_held = [], np.zeros((len(domain.outer), system.dofs.outputs), bool)
    for field, own in zip(system.evolution.fields, components(system), strict=True):
        places = [*map(domain.is_on, field.dirichlet), *np.zeros((len(field.pins), len(domain.outer)), bool)]
        for is_on, condition in reversed(list(zip(places, islice(prescribed, len(places)), strict=True))):
            on_facets = is_on[:, None] & ~np.array(condition.value.free) & ~is_held[:, own]
            is_held[:, own] |= on_facets
            x = np.r_[domain.outer, condition.points]
            factors = np.r_[on_facets, condition.unknowns < system.size]
            residual = partial(_missed_value, condition.value, own, system.dofs.dim)
            terms.append(Term("dirichlet", residual, Points(x, factors)))
    return terms, is_held


def periodic(system: System, domain: Domain, orders: list[int]) -> tuple[list[Term], np.ndarray]:
    """As `dirichlet`. A field's normal derivatives repeat too, below its order in `orders`."""
    terms, is_held = [], np.zeros((len(domain.outer), system.dofs.outputs), bool)
    for field, own, order in zip(system.evolution.fields, components(system), orders, strict=True):
        for sides in map(Periodic.of, field.periodic):
            if not sides.is_plain:
                raise InputError("Collocation takes no periodic sides that are turned or scaled.")
            first, second = map(domain.is_on, sides)
            is_held[first | second, own] = True
            shift = domain.outer[second].mean(axis=0) - domain.outer[first].mean(axis=0)
            factors = np.ones((first.sum(), order * field.size))
            points = Points(domain.outer[first], factors, domain.normals[first])
            terms.append(Term("periodic", partial(_jump, own, shift, order), points))
    return terms, is_held


def initial(system: System, domain: Domain, time: float) -> Iterator[Term]:
    """For each field its values, and for u_tt their rates too."""
    evolution, args = system.evolution, current(system.args)
    for own, order, starts in zip(components(system), evolution.orders, evolution.starts, strict=True):
        for rank, start in enumerate(starts[::-1][:order]):
            values = np.reshape(start(args, domain.inner, time), (len(domain.inner), -1))
            points = Points(domain.inner, np.ones(values.shape), values)
            yield Term("initial", partial(_missed_start, own, rank), points)


def components(system: System) -> list[slice]:
    """The slice of the network's outputs that each field takes."""
    ends = np.cumsum([0, *system.dofs.fields.values()]).tolist()
    return list(map(slice, ends, ends[1:]))


def space_and_time(x: jax.Array, dim: int) -> tuple[jax.Array, jax.Array]:
    """A steady system's time is zero."""
    return x[:dim], x[dim:].sum()


def _missed_value(given: Given, own: slice, dim: int, u: Function, args: Values, point: Points) -> jax.Array:
    value = given.value
    if isinstance(value, Frozen):
        x, t = space_and_time(point.x, dim)
        value = value(args_at(read_args(args, value.reads[0]), x), x, t)
    return u(point.x)[own] - value


def _missed_start(own: slice, rank: int, u: Function, args: Values, point: Points) -> jax.Array:
    in_time = (*[0] * (len(point.x) - 1), rank)
    return jet(u, [in_time], point.x)[0, own] - point.data


def _jump(own: slice, shift: np.ndarray, order: int, u: Function, args: Values, point: Points) -> jax.Array:
    across, normal = (jnp.pad(vector, (0, len(point.x) - len(shift))) for vector in (shift, point.data))

    def jump(distance: jax.Array) -> jax.Array:
        x = point.x + distance * normal
        return (u(x + across) - u(x))[own]

    return jet(jump, [(k,) for k in range(order)], jnp.zeros(1)).ravel()
