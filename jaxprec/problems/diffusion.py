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

NOISE = 0.1
COUNT = 2500


@dataclass(frozen=True)
class Diffusion:
    """On the square from `low` to 1, with the solution sin πx sin πy, times exp(−t) if it `evolves`."""

    a: Callable[[Array], Array]
    low: float
    evolves: bool
    sensors: np.ndarray | None = None  # by default drawn afresh with the noise

    def u(self, x: Array, t: Array | float = 0.0) -> Array:
        return jnp.sin(jnp.pi * x).prod() * jnp.exp(-t * self.evolves)

    def f(self, x: Array, t: Array | float = 0.0) -> Array:
        return -self.evolves * self.u(x, t) - jnp.trace(
            jax.jacfwd(lambda x: self.a(x) * jax.grad(self.u)(x, t))(x)
        )

    def exact(self, points: np.ndarray) -> np.ndarray:
        """u and a, (n, 2)."""
        with jax.enable_x64(True):
            return np.array(
                jax.jit(jax.vmap(lambda p: jnp.stack([self.u(p[:2], *p[2:]), self.a(p[:2])])))(points)
            )

    def reference(self) -> tuple[np.ndarray, np.ndarray]:
        inside = np.linspace(self.low, 1, 42 if self.evolves else 52)[1:-1]
        points = jp.Grid(inside, inside, *[np.linspace(0, 1, 11)] * self.evolves).points
        return points, self.exact(points)

    def observations(self, seed: int) -> jp.Observations:
        """Their noise level is left for the method to estimate."""
        rng = np.random.default_rng(seed)
        points = rng.uniform([self.low, self.low, 0], 1, (COUNT, 3)) if self.sensors is None else self.sensors
        return jp.Observations(points, self.exact(points)[:, 0] + NOISE * rng.standard_normal(len(points)))

    def system(
        self,
        cells: int,
        degree: int = 2,
        *,
        time_cells: int | None = None,
        net: Callable[[], jp.MLP] | None = None,
    ) -> jp.System:
        """With a `net` for a it is the paper's, which takes a at the centre of each cell."""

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
