"""Gauss-Newton on the unknowns, with the solution's network following them."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax.tree_util import Partial

from jaxprec import linalg
from jaxprec.conditioning import error_bound
from jaxprec.errors import DivergenceError, InputError, JaxprecError
from jaxprec.inverse.observations import Observations
from jaxprec.inverse.prior import Prior, Rows
from jaxprec.inverse.sought import Number, Sought, sought, values_of
from jaxprec.methods import Auto, March, Methods, Run, State, advance
from jaxprec.methods.drift import Drift
from jaxprec.methods.journal import logger
from jaxprec.methods.march import Progress
from jaxprec.methods.preconditioning import distortion, solver
from jaxprec.methods.run import phases
from jaxprec.system import ResidualArgs, System
from jaxprec.system.args import current
from jaxprec.system.residual import with_args
from jaxprec.system.window import Linear, Operator, Stepper, Sweep, Window

ROUGH = Auto(1e-2, steps=2000)  # enough while the unknowns still move, as P⁻¹F corrects what is left
STALE = 0.05  # the distortion at which the factors of an earlier matrix are replaced
SETTLED = 0.2  # the length of the last step, in standard deviations of the answer
SHARES = 3.0 ** -np.arange(15)  # of a step, to try in turn


@dataclass(frozen=True)
class Invert:
    """Recover a system's unknowns from observations, by regularised Gauss-Newton steps.

    Each step linearises the observations in the unknowns, through one many-column solve with P, and moves to
    the likeliest values. `inner` then trains the solution's network on the residual. A field's last layer is
    fitted, under a smoothness prior that is chosen from the observations alone, as the noise is if not given.

    Attributes:
        observations: of the solution.
        inner: the method for the PDE, as in `solve`; a `March` is trained as one coupled window.
        iterations: how many steps to take, at most.
    """

    observations: Observations
    inner: Methods | March | None = None
    _: KW_ONLY
    iterations: int = 30

    def __post_init__(self) -> None:
        if not isinstance(self.observations, Observations):
            raise InputError(
                f"Expected jp.Observations(points, values), not {type(self.observations).__name__}."
            )
        if not isinstance(self.inner, March | None):
            phases(self.inner)
        elif self.inner and self.inner.remesh:
            raise InputError("Invert trains all the steps of a march at once, so it cannot remesh.")
        if not (isinstance(self.iterations, int | np.integer) and self.iterations > 0):
            raise InputError(f"Invert needs a positive whole number of iterations, not {self.iterations!r}.")

    def run(self, system: System, run: Run) -> Iterator[tuple[State, Progress | None, dict[str, Any]]]:
        """After each step and at the end: the state, the march that it stands for if any, and more facts."""
        march = self.inner if isinstance(self.inner, March) else None
        if system.is_time_dependent and march is None:
            raise InputError(
                "The system depends on time. Give Invert the times too: Invert(data, jp.March(times))."
            )
        method: Any = (march.inner if march else self.inner) or Auto(1e-3, steps=6500)
        rough = replace(ROUGH, preconditioner=method.preconditioner) if isinstance(method, Auto) else method
        fit = _Fit.of(system, march, self.observations, replace(run, coupled=True))
        noise, least = _noise(self.observations)
        prior = Prior.of(fit.found, system.points[:: 1 + system.size // 2000], noise)
        trial, stopped = (
            fit.trial(prior.start(), None, (march and march.first) or rough),
            "steps",
        )
        for iteration in range(self.iterations):
            with run.clock.phase("inverting"):
                data = fit.linearised(trial)
                prior = prior.widened(data, _is_unbounded(fit.found)).tuned(data, least)
                target, root = prior.posterior(data)
            length = float(np.linalg.norm(root @ (target - trial.weights)))
            logger.debug(
                "Step %d of the inversion: %.1e deviations long, noise %s", iteration, length, prior.noise
            )
            if length < SETTLED or (better := fit.search(trial, target, length, prior, rough)) is None:
                stopped = "tolerance" if length < 1 else "stalled"
                break
            yield *fit.shown(trial := better, rough), {"noise": prior.noise.tolist()}
        last = fit.trial(trial.weights, trial, method)
        with run.clock.phase(None):
            bound = (
                Drift().follow(last.window, last.state).bound
                if march
                else error_bound(last.window, last.state)
            )
        spreads = np.linalg.norm(np.linalg.inv(root), axis=1)
        for doubt in _doubts(fit, last, stopped, spreads / prior.deviations):
            warnings.warn(doubt, RuntimeWarning, stacklevel=5)
        yield (
            *fit.shown(last, method, stopped=stopped, bound=bound if last.state.model else None),
            {"noise": prior.noise.tolist(), "deviations": _deviations(fit.found, last.weights, spreads)},
        )


@dataclass(frozen=True)
class Trial:
    """The solution for some values of the unknowns."""

    weights: np.ndarray
    system: System
    window: Window
    state: State
    sweep: Sweep  # of the tangent at the state
    misses: list[np.ndarray]  # of the observations, by u − P⁻¹F(u)


@dataclass(frozen=True)
class _Fit:
    """What stays the same from one trial to the next."""

    system: System
    march: March | None
    found: Sought
    groups: list[tuple[sp.csr_array, np.ndarray]]  # for each measured component, its sampling and its values
    run: Run

    @classmethod
    def of(cls, system: System, march: March | None, observations: Observations, run: Run) -> _Fit:
        found = sought(system, run.dtype, is_whole=False)
        samplings = zip(
            observations.sampling(system, march.times if march else None), observations.values.T, strict=True
        )
        groups = [(matrix, values[np.isfinite(values)]) for matrix, values in samplings if matrix.shape[0]]
        return cls(system, march, found, groups, run)

    def trial(self, weights: np.ndarray, last: Trial | None, method: Methods) -> Trial:
        run, args = self.run, jax.device_get(_values(self.found, weights))
        with run.clock.phase("assembly"):
            system = self.system.at(**args)
            window = self.march.whole(system) if self.march else Stepper(system).steady()
        if last is None:
            state = State(
                np.tile(window.history[-1], (len(self.march.times) - 1, 1)) if self.march else system.guess()
            )
        else:
            state = replace(last.state, loss=np.inf)
            _keep_factors(last.window, window)
        state = replace(advance(method, window, replace(state, args=args), run), args=args)
        if state.stopped == "diverged":
            raise DivergenceError("Training diverged for the unknowns' present values. Give better guesses.")
        sweep = Sweep(window.tangent(state.values), partial(_refined, solver(linalg.ilu, run)))
        corrected = np.r_[window.history[-1:], state.values - sweep(window.residuals(state.values))]
        return Trial(
            weights, system, window, state, sweep, [y - C @ corrected.ravel() for C, y in self.groups]
        )

    def shown(self, trial: Trial, method: Methods, **facts: Any) -> tuple[State, Progress | None]:
        state = replace(trial.state, **facts)
        return state, self.march.completed(trial.system, state, method, self.run) if self.march else None

    def linearised(self, trial: Trial) -> list[Rows]:
        """For each group, the equations that make the unknowns' weights explain its observations."""
        system, history, weights = self.system, trial.window.history, trial.weights
        fixed, levels = current(system.args), np.r_[history, trial.state.values]
        if self.march:
            stages = [
                rule.inputs(levels[k : k + len(history) + 1])
                for k, rule in enumerate(self.march.rules(system))
            ]
            moved = _start_slopes(system, fixed, self.found, weights, self.march.times[0])[-len(history) :]
        else:
            stages, moved = [ResidualArgs.steady(levels[0])], np.zeros((0, system.size, len(weights)))
        forces = np.stack([_slopes(system.function, fixed, self.found, weights, inputs) for inputs in stages])
        responses = np.r_[moved[-1:], trial.sweep(-forces, moved)]
        matrices = [C @ responses.reshape(-1, len(weights)) for C, _ in self.groups]
        matrix = np.concatenate(matrices)
        if not np.isfinite(matrix).all():
            raise InputError(
                "The equations' derivative in an unknown is NaN or infinite. Give another guess."
            )
        for name, columns in zip(self.found, np.split(matrix, _ends(self.found), axis=1), strict=False):
            if not columns.any():
                raise InputError(
                    f"The observations do not depend on {name!r} at its guess. Do the forms read it?"
                )
        return [
            Rows.of(own, misses + own @ weights) for own, misses in zip(matrices, trial.misses, strict=True)
        ]

    def search(
        self, trial: Trial, target: np.ndarray, length: float, prior: Prior, method: Methods
    ) -> Trial | None:
        """The first trial on the way back from `target`, `length` deviations off, that is likelier."""

        def surprise(trial: Trial) -> float:
            squares = [misses @ misses for misses in trial.misses]
            return squares @ prior.noise**-2.0 + prior.penalty(trial.weights)

        step = target - trial.weights
        step /= max(1, _largest_change(self.found, step, self.system.points))
        for share in SHARES[SHARES * max(length, 10 * abs(step).max()) > SETTLED / 2]:
            with suppress(JaxprecError):  # the equations need not make sense that far away
                other = self.trial(trial.weights + share * step, trial, method)
                if surprise(other) < surprise(trial):
                    return other
        return None


