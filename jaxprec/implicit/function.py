"""`differentiable`: from a System to a pure function of its args."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxprec import native
from jaxprec.equations import Scheme, first_history
from jaxprec.errors import InputError
from jaxprec.functions import Interpolated
from jaxprec.implicit import levels
from jaxprec.implicit.equations import Equations, tabulated
from jaxprec.implicit.host import Host
from jaxprec.implicit.model import Model, Parts, require_digits
from jaxprec.linalg.arrays import placed
from jaxprec.methods import March
from jaxprec.solution import Report, Solution
from jaxprec.solution.traced import traced
from jaxprec.system import Args, System
from jaxprec.system.args import current
from jaxprec.system.field import Values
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
    return Solve(Model(system, "jp.differentiable"), times, scheme, keep, throw)


def checked_scheme(system: System, march: March, caller: str) -> Scheme:
    """The march's multistep scheme, or an error if `caller` cannot take these steps at other args."""
    if march.has_stages:
        raise InputError(f'{caller} takes a multistep scheme, such as "bdf2", and no Runge-Kutta one.')
    if not system.is_time_dependent:
        raise InputError("The system is steady, so it takes no times.")
    initials = [given for field in system.evolution.fields for given in (field.initial, field.initial_rate)]
    if system.geometry and any(isinstance(given, Source) for given in initials):
        raise InputError("A Solution as initial= cannot follow geometry=. Give a function or a PerNode arg.")
    return march.multistep(replace(system, args={}))  # for which a Range is a number


class Solve:
    """What `differentiable` returns."""

    def __init__(self, model: Model, times: PyTree, scheme: PyTree, keep: PyTree, throw: bool) -> None:
        system = model.system
        self._model, self._host, self._times = model, Host(system, throw), None
        if times is not None:
            self._march(March(times, scheme=scheme), keep)
        elif system.is_time_dependent:
            raise InputError(
                "The system depends on time. Give the times too: jp.differentiable(system, times)."
            )
        elif scheme is not None or keep is not None:
            raise InputError("scheme= and keep= are for a march, and need times.")
        self._is_fixed = system.is_linear and system.has_fixed_tangent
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
        changes = self._model.checked(args)
        with self._host.raising():
            values, moved = self._compiled(self._model.parts, changes, self._guess(start))
            return traced(self._template, jax.block_until_ready(values), moved, changes)

    def __repr__(self) -> str:
        return f"differentiable({self._model.system})"

    def _march(self, march: March, keep: ArrayLike | None) -> None:
        system, times = self._model.system, march.times
        scheme = checked_scheme(system, march, "jp.differentiable")
        self._times, self._depth, self._steps = times, scheme.depth, tabulated(list(scheme.steps(times)))
        wanted = times if keep is None else np.atleast_1d(np.asarray(keep, float))
        self._kept = np.searchsorted((times[1:] + times[:-1]) / 2, wanted.ravel())
        is_off = ~(abs(times[self._kept] - wanted.ravel()) <= 1e-3 * np.diff(times).min())
        if wanted.ndim > 1 or not wanted.size or is_off.any() or (np.diff(self._kept) <= 0).any():
            raise InputError(f"keep must be some of the times, in their order, not {keep!r}.")

    def _guess(self, start: PyTree) -> jax.Array | None:
        system = self._model.system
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

    def _solved(self, parts: Parts, changes: Values, guess: jax.Array | None) -> tuple[jax.Array, PyTree]:
        """The values (levels, N), and with a geometry the cells' nodes and the unknowns' points."""
        with jax.default_matmul_precision("highest"):
            values = jnp.atleast_2d(self._values(parts, changes, guess))
        if not (parts.geometry and parts.followers):
            return values, None
        parts = jax.lax.optimization_barrier(parts)
        assert parts.geometry and parts.followers
        nodes = parts.geometry.nodes(parts.args | changes)
        pairs = zip(parts.followers.points(nodes), self._model.system.dofs.fields.values(), strict=True)
        return values, (nodes, jnp.vstack([x.repeat(size, axis=0) for x, size in pairs]))

    def _values(self, parts: Parts, changes: Values, guess: jax.Array | None) -> jax.Array:
        system, times = self._model.system, self._times
        discretisation, args, points = self._model.at(parts, changes, self._host)
        equations = Equations(discretisation, args, self._host, system.is_linear)
        if self._is_fixed:
            equations = equations.assembled(None if times is None else max(system.evolution.orders))
        if times is None and system.is_linear:
            return levels.steady(equations, jnp.zeros(system.size))
        start = jnp.asarray(
            system.evolution.start(system.dofs, 0.0 if times is None else times[0], args, points)
        )
        if times is None:
            return levels.steady(equations, start[1] if guess is None else guess)
        if system.discretisation and system.discretisation.reads_time:
            require_digits("time steps", abs(times[1:]), np.diff(times))
        history = first_history(start, self._depth)
        is_bare = np.isin(system.dofs.field_of_unknown, system.evolution.without_initial())
        needed = np.union1d(self._kept, [1, 2] if is_bare.any() and not self._kept[0] else []).astype(int)
        needed = needed[(needed > 0) & (needed < len(times))]
        march = levels.marched if len(needed) == len(times) - 1 else partial(levels.kept, which=needed - 1)
        later = march(equations, placed(self._steps), history)
        first = start[1]
        if is_bare.any() and not self._kept[0]:  # extrapolated, as in `March`
            slope = (later[1] - later[0]) / (times[2] - times[1]) if len(later) > 1 else 0
            first = jnp.where(is_bare, later[0] - slope * (times[1] - times[0]), first)
        if not np.array_equal(needed, after := self._kept[self._kept > 0]):
            later = later[np.searchsorted(needed, after)]
        return later if self._kept[0] else jnp.vstack([first, later])
