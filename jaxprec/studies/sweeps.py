"""The problems of appendix C.2, each as an ordinary PINN and by finite differences."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from scipy.special import ive
from scipy.stats import qmc

import jaxprec as jp
from jaxprec import fdm
from jaxprec.typing import Numbers

PI = np.pi


@dataclass(frozen=True)
class Sweep:
    """A family of problems. Its functions take the parameter's value first.

    Attributes:
        name: in tables and folders.
        parameter: the symbol of the parameter that is swept.
        values: of the parameter, as in the paper.
        box: the domain's corners.
        residual, ansatz: as for `PINN`.
        coarse: the system on the paper's grid, for the condition number.
        fine: the preconditioned method's system, with about as many nodes as the paper's PINN has points.
        exact: the solution at points (n, 2).
        normalise: the map from condition numbers to which Eq. 104 or 105 applies its min-max scaling.
        rate: the paper's learning rate.
    """

    name: str
    parameter: str
    values: np.ndarray
    box: tuple[list[float], list[float]]
    residual: Callable[..., jax.Array]
    ansatz: Callable[..., jax.Array]
    coarse: Callable[[float], jp.System]
    fine: Callable[[float], jp.System]
    exact: Callable[[float, np.ndarray], Numbers]
    normalise: Callable[[np.ndarray], np.ndarray]
    rate: float = 1e-3

    def points(self, count: int, seed: int) -> np.ndarray:
        return qmc.scale(qmc.Sobol(2, rng=seed).random(count), *self.box)

    def pinn(self, value: float, count: int) -> jp.PINN:
        return jp.PINN(
            partial(self.residual, value), self.points(count, 0), ansatz=partial(self.ansatz, value)
        )


def d(u: Callable[[jax.Array], jax.Array], x: jax.Array, *axes: int) -> jax.Array:
    """u's derivative along each of `axes` in turn."""
    if not axes:
        return u(x)
    return jax.jvp(lambda x: d(u, x, *axes[1:]), (x,), (jnp.eye(len(x))[axes[0]],))[1]


def poisson(P: float, count: int) -> tuple[jp.System, jp.PINN]:
    """u'' = P² sin(Px) on (0, 2π/P), where the norm of the inverse is 4/P²."""
    length = 2 * PI / P
    system = fdm.system(
        jp.Grid.box(0, length, 100),
        fdm.Field("u", dirichlet={"boundary": 0.0}),
        lambda u, at: u.d(0, 0) - P**2 * jnp.sin(P * at.x[0]),
    )
    return system, jp.PINN(
        lambda u, x: d(u, x, 0, 0) - P**2 * jnp.sin(P * x[0]),
        length * (np.arange(count)[:, None] + 0.5) / count,
        ansatz=lambda x, y: x[0] * (length - x[0]) / (PI / P) ** 2 * y,
    )


def _wave_start(x: Numbers) -> jax.Array:
    return jnp.sin(PI * x / 8) + 0.5 * jnp.sin(PI * x / 2)


def _wave_source(C: float, x: Numbers, t: Numbers) -> jax.Array:
    return (PI / 8) ** 2 * (C**2 - 1) * jnp.sin(PI * x / 8) * jnp.cos(PI * t / 8)


def _wave_ansatz(C: float, x: jax.Array, y: jax.Array) -> jax.Array:
    return _wave_start(x[0]) + x[0] * (8 - x[0]) / 16 * (x[1] * (12 - x[1])) ** 2 / 256 * y


def _wave_exact(C: float, points: np.ndarray) -> np.ndarray:
    x, t = PI * points.T
    return np.sin(x / 8) * np.cos(t / 8) + 0.5 * np.sin(x / 2) * np.cos(C * t / 2)


def _wave_system(nx: int, nt: int, theta: float, C: float) -> jp.System:
    """All steps of a three-level scheme as one matrix, with weights (theta, 1 − 2 theta, theta) in time.

    A quarter is stable at any step. A twelfth is of fourth order, as the scheme is in space.
    """
    x, t = np.linspace(0, 8, nx + 1), np.linspace(0, 8, nt + 1)
    # Second differences. The row of level k in time is the equation that is centred on level k − 1.
    d_xx = sp.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(nx + 1, nx + 1))
    d_tt = sp.diags_array([1.0, -2.0, 1.0], offsets=[-2, -1, 0], shape=(nt + 1, nt + 1), format="lil")
    d_tt[1, 1] = 2  # from rest, so the level before the first mirrors the one after
    mean_x = sp.eye_array(nx + 1) + d_xx / 12
    mean_t = sp.eye_array(nt + 1, k=-1) + theta * d_tt
    scheme = sp.kron(mean_x, d_tt) / t[1] ** 2 - C**2 * sp.kron(d_xx, mean_t) / x[1] ** 2
    X, T = jp.Grid(x, t).points.T
    is_given = (T == 0) | (X == 0) | (X == 8)
    with jax.enable_x64(True):
        source = sp.kron(mean_x, mean_t) @ np.array(_wave_source(C, X, T))
        b = np.where(is_given, (T == 0) * _wave_start(X), source)
    A = sp.diags_array(1.0 * ~is_given) @ scheme + sp.diags_array(1.0 * is_given)
    return jp.System.from_matrix(A, b, np.c_[X, T])


