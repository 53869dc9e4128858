"""Input past each stated limit, which must be refused within a second."""

from functools import partial
from typing import Any

import numpy as np

import jaxprec as jp
from benchmarks.features import inputs
from benchmarks.features.row import Call, Row

MILLION = np.linspace(0, 1, 10**6)


def fixed_steps() -> Call:
    return partial(jp.solve, inputs.heat(inputs.mesh(4)), jp.March(MILLION, jp.Direct()))


def kept_times() -> Call:
    solution = jp.solve(inputs.heat(inputs.mesh(4)), jp.March(MILLION, jp.Direct(), tol=1e-2))
    return lambda: solution.values


def network(method: Any, width: int, depth: int) -> Call:
    return partial(
        jp.solve, inputs.poisson(inputs.mesh(4)), method, net=jp.MLP(2, 1, width=width, depth=depth)
    )


PAST_A_LIMIT = {
    "a box of 10¹² cells": lambda: partial(jp.Mesh.box, [0, 0, 0], [1, 1, 1], 10**4),
    "elements of too high a degree": lambda: partial(inputs.poisson, inputs.mesh(50, 3), 12),
    "stencils too wide": lambda: partial(inputs.poisson_on_grid, jp.Grid.box([0] * 3, [1] * 3, 200), 20),
    "a million fixed steps": fixed_steps,
    "the values at a million kept times": kept_times,
    "`GaussNewton` on a large network": partial(network, jp.GaussNewton(1), 256, 3),
    "`Refit` of 100,000 features": partial(network, jp.Refit(), 10**5, 1),
}


def refusal(prepare: Any, scale: int) -> Call:
    def refused() -> None:
        try:
            call()
        except jp.JaxprecError:
            return
        raise AssertionError("The input was not refused.")

    call = prepare()
    return refused


ROWS = [
    Row(f"Refuse {name}", partial(refusal, f), "One second", 1.0, (1,)) for name, f in PAST_A_LIMIT.items()
]
