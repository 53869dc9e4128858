"""The seconds of one training step of the paper's long runs, from which their hours are projected.

`python -m benchmarks.paper_steps CASE` times a paper recipe, and `conditioning` the full study's PINNs.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from unittest.mock import patch

import jax
import numpy as np
import optax

import jaxprec as jp
from jaxprec import problems
from jaxprec.neural import train
from jaxprec.studies.conditioning import FULL, SWEEPS


def seconds_per_step(take: Callable[[int], object]) -> float:
    """From the difference of two runs, of which the longer takes five seconds more."""

    def timed(steps: int) -> float:
        started = time.perf_counter()
        jax.block_until_ready(take(steps))
        return time.perf_counter() - started

    timed(1)
    fixed, steps = timed(1), 4
    while True:
        extra = timed(1 + steps) - fixed
        if extra > 5:
            return extra / steps
        steps *= 3


def of_recipe(name: str) -> None:
    recipe, take_steps = problems.cases()[name].paper, train.take_steps

    def measure(optimizer: object, loss: object, carry: object, count: int, *rest: object) -> None:
        seconds = seconds_per_step(lambda steps: take_steps(optimizer, loss, carry, steps, *rest))
        print(f"{name}: {seconds:.2g} s a step")
        sys.exit()

    measure.lower = take_steps.lower
    with patch.object(train, "take_steps", measure):
        jp.solve(recipe.system(), recipe.method, net=recipe.net(seed=0), **recipe.options)


def of_study() -> None:
    def trained(pinn: jp.PINN, steps: int) -> jax.Array:
        return pinn.train(FULL.net(2), steps, adam)(np.zeros((1, 2)))

    adam = optax.adam(1e-3)
    for sweep in SWEEPS:
        seconds = seconds_per_step(partial(trained, sweep.pinn(float(sweep.values[0]), 8192)))
        print(f"{sweep.name}: {seconds:.2g} s a step")


if __name__ == "__main__":
    (name,) = sys.argv[1:]
    of_study() if name == "conditioning" else of_recipe(name)
