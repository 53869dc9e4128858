"""Choosing one member of a family."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import jax.numpy as jnp
import numpy as np

from jaxprec import fem
from jaxprec.errors import InputError
from jaxprec.functions import Places
from jaxprec.linalg.matrices import is_traced
from jaxprec.local.expansion import Expansion
from jaxprec.mesh.locate import nearest
from jaxprec.solution.contents import Contents
from jaxprec.system import Parameter
from jaxprec.system.args import on_mesh
from jaxprec.system.ranges import place_of
from jaxprec.typing import Numbers, PyTree

C = TypeVar("C", bound=Contents)


def left_open(family: Contents) -> list[str]:
    return [name for name in family.ranges if isinstance(family.args[name], Parameter)]


def chosen(family: C, values: Mapping[str, PyTree]) -> C:
    """With these values of some parameters. Once all have one, it can be evaluated."""
    if strangers := values.keys() - family.ranges.keys():
        raise InputError(
            f"The solution has no parameter {strangers.pop()!r}. It has {list(family.ranges) or 'none'}."
        )
    member = replace(
        family, args=family.args | {k: family.ranges[k].checked(k, x) for k, x in values.items()}
    )
    if left_open(member) or not isinstance(member.function, Expansion):
        return member
    return replace(member, function=replace(member.function, place=place(member)))


def placed(member: C) -> C:
    """One that is `chosen` outside JAX's transformations, with its own errors and its own mesh."""
    function, dofs = member.function, member.dofs
    if not isinstance(function, Expansion) or function.place is None or is_traced(function.place):
        return member
    if function.errors:
        own = dict(zip(dofs.fields, errors(member).tolist(), strict=True))
        member = replace(member, report=replace(member.report, errors=own, error=max(own.values())))
    if function.shape is None:
        return member
    assert isinstance(member.interpolant, fem.Interpolant)
    interpolant = replace(member.interpolant, mesh=function.mesh)
    points = np.concatenate([space.points.repeat(size, axis=0) for space, size in interpolant.spaces])
    args = on_mesh(member.args, function.mesh)
    return replace(member, interpolant=interpolant, dofs=replace(dofs, points=points), args=args)


def is_traced_member(member: Contents) -> bool:
    return isinstance(member.function, Expansion) and is_traced(member.function.place)


def at_nodes(member: Contents) -> tuple[PyTree, PyTree]:
    """The `points` and `values` of a traced member. Compiled code is left with a product for each."""
    function, (points, node) = member.function, member.dofs.nodes
    assert isinstance(function, Expansion) and isinstance(member.interpolant, fem.Interpolant)
    (cells, xi), mesh = nearest(member.interpolant.mesh, points), function.modes.mesh
    shares, levels = mesh.element.tabulate(xi)[0], np.arange(function.modes.levels)
    own = np.einsum("pn,pni->pi", shares, mesh.geometry[cells])
    modes = function.modes.jets(own, levels, Places(cells, xi))[node, :, member.dofs.components, 0]
    if function.shape:
        points = (shares[..., None] * function.shape.geometry(place(member))[cells]).sum(axis=1)
    factors = function.factors
    if member.pieces and member.times is not None:
        kept = member.pieces.combined(np.eye(function.levels), member.times)
        factors = replace(factors, coefficients=kept @ factors.coefficients)
    values = jnp.matmul(factors(place(member)), modes.T, precision="highest")
    return points[node], values[0] if member.times is None else values


def place(member: Contents) -> Numbers:
    if left := left_open(member):
        raise InputError(f"This is a family. Choose a member, as in sol.at({left[0]}=...); {left} are open.")
    return place_of(member.ranges, member.args)


def errors(member: Contents) -> Numbers:
    """Each field's estimate."""
    if not (isinstance(member.function, Expansion) and member.function.errors):
        raise InputError(
            "Only a finished family on polynomial patches has an estimate for each member. See report.error."
        )
    logarithms = member.function.errors(place(member))
    excess = math.prod(own.excess(member.args[name]) for name, own in member.ranges.items())
    return (jnp if is_traced(logarithms) else np).exp(logarithms) * excess
