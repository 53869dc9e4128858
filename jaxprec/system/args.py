"""The named numbers, arrays and functions that a problem's forms and values read from `at.args`."""

import reprlib
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from numbers import Number, Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jax.typing import ArrayLike

import jaxprec
from jaxprec.errors import InputError
from jaxprec.frozen import Frozen
from jaxprec.functions import Interpolant
from jaxprec.functions.function import Recovered
from jaxprec.mesh import Mesh, SpaceTimeMesh
from jaxprec.system.at import Values
from jaxprec.system.data import PerNode, is_mesh_data
from jaxprec.system.field import Value
from jaxprec.system.point_args import SolutionArg, example_value
from jaxprec.system.ranges import Parameter, RandomField, is_number
from jaxprec.system.regions import is_by_region, per_cell
from jaxprec.system.source import Source
from jaxprec.typing import Numbers, PyTree

VALID_ARGS = (
    "It takes names, each with a function of the point, a Solution, a Range, a RandomField, an Unknown, an "
    "UnknownField, or a finite number, an array, a PerCell, a PerNode or a pytree of those four."
)


@dataclass(frozen=True, eq=False)
class Unknown:
    """A number to recover from observations.

    Attributes:
        guess: where the search starts. It also gives the number's size, which is 1 if the guess is 0.
        positive: whether to search its logarithm.

    Example:
        >>> sol = jp.solve(system.at(k=jp.Unknown(1.0, positive=True)), jp.Invert(observations))
    """

    guess: float
    _: KW_ONLY
    positive: bool = False

    def __post_init__(self) -> None:
        if not is_number(self.guess) or (self.positive and self.guess <= 0):
            kind = "positive" if self.positive else "finite"
            raise InputError(f"An unknown's guess must be one {kind} number, not {self.guess!r}.")


@dataclass(frozen=True, eq=False, kw_only=True)
class UnknownField(Unknown):
    """A scalar function of space to recover from observations, as a network.

    Attributes:
        known: its values on parts of the boundary, as in a Field's `dirichlet`.
        net: an MLP with one output. By default a wide layer of sines, up to four waves across the domain.

    Example:
        >>> k = jp.UnknownField(1.0, positive=True, known={"boundary": 1.0})
        >>> sol = jp.solve(system.at(k=k), jp.Invert(observations))
    """

    known: Mapping[Any, Value] = field(default_factory=dict)
    net: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.known, Mapping):
            raise InputError(f'known={self.known!r} must map boundaries to values, like {{"boundary": 1.0}}.')
        if not (self.net is None or type(self.net) is jaxprec.MLP):
            raise InputError(f"An unknown field's network must be a jp.MLP, not {self.net!r}.")


Arg = float | Callable[[jax.Array], ArrayLike] | Parameter | Unknown | PyTree
Args = Mapping[str, Arg]
"""By name: a function of the point (d,), a `Range`, a `RandomField`, an `Unknown`, an `UnknownField`, or a
number, an array, a `PerCell`, a `PerNode` or any pytree of those four."""


def checked_args(args: Args | None, mesh: Mesh | None = None) -> dict[str, Arg]:
    """The user's args, checked, with their arrays copied in double precision. A list of numbers is an array.

    Given the `mesh`, values by region become a `PerCell`.
    """
    if not isinstance(args, Mapping | None):
        raise InputError(f'args={args!r} must map names to values, like {{"k": jp.Range(1, 2)}}.')

    checked: dict[str, Arg] = {}
    for name, arg in (args or {}).items():
        if not isinstance(name, str) or arg is None:
            raise InputError(f"args has {name!r}: {arg!r}. {VALID_ARGS}")
        if mesh is not None and is_by_region(arg, mesh):
            arg = per_cell(mesh, arg)  # type: ignore[arg-type]
        if isinstance(arg, Source):
            checked[name] = _solution_arg(name, arg)
        elif is_number(arg) or callable(arg) or isinstance(arg, Parameter | Unknown):
            checked[name] = arg
        else:
            checked[name] = jax.tree.map(partial(_checked_leaf, name), arg, is_leaf=_is_one_value)
    return checked


