"""Error against time on poisson2d-c, for the README's picture."""

from itertools import pairwise
from pathlib import Path
from time import perf_counter
from typing import Any

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from flax import nnx

import jaxprec as jp
from jaxprec import fem, problems
from jaxprec.problems import poisson

Curve = list[tuple[float, float]]
"""Seconds, without those of scoring, and errors."""


def flax_mlp() -> nnx.Module:
    rngs = nnx.Rngs(0)
    layers = [nnx.Linear(*shape, rngs=rngs) for shape in pairwise([2, 32, 32, 32, 1])]
    return nnx.Sequential(*(part for layer in layers[:-1] for part in (layer, nnx.tanh)), layers[-1])


def adam(steps: int) -> optax.GradientTransformation:
    return optax.adam(optax.cosine_decay_schedule(1e-2, steps))


OPTIMISERS = {
    "Adam": (8000, adam),
    "L-BFGS": (3000, lambda steps: optax.lbfgs(memory_size=50)),
    "SOAP": (6000, lambda steps: jp.soap(optax.cosine_decay_schedule(1e-2, steps))),
}
"""For the ordinary PINN: the steps, and from those the optimiser."""


class Scores:
    """A curve in the making."""

    def __init__(self) -> None:
        self.curve: Curve = []
        self._points, self._values = problems.cases()["poisson2d-c"].reference()
        self._start = perf_counter()

    def __call__(self, function: Any) -> None:
        jax.block_until_ready(function(self._points[:1]))  # the steps so far may still be running
        now = perf_counter()
        misses = np.asarray(function(self._points), float).reshape(self._values.shape) - self._values
        self.curve.append((now - self._start, float(np.linalg.norm(misses) / np.linalg.norm(self._values))))
        self._start += perf_counter() - now


def pinn(optimiser: str, weight: float) -> Curve:
    """The Laplacian at every sixth vertex, and a penalty on the boundary values."""
    scores, mesh = Scores(), problems.case.mesh("poisson2d-c-curved")
    space = fem.space.Space(mesh, 1)
    outer, holes = space.points[space.nodes("outer")], space.points[space.nodes("holes")]
    boundary = np.r_[outer, holes], np.r_[np.ones(len(outer)), np.zeros(len(holes))]
    problem = jp.PINN(
        lambda u, x: weight * jnp.trace(jax.jacfwd(jax.jacfwd(u))(x)), space.points[::6], boundary=boundary
    )
    steps, optimizer = OPTIMISERS[optimiser]
    problem.train(flax_mlp(), steps, optimizer(steps), lambda _, u: scores(u))
    return scores.curve


def last_of_pinn(optimiser: str, weight: float) -> dict[str, float]:
    seconds, error = pinn(optimiser, weight)[-1]
    return {"seconds": seconds, "error": error}


def preconditioned(degree: int, method: str) -> Curve:
    scores = Scores()
    system = poisson.classic("poisson2d-c-curved", degree)
    if method == "Direct":
        scores(jp.solve(system, jp.Direct()))
    elif method == "Train":
        jp.solve(system, jp.Train(12_000, adam(12_000)), net=flax_mlp(), callback=scores, callback_every=100)
    elif method == "Auto":
        jp.solve(system, jp.Auto(1e-4, steps=600, refine=False), net=flax_mlp(), callback=scores)
    else:
        jp.solve(system, jp.Auto(1e-5, refine=False), net=jp.LocalMLPs(), callback=scores)
    return scores.curve


RUNS = {
    "Ordinary PINN: Flax MLP, Adam": (pinn, "Adam", 0.01),
    "Ordinary PINN: the same MLP, SOAP": (pinn, "SOAP", 0.01),
    "Preconditioned: the same MLP and Adam": (preconditioned, 1, "Train"),
    "Preconditioned: the same MLP, Auto": (preconditioned, 2, "Auto"),
    "Preconditioned: LocalMLPs, Auto": (preconditioned, 3, "LocalMLPs"),
}
CLASSICAL = "No network: Direct(), degrees 1 to 4"


def draw(curves: dict[str, Curve], path: Path) -> None:
    figure, axes = plt.subplots(figsize=(7, 4.4), layout="constrained")
    for name, curve in curves.items():
        axes.loglog(*np.transpose(curve), "o" if name == CLASSICAL else "-", label=name)
    axes.set(
        xlabel="seconds on two CPU cores, from a cold start", ylabel="relative L2 error", title="poisson2d-c"
    )
    ticks = [0.5, 1, 2, 5, 10, 20]
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=2, fontsize="small")
    figure.savefig(path, dpi=110)
