"""A gradient of `preconditioned_loss`, beside that of the same loss by hand: `python -m benchmarks.loss`.

The loss by hand has the same factors, and JAX's own sparse product. Set JAX_ENABLE_X64=1 for float64.
"""

from collections.abc import Callable
from time import perf_counter

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO

import jaxprec as jp
from jaxprec import fem, linalg

TIMES = np.linspace(0, 0.1, 21)
Loss = Callable[[jax.Array], jax.Array]


def on_device(system: jp.System) -> BCOO:
    return BCOO.from_scipy_sparse(linalg.to_scipy(system.matrix))


def steady(mesh: jp.Mesh) -> tuple[Loss, Loss, jax.Array]:
    """Our loss for Poisson's equation, the one by hand, and values to take their gradients at."""
    u = fem.Field("u", dirichlet={"boundary": 0.0})
    system = fem.system(mesh, u, lambda u, v, at: u.grad @ v.grad - v.val)
    A = on_device(system)
    b = jnp.asarray(system.rhs)
    P = jp.ilu(system.matrix, drop_tol=1e-3)

    def by_hand(values: jax.Array) -> jax.Array:
        return jnp.mean(P.solve(A @ values - b) ** 2)

    return jp.preconditioned_loss(system, P), by_hand, jnp.sin(jnp.arange(system.size))


def march(mesh: jp.Mesh) -> tuple[Loss, Loss, jax.Array]:
    """The same for Euler's steps of the heat equation, each of which is A u_k = B u_{k-1} + b."""
    u = fem.Field("u", initial=0.0)
    step = TIMES[1]
    system = fem.system(mesh, u, lambda u, v, at: (u.dt - 1) * v.val + u.grad @ v.grad)
    implicit = fem.system(mesh, u, lambda u, v, at: (u.val / step - 1) * v.val + u.grad @ v.grad)
    A = on_device(implicit)
    B = on_device(fem.system(mesh, u, lambda u, v, at: u.val / step * v.val))
    b = jnp.asarray(implicit.rhs)
    P = jp.ilu(implicit.matrix, drop_tol=1e-3)

    def advance(last_corrected: jax.Array, level: jax.Array) -> tuple[jax.Array, jax.Array]:
        error = P.solve(A @ level - B @ last_corrected - b)
        return level - error, error

    def by_hand(values: jax.Array) -> jax.Array:
        _, errors = jax.lax.scan(advance, jnp.zeros(system.size), values)
        return jnp.mean(errors**2)

    values = jnp.outer(TIMES[1:], jnp.sin(jnp.arange(system.size)))
    return jp.preconditioned_loss(system, P, times=TIMES, scheme="euler"), by_hand, values


def milliseconds(losses: list[Loss], values: jax.Array, rounds: int = 21) -> np.ndarray:
    """The median time of each loss's compiled gradient. They take turns, and so meet the same noise."""
    gradients = [jax.jit(jax.grad(loss)).lower(values).compile() for loss in losses]
    seconds = np.empty((rounds, len(losses)))
    for turn, k in np.ndindex(seconds.shape):
        started = perf_counter()
        gradients[k](values).block_until_ready()
        seconds[turn, k] = perf_counter() - started
    return 1e3 * np.median(seconds, axis=0)


if __name__ == "__main__":
    for case in (steady, march):
        for cells in (30, 300):
            ours, by_hand, values = case(jp.Mesh.box([0, 0], [1, 1], cells))
            np.testing.assert_allclose(ours(values), by_hand(values), rtol=1e-3)
            our_time, hand_time = milliseconds([ours, by_hand], values)
            print(
                f"{case.__name__}, {values.shape[-1]} unknowns, {values.dtype}: {our_time:.3g} ms, "
                f"by hand {hand_time:.3g} ms, ratio {our_time / hand_time:.2f}"
            )