def _noise(observations: Observations) -> tuple[np.ndarray, np.ndarray]:
    """For each measured component, its noise or a guess at it, and then the least that it may be."""
    measured = np.isfinite(observations.values).any(axis=0)
    if observations.noise is not None:
        return np.broadcast_to(observations.noise, measured.shape)[measured].astype(float), np.zeros(0)
    values = observations.values[:, measured]
    sizes = np.maximum(np.nanstd(values, axis=0), 1e-6 * np.nanmax(abs(values), axis=0))
    sizes[sizes == 0] = 1
    return 0.1 * sizes, 1e-3 * sizes


def _doubts(fit: _Fit, last: Trial, stopped: str, remaining: np.ndarray) -> Iterator[str]:
    """`remaining` is the share of each weight's deviation in the prior that the data have left."""
    if stopped != "tolerance":
        yield (
            f"The inversion {'stalled' if stopped == 'stalled' else 'took all its iterations'} before the "
            "unknowns settled. Give better guesses, and positive=True where it holds."
        )
    if all(
        0 < 0.95 * y.std() < np.sqrt(np.mean(m**2)) for (_, y), m in zip(fit.groups, last.misses, strict=True)
    ):
        yield "The solution fits the observations no better than their mean. Check the form and the units."
    for (name, unknown), end in zip(fit.found.items(), _ends(fit.found), strict=True):
        if isinstance(unknown, Number) and remaining[end - 1] > 0.1:
            yield f"The observations do not determine {name!r}: other values fit them as well."


