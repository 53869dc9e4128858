"""The System: a square discrete residual, its sparse Jacobian, and its unknowns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from time import perf_counter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from jaxprec import linalg
from jaxprec.errors import InputError
from jaxprec.functions import Interpolant
from jaxprec.kernels import array_module, is_tracing, kernel
from jaxprec.lazy import Lazy
from jaxprec.linalg.matrices import MatrixLike
from jaxprec.linalg.partition import HostMatrix
from jaxprec.mapping import Devices
from jaxprec.mesh import Where
from jaxprec.system.args import Arg, Args, Unknown, current, in_space, replaced
from jaxprec.system.discretisation import Discretisation
from jaxprec.system.dofmap import DofMap
from jaxprec.system.evolution import Evolution, refuse_time
from jaxprec.system.field import Values
from jaxprec.system.ranges import Parameter
from jaxprec.system.residual import ResidualArgs, checked, jacobian_at, residual_at, with_args
from jaxprec.system.share import Share
from jaxprec.system.source import Source
from jaxprec.typing import PyTree


class Geometry(ABC):
    """How the args move a system's mesh."""

    @abstractmethod
    def placed(self, given: System) -> System:
        """The system with its mesh where its args now put that."""

    @abstractmethod
    def reads(self, names: Iterable[str]) -> list[str]:
        """Those of `names` that move it."""


class _Steady(NamedTuple):
    """The values (N,) at which a steady system is linearised, and its matrix and right-hand side there."""

    state: np.ndarray
    tangent: Lazy[tuple[BCOO, np.ndarray]]