def _mode(A: float, x: Numbers) -> jax.Array:
    return jnp.sin(A * PI * x).prod(axis=-1)


def _helmholtz_ansatz(A: float, x: jax.Array, y: jax.Array) -> jax.Array:
    """The paper's ansatz, which holds the solution itself wherever α is small."""
    alpha = 16 * (x * (1 - x)).prod()
    return alpha * y + (1 - alpha) * _mode(A, x)


def _helmholtz_system(cells: int, accuracy: int, A: float) -> jp.System:
    return fdm.system(
        jp.Grid.box([0, 0], [1, 1], cells),
        fdm.Field("u", dirichlet={"boundary": 0.0}),
        lambda u, at: u.laplacian + u.val - (1 - 2 * (PI * A) ** 2) * _mode(A, at.x),
        accuracy=accuracy,
    )


def _burgers_ansatz(nu: float, x: jax.Array, y: jax.Array) -> jax.Array:
    return (1 - x[0] ** 2) * (1 - jnp.exp(-x[1])) * y - jnp.exp(-x[1]) * jnp.sin(PI * x[0])


def _burgers_system(cells: list[int], accuracy: int, nu: float) -> jp.System:
    given = {"bottom": lambda at: -jnp.sin(PI * at.x[0]), "left": 0.0, "right": 0.0}
    return fdm.system(
        jp.Grid.box([-1, 0], [1, 1], cells),
        fdm.Field("u", dirichlet=given),
        lambda u, at: u.d(1) + u.val * u.d(0) - nu * u.d(0, 0) - jnp.sin(PI * at.x[0]),
        accuracy=accuracy,
    )


def _burgers_exact(nu: float, points: np.ndarray) -> np.ndarray:
    """By Cole and Hopf u = −2ν φ_x / φ, where φ_t = ν φ_xx + φ cos(πx) / (2πν), solved in a cosine series."""
    k = np.arange(-80, 81)
    coupling = np.full(len(k) - 1, 1 / (4 * PI * nu))
    rates, modes = np.linalg.eigh(np.diag(-nu * (PI * k) ** 2) + np.diag(coupling, 1) + np.diag(coupling, -1))
    start = ive(k, -1 / (2 * PI * nu))
    series = (np.exp(np.outer(points[:, 1], rates - rates.max())) * (start @ modes)) @ modes.T
    phases = PI * np.outer(points[:, 0], k)
    return 2 * nu * PI * (series * k * np.sin(phases)).sum(axis=1) / (series * np.cos(phases)).sum(axis=1)


SWEEPS = [
    Sweep(
        name="wave",
        parameter="C",
        values=np.linspace(1.1, 5, 40),
        box=([0, 0], [8, 8]),
        residual=lambda C, u, x: d(u, x, 1, 1) - C**2 * d(u, x, 0, 0) - _wave_source(C, *x),
        ansatz=_wave_ansatz,
        coarse=partial(_wave_system, 50, 50, 1 / 4),
        fine=partial(_wave_system, 32, 256, 1 / 12),
        exact=_wave_exact,
        normalise=np.log,
        rate=1e-4,
    ),
    Sweep(
        name="helmholtz",
        parameter="A",
        values=np.arange(1.0, 21),
        box=([0, 0], [1, 1]),
        residual=lambda A, u, x: d(u, x, 0, 0) + d(u, x, 1, 1) + u(x) - (1 - 2 * (PI * A) ** 2) * _mode(A, x),
        ansatz=_helmholtz_ansatz,
        coarse=partial(_helmholtz_system, 50, 2),
        fine=partial(_helmholtz_system, 90, 4),
        exact=_mode,
        normalise=np.sqrt,
    ),
    Sweep(
        name="burgers",
        parameter="ν",
        values=np.geomspace(1e-2, 1, 21),
        box=([-1, 0], [1, 1]),
        residual=lambda nu, u, x: d(u, x, 1) + u(x) * d(u, x, 0) - nu * d(u, x, 0, 0) - jnp.sin(PI * x[0]),
        ansatz=_burgers_ansatz,
        coarse=partial(_burgers_system, [500, 20], 2),
        fine=partial(_burgers_system, [200, 40], 2),
        exact=_burgers_exact,
        normalise=np.log,
    ),
]