def _deviations(found: Sought, weights: np.ndarray, spreads: np.ndarray) -> dict[str, float]:
    """Of each unknown number, in its own units."""
    return {
        name: float(spreads[end - 1] * (unknown.value if unknown.positive else unknown.scaling.factor[0]))
        for (name, unknown), end in zip(_held(found, weights).items(), _ends(found), strict=True)
        if isinstance(unknown, Number)
    }


def _is_unbounded(found: Sought) -> np.ndarray:
    """For each weight, whether it is a number's, and not its logarithm's."""
    return np.concatenate(
        [[isinstance(u, Number) and not u.positive] * u.weights.size for u in found.values()]
    )


def _refined(solve: Any, operator: Operator, b: np.ndarray) -> np.ndarray:
    """One step of iterative refinement, which squares P's error."""
    x = solve(operator, b)
    return x + solve(operator, b - operator.matrix @ x)


def _keep_factors(old: Window, new: Window) -> None:
    """Hand a steady linear system's ILU on, for as long as it suits the new matrix."""
    if isinstance(old, Linear) and isinstance(new, Linear) and not len(new.history):
        P, operator = old.operators[0].made.get(id(linalg.ilu)), new.operators[0]
        if P and distortion(P, operator.matrix, np.ones(P.shape[0])) < STALE:
            operator.made[id(linalg.ilu)] = P


def _ends(found: Sought) -> np.ndarray:
    return np.cumsum([unknown.weights.size for unknown in found.values()])


def _held(found: Sought, weights: Any) -> Sought:
    parts = jnp.split(weights, _ends(found))
    return {name: unknown.holding(part) for (name, unknown), part in zip(found.items(), parts, strict=False)}


@jax.jit
def _values(found: Sought, weights: jax.Array) -> dict[str, Any]:
    return values_of(_held(found, weights))


@jax.jit
def _slopes(
    equations: Partial, fixed: Any, found: Sought, weights: jax.Array, inputs: ResidualArgs
) -> jax.Array:
    """dF/dw, (N, weights)."""
    return jax.jacfwd(lambda w: with_args(equations, fixed | _values(found, w), inputs)[0])(weights)


@partial(jax.jit, static_argnums=0)
def _start_slopes(system: System, fixed: Any, found: Sought, weights: jax.Array, time: float) -> jax.Array:
    """The derivatives of the initial rates and values, (2, N, weights)."""
    return jax.jacfwd(lambda w: system.evolution.start(system.dofs, time, fixed | _values(found, w)))(weights)


@jax.jit
def _largest_change(found: Sought, step: jax.Array, points: jax.Array) -> jax.Array:
    """Of the logarithm of any positive unknown. The equations are far from linear in that."""
    pairs = zip(_values(found, step).values(), _values(found, 0 * step).values(), strict=True)
    ratios = [
        new(points) / old(points) if callable(new) else new / old
        for (new, old), unknown in zip(pairs, found.values(), strict=True)
        if getattr(unknown, "positive", False) or getattr(unknown.value, "positive", False)
    ]
    return jnp.array([0.0, *(abs(jnp.log(ratio)).max() for ratio in ratios)]).max()