@dataclass(frozen=True, eq=False)
class System:
    """The discrete equations F(u) = 0, or F(u, u_t, u_tt, t) = 0.

    `fem.system`, `fdm.system` and `System.from_matrix` build one.

    Attributes:
        function: the pure function from `ResidualArgs` to F and its Jacobian.
        dofs: which component of which field each unknown is, and where it sits.
        interpolant: extends the unknowns' values to any point of its `mesh`. None for a bare matrix.
        discretisation: the terms and the constraints that the assembler built. None for a bare matrix.
        evolution: the fields' orders in time, and their initial values.
        is_linear: whether F is affine in u and its time derivatives.
        seconds: the time that assembly took.
        args: the named numbers, functions, ranges and unknowns that the forms read.
        geometry: how they move the mesh, if they do. All else here is on the mesh as they have moved it.
        share: the part that this process assembles, if a solve has split it among several.

    Example:
        >>> A, b = system.matrix, system.rhs
        >>> stiffer = system.at(k=2.0)
    """

    function: Partial
    dofs: DofMap
    interpolant: Interpolant | None
    discretisation: Discretisation | None
    evolution: Evolution
    _steady: _Steady | None
    is_linear: bool
    seconds: float
    args: dict[str, Arg] = field(default_factory=dict)
    geometry: Geometry | None = None
    share: Share | None = None

    @classmethod
    def assemble(
        cls,
        discretisation: Discretisation,
        dofs: DofMap,
        interpolant: Interpolant,
        args: Args,
        started: float,
    ) -> System:
        """For assemblers, inside `jax.enable_x64`. `started` is their reading of `time.perf_counter`."""
        forms, function = discretisation.forms, Partial(type(discretisation).linearise, discretisation)
        evolution = Evolution.of(forms, discretisation.constraints, dofs.dim)
        is_linear = all([form.is_linear() for form in forms])  # each is asked, and thereby frozen
        args = in_space(args, interpolant)
        system = cls(function, dofs, interpolant, discretisation, evolution, None, is_linear, 0.0, args)
        if not evolution.is_evolving:
            system = system.linearised(system.guess()[0])
        return replace(system, seconds=perf_counter() - started)

    @classmethod
    def from_matrix(
        cls, A: MatrixLike, b: ArrayLike, points: ArrayLike, components: ArrayLike | None = None
    ) -> System:
        """The system A u = b, assembled by any other package.

        Args:
            A: (N, N), SciPy sparse or BCOO.
            b: (N,).
            points: (N, d), the coordinates of each unknown.
            components: (N,) integers from 0, needed when several unknowns share a point. Each is a field.

        Returns:
            A steady, linear system with no mesh.

        Example:
            >>> sol = jp.solve(jp.System.from_matrix(A, b, points))
        """
        started = perf_counter()
        coo = linalg.to_scipy(A).tocoo()
        size = coo.shape[0]
        rhs, x = _real("b", b), _real("points", points)
        if rhs.shape != (size,):
            raise InputError(f"b has shape {rhs.shape}, but A has shape {coo.shape}: b must be ({size},).")
        if x.ndim not in (1, 2) or len(x) != size:
            raise InputError(f"points has shape {x.shape}; it needs one row for each unknown, ({size}, d).")
        dofs = _dofs(x.reshape(size, -1), components)
        with jax.enable_x64(True):
            indices: Any = np.stack(coo.coords, axis=1).astype(np.int32)
            matrix = BCOO((coo.data, indices), shape=coo.shape, unique_indices=True)
        linearise = Partial(_affine, coo.data, indices, rhs)
        steady = _Steady(np.zeros(size), Lazy.of((matrix, rhs)))
        return cls(linearise, dofs, None, None, Evolution(), steady, True, perf_counter() - started)

    @property
    def size(self) -> int:
        return len(self.dofs)

    @property
    def is_time_dependent(self) -> bool:
        """Whether the system needs `March`."""
        return self.evolution.is_evolving

    @property
    def has_fixed_tangent(self) -> bool:
        """Whether the forms' derivatives in u and its rates, at a given state, are the same at all times."""
        return self.discretisation is None or all(f.has_fixed_tangent() for f in self.discretisation.forms)

    @property
    def matrix(self) -> BCOO:
        """A of A u = b, in float64. For a nonlinear system, the tangent at its starting guess."""
        return self.require_steady().tangent.value[0]

    @property
    def rhs(self) -> np.ndarray:
        """b of A u = b, in float64."""
        return self.require_steady().tangent.value[1]

    @property
    def points(self) -> np.ndarray:
        """The coordinates of each unknown, (N, d)."""
        return self.dofs.points

    @property
    def components(self) -> np.ndarray:
        """Which component each unknown is, counting over the fields in order, (N,)."""
        return self.dofs.components

    def at(self, /, **args: Arg) -> System:
        """The system with other values for some of its `args`. New numbers or arrays compile nothing."""
        if strangers := args.keys() - self.args.keys():
            raise InputError(
                f"The system has no arg {strangers.pop()!r}. It has {list(self.args) or 'none'}."
            )
        started = perf_counter()
        with jax.enable_x64(True):
            other = replace(self, args=replaced(self.args, args, self.interpolant))
            other = self.geometry.placed(other) if self.geometry else other
            other = other if self.is_time_dependent else other.linearised(other.guess()[0])
        return replace(other, seconds=perf_counter() - started)

    def residual(self, u: ArrayLike) -> jax.Array:
        """F(u) for `u` of shape (N,), in u's precision. Works under JAX's transformations."""
        return self._evaluated(lambda inputs: residual_at(self.linearise, inputs), u)

    def jacobian(self, u: ArrayLike) -> BCOO:
        """The Jacobian of F at `u`, in u's precision. Works under JAX's transformations."""
        return self._evaluated(lambda inputs: jacobian_at(self.linearise, inputs)[1], u)

    def reaction(self, solution: Source, where: Where) -> np.ndarray:
        """The residual of a weak form, summed over the unknowns that Dirichlet values hold on `where`.

        For the form σ : ∇v − f · v this is the force that the support exerts on the body, so reactions and
        loads sum to zero. For k ∇u · ∇v − f v it is the heat that flows in. A flow's drag is its negative.

        Args:
            solution: of this system, by any method.
            where: a boundary, a region or a named point that has Dirichlet values, or a part of one. Or the
                point of a `pin`.

        Returns:
            (components,) over all the fields, with zero where one is free. For a march (times, components),
            with the inertia.

        Example:
            >>> inflow = system.reaction(jp.solve(system, jp.Direct()), "boundary")
        """
        if not isinstance(solution, Source):
            raise InputError(f"Expected a Solution and then a part, not {type(solution).__name__} first.")
        return solution.reaction_in(self, where)

    def require_steady(self) -> _Steady:
        """Raise an error if the system depends on time."""
        if self._steady is None:
            raise InputError(
                "The system depends on time, so it has no one matrix or residual. Solve it with "
                "jp.solve(system, jp.March(times)), or state it on a space-time mesh, mesh.extrude(times)."
            )
        return self._steady

    @cached_property
    def linearise(self) -> Partial:
        """The equations with the args in place."""
        return Partial(with_args, self.function, current(self.args))

    @property
    def ranges(self) -> dict[str, Parameter]:
        """The args that are the parameters of a family."""
        return {name: arg for name, arg in self.args.items() if isinstance(arg, Parameter)}

    @property
    def inferred(self) -> list[str]:
        """The names of the args that an inverse problem is to recover."""
        return [name for name, arg in self.args.items() if isinstance(arg, Unknown)]

    def raised(self, extra: int) -> System:
        """With `extra` degrees more, or on a grid twice so many orders of accuracy.

        The forms and the given values are as they were when this was built. A steady one must be `linearised`
        before it is used.
        """
        assert self.discretisation is not None and self.interpolant is not None
        interpolant = self.interpolant.raised(extra)
        return self.restated(*self.discretisation.raised(interpolant, extra), interpolant)

    def restated(
        self, discretisation: Discretisation, nodes: list[np.ndarray], interpolant: Interpolant
    ) -> System:
        """On another discretisation, where each field has these `nodes`."""
        return replace(
            self,
            function=Partial(type(discretisation).linearise, discretisation),
            dofs=replace(DofMap.of(self.evolution.fields, nodes), are_parts=self.dofs.are_parts),
            interpolant=interpolant,
            discretisation=discretisation,
            _steady=None,
            share=None,
        )

    def linearised(self, u: np.ndarray) -> System:
        """The steady system, with its tangent at `u` (N,) as `matrix` and `rhs`.

        A single process assembles them now, so that a fault shows. One of several may want only its share.
        """
        tangent = Lazy(partial(_tangent, self.linearise, u, self.dofs))
        return replace(
            self, _steady=_Steady(u, tangent if jax.process_count() > 1 else Lazy.of(tangent.value))
        )

    def among(self, devices: Devices) -> System:
        """The system with the `share` of this process, if the devices are those of several."""
        if self.share and self.share.partition.devices == devices:
            return self
        share = Share.of(self.discretisation, self.interpolant, self.dofs, devices)
        return self if share is self.share else replace(self, share=share)

    def host_residual(self, inputs: ResidualArgs) -> np.ndarray:
        """F, (N,). Like the next two it runs on the host, where the processes of a split solve share it."""
        if self.share:
            return self.share.residual(replace(inputs, args=current(self.args)))
        return residual_at(self.linearise, inputs)

    def host_tangent(self, inputs: ResidualArgs) -> tuple[np.ndarray, HostMatrix]:
        """F and its Jacobian, which are refused unless they are finite."""
        if self.share:
            return self.share.tangent(replace(inputs, args=current(self.args)), self.dofs)
        residual, matrix = checked(self.linearise, inputs, self.dofs)
        return residual, linalg.to_scipy(matrix)

    def host_equations(self) -> tuple[HostMatrix, np.ndarray]:
        """`matrix` and `rhs`."""
        if self.share is None:
            return linalg.to_scipy(self.matrix), self.rhs
        u = self.require_steady().state
        if self.share.steady is None or self.share.steady[0] is not u:
            residual, matrix = self.host_tangent(ResidualArgs.steady(u))
            self.share.steady = u, matrix, (matrix @ u if u.any() else 0) - residual
            if self.is_linear:
                self.share.release()
        return self.share.steady[1:]

    def start(self, time: float) -> np.ndarray:
        """The initial rates and values, (2, N)."""
        with jax.enable_x64(True):
            start = np.asarray(self.evolution.start(self.dofs, time, current(self.args)))
        for row, name in zip(start, ("initial_rate", "initial"), strict=True):
            if len(bad := np.flatnonzero(~np.isfinite(row))):
                raise InputError(f"{name}= is NaN or infinite for {self.dofs.describe(bad[0])}.")
        return start

    def starting_from(self, source: Source) -> System:
        """The system with a solution in place of its fields' initial values."""
        started = perf_counter()
        with jax.enable_x64(True):
            other = replace(self, evolution=self.evolution.starting_from(source))
            other = other if self.is_time_dependent or self.is_linear else other.linearised(other.guess()[0])
        return replace(other, seconds=self.seconds + perf_counter() - started)

    def guess(self) -> np.ndarray:
        """Where a steady solve starts, (1, N)."""
        return np.zeros((1, self.size)) if self.is_linear else self.start(0.0)[1:]

    def _evaluated(self, function: Callable[[ResidualArgs], PyTree], u: ArrayLike) -> PyTree:
        """In u's precision. Outside JAX's transformations it is computed in float64."""
        self.require_steady()
        given = getattr(u, "dtype", None)
        dtype = given if given in (np.float32, np.float64) else jnp.result_type(float)
        with jax.enable_x64(True) if dtype == np.float64 or not is_tracing() else nullcontext():
            state = array_module().asarray(u, dtype=float)
            if state.shape != (self.size,):
                raise InputError(f"u has shape {state.shape}, but the system has ({self.size},) unknowns.")
            result = function(ResidualArgs.steady(state))
            return result.astype(dtype) if isinstance(result, BCOO) else jnp.asarray(result, dtype)

    def __repr__(self) -> str:
        kind = "linear" if self.is_linear else "nonlinear"
        facts = [kind, f"{self.size} unknowns in {self.dofs.dim}D"]
        if self.is_time_dependent:
            facts.append("time-dependent")
        elif jax.process_count() == 1:
            facts.append(f"{self.matrix.nse} entries")
        args = f", args {', '.join(self.args)}" if self.args else ""
        return f"System({', '.join(facts)}, fields {', '.join(self.dofs.fields)}{args})"


