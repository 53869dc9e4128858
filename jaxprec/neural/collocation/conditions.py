"""The terms that a system's fields give a PINN: Dirichlet values, periodic sides and initial values.

In a march a point's last coordinate is time. These terms have it at zero, and `CollocationLoss` draws it.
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
from jaxprec.system.at import Values
from jaxprec.system.given import Given
from jaxprec.system.point_args import args_at, read_args


def dirichlet(system: System, domain: Domain) -> tuple[list[Term], np.ndarray]:
    """The Dirichlet terms, and which components they prescribe at each outer point, (m, components).

    Where two conditions overlap, the later one holds.
    """
    assert system.discretisation is not None
    prescribed = iter(system.discretisation.constraints.prescribed)
    terms = []
    is_constrained = np.zeros((len(domain.outer), system.dofs.outputs), bool)
    nowhere = np.zeros(len(domain.outer), bool)  # a pin has only its own point
    for field, outputs in zip(system.evolution.fields, components(system), strict=True):
        places = [domain.is_on(where) for where in field.dirichlet] + [nowhere] * len(field.pins)
        conditions = list(islice(prescribed, len(places)))
        for is_on, condition in zip(reversed(places), reversed(conditions), strict=True):
            on_facets = is_on[:, None] & ~np.array(condition.value.free) & ~is_constrained[:, outputs]
            is_constrained[:, outputs] |= on_facets
            x = np.r_[domain.outer, condition.points]
            factors = np.r_[on_facets, condition.unknowns < system.size]
            residual = partial(_dirichlet_residual, condition.value, outputs, system.dofs.dim)
            terms.append(Term("dirichlet", residual, Points(x, factors)))
    return terms, is_constrained


def periodic(system: System, domain: Domain, orders: list[int]) -> tuple[list[Term], np.ndarray]:
    """The periodic terms, and which components they tie at each outer point, (m, components).

    A field's normal derivatives repeat too, below its order in `orders`.
    """
    terms = []
    is_constrained = np.zeros((len(domain.outer), system.dofs.outputs), bool)
    for field, outputs, order in zip(system.evolution.fields, components(system), orders, strict=True):
        for sides in map(Periodic.of, field.periodic):
            if not sides.is_plain:
                raise InputError("Collocation takes no periodic sides that are turned or scaled.")
            first, second = map(domain.is_on, sides)
            is_constrained[first | second, outputs] = True
            shift = domain.outer[second].mean(axis=0) - domain.outer[first].mean(axis=0)
            factors = np.ones((first.sum(), order * field.size))
            points = Points(domain.outer[first], factors, domain.normals[first])
            terms.append(Term("periodic", partial(_periodic_residual, outputs, shift, order), points))
    return terms, is_constrained


def initial(system: System, domain: Domain, time: float) -> Iterator[Term]:
    """A term for each field's initial values, and if it has a u_tt, one for their rates."""
    evolution = system.evolution
    args = current(system.args)
    fields = zip(components(system), evolution.orders, evolution.starts, strict=True)
    for outputs, order, (rate, value) in fields:
        for derivative, start in enumerate([value, rate][:order]):
            values = np.reshape(start(args, domain.inner, time), (len(domain.inner), -1))
            points = Points(domain.inner, np.ones(values.shape), values)
            yield Term("initial", partial(_initial_residual, outputs, derivative), points)


def components(system: System) -> list[slice]:
    """The slice of the network's outputs that each field takes."""
    ends = np.cumsum([0, *system.dofs.fields.values()]).tolist()
    return list(map(slice, ends, ends[1:]))


def space_and_time(x: jax.Array, dim: int) -> tuple[jax.Array, jax.Array]:
    """A point's coordinates in space, and its time, which is zero if it has none."""
    return x[:dim], x[dim:].sum()


def _dirichlet_residual(
    given: Given, outputs: slice, dim: int, u: Function, args: Values, point: Points
) -> jax.Array:
    value = given.value
    if isinstance(value, Frozen):
        x, t = space_and_time(point.x, dim)
        value = value(args_at(read_args(args, value.reads[0]), x), x, t)
    return u(point.x)[outputs] - value


def _initial_residual(outputs: slice, derivative: int, u: Function, args: Values, point: Points) -> jax.Array:
    """The `derivative` in time of a field, less the initial data, which are the point's."""
    dim = len(point.x) - 1
    orders = (0,) * dim + (derivative,)
    return jet(u, [orders], point.x)[0, outputs] - point.data


def _periodic_residual(
    outputs: slice, shift: np.ndarray, order: int, u: Function, args: Values, point: Points
) -> jax.Array:
    """The jumps over `shift` of a field and of its normal derivatives. The point's data are the normal."""
    in_time = 0, len(point.x) - len(shift)
    across = jnp.pad(shift, in_time)
    normal = jnp.pad(point.data, in_time)

    def jump(distance: jax.Array) -> jax.Array:
        x = point.x + distance * normal
        return (u(x + across) - u(x))[outputs]

    return jet(jump, [(k,) for k in range(order)], jnp.zeros(1)).ravel()
