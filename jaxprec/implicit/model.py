"""A system's discretisation at other args, in pure JAX and in the caller's precision."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Jaxpr
from jax.tree_util import Partial

from jaxprec import fem
from jaxprec.errors import InputError
from jaxprec.fem.geometry import Followers, Geometry, folding
from jaxprec.implicit.host import Host
from jaxprec.linalg.arrays import placed
from jaxprec.mesh import SpaceTimeMesh
from jaxprec.system import Args, Discretisation, Parameter, System, Unknown, example_of
from jaxprec.system.args import current, replaced
from jaxprec.system.complex_valued import ComplexSystem
from jaxprec.system.field import Values
from jaxprec.tracing import evaluated, parts_of
from jaxprec.typing import Numbers, PyTree


class Parts(NamedTuple):
    """A system's arrays, which compiled code takes as arguments."""

    discretisation: Discretisation
    args: Values
    geometry: Geometry | None
    followers: Followers | None


def require_digits(what: str, positions: np.ndarray, sizes: np.ndarray) -> None:
    """Refuse a precision whose rounding would move cells or time steps by a good part of their sizes."""
    shifts = np.finfo(jnp.result_type(float)).eps * positions / sizes
    if np.median(shifts) > 5e-3 or shifts.max() > 1:
        raise InputError(
            f"The {what} are too small beside their distance from 0 for {jnp.result_type(float)}. Move the "
            'origin near them, or use float64: jax.config.update("jax_enable_x64", True).'
        )


class Model:
    def __init__(self, system: System, name: str) -> None:
        if not isinstance(system, System):
            raise InputError(f"{name} takes a System, not {type(system).__name__}.")
        if system.discretisation is None or system.interpolant is None:
            raise InputError(f"{name} needs fem.system or fdm.system: a bare matrix has no args to vary.")
        self.system = system.parts if isinstance(system, ComplexSystem) else system
        self.interpolant: PyTree = system.interpolant
        geometry: PyTree = system.geometry
        followers = None
        if isinstance(system.discretisation, fem.Discretisation) and geometry:
            followers = Followers.of(system.discretisation, cast(fem.Interpolant, system.interpolant))
        self._parts = Parts(system.discretisation, current(system.args), geometry, followers)
        self._by_precision: dict[np.dtype, Parts] = {}

    @property
    def parts(self) -> Parts:
        """On the device, in the present precision."""
        if (dtype := jnp.result_type(float)) not in self._by_precision:
            corners = self.interpolant.mesh.points[self.interpolant.mesh.cells]
            require_digits("cells", abs(corners).max(axis=(1, 2)), np.ptp(corners, axis=1).max(axis=1))
            self._by_precision[dtype] = placed(self._parts)
        return self._by_precision[dtype]

    def checked(self, given: Args | None) -> Values:
        """The args that a caller changes, as arrays of the types that the system's own have."""
        args, given = self.system.args, {} if given is None else given
        if not isinstance(given, Mapping):
            raise InputError(
                f'The args must map names to values, like {{"k": k}}, not be {type(given).__name__}.'
            )
        if strangers := given.keys() - args.keys():
            raise InputError(f"The system has no arg {strangers.pop()!r}. It has {list(args) or 'none'}.")
        if open_ := [name for name, arg in given.items() if isinstance(arg, Parameter | Unknown)]:
            raise InputError(f"The arg {open_[0]!r} needs a value here, and not {given[open_[0]]}.")
        arrays = {name: arg for name, arg in given.items() if not callable(arg)}
        values, examples = current(replaced(args, arrays, self.interpolant)), example_of(args)
        return {
            name: self._function(name, arg, examples[name])
            if callable(arg)
            else _typed(values[name], examples[name])
            for name, arg in given.items()
        }

    def at(self, parts: Parts, changes: Values, host: Host) -> tuple[Discretisation, Values, list[Numbers]]:
        """The discretisation, all the args, and with a geometry the nodes of each field."""
        # Under the caller's jit they are constants, and XLA would spend long on folding them.
        discretisation, args, geometry, followers = jax.lax.optimization_barrier(parts)
        args = args | changes
        if geometry is None:
            return discretisation, args, []
        is_folded = geometry.folded(jax.lax.stop_gradient(nodes := geometry.nodes(args)))
        assert followers is not None
        fold, first = partial(folding, geometry.mesh), is_folded.argmax()
        centre = jnp.mean(jnp.asarray(geometry.points)[jnp.asarray(geometry.cell_nodes)[first]], axis=0)
        nodes = host.require(~is_folded.any(), nodes, fold, is_folded.sum(), first, *centre)
        return followers.moved(discretisation, nodes), args, followers.points(nodes)

    def _function(self, name: str, function: PyTree, example: PyTree) -> _Function:
        mesh = self.interpolant.mesh
        space = mesh.dim - isinstance(mesh, SpaceTimeMesh)
        if not isinstance(example, np.ndarray) or example.shape:
            raise InputError(f"The arg {name!r} is not one number at a point, so it cannot be a function.")
        traced = jax.make_jaxpr(lambda x: jnp.asarray(function(x), float))(jnp.zeros(space))
        program, constants = parts_of(traced)
        result: PyTree = program.outvars[0].aval
        if result.size != 1:
            raise InputError(f"The arg {name!r} must map a point to one number, not to {result}.")
        if jax.tree_util.all_leaves([function]):
            function = Partial(partial(_run, program), constants)
        return _Function(function, space)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Function:
    """A function of the point as a pytree, whose leaves are the arrays that it holds or closes over."""

    function: Callable[[jax.Array], PyTree]
    space: int = field(metadata={"static": True})

    def __call__(self, x: jax.Array) -> jax.Array:
        return jnp.asarray(self.function(x[: self.space]), float)


def _run(program: Jaxpr, constants: list[jax.Array], x: jax.Array) -> jax.Array:
    return evaluated(program, constants, [x])[0]


def _typed(arg: PyTree, example: PyTree) -> PyTree:
    """So that 2, 2.0 and an array of either precision all run the same compiled code."""
    leaves, structure = jax.tree.flatten(arg)
    pairs = zip(leaves, jax.tree.leaves(example), strict=True)
    return jax.tree.unflatten(structure, [jnp.asarray(x, jnp.result_type(x, like)) for x, like in pairs])