def _tangent(linearise: Partial, u: np.ndarray, dofs: DofMap) -> tuple[BCOO, np.ndarray]:
    with jax.enable_x64(True), jax.ensure_compile_time_eval() if jax.process_count() > 1 else nullcontext():
        residual, matrix = checked(linearise, ResidualArgs.steady(u), dofs)
    return matrix, (linalg.to_scipy(matrix) @ u if u.any() else 0) - residual


def linearised(
    discretisation: Discretisation, state: ArrayLike | None, args: Values | None = None
) -> tuple[BCOO, jax.Array]:
    """What `assemble` returns: the tangent equations A u = b at `state`, in the caller's precision."""
    forms, constraints = discretisation.forms, discretisation.constraints
    refuse_time(forms, constraints)
    if state is None and not all(form.is_linear() for form in forms):
        raise InputError("The form is nonlinear. Give `assemble` the values to linearise at, state=.")
    size = len(constraints.row_of)
    u = jnp.zeros(size) if state is None else jnp.asarray(state, float)
    if u.shape != (size,):
        raise InputError(f"state has shape {u.shape}, but there are ({size},) unknowns.")
    # A fresh function, so that no cache outlives the tracers that the forms may close over.
    inputs = replace(ResidualArgs.steady(u), args=args or {})
    residual, matrix = jax.jit(lambda terms, inputs: terms.linearise(inputs))(discretisation, inputs)
    return matrix, -residual if state is None else matrix @ u - residual


