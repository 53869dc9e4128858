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
from jaxprec.system.data import PerNode, Sampled, is_data, ones_of
from jaxprec.system.field import Value, Values
from jaxprec.system.ranges import Parameter, RandomField, is_number
from jaxprec.system.regions import is_by_region, per_cell
from jaxprec.system.source import Source
from jaxprec.typing import Numbers, PyTree

TAKES = (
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
    """With copies of the arrays, in double precision. A list of plain numbers is an array.

    Given the `mesh`, values by region become a `PerCell`.
    """
    if not isinstance(args, Mapping | None):
        raise InputError(f'args={args!r} must map names to values, like {{"k": jp.Range(1, 2)}}.')

    def checked(name: str, leaf: PyTree) -> PyTree:
        if not is_data(leaf):
            return _array(name, float(leaf) if isinstance(leaf, Real) else leaf)
        if not (values := _array(name, leaf.values)).ndim:
            raise InputError(f"The arg {name!r} is a {type(leaf).__name__} of one number. Give an array.")
        return replace(leaf, values=values)

    found: dict[str, Arg] = {}
    for name, arg in (args or {}).items():
        if not isinstance(name, str) or arg is None:
            raise InputError(f"args has {name!r}: {arg!r}. {TAKES}")
        if mesh is not None and is_by_region(arg, mesh):
            arg = per_cell(mesh, arg)  # type: ignore[arg-type]
        if is_number(arg) or callable(arg) or isinstance(arg, Parameter | Unknown):
            found[name] = _sampled(name, arg) if isinstance(arg, Source) else arg
        else:
            found[name] = jax.tree.map(partial(checked, name), arg, is_leaf=_is_whole)
    return found


def example_of(args: Args) -> Values:
    """Ones, in the shapes and types that `at.args` holds. Forms and values are traced with them."""

    def ones(leaf: PyTree) -> np.ndarray:
        array = 1.0 * leaf.values[:1] if isinstance(leaf, PerNode) else leaf.values if is_data(leaf) else leaf
        return np.ones(array.shape[is_data(leaf) :], array.dtype)

    return {
        name: ones_of(arg) if callable(arg) else jax.tree.map(ones, arg, is_leaf=is_data)
        for name, arg in current(args).items()
    }


def replaced(args: Args, changes: Args, interpolant: Interpolant | None) -> dict[str, Arg]:
    """`args` with other values, which must look the same to a form. A bare array replaces mesh data."""

    def like(name: str, example: np.ndarray, old: PyTree, new: PyTree) -> PyTree:
        if isinstance(new, RandomField):
            like(name, example, old, current({name: new})[name])
            return new
        old = current({name: old})[name] if isinstance(old, RandomField) else old
        if is_data(old) and not is_data(new) and np.ndim(new) == old.values.ndim:
            new = replace(old, values=new)
        array = new.values if is_data(new) else ones_of(new) if isinstance(new, Sampled) else new
        if (shape := np.shape(array)[is_data(new) :]) != example.shape:
            hint = (
                "" if is_data(new) else " For a value in each cell or at each node, use PerCell or PerNode."
            )
            raise InputError(f"At a point, the arg {name!r} has shape {example.shape}, not {shape}.{hint}")
        if callable(new) or not isinstance(array, np.ndarray):
            return new
        array = array.astype(np.result_type(array, example))  # so that the same compiled code serves
        return replace(new, values=array) if is_data(new) else array

    examples, result = example_of(args), dict(args)
    for name, given in changes.items():
        example, old = examples[name], args[name]
        mesh = interpolant.mesh if interpolant and isinstance(example, np.ndarray) else None
        new = checked_args({name: given}, mesh)[name]
        structure: PyTree = jax.tree.structure(example)
        if structure != jax.tree.structure(example_of({name: new})[name]):
            raise InputError(f"The arg {name!r} must keep its structure, {structure}.")
        new = np.asarray(new) if is_number(new) and np.iscomplexobj(example) else new
        result |= in_space({name: jax.tree.map(partial(like, name), example, old, new)}, interpolant)
    return result


def in_space(args: Args, interpolant: Interpolant | None) -> dict[str, Arg]:
    """Data put on the mesh, and each function checked and kept from a time that is the last coordinate."""

    def placed(name: str, function: PyTree) -> Arg:
        assert interpolant is not None
        dim = interpolant.mesh.dim
        space = dim - isinstance(interpolant.mesh, SpaceTimeMesh)
        if isinstance(function, Sampled):
            return _in_dimensions(name, function, space, dim)
        needs = f"The arg {name!r} must map the point x, of shape ({space},), to one number"
        try:
            shape = jax.eval_shape(lambda x: jnp.asarray(function(x)), np.zeros(space)).shape
        except (AttributeError, TypeError) as error:
            raise InputError(f"{needs}, but it failed on such a point: {error}") from error
        if np.prod(shape) != 1:
            raise InputError(f"{needs}, but it returned shape {shape}.")
        if jax.tree.leaves(function) == [function]:  # a pytree's arrays stay arguments of compiled code
            given = function
            return Frozen(lambda x: jnp.asarray(given(x[:space])) * np.float64(1), np.zeros(dim))
        return function if space == dim else Partial(lambda own, x: own(x[:space]), function)

    return {
        name: placed(name, arg) if callable(arg) and not isinstance(arg, Recovered) else arg
        for name, arg in on_mesh(args, interpolant.mesh if interpolant else None).items()
    }


def on_mesh(args: Args, mesh: Mesh | None) -> dict[str, Arg]:
    """With each `PerCell` and `PerNode` put on the mesh."""

    def bound(name: str, leaf: PyTree) -> PyTree:
        return leaf.on(mesh, name) if is_data(leaf) or isinstance(leaf, RandomField) else leaf

    return {
        name: arg if callable(arg) else jax.tree.map(partial(bound, name), arg, is_leaf=is_data)
        for name, arg in args.items()
    }


def current(args: Args) -> Values:
    """A pytree of arrays and functions. An unknown stands at its guess, and a range at its middle."""

    def value(arg: PyTree) -> PyTree:
        if callable(arg):
            return Partial(arg) if jax.tree.leaves(arg) == [arg] else arg
        if isinstance(arg, Parameter | Unknown):
            arg = arg.at(np.zeros(arg.size)) if isinstance(arg, Parameter) else arg.guess
        return np.float64(arg) if is_number(arg) else arg

    return {name: value(arg) for name, arg in args.items()}


def _sampled(name: str, solution: Source) -> Sampled:
    if solution.has_rate:
        raise InputError(
            f"The arg {name!r} is a solution that depends on time, and an arg does not. Give it to a "
            "ready-made form as a coefficient, or call it in your own: sol(jnp.append(at.x, at.t))."
        )
    with jax.enable_x64(True):
        return Sampled(Frozen(solution.at_point, np.zeros(solution.space)))  # type: ignore[attr-defined]


def _in_dimensions(name: str, arg: Sampled, space: int, dim: int) -> Sampled:
    """As a function of `dim` coordinates, of which the first are those of `space`."""
    given = len(arg.function.example[0])
    if given not in (space, dim):
        raise InputError(f"The arg {name!r} is a solution in {given}D, and the problem is in {space}D.")
    return arg if given == dim else Sampled(Frozen(lambda x: arg(x[:space]), np.zeros(dim)))


def _is_whole(node: PyTree) -> bool:
    """Whether a node of a pytree is one value: mesh data, or numbers in rows of one length."""
    if type(node) not in (list, tuple):
        return is_data(node)
    rows = all(isinstance(x, Number) or (type(x) in (list, tuple) and _is_whole(x)) for x in node)
    return rows and len({np.shape(x) for x in node}) == 1


def _array(name: str, given: PyTree) -> Numbers:
    if isinstance(given, jax.core.Tracer):
        return given
    try:
        array = np.array(given)
    except ValueError as error:
        raise InputError(f"The arg {name!r} is no array: {error}") from error
    if array.dtype.kind not in "biufc" or not (array.ndim or np.isfinite(array)):
        raise InputError(f"args has {name!r}: {reprlib.repr(given)}. {TAKES}")
    if len(bad := np.argwhere(~np.isfinite(np.atleast_1d(array)))):
        raise InputError(
            f"The arg {name!r} is NaN or infinite in {len(bad)} places, first at {bad[0].tolist()}."
        )
    return array.astype({"b": bool, "f": float, "c": complex}.get(array.dtype.kind, int))