def example_of(args: Args) -> Values:
    """Ones, in the shapes and types that `at.args` holds. Forms and values are traced with them."""

    def ones(leaf: PyTree) -> np.ndarray:
        if not is_mesh_data(leaf):
            return np.ones(leaf.shape, leaf.dtype)
        values = 1.0 * leaf.values[:1] if isinstance(leaf, PerNode) else leaf.values  # interpolated: no ints
        return np.ones(values.shape[1:], values.dtype)

    return {
        name: example_value(arg) if callable(arg) else jax.tree.map(ones, arg, is_leaf=is_mesh_data)
        for name, arg in current(args).items()
    }


def replaced(args: Args, changes: Args, interpolant: Interpolant | None) -> dict[str, Arg]:
    """`args` with other values, which must look the same to a form. A bare array replaces mesh data."""
    examples = example_of(args)
    result = dict(args)
    for name, given in changes.items():
        example = examples[name]
        mesh = interpolant.mesh if interpolant and isinstance(example, np.ndarray) else None
        new = checked_args({name: given}, mesh)[name]
        structure: PyTree = jax.tree.structure(example)
        if structure != jax.tree.structure(example_of({name: new})[name]):
            raise InputError(f"The arg {name!r} must keep its structure, {structure}.")
        if is_number(new) and np.iscomplexobj(example):
            new = np.asarray(new)
        new = jax.tree.map(partial(_replacement, name), example, args[name], new)
        result |= in_space({name: new}, interpolant)
    return result


def in_space(args: Args, interpolant: Interpolant | None) -> dict[str, Arg]:
    """The args, with their data bound to the interpolant's mesh, and their functions taking its points."""
    mesh = interpolant.mesh if interpolant and args else None  # which a grid makes only on demand
    result = on_mesh(args, mesh)
    for name, arg in result.items():
        if callable(arg) and not isinstance(arg, Recovered):
            assert mesh is not None
            result[name] = _of_mesh_points(name, arg, mesh)
    return result


def on_mesh(args: Args, mesh: Mesh | None) -> dict[str, Arg]:
    """The args, with each `PerCell`, `PerNode` and `RandomField` bound to the mesh."""

    def bound(name: str, leaf: PyTree) -> PyTree:
        return leaf.on(mesh, name) if is_mesh_data(leaf) or isinstance(leaf, RandomField) else leaf

    return {
        name: arg if callable(arg) else jax.tree.map(partial(bound, name), arg, is_leaf=is_mesh_data)
        for name, arg in args.items()
    }


def current(args: Args) -> Values:
    """The args as a pytree of arrays and functions: an unknown at its guess, and a range at its middle."""

    def value(arg: PyTree) -> PyTree:
        if callable(arg):
            return Partial(arg) if _is_plain_function(arg) else arg
        if isinstance(arg, Parameter):
            arg = arg.at(np.zeros(arg.size))
        elif isinstance(arg, Unknown):
            arg = arg.guess
        return np.float64(arg) if is_number(arg) else arg

    return {name: value(arg) for name, arg in args.items()}


def _replacement(name: str, example: np.ndarray, old: PyTree, new: PyTree) -> PyTree:
    """The leaf `new` of an arg, checked against the shape of the `example`, and given its dtype."""
    if isinstance(new, RandomField):
        _replacement(name, example, old, current({name: new})[name])  # for its checks
        return new
    if isinstance(old, RandomField):
        old = current({name: old})[name]
    if is_mesh_data(old) and not is_mesh_data(new) and np.ndim(new) == old.values.ndim:
        new = replace(old, values=new)

    if is_mesh_data(new):
        array = new.values
        shape = np.shape(array)[1:]
    else:
        array = example_value(new) if isinstance(new, SolutionArg) else new
        shape = np.shape(array)
    if shape != example.shape:
        hint = (
            "" if is_mesh_data(new) else " For a value in each cell or at each node, use PerCell or PerNode."
        )
        raise InputError(f"At a point, the arg {name!r} has shape {example.shape}, not {shape}.{hint}")

    if callable(new) or not isinstance(array, np.ndarray):
        return new
    array = array.astype(np.result_type(array, example))  # so that the same compiled code serves
    return replace(new, values=array) if is_mesh_data(new) else array


