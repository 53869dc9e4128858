"""Diffusion with a known coefficient and solution, from which the inverse cases draw their observations."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxprec as jp
from jaxprec import fem
from jaxprec.fem.integrand import Jet
from jaxprec.system import At

NOISE = 0.1  # its standard deviation
SENSORS = 2500  # how many are drawn, if none are given


@dataclass(frozen=True)
class Diffusion:
    """u_t − ∇·(a∇u) = f on [low, 1]², where u = sin πx sin πy, times exp(−t) if the problem `evolves`."""

    a: Callable[[Array], Array]
    low: float
    evolves: bool
    sensors: np.ndarray | None = None  # by default drawn afresh with the noise

    def u(self, x: Array, t: Array | float = 0.0) -> Array:
        return jnp.sin(jnp.pi * x).prod() * jnp.exp(-t * self.evolves)

    def f(self, x: Array, t: Array | float = 0.0) -> Array:
        """The source for which `u` solves the equation."""

        def flux(x: Array) -> Array:
            return self.a(x) * jax.grad(self.u)(x, t)

        u_t = -self.evolves * self.u(x, t)
        return u_t - jnp.trace(jax.jacfwd(flux)(x))

    def exact(self, points: np.ndarray) -> np.ndarray:
        """u and a at `points`, (n, 2)."""

        def u_and_a(point: Array) -> Array:
            return jnp.stack([self.u(point[:2], *point[2:]), self.a(point[:2])])

        with jax.enable_x64(True):
            return np.array(jax.jit(jax.vmap(u_and_a))(points))

    def reference(self) -> tuple[np.ndarray, np.ndarray]:
        """A grid of points inside the square, and u and a there."""
        inside = np.linspace(self.low, 1, 42 if self.evolves else 52)[1:-1]
        axes = [inside, inside, np.linspace(0, 1, 11)] if self.evolves else [inside, inside]
        points = jp.Grid(*axes).points
        return points, self.exact(points)

    def observations(self, seed: int) -> jp.Observations:
        """Noisy values of u. The noise's size is left for the method to estimate."""
        rng = np.random.default_rng(seed)
        points = self.sensors
        if points is None:
            points = rng.uniform([self.low, self.low, 0], 1, (SENSORS, 3))
        return jp.Observations(points, self.exact(points)[:, 0] + NOISE * rng.standard_normal(len(points)))

    def system(
        self,
        cells: int,
        degree: int = 2,
        *,
        time_cells: int | None = None,
        net: Callable[[], jp.MLP] | None = None,
    ) -> jp.System:
        """The system in which a(x) is unknown.

        With a `net` for a(x) it is the paper's system, which takes a(x) at the centre of each cell.
        """

        def form(u: Jet, v: Jet, at: At) -> Array:
            rest = u.dt - self.f(at.x, at.t) if self.evolves else -self.f(at.x)
            return at.args["a"] * u.grad @ v.grad + rest * v.val

        square = jp.Mesh.box([self.low] * 2, 1, cells)
        initial = (lambda at: self.u(at.x)) if self.evolves else None
        a = jp.UnknownField(1.0, known={"boundary": lambda at: self.a(at.x)}, net=net() if net else None)
        return fem.system(
            square.extrude(np.linspace(0, 1, time_cells + 1)) if time_cells else square,
            fem.Field("u", degree=degree, dirichlet={"boundary": 0.0}, initial=initial),
            form,
            quadrature=1 if net else None,
            args={"a": a},
        )
