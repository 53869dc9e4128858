"""`differentiable`: from a System to a pure function of its args."""

from __future__ import annotations

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxprec import native
from jaxprec.equations import Scheme, first_history
from jaxprec.errors import InputError
from jaxprec.functions import Interpolated
from jaxprec.implicit import levels
from jaxprec.implicit.equations import StepEquations, tabulated
from jaxprec.implicit.host import Host
from jaxprec.implicit.traced_system import SystemArrays, TracedSystem, require_digits
from jaxprec.linalg.arrays import placed
from jaxprec.methods import March
from jaxprec.solution import Report, Solution
from jaxprec.solution.traced import traced
from jaxprec.system import Args, System
from jaxprec.system.args import current
from jaxprec.system.at import Values
from jaxprec.system.source import Source
from jaxprec.typing import PyTree


def differentiable(
    system: System,
    times: ArrayLike | None = None,
    *,
    scheme: str | Scheme | None = None,
    keep: ArrayLike | None = None,
    throw: bool = True,
) -> Solve:
    """The discrete solution as a pure function of the args, for jit, vmap, grad, jvp and hessian.

    It is what `Direct()` finds, in the caller's precision. Derivatives come from the implicit function
    theorem, so a gradient costs one more linear solve for each time step, however many numbers the args hold.

    Args:
        system: from `fem.system` or `fdm.system`, linear or not.
        times: of the steps, if it depends on time. The initial values hold at the first.
        scheme: a multistep scheme, as for `March`.
        keep: those of `times` whose values the result holds; by default all. A gradient then stores about
            2 √n of the n levels, and takes each step twice.
        throw: whether a solve that fails raises an error. Otherwise its values and derivatives are NaN.

    Returns:
        `solve(args, start=None)`. `args` replaces some of the system's, as in `System.at`. `start` is an
        earlier result or values (N,), from which a steady nonlinear solve begins. The result is a `Solution`
        and a pytree. Its values, points, gradients, fluxes and integrals are differentiable in the args.

    Example:
        >>> solve = jp.differentiable(system)
        >>> slope = jax.grad(lambda k: solve({"k": k}).integrate(lambda u, at: u.val))(2.0)
    """
    native.require_cpu_platform("jp.differentiable")
    return Solve(TracedSystem(system, "jp.differentiable"), times, scheme, keep, throw)


def checked_scheme(system: System, march: March, caller: str) -> Scheme:
    """The march's multistep scheme, or an error if `caller` cannot take these steps at other args."""
    if march.has_stages:
        raise InputError(f'{caller} takes a multistep scheme, such as "bdf2", and no Runge-Kutta one.')
    if not system.is_time_dependent:
        raise InputError("The system is steady, so it takes no times.")
    starts_from_solution = any(
        isinstance(field.initial, Source) or isinstance(field.initial_rate, Source)
        for field in system.evolution.fields
    )
    if system.geometry and starts_from_solution:
        raise InputError("A Solution as initial= cannot follow geometry=. Give a function or a PerNode arg.")
    return march.multistep(replace(system, args={}))  # for which a Range is a number