@kernel
def _affine(
    data: jax.Array, indices: jax.Array, b: jax.Array, inputs: ResidualArgs
) -> tuple[jax.Array, BCOO]:
    matrix = BCOO((data, indices), shape=(len(b), len(b)), unique_indices=True)
    return matrix @ inputs.new - b, matrix


def _real(name: str, values: ArrayLike) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "fiu":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}.")
    if not np.isfinite(array).all():
        raise InputError(
            f"{name} is NaN or infinite at index {np.argwhere(~np.isfinite(array))[0].tolist()}."
        )
    return array.astype(float)


def _dofs(points: np.ndarray, components: ArrayLike | None) -> DofMap:
    given = np.zeros(len(points), int) if components is None else np.asarray(components)
    if given.shape != (len(points),) or given.dtype.kind not in "iu":
        raise InputError(f"components must be ({len(points)},) integers, not {given.shape} of {given.dtype}.")
    used = np.unique(given)
    if (used != np.arange(len(used))).any():
        raise InputError(f"components must count from 0 without gaps, but it holds {used}.")
    names = ["u"] if len(used) == 1 else [f"u{k}" for k in used]
    dofs = DofMap(points, given.astype(int), dict.fromkeys(names, 1))
    keys = dofs.nodes[1] * len(used) + dofs.components
    order = np.argsort(keys, kind="stable")
    if len(repeats := np.flatnonzero(np.diff(keys[order]) == 0)):
        i, j = order[repeats[0] : repeats[0] + 2]
        raise InputError(
            f"Unknowns {i} and {j} are both component {given[i]} at the repeated coordinates {points[i]}. A "
            "solution has one value per point and component: tell them apart with components=."
        )
    return dofs
