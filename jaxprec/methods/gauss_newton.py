"""Levenberg-Marquardt on the preconditioned loss, with geodesic acceleration."""

from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import solve_triangular

from jaxprec import linalg
from jaxprec.errors import InputError
from jaxprec.methods.descent import Descent, check_limits
from jaxprec.methods.loss import Loss
from jaxprec.methods.preconditioning import Preconditioning
from jaxprec.methods.run import Run, State
from jaxprec.system.window import Window

CHUNK = 5  # steps between two looks at the loss
DAMPING = 1e-2  # at first
MOST_ENTRIES = 2e8  # of the dense Jacobian


@dataclass(frozen=True)
class GaussNewton:
    """Levenberg-Marquardt on ‖P⁻¹F(u_θ)‖². It suits smooth solutions and networks of up to 2000 weights.

    The loss and its gradient are exact. With a tight P on a linear system, P⁻¹A is taken as the identity
    in the curvature, which is then estimated from a fresh sample of the unknowns at each step. Otherwise
    the whole Jacobian goes through P⁻¹A in one many-column solve.

    Attributes:
        steps: how many to take, at most. Rejected ones count.
        preconditioner: as for `Train`.
        samples: the unknowns in each sample; by default twice the number of weights.
        tol: stop once the root of the loss is below it.
        patience: stop after this many steps without progress.
    """

    steps: int = 300
    preconditioner: Preconditioning = linalg.ilu
    _: KW_ONLY
    samples: int | None = None
    tol: float = 0.0
    patience: int | None = 50

    def __post_init__(self) -> None:
        check_limits(self)
        if self.samples is not None and not (isinstance(self.samples, int) and self.samples > 0):
            raise InputError(f"GaussNewton needs a positive whole number of samples, not {self.samples!r}.")

    def advance(self, window: Window, state: State, run: Run) -> State:
        loss, state = Loss.of(window, state, run, self.preconditioner)
        weights, size = loss.model.size, state.values.size
        samples = min(self.samples or 2 * weights, size) if state.is_tight else None
        if (rows := max(samples or size, weights)) * weights > MOST_ENTRIES:
            raise InputError(
                f"GaussNewton would form a dense {rows} x {weights} matrix, above its limit of "
                f"{MOST_ENTRIES:.0e} entries. Use a smaller network, a tighter preconditioner, or Train."
            )
        seed, shares = [run.seed, state.steps], np.tile(loss.shares, loss.model.levels) / loss.model.levels

        # Importance is half each unknown's share of the loss, and half how far recent steps moved it: a few
        # unknowns in a corner or a layer can hold most of the curvature, and a step blind to them overshoots.
        def draw(step: int, moved: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
            return _sample(shares + moved, samples, np.random.default_rng([*seed, step])) if samples else None

        def begin() -> Any:
            _step.lower(loss, loss.model.params, DAMPING, draw(0, shares)).compile()
            return loss.model.params, DAMPING, shares

        def advance(carry: Any, start: int, stop: int) -> Any:
            params, damping, moved = carry[0], float(carry[1]), np.asarray(carry[2])
            for step in range(start, stop):
                trial, gain, change = _step(loss, params, damping, draw(step, moved))
                if (gain := float(gain)) > 0:
                    params = trial
                damping *= max(0.4, 1 - (2 * min(gain, 1) - 1) ** 3) if gain > 0 else 3  # Nielsen's rule
                damping = min(damping, 1e10)
                if np.isfinite(change := np.asarray(change)).all() and change.any():
                    moved = 0.8 * moved + 0.2 * change**2 / np.sum(change**2)
            return params, damping, moved

        name = f"GaussNewton on {samples} samples"
        return Descent(begin, advance, lambda: name, self.steps, CHUNK, self.tol, self.patience).run(
            loss, state, run
        )


def _sample(importance: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """`count` distinct unknowns, and the factors that make a sum of squares over them unbiased.

    This is priority sampling (Duffield, Lund and Thorup 2007).
    """
    if count == len(importance):
        return np.arange(count), np.ones(count)
    priority = importance / (1 - rng.random(len(importance)))
    order = np.argpartition(-priority, count)
    chosen, threshold = order[:count], priority[order[count]]
    return chosen, np.sqrt(np.maximum(1, threshold / importance[chosen]))


@jax.jit
def _step(
    loss: Loss, params: nnx.State, damping: float, sample: Any
) -> tuple[nnx.State, jax.Array, jax.Array]:
    """The trial weights, the actual over the predicted decrease of the loss, and the misfit's change."""
    theta, unravel = ravel_pytree(params)
    values = loss.values(params)
    emphasis = jnp.sqrt(loss.causal_weights(loss.misfit(values)))[:, None]
    weights = (emphasis * loss.weights).ravel()

    def weighted(changed: jax.Array) -> jax.Array:
        return (emphasis * loss.misfit(changed, values)).ravel()

    def misfit(theta: jax.Array) -> jax.Array:
        return weighted(loss.values(unravel(theta)))

    def rows(which: Any, factors: jax.Array) -> jax.Array:
        """The derivatives of some of u_θ's entries, each times a factor."""

        def row(entry: jax.Array, factor: jax.Array) -> jax.Array:
            level, unknown = jnp.divmod(entry, values.shape[1])
            x, component = loss.sites.points[loss.sites.site[unknown]], loss.sites.component[unknown]
            factor = (factor * loss.model.outputs.factor[component]).astype(theta.dtype)
            return jax.grad(lambda t: factor * loss.model.raws(unravel(t), x)[level, component])(theta)

        return jax.vmap(row)(which, factors)

    if sample is None:
        _, through = jax.linearize(weighted, values)
        columns = rows(jnp.arange(values.size), jnp.tile(loss.weights, len(values)))
        columns = columns.reshape(*values.shape, -1) / loss.weights[:, None]
        jacobian = jax.vmap(through, 2, 1)(columns).astype(theta.dtype)
    else:
        jacobian = rows(sample[0], sample[1] * weights[sample[0]])
    factor = _damped_cholesky(jacobian, damping)
    r, pull_back = jax.vjp(misfit, theta)

    def descent(r: jax.Array) -> jax.Array:
        half = solve_triangular(factor, pull_back(r)[0], lower=True)
        return -solve_triangular(factor, half, lower=True, trans=1)

    velocity = descent(r)
    slope, bend = jax.jvp(lambda t: jax.jvp(misfit, (t,), (velocity,))[1], (theta,), (velocity,))
    trial = theta + velocity + descent(bend) / 2  # Transtrum and Sethna 2012, arXiv 1201.5885
    after = misfit(trial)
    predicted = jnp.abs(r @ r - jnp.sum((r + slope) ** 2))
    return unravel(trial), (r @ r - after @ after) / predicted, after - r


def _damped_cholesky(jacobian: jax.Array, damping: float) -> jax.Array:
    """The Cholesky factor of JᵀJ + damping I, with the diagonal raised above its own rounding error."""
    size = jacobian.shape[1]
    edges = np.linspace(0, size, 1 + min(6, 1 + size // 200), dtype=int)
    strips = [  # of the lower triangle, which is all that is read
        jnp.pad(jacobian[:, low:high].T @ jacobian[:, :high], ((0, 0), (0, size - high)))
        for low, high in pairwise(edges)
    ]
    gram = jnp.concatenate(strips)
    shift = damping + 8 * jnp.finfo(gram.dtype).eps * jnp.diagonal(gram)
    return jax.lax.linalg.cholesky(gram + jnp.diag(shift.astype(gram.dtype)), symmetrize_input=False)
