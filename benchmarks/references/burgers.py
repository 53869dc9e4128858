"""Burgers2d-C on one period: central differences of order 8, and the classical Runge-Kutta scheme.

The shocks are about 0.003 wide, so the grids resolve them and need no upwinding. Single precision is ample.
"""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from scipy.interpolate import BarycentricInterpolator

from benchmarks.references.case import Case
from benchmarks.references.stepping import sample
from jaxprec.problems.random_data import burgers_modes

VISCOSITY, REACH = 0.001, 4
STENCIL = np.arange(-REACH, REACH + 1)
LAGRANGE = BarycentricInterpolator(STENCIL, np.eye(len(STENCIL)), rng=0)
_, FIRST, SECOND = LAGRANGE.derivatives(0.0, der=3).tolist()

Velocity = tuple[jax.Array, ...]


def solve(points: np.ndarray, n: int) -> np.ndarray:
    """u and v at `points`, from n x n nodes that move with the mean of the initial velocity."""
    A, B, mean, m = burgers_modes()
    waves = np.exp(2j * np.pi * np.outer(np.arange(n) / n, np.arange(4)))
    start = 2 / m * (waves @ (B - 1j * A) @ waves.T).real
    dt = min(0.3 / n, 0.2 / (VISCOSITY * n**2))  # within the limits set by convection and by diffusion

    def levels() -> Iterator[Velocity]:
        w = tuple(jnp.asarray(start, jnp.float32))
        while True:
            yield w
            w = _step(w, dt)

    places = n * (points[:, :2] - points[:, 2:] * mean)
    nearest = np.rint(places).astype(int)
    nodes, weights = (nearest[..., None] + STENCIL) % n, LAGRANGE(places - nearest)

    def probe(w: Velocity, near: np.ndarray) -> np.ndarray:
        patches = [np.asarray(c)[nodes[near, 0, :, None], nodes[near, 1, None]] for c in w]
        return np.einsum("cpij,pi,pj->pc", patches, weights[near, 0], weights[near, 1])

    return mean + sample(levels(), points[:, 2] / dt, probe)


def _step(w: Velocity, dt: float) -> Velocity:
    trial = total = w
    for ahead, weight in ((1 / 2, 1 / 6), (1 / 2, 1 / 3), (1.0, 1 / 3), (0.0, 1 / 6)):
        rate = _rate(_wrapped(trial))
        trial, total = _moved(w, rate, ahead * dt), _moved(total, rate, weight * dt)
    return total


# These three are compiled apart. Fused, XLA repeats the stencil for every piece of the wrapped array.
@jax.jit
def _moved(w: Velocity, rate: Velocity, time: float) -> Velocity:
    return tuple(c + time * r for c, r in zip(w, rate, strict=True))


@jax.jit
def _wrapped(w: Velocity) -> Velocity:
    return tuple(jnp.pad(c, REACH, "wrap") for c in w)


@jax.jit
def _rate(w: Velocity) -> Velocity:
    """w_t from the wrapped velocity. Writing u u_x and v v_y as fluxes gives the shocks their speed."""
    n, core = len(w[0]) - 2 * REACH, slice(REACH, -REACH)

    def component(k: int) -> jax.Array:
        rate, here, carrier = jnp.zeros((n, n), jnp.float32), w[k][core, core], w[1 - k][core, core]
        for i in range(1, REACH + 1):
            shifts = [slice(REACH + j, REACH + j + n) for j in (i, -i)]
            pairs = [w[k][s, core] for s in shifts], [w[k][core, s] for s in shifts]
            (ahead, behind), (left, right) = pairs[k], pairs[1 - k]
            rate += VISCOSITY * n**2 * SECOND[REACH + i] * (ahead + behind + left + right - 4 * here)
            rate -= n * FIRST[REACH + i] * ((ahead * ahead - behind * behind) / 2 + carrier * (left - right))
        return rate

    return component(0), component(1)


CASES = {"burgers2d-c": Case([(0, 4), (0, 4), (0, 1)], solve, (768, 1024))}
