"""Choosing one member of a family, and passing between traced solutions and those on the host."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec import fem
from jaxprec.errors import InputError
from jaxprec.functions import Differentiable, Interpolated, Places, Raised
from jaxprec.linalg.matrices import is_traced
from jaxprec.mesh.locate import nearest
from jaxprec.parametric.expansion import Expansion
from jaxprec.parametric.shape import moved_to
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


def differentiable(solution: Contents) -> Differentiable | None:
    """Its function as nodal values in JAX, if those may be traced."""
    function = solution.function
    if not (
        isinstance(function, Expansion) and is_traced(function.place) and isinstance(function.modes, Raised)
    ):
        return function if isinstance(function, Differentiable) else None
    modes, own = function.modes, place(solution)
    assert modes.interpolant is not None
    values = jnp.matmul(function.factors(own), modes.values.copy(), precision="highest")
    return Differentiable(
        values, modes.interpolant.raised(modes.extra), function.shape and function.shape.geometry(own)
    )


def on_host(solution: C) -> C:
    """A `differentiable` one with NumPy's values, on the mesh as that has moved. Any other as it is."""
    function = solution.function
    if not isinstance(function, Differentiable):
        return solution
    if is_traced((function.values, function.nodes)):
        raise InputError("This runs on the host, and takes a solution outside jit, vmap and grad.")
    interpolant: PyTree = solution.interpolant
    dofs = solution.dofs
    if function.nodes is not None:
        interpolant = replace(interpolant, mesh=moved_to(interpolant.mesh, np.asarray(function.nodes, float)))
        dofs = replace(dofs, points=np.asarray(function.points, float))
    given = {name: arg for name, arg in solution.args.items() if callable(arg)}
    args = {name: jax.device_get(arg) for name, arg in solution.args.items() if name not in given}
    return replace(
        solution,
        function=Interpolated(np.asarray(function.single, float), interpolant),
        interpolant=interpolant,
        dofs=dofs,
        args=on_mesh(args, interpolant.mesh),
        given=given,
    )


def at_nodes(member: Contents) -> tuple[PyTree, PyTree]:
    """The `points` and `values` of a traced member. Compiled code is left with a product for each."""
    function, (points, node) = member.function, member.dofs.nodes
    assert isinstance(function, Expansion) and isinstance(member.interpolant, fem.Interpolant)
    if isinstance(function.modes, Raised) and not function.shape:
        modes = function.modes.at_dofs(points, node, member.dofs.components).T
        return member.dofs.points, _combined(member, function, modes)
    (cells, xi), mesh = nearest(member.interpolant.mesh, points), function.modes.mesh
    shares, levels = mesh.element.tabulate(xi)[0], np.arange(function.modes.levels)
    own = np.einsum("pn,pni->pi", shares, mesh.geometry[cells])
    modes = function.modes.jets(own, levels, Places(cells, xi))[node, :, member.dofs.components, 0]
    if function.shape:
        points = (shares[..., None] * function.shape.geometry(place(member))[cells]).sum(axis=1)
    return points[node], _combined(member, function, modes)


def _combined(member: Contents, function: Expansion, modes: np.ndarray) -> jax.Array:
    """A member's values, from the modes' (N, R)."""
    factors = function.factors
    if member.pieces and member.times is not None:
        kept = member.pieces.combined(np.eye(function.levels), member.times)
        factors = replace(factors, coefficients=kept @ factors.coefficients)
    values = jnp.matmul(factors(place(member)), modes.T, precision="highest")
    return values[0] if member.times is None else values


def place(member: Contents) -> Numbers:
    if left := left_open(member):
        raise InputError(f"This is a family. Choose a member, as in sol.at({left[0]}=...); {left} are open.")
    return place_of(member.ranges, member.args)


def errors(member: Contents) -> Numbers:
    """Each field's estimate."""
    if not (isinstance(member.function, Expansion) and member.function.errors):
        raise InputError(
            "Only a finished family with no network has an estimate for each member. See report.error."
        )
    logarithms = member.function.errors(place(member))
    excess = math.prod(own.excess(member.args[name]) for name, own in member.ranges.items())
    return (jnp if is_traced(logarithms) else np).exp(logarithms) * excess


def own_errors(member: Contents) -> Numbers:
    """Each field's, measured on the member's own equations. Failing those, the stored `errors`."""
    stored, function = errors(member), member.function
    assert isinstance(function, Expansion) and function.errors
    if function.errors.measured is None or is_traced(stored):
        return stored
    measured = function.errors.measured({name: member.args[name] for name in member.ranges})
    return stored if measured is None else measured
