"""Levenberg-Marquardt on the preconditioned loss, with geodesic acceleration."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from jaxprec import linalg
from jaxprec.core import Iterate, Method, Objective, Problem, State, Steps, minimise
from jaxprec.core.minimise import check_limits
from jaxprec.errors import InputError
from jaxprec.linalg import Preconditioning
from jaxprec.neural.optimisers.jacobians import damped_inverse, upper_gram
from jaxprec.typing import PyTree

CHUNK = 5  # steps between two looks at the loss
FIRST_DAMPING = 1e-2
MOST_ENTRIES = 2e8  # of the dense Jacobian


@dataclass(frozen=True)
class GaussNewton(Method):
    """Levenberg-Marquardt on ‖P⁻¹F(u_θ)‖². It suits smooth solutions and networks of up to 2000 weights.

    The loss and its gradient are exact. With an accurate P on a linear system, P⁻¹A is taken as the identity
    in the curvature, which is then estimated from a fresh sample of the unknowns at each step. Otherwise
    the whole Jacobian goes through P⁻¹A in one many-column solve.

    Attributes:
        steps: how many to take, at most. Rejected ones count.
        preconditioner: as for `Train`.
        samples: the unknowns in each sample; by default twice the number of weights.
        tol: stop once the root of the loss is below it.
        patience: stop after this many steps without progress.

    Example:
        >>> sol = jp.solve(system, jp.GaussNewton(100), net=jp.MLP(2, 1, width=16, depth=3))
    """

    steps: int = 300
    preconditioner: Preconditioning = linalg.ilu
    _: KW_ONLY
    samples: int | None = None
    tol: float = 0.0
    patience: int | None = 50

    def __post_init__(self) -> None:
        check_limits("GaussNewton", self.steps, self.tol, self.patience)
        if self.samples is not None and not (isinstance(self.samples, int) and self.samples > 0):
            raise InputError(f"GaussNewton needs a positive whole number of samples, not {self.samples!r}.")

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        objective, start = problem.objective(iterate, self.preconditioner)
        weights = sum(leaf.size for leaf in jax.tree.leaves(objective.params))
        shares = objective.importance
        is_sampled = start.is_accurate and shares is not None
        if shares is None:
            shares = np.ones(jax.eval_shape(objective.residuals, objective.params).size)
        if self.samples and not is_sampled:
            unused = "GaussNewton could not use samples=, which needs linear equations and an accurate P."
            start = replace(start, warnings=(*start.warnings, unused))
        samples = min(self.samples or 2 * weights, len(shares)) if is_sampled else None
        rows = max(samples or len(shares), weights)
        if rows * weights > MOST_ENTRIES:
            raise InputError(
                f"GaussNewton would form a dense {rows} x {weights} matrix, above its limit of "
                f"{MOST_ENTRIES:.0e} entries. Use a smaller network, a tighter preconditioner, or Train."
            )

        # Importance is half each unknown's share of the loss, and half how far recent steps moved it: a few
        # unknowns in a corner or a layer can hold most of the curvature, and a step blind to them overshoots.
        def draw(step: int, sensitivity: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
            rng = np.random.default_rng([problem.context.seed, start.steps, step])
            return _sample(shares + sensitivity, samples, rng) if samples else None

        def init(objective: Objective) -> tuple[float, np.ndarray]:
            _step.lower(objective, objective.params, FIRST_DAMPING, draw(0, shares)).compile()
            return FIRST_DAMPING, shares

        def update(objective: Objective, params: PyTree, memory: PyTree, first: int, stop: int) -> PyTree:
            damping = float(memory[0])
            sensitivity = np.asarray(memory[1])
            for step in range(first, stop):
                trial, gain, change = _step(objective, params, damping, draw(step, sensitivity))
                gain = float(gain)
                if gain > 0:
                    params = trial
                damping = _next_damping(damping, gain)
                change = np.asarray(change)
                if np.isfinite(change).all() and change.any():
                    sensitivity = 0.8 * sensitivity + 0.2 * change**2 / np.sum(change**2)
            return params, (damping, sensitivity)

        fit = partial(minimise, steps=self.steps, chunk=CHUNK, tol=self.tol, patience=self.patience)
        return fit(problem, objective, start, state, init, update, name="GaussNewton")


def _next_damping(damping: float, gain: float) -> float:
    """Nielsen's rule. `gain` is the actual over the predicted decrease of the loss."""
    factor = max(0.4, 1 - (2 * min(gain, 1) - 1) ** 3) if gain > 0 else 3
    return min(damping * factor, 1e10)


def _sample(importance: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """`count` distinct unknowns, and the factors that make a sum of squares over them unbiased.

    This is priority sampling (Duffield, Lund and Thorup 2007).
    """
    if count == len(importance):
        return np.arange(count), np.ones(count)
    priority = importance / (1 - rng.random(len(importance)))
    order = np.argpartition(-priority, count)
    chosen = order[:count]
    threshold = priority[order[count]]
    return chosen, np.sqrt(np.maximum(1, threshold / importance[chosen]))


@jax.jit
def _step(
    objective: Objective, params: PyTree, damping: float, sample: tuple[jax.Array, jax.Array] | None
) -> tuple[PyTree, jax.Array, jax.Array]:
    """The trial weights, the actual over the predicted decrease of the loss, and the residuals' change."""
    theta, unravel = ravel_pytree(params)
    frozen = objective.frozen_at(params)

    def residuals(theta: jax.Array) -> jax.Array:
        return frozen(unravel(theta))

    inverse = damped_inverse(upper_gram(objective.jacobian(params, sample).T), damping)
    r, pull_back = jax.vjp(residuals, theta)

    def descent(r: jax.Array) -> jax.Array:
        return -inverse(pull_back(r)[0])

    velocity = descent(r)

    def along_velocity(theta: jax.Array) -> jax.Array:
        return jax.jvp(residuals, (theta,), (velocity,))[1]

    first, second = jax.jvp(along_velocity, (theta,), (velocity,))  # the derivatives along it
    trial = theta + velocity + descent(second) / 2  # Transtrum and Sethna 2012, arXiv 1201.5885
    after = residuals(trial)
    predicted = jnp.abs(r @ r - jnp.sum((r + first) ** 2))
    return unravel(trial), (r @ r - after @ after) / predicted, after - r