def _of_mesh_points(name: str, function: PyTree, mesh: Mesh) -> Arg:
    """A function of space, checked, as one of the mesh's points, whose last coordinate may be time."""
    dim = mesh.dim
    space_dim = dim - isinstance(mesh, SpaceTimeMesh)
    if isinstance(function, SolutionArg):
        return _solution_of_mesh_points(name, function, space_dim, dim)
    needs = f"The arg {name!r} must map the point x, of shape ({space_dim},), to one number"
    try:
        shape = jax.eval_shape(lambda x: jnp.asarray(function(x)), np.zeros(space_dim)).shape
    except (AttributeError, TypeError) as error:
        raise InputError(f"{needs}, but it failed on such a point: {error}") from error
    if np.prod(shape) != 1:
        raise InputError(f"{needs}, but it returned shape {shape}.")
    if _is_plain_function(function):
        return Frozen(lambda x: jnp.asarray(function(x[:space_dim])) * np.float64(1), np.zeros(dim))
    # A pytree is not frozen, so that its arrays stay arguments of compiled code.
    return function if space_dim == dim else Partial(lambda inner, x: inner(x[:space_dim]), function)


def _is_plain_function(function: PyTree) -> bool:
    """Whether a function is a leaf to JAX, and not a pytree of its own arrays."""
    return jax.tree.leaves(function) == [function]


def _solution_arg(name: str, solution: Source) -> SolutionArg:
    if solution.has_rate:
        raise InputError(
            f"The arg {name!r} is a solution that depends on time, and an arg does not. Give it to a "
            "ready-made form as a coefficient, or call it in your own: sol(jnp.append(at.x, at.t))."
        )
    with jax.enable_x64(True):
        return SolutionArg(Frozen(solution.at_point, np.zeros(solution.space)))  # type: ignore[attr-defined]


def _solution_of_mesh_points(name: str, arg: SolutionArg, space_dim: int, dim: int) -> SolutionArg:
    """A solution as a function of `dim` coordinates, of which the first `space_dim` are those of space."""
    given_dim = len(arg.function.example[0])
    if given_dim not in (space_dim, dim):
        raise InputError(
            f"The arg {name!r} is a solution in {given_dim}D, and the problem is in {space_dim}D."
        )
    if given_dim == dim:
        return arg
    return SolutionArg(Frozen(lambda x: arg(x[:space_dim]), np.zeros(dim)))


def _is_one_value(node: PyTree) -> bool:
    """Whether a node of a pytree is one value: mesh data, or numbers in rows of one length."""
    if type(node) not in (list, tuple):
        return is_mesh_data(node)
    are_numbers = all(isinstance(x, Number) or (type(x) in (list, tuple) and _is_one_value(x)) for x in node)
    return are_numbers and len({np.shape(x) for x in node}) == 1


def _checked_leaf(name: str, leaf: PyTree) -> PyTree:
    if not is_mesh_data(leaf):
        return _checked_array(name, float(leaf) if isinstance(leaf, Real) else leaf)
    values = _checked_array(name, leaf.values)
    if not values.ndim:
        raise InputError(f"The arg {name!r} is a {type(leaf).__name__} of one number. Give an array.")
    return replace(leaf, values=values)


def _checked_array(name: str, given: PyTree) -> Numbers:
    if isinstance(given, jax.core.Tracer):
        return given
    try:
        array = np.array(given)
    except ValueError as error:
        raise InputError(f"The arg {name!r} is no array: {error}") from error
    if array.dtype.kind not in "biufc" or not (array.ndim or np.isfinite(array)):
        raise InputError(f"args has {name!r}: {reprlib.repr(given)}. {VALID_ARGS}")
    bad = np.argwhere(~np.isfinite(np.atleast_1d(array)))
    if len(bad):
        raise InputError(
            f"The arg {name!r} is NaN or infinite in {len(bad)} places, first at {bad[0].tolist()}."
        )
    return array.astype({"b": bool, "f": float, "c": complex}.get(array.dtype.kind, int))
