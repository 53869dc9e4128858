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
from jaxprec.system.ranges import coordinates_of
from jaxprec.typing import Numbers, PyTree

C = TypeVar("C", bound=Contents)


def left_open(family: Contents) -> list[str]:
    """The names of the parameters that have no value yet."""
    return [name for name in family.ranges if isinstance(family.args[name], Parameter)]


def chosen(family: C, values: Mapping[str, PyTree]) -> C:
    """The `family` with these values of some parameters. Once all have one, it can be evaluated."""
    unknown = values.keys() - family.ranges.keys()
    if unknown:
        raise InputError(
            f"The solution has no parameter {unknown.pop()!r}. It has {list(family.ranges) or 'none'}."
        )
    checked = {name: family.ranges[name].checked(name, value) for name, value in values.items()}
    member = replace(family, args=family.args | checked)
    if left_open(member) or not isinstance(member.function, Expansion):
        return member
    return replace(member, function=replace(member.function, mu=coordinates(member)))


def specialised(member: C) -> C:
    """A member with its own errors and its own mesh, if it was `chosen` outside JAX's transformations."""
    function = member.function
    dofs = member.dofs
    if not isinstance(function, Expansion) or function.mu is None or is_traced(function.mu):
        return member
    if function.errors:
        errors = dict(zip(dofs.fields, stored_errors(member).tolist(), strict=True))
        member = replace(member, report=replace(member.report, errors=errors, error=max(errors.values())))
    if function.shape is None:
        return member
    assert isinstance(member.interpolant, fem.Interpolant)
    interpolant = replace(member.interpolant, mesh=function.mesh)
    args = on_mesh(member.args, function.mesh)
    return replace(member, interpolant=interpolant, dofs=replace(dofs, points=interpolant.points), args=args)


def is_traced_member(member: Contents) -> bool:
    return isinstance(member.function, Expansion) and is_traced(member.function.mu)


def differentiable(solution: Contents) -> Differentiable | None:
    """The solution's function as nodal values in JAX, if those may be traced. Otherwise None."""
    function = solution.function
    if isinstance(function, Differentiable):
        return function
    if not (isinstance(function, Expansion) and is_traced(function.mu)):
        return None
    modes = function.modes
    if not isinstance(modes, Raised):
        return None
    mu = coordinates(solution)
    values = jnp.matmul(function.factors(mu), modes.values.copy(), precision="highest")
    return Differentiable(values, modes.final, function.shape and function.shape.geometry(mu))


def on_host(solution: C) -> C:
    """The solution with NumPy's values and its moved mesh, if `jp.differentiable` made it. Else itself."""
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
        function=Interpolated(np.asarray(function.unbatched, float), interpolant),
        interpolant=interpolant,
        dofs=dofs,
        args=on_mesh(args, interpolant.mesh),
        given=given,
    )


def at_nodes(member: Contents) -> tuple[PyTree, PyTree]:
    """The `points` and `values` of a traced member. Compiled code is left with a product for each."""
    function = member.function
    points, node = member.dofs.nodes
    assert isinstance(function, Expansion) and isinstance(member.interpolant, fem.Interpolant)
    if isinstance(function.modes, Raised) and not function.shape:
        modes = function.modes.at_dofs(points, node, member.dofs.components).T
        return member.dofs.points, _combined(member, function, modes)
    cells, xi = nearest(member.interpolant.mesh, points)
    mesh = function.modes.mesh
    shares = mesh.element.tabulate(xi)[0]
    unmoved = np.einsum("pn,pni->pi", shares, mesh.geometry[cells])
    levels = np.arange(function.modes.levels)
    modes = function.modes.jets(unmoved, levels, Places(cells, xi))[node, :, member.dofs.components, 0]
    if function.shape:
        points = (shares[..., None] * function.shape.geometry(coordinates(member))[cells]).sum(axis=1)
    return points[node], _combined(member, function, modes)


def _combined(member: Contents, function: Expansion, modes: np.ndarray) -> jax.Array:
    """A member's values, from the modes' (N, R)."""
    factors = function.factors
    if member.pieces and member.times is not None:
        kept = member.pieces.combined(np.eye(function.levels), member.times)
        factors = replace(factors, coefficients=kept @ factors.coefficients)
    values = jnp.matmul(factors(coordinates(member)), modes.T, precision="highest")
    return values[0] if member.times is None else values


def coordinates(member: Contents) -> Numbers:
    """The member's μ in [-1, 1]^p, or an error if some parameter has no value."""
    left = left_open(member)
    if left:
        raise InputError(f"This is a family. Choose a member, as in sol.at({left[0]}=...); {left} are open.")
    return coordinates_of(member.ranges, member.args)


def stored_errors(member: Contents) -> Numbers:
    """Each field's estimated error, interpolated between the members that were checked."""
    if not (isinstance(member.function, Expansion) and member.function.errors):
        raise InputError(
            "Only a finished family with no network has an estimate for each member. See report.error."
        )
    logarithms = member.function.errors(coordinates(member))
    excess = math.prod(parameter.excess(member.args[name]) for name, parameter in member.ranges.items())
    return (jnp if is_traced(logarithms) else np).exp(logarithms) * excess


def measured_errors(member: Contents) -> Numbers:
    """Each field's error, measured on the member's own equations. Failing those, its `stored_errors`."""
    stored = stored_errors(member)
    function = member.function
    assert isinstance(function, Expansion) and function.errors
    if function.errors.measured is None or is_traced(stored):
        return stored
    measured = function.errors.measured({name: member.args[name] for name in member.ranges})
    return stored if measured is None else measured
