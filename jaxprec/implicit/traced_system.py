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
from jaxprec.fem.geometry import Geometry, MovingPoints, folding
from jaxprec.implicit.host import Host
from jaxprec.linalg.arrays import placed
from jaxprec.mesh import SpaceTimeMesh
from jaxprec.system import Args, Discretisation, Parameter, System, Unknown, example_of
from jaxprec.system.args import current, replaced
from jaxprec.system.at import Values
from jaxprec.system.complex_valued import ComplexSystem
from jaxprec.tracing import evaluated, parts_of
from jaxprec.typing import Numbers, PyTree


class SystemArrays(NamedTuple):
    """A system's arrays, which compiled code takes as arguments."""

    discretisation: Discretisation
    args: Values
    geometry: Geometry | None
    moving_points: MovingPoints | None


def require_digits(what: str, positions: np.ndarray, sizes: np.ndarray) -> None:
    """Refuse a precision whose rounding would move cells or time steps by a large part of their sizes."""
    shifts = np.finfo(jnp.result_type(float)).eps * positions / sizes
    if np.median(shifts) > 5e-3 or shifts.max() > 1:
        raise InputError(
            f"The {what} are too small beside their distance from 0 for {jnp.result_type(float)}. Move the "
            'origin near them, or use float64: jax.config.update("jax_enable_x64", True).'
        )


class TracedSystem:
    """A system, prepared for compiled code that varies its args.

    Attributes:
        system: the given one, or if that is complex, the real system of its parts.
    """

    def __init__(self, system: System, caller: str) -> None:
        """`caller` is the public function that errors name."""
        if not isinstance(system, System):
            raise InputError(f"{caller} takes a System, not {type(system).__name__}.")
        if system.discretisation is None or system.interpolant is None:
            raise InputError(f"{caller} needs fem.system or fdm.system: a bare matrix has no args to vary.")
        self.system = system.parts if isinstance(system, ComplexSystem) else system
        self._interpolant: PyTree = system.interpolant
        geometry: PyTree = system.geometry
        moving_points = None
        if isinstance(system.discretisation, fem.Discretisation) and geometry:
            moving_points = MovingPoints.of(system.discretisation, cast(fem.Interpolant, system.interpolant))
        self._arrays = SystemArrays(system.discretisation, current(system.args), geometry, moving_points)
        self._by_precision: dict[np.dtype, SystemArrays] = {}

    @property
    def arrays(self) -> SystemArrays:
        """The system's arrays on the device, in the present precision."""
        dtype = jnp.result_type(float)
        if dtype not in self._by_precision:
            mesh = self._interpolant.mesh
            corners = mesh.points[mesh.cells]
            require_digits("cells", abs(corners).max(axis=(1, 2)), np.ptp(corners, axis=1).max(axis=1))
            self._by_precision[dtype] = placed(self._arrays)
        return self._by_precision[dtype]

    def checked_args(self, given: Args | None) -> Values:
        """The args that a caller changes, as arrays of the same types as the system's own."""
        args = self.system.args
        given = {} if given is None else given
        if not isinstance(given, Mapping):
            raise InputError(
                f'The args must map names to values, like {{"k": k}}, not be {type(given).__name__}.'
            )
        unknown_names = given.keys() - args.keys()
        if unknown_names:
            raise InputError(f"The system has no arg {unknown_names.pop()!r}. It has {list(args) or 'none'}.")
        for name, arg in given.items():
            if isinstance(arg, Parameter | Unknown):
                raise InputError(f"The arg {name!r} needs a value here, and not {arg}.")
        arrays = {name: arg for name, arg in given.items() if not callable(arg)}
        values = current(replaced(args, arrays, self._interpolant))
        examples = example_of(args)
        changes: Values = {}
        for name, arg in given.items():
            if callable(arg):
                changes[name] = self._function_arg(name, arg, examples[name])
            else:
                changes[name] = _cast_like(values[name], examples[name])
        return changes

    def at(
        self, arrays: SystemArrays, changes: Values, host: Host
    ) -> tuple[Discretisation, Values, list[Numbers]]:
        """The discretisation at the changed args, all the args, and with a geometry each field's nodes."""
        # Under the caller's jit the arrays are constants, and XLA would spend long on folding them.
        discretisation, args, geometry, moving_points = jax.lax.optimization_barrier(arrays)
        args = args | changes
        if geometry is None:
            return discretisation, args, []
        assert moving_points is not None
        nodes = _moved_nodes(geometry, args, host)
        return moving_points.moved(discretisation, nodes), args, moving_points.points(nodes)

    def _function_arg(self, name: str, function: PyTree, example: PyTree) -> _FunctionArg:
        """A caller's function of the point, checked, as a pytree that compiled code can take."""
        mesh = self._interpolant.mesh
        dim = mesh.dim - isinstance(mesh, SpaceTimeMesh)
        if not isinstance(example, np.ndarray) or example.shape:
            raise InputError(f"The arg {name!r} is not one number at a point, so it cannot be a function.")
        traced = jax.make_jaxpr(lambda x: jnp.asarray(function(x), float))(jnp.zeros(dim))
        program, constants = parts_of(traced)
        result: PyTree = program.outvars[0].aval
        if result.size != 1:
            raise InputError(f"The arg {name!r} must map a point to one number, not to {result}.")
        if jax.tree_util.all_leaves([function]):  # a plain function, which is no pytree
            function = Partial(partial(_run, program), constants)
        return _FunctionArg(function, dim)


def _moved_nodes(geometry: Geometry, args: Values, host: Host) -> jax.Array:
    """The nodes of each cell, (m, nodes, d). The running program checks that no cell has folded."""
    nodes = geometry.nodes(args)
    is_folded = geometry.folded(jax.lax.stop_gradient(nodes))
    first = is_folded.argmax()
    centre = jnp.mean(jnp.asarray(geometry.points)[jnp.asarray(geometry.cell_nodes)[first]], axis=0)
    error = partial(folding, geometry.mesh)
    return host.require(~is_folded.any(), nodes, error, is_folded.sum(), first, *centre)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _FunctionArg:
    """A function of the point as a pytree, whose leaves are the arrays that it holds or closes over."""

    function: Callable[[jax.Array], PyTree]
    dim: int = field(metadata={"static": True})  # of space: the function is not given the time

    def __call__(self, x: jax.Array) -> jax.Array:
        return jnp.asarray(self.function(x[: self.dim]), float)


def _run(program: Jaxpr, constants: list[jax.Array], x: jax.Array) -> jax.Array:
    return evaluated(program, constants, [x])[0]


def _cast_like(arg: PyTree, example: PyTree) -> PyTree:
    """An arg in its `example`'s types, so that 2, 2.0 and arrays of both precisions share compiled code."""
    leaves, structure = jax.tree.flatten(arg)
    pairs = zip(leaves, jax.tree.leaves(example), strict=True)
    return jax.tree.unflatten(structure, [jnp.asarray(x, jnp.result_type(x, like)) for x, like in pairs])
