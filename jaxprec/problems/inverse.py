"""The two inverse cases: a in u_t − ∇·(a∇u) = f from 2500 noisy values of u.

Both are given f, a on the boundary, and u's boundary and initial values.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxprec as jp
from jaxprec import fem
from jaxprec.fem.form import Jet
from jaxprec.problems import paper, pinnacle
from jaxprec.problems.case import Case, Recipe, Sample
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

    def reference(self) -> Sample:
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


def _joint(steps: int, warmup: int) -> Callable[[jp.Observations], jp.JointTrain]:
    return partial(jp.JointTrain, steps=steps, warmup=warmup, optimizer=paper.ADAM)


def cases(data: Path | None) -> list[Case]:
    """hinv's sensors are PINNacle's if `data` has them."""
    grid, path = np.linspace(0, 1, 50), data and data / "heatinv_points.dat"
    sensors = pinnacle.table(path)[0] if path and path.exists() else None
    poisson = Diffusion(lambda x: 1 / (1 + x @ x + (x - 1) @ (x - 1)), 0, False, jp.Grid(grid, grid).points)
    heat = Diffusion(lambda x: 2 + jnp.sin(jnp.pi * x).prod(), -1, True, sensors)
    net, brief = partial(jp.MLP, 2, 1, depth=3), jp.Auto(1e-2, steps=500)
    return [
        Case(
            "pinv",
            "A conductivity from noisy values of a steady temperature",
            own_reference=poisson.reference,
            inverse=poisson,
            paper=Recipe(
                partial(poisson.system, 100, 1, net=paper.plain(2, paper.LARGE)),
                _joint(1000, 10_000),
                paper.plain(2, paper.SMALL),
            ),
            tuned=Recipe(partial(poisson.system, 16), jp.Invert, net),
            quick=Recipe(partial(poisson.system, 16, 1), partial(jp.Invert, inner=brief, iterations=4), net),
        ),
        Case(
            "hinv",
            "A conductivity from noisy values of a decaying temperature",
            own_reference=heat.reference,
            inverse=heat,
            paper=Recipe(
                partial(heat.system, 40, 1, time_cells=10, net=paper.plain(2, paper.SMALL)),
                _joint(1000, 4000),
                paper.plain(3, paper.SMALL),
            ),
            tuned=Recipe(
                partial(heat.system, 14), partial(jp.Invert, inner=jp.March(np.linspace(0, 1, 21))), net
            ),
            quick=Recipe(
                partial(heat.system, 10),
                partial(jp.Invert, inner=jp.March(np.linspace(0, 1, 6), brief), iterations=4),
                net,
            ),
        ),
    ]