class Solve:
    """The function that `differentiable` returns."""

    def __init__(
        self, traced_system: TracedSystem, times: PyTree, scheme: PyTree, keep: PyTree, throw: bool
    ) -> None:
        system = traced_system.system
        self._traced = traced_system
        self._host = Host(system, throw)
        self._times: np.ndarray | None = None
        if times is not None:
            march = March(times, scheme=scheme)
            multistep = checked_scheme(system, march, "jp.differentiable")
            self._times = march.times
            self._depth = multistep.depth
            self._steps = tabulated(list(multistep.steps(march.times)))
            self._kept = _kept_levels(march.times, keep)
        elif system.is_time_dependent:
            raise InputError(
                "The system depends on time. Give the times too: jp.differentiable(system, times)."
            )
        elif scheme is not None or keep is not None:
            raise InputError("scheme= and keep= are for a march, and need times.")
        self._has_fixed_jacobians = system.is_linear and system.has_fixed_tangent
        self._template = Solution(
            Report.direct(system.size),
            None if self._times is None else self._times[self._kept],
            Interpolated(np.zeros((0, system.size)), system.interpolant),
            system.dofs,
            system.interpolant,
            current(system.args),
            {},
        )
        self.raising = self._host.raising
        self._compiled = jax.jit(self._solved)

    def __call__(self, args: Args | None = None, *, start: Solution | ArrayLike | None = None) -> Solution:
        changes = self._traced.checked_args(args)
        with self._host.raising():
            values, moved = self._compiled(self._traced.arrays, changes, self._guess(start))
            return traced(self._template, jax.block_until_ready(values), moved, changes)

    def __repr__(self) -> str:
        return f"differentiable({self._traced.system})"

    def _guess(self, start: PyTree) -> jax.Array | None:
        """The values (N,) of the caller's `start`, checked."""
        system = self._traced.system
        if start is None:
            return None
        if system.is_linear or system.is_time_dependent:
            raise InputError(
                "start= is where Newton's method begins in a steady nonlinear problem. To vary the initial "
                "values of a march, let initial= read an arg."
            )
        guess = jnp.asarray(getattr(start, "values", start), float)
        if guess.shape != (system.size,):
            raise InputError(f"start has shape {guess.shape}, but the system has ({system.size},) unknowns.")
        return guess

    def _solved(
        self, arrays: SystemArrays, changes: Values, guess: jax.Array | None
    ) -> tuple[jax.Array, PyTree]:
        """The values (levels, N), and with a geometry the cells' nodes and the unknowns' points."""
        with jax.default_matmul_precision("highest"):
            values = jnp.atleast_2d(self._values(arrays, changes, guess))
        if not (arrays.geometry and arrays.moving_points):
            return values, None
        arrays = jax.lax.optimization_barrier(arrays)
        assert arrays.geometry and arrays.moving_points
        nodes = arrays.geometry.nodes(arrays.args | changes)
        fields = zip(
            arrays.moving_points.points(nodes), self._traced.system.dofs.fields.values(), strict=True
        )
        points = jnp.vstack([x.repeat(size, axis=0) for x, size in fields])
        return values, (nodes, points)

    def _values(self, arrays: SystemArrays, changes: Values, guess: jax.Array | None) -> jax.Array:
        """The steady solution (N,), or the kept levels of the march."""
        system = self._traced.system
        times = self._times
        discretisation, args, points = self._traced.at(arrays, changes, self._host)
        equations = StepEquations(discretisation, args, self._host, system.is_linear)
        if self._has_fixed_jacobians:
            equations = equations.assembled(None if times is None else max(system.evolution.orders))
        if times is None and system.is_linear:
            return levels.steady(equations, jnp.zeros(system.size))
        start_time = 0.0 if times is None else times[0]
        start = jnp.asarray(system.evolution.start(system.dofs, start_time, args, points))
        if times is None:
            return levels.steady(equations, start[1] if guess is None else guess)
        return self._marched(equations, start, times)

    def _marched(self, equations: StepEquations, start: jax.Array, times: np.ndarray) -> jax.Array:
        """The kept levels, from the initial rates and values in `start`, (2, N)."""
        system = self._traced.system
        if system.discretisation and system.discretisation.reads_time:
            require_digits("time steps", abs(times[1:]), np.diff(times))
        history = first_history(start, self._depth)
        keeps_initial = self._kept[0] == 0
        # As in `March`, a field with no initial value is extrapolated back from the levels 1 and 2.
        lacks_initial = np.isin(system.dofs.field_of_unknown, system.evolution.without_initial())
        extrapolates = keeps_initial and lacks_initial.any()
        needed = np.union1d(self._kept, [1, 2] if extrapolates else []).astype(int)
        needed = needed[(needed > 0) & (needed < len(times))]
        steps = placed(self._steps)
        if len(needed) == len(times) - 1:
            later = levels.marched(equations, steps, history)
        else:
            later = levels.marched_in_segments(equations, steps, history, needed - 1)
        initial = start[1]
        if extrapolates:
            slope = (later[1] - later[0]) / (times[2] - times[1]) if len(later) > 1 else 0
            initial = jnp.where(lacks_initial, later[0] - slope * (times[1] - times[0]), initial)
        kept_later = self._kept[self._kept > 0]
        if not np.array_equal(needed, kept_later):
            later = later[np.searchsorted(needed, kept_later)]
        return jnp.vstack([initial, later]) if keeps_initial else later


def _kept_levels(times: np.ndarray, keep: ArrayLike | None) -> np.ndarray:
    """The indices in `times` of the times to `keep`, by default all."""
    wanted = times if keep is None else np.atleast_1d(np.asarray(keep, float))
    midpoints = (times[1:] + times[:-1]) / 2
    nearest = np.searchsorted(midpoints, wanted.ravel())
    is_close = abs(times[nearest] - wanted.ravel()) <= 1e-3 * np.diff(times).min()
    if wanted.ndim > 1 or not wanted.size or not is_close.all() or (np.diff(nearest) <= 0).any():
        raise InputError(f"keep must be some of the times, in their order, not {keep!r}.")
    return nearest
