"""The two inverse cases: a in u_t − ∇·(a∇u) = f from 2500 noisy values of u.

Both are given f, a on the boundary, and u's boundary and initial values.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import optax

import jaxprec as jp
from jaxprec.problems import paper, pinnacle
from jaxprec.problems.case import Case, Recipe
from jaxprec.problems.diffusion import Diffusion
from jaxprec.problems.recipes import BY_COLLOCATION, pinn_net

PINN_METHOD = partial(jp.JointTrain, steps=6000, warmup=300, optimizer=optax.adam(3e-3))
PINN_WEIGHTS = {"equation": 100, "dirichlet": 100}  # relative to that of the noisy observations


def _pinn(system: Callable[..., jp.System], inputs: int) -> Recipe:
    """The ordinary inverse PINN, with one network for a and another for u."""
    options = BY_COLLOCATION | {"objective": jp.Collocation(1024, weights=PINN_WEIGHTS)}
    return Recipe(partial(system, net=pinn_net(2, 1)), PINN_METHOD, pinn_net(inputs, 1), options=options)


def _joint(steps: int, warmup: int) -> Callable[[jp.Observations], jp.JointTrain]:
    return partial(jp.JointTrain, steps=steps, warmup=warmup, optimizer=paper.ADAM)


def cases(data: Path | None) -> list[Case]:
    """pinv and hinv. The sensors of hinv are PINNacle's if the folder `data` has them."""
    axis = np.linspace(0, 1, 50)
    grid = jp.Grid(axis, axis).points
    poisson = Diffusion(lambda x: 1 / (1 + x @ x + (x - 1) @ (x - 1)), low=0, evolves=False, sensors=grid)
    path = data and data / "heatinv_points.dat"
    sensors = pinnacle.table(path)[0] if path and path.exists() else None
    heat = Diffusion(lambda x: 2 + jnp.sin(jnp.pi * x).prod(), low=-1, evolves=True, sensors=sensors)
    net = partial(jp.MLP, 2, 1, depth=3)
    brief = jp.Auto(1e-2, steps=500)
    return [
        Case(
            "pinv",
            "A conductivity from noisy values of a steady temperature",
            reference=poisson.reference,
            inverse=poisson,
            paper=Recipe(
                partial(poisson.system, 100, 1, net=paper.plain(2, paper.LARGE)),
                _joint(1000, 10_000),
                paper.plain(2, paper.SMALL),
            ),
            tuned=Recipe(partial(poisson.system, 16), jp.Invert, net),
            classical=Recipe(partial(poisson.system, 16), partial(jp.Invert, inner=jp.Direct())),
            pinn=_pinn(partial(poisson.system, 16, 1), 2),
            quick=Recipe(partial(poisson.system, 16, 1), partial(jp.Invert, inner=brief, iterations=4), net),
        ),
        Case(
            "hinv",
            "A conductivity from noisy values of a decaying temperature",
            reference=heat.reference,
            inverse=heat,
            paper=Recipe(
                partial(heat.system, 40, 1, time_cells=10, net=paper.mlp([2, 2], paper.SMALL)),
                _joint(1000, 4000),
                paper.plain(3, paper.SMALL),
            ),
            tuned=Recipe(
                partial(heat.system, 14), partial(jp.Invert, inner=jp.March(np.linspace(0, 1, 21))), net
            ),
            classical=Recipe(
                partial(heat.system, 14),
                partial(jp.Invert, inner=jp.March(np.linspace(0, 1, 21), jp.Direct())),
            ),
            pinn=_pinn(partial(heat.system, 10, 1, time_cells=5), 3),
            quick=Recipe(
                partial(heat.system, 10),
                partial(jp.Invert, inner=jp.March(np.linspace(0, 1, 6), brief), iterations=4),
                net,
            ),
        ),
    ]
