"""The System: a square discrete residual, its sparse Jacobian, and its unknowns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from time import perf_counter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from jaxprec import linalg
from jaxprec.devices import Devices
from jaxprec.errors import InputError
from jaxprec.functions import Interpolant
from jaxprec.kernels import array_module, is_tracing
from jaxprec.lazy import Lazy
from jaxprec.linalg.matrices import MatrixLike
from jaxprec.linalg.partition import HostMatrix
from jaxprec.mesh import Where
from jaxprec.system import bare_matrix
from jaxprec.system.args import Arg, Args, Unknown, current, in_space, replaced
from jaxprec.system.discretisation import Discretisation
from jaxprec.system.dofmap import DofMap
from jaxprec.system.evolution import Evolution
from jaxprec.system.ranges import Parameter
from jaxprec.system.residual import ResidualArgs, finite_tangent, residual_at, tangent_at, with_args
from jaxprec.system.share import Share
from jaxprec.system.source import Source
from jaxprec.system.tangent import Linearisation
from jaxprec.typing import PyTree


class Geometry(ABC):
    """How the args move a system's mesh."""

    @abstractmethod
    def placed(self, given: System) -> System:
        """The system with its mesh moved to where its current args put it."""

    @abstractmethod
    def reads(self, names: Iterable[str]) -> list[str]:
        """The args among `names` that move the mesh."""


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
        geometry: how the args move the mesh, if they do. The other attributes refer to the moved mesh.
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
    _linearisation: Linearisation | None  # None if the system depends on time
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
        """The system of an assembler's discretisation. Call it inside `jax.enable_x64`.

        `started` is the reading of `time.perf_counter` when the assembler began.
        """
        forms = discretisation.forms
        function = Partial(type(discretisation).linearise, discretisation)
        evolution = Evolution.of(forms, discretisation.constraints, dofs.dim)
        is_linear = all([form.is_linear() for form in forms])  # a list, since asking also freezes each form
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
        rhs, dofs = bare_matrix.checked(coo.shape, b, points, components)
        with jax.enable_x64(True):
            indices: Any = np.stack(coo.coords, axis=1).astype(np.int32)
            matrix = BCOO((coo.data, indices), shape=coo.shape, unique_indices=True)
        function = Partial(bare_matrix.linearise, coo.data, indices, rhs)
        linearisation = Linearisation(np.zeros(len(dofs)), Lazy.of((matrix, rhs)))
        return cls(function, dofs, None, None, Evolution(), linearisation, True, perf_counter() - started)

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
        return self.require_steady().equations.value[0]

    @property
    def rhs(self) -> np.ndarray:
        """b of A u = b, in float64."""
        return self.require_steady().equations.value[1]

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
        invalid = args.keys() - self.args.keys()
        if invalid:
            raise InputError(f"The system has no arg {invalid.pop()!r}. It has {list(self.args) or 'none'}.")
        started = perf_counter()
        with jax.enable_x64(True):
            system = replace(self, args=replaced(self.args, args, self.interpolant))
            if self.geometry:
                system = self.geometry.placed(system)
            if not self.is_time_dependent:
                system = system.linearised(system.guess()[0])
        return replace(system, seconds=perf_counter() - started)

    def residual(self, u: ArrayLike) -> jax.Array:
        """F(u) for `u` of shape (N,), in u's precision. Works under JAX's transformations."""
        return self._evaluated(lambda inputs: residual_at(self.linearise, inputs), u)

    def jacobian(self, u: ArrayLike) -> BCOO:
        """The Jacobian of F at `u`, in u's precision. Works under JAX's transformations."""
        return self._evaluated(lambda inputs: tangent_at(self.linearise, inputs)[1], u)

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

    def require_steady(self) -> Linearisation:
        """The steady system's linearisation, or an error if the system depends on time."""
        if self._linearisation is None:
            raise InputError(
                "The system depends on time, so it has no one matrix or residual. Solve it with "
                "jp.solve(system, jp.March(times)), or state it on a space-time mesh, mesh.extrude(times)."
            )
        return self._linearisation

    @cached_property
    def linearise(self) -> Partial:
        """`function`, with the system's current args filled in."""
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
        """The system with elements of `extra` degrees more, or stencils of 2 `extra` orders more accuracy.

        The forms and the given values are as they were when the system was built. A steady result must be
        `linearised` before it is used.
        """
        assert self.discretisation is not None and self.interpolant is not None
        interpolant = self.interpolant.raised(extra)
        discretisation, nodes = self.discretisation.raised(interpolant, extra)
        return self.restated(discretisation, nodes, interpolant)

    def restated(
        self, discretisation: Discretisation, nodes: list[np.ndarray], interpolant: Interpolant
    ) -> System:
        """The system on another discretisation, where each field has these `nodes`."""
        return replace(
            self,
            function=Partial(type(discretisation).linearise, discretisation),
            dofs=replace(DofMap.of(self.evolution.fields, nodes), are_parts=self.dofs.are_parts),
            interpolant=interpolant,
            discretisation=discretisation,
            _linearisation=None,
            share=None,
        )

    def linearised(self, u: np.ndarray) -> System:
        """The steady system, with its tangent equations at `u` (N,) as `matrix` and `rhs`."""
        return replace(self, _linearisation=Linearisation.of(self.linearise, u, self.dofs))

    def among(self, devices: Devices) -> System:
        """The system with the `share` of this process, if the devices are those of several."""
        if self.share and self.share.partition.devices == devices:
            return self
        share = Share.of(self.discretisation, self.interpolant, self.dofs, devices)
        return self if share is self.share else replace(self, share=share)

    def host_residual(self, inputs: ResidualArgs) -> np.ndarray:
        """F (N,) on the host. In a split solve each process assembles only its `share`."""
        if self.share:
            return self.share.residual(inputs, self.args)
        return residual_at(self.linearise, inputs)

    def host_tangent(self, inputs: ResidualArgs) -> tuple[np.ndarray, HostMatrix]:
        """F and its Jacobian on the host, refused unless they are finite. A split solve's matrix is split."""
        if self.share:
            return self.share.tangent(inputs, self.args, self.dofs)
        residual, matrix = finite_tangent(self.linearise, inputs, self.dofs)
        return residual, linalg.to_scipy(matrix)

    def host_equations(self) -> tuple[HostMatrix, np.ndarray]:
        """`matrix` and `rhs` on the host. A split solve's matrix is split."""
        if self.share:
            return self.share.equations(self.require_steady().state, self.args, self.dofs, self.is_linear)
        return linalg.to_scipy(self.matrix), self.rhs

    def start(self, time: float) -> np.ndarray:
        """The initial rates and values, (2, N)."""
        with jax.enable_x64(True):
            start = np.asarray(self.evolution.start(self.dofs, time, current(self.args)))
        for row, name in zip(start, ("initial_rate", "initial"), strict=True):
            bad = np.flatnonzero(~np.isfinite(row))
            if len(bad):
                raise InputError(f"{name}= is NaN or infinite for {self.dofs.describe(bad[0])}.")
        return start

    def starting_from(self, source: Source) -> System:
        """The system with a solution in place of its fields' initial values."""
        started = perf_counter()
        with jax.enable_x64(True):
            system = replace(self, evolution=self.evolution.starting_from(source))
            if not (self.is_time_dependent or self.is_linear):
                system = system.linearised(system.guess()[0])
        return replace(system, seconds=self.seconds + perf_counter() - started)

    def guess(self) -> np.ndarray:
        """Where a steady solve starts, (1, N)."""
        return np.zeros((1, self.size)) if self.is_linear else self.start(0.0)[1:]

    def _evaluated(self, function: Callable[[ResidualArgs], PyTree], u: ArrayLike) -> PyTree:
        """`function` at the steady state `u`, in u's precision. Untraced, it is computed in float64."""
        self.require_steady()
        given = getattr(u, "dtype", None)
        dtype = given if given in (np.float32, np.float64) else jnp.result_type(float)
        is_double = dtype == np.float64 or not is_tracing()
        with jax.enable_x64(True) if is_double else nullcontext():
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
