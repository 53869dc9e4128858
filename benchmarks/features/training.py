"""Training a network, beside fitting the same one to values that are given."""

from functools import partial
from typing import Any

import jax
import numpy as np
import optax
from flax import nnx
from jax.flatten_util import ravel_pytree

import jaxprec as jp
from benchmarks.features import inputs
from benchmarks.features.row import Call, Row

STEPS = 500
ADAM = optax.adam(1e-3)
SMALL = partial(jp.MLP, 2, 1, width=16, depth=2)
WIDE = partial(jp.MLP, 2, 1, width=400, depth=1, frequency=10)


def train(method: Any, net: Any, scale: int, **options: Any) -> Call:
    system = inputs.poisson(inputs.mesh(scale / 5))
    return lambda: jp.solve(system, method, net=net(), **options).values


def supervised(net: nnx.Module, scale: int) -> tuple[Any, Any]:
    """The network's misfit at the nodes as a function of its weights, and those weights."""
    solution = inputs.direct(inputs.poisson(inputs.mesh(scale / 5)))
    x = np.float32(2 * solution.points - 1)
    y = np.float32(solution.values / solution.values.std())
    graph, params, fixed = nnx.split(net, nnx.Param, ...)
    return lambda params: jax.vmap(nnx.merge(graph, params, fixed, copy=True))(x)[:, 0] - y, params


def adam(steps: int, scale: int) -> Call:
    def step(_: int, state: Any) -> Any:
        params, memory = state
        slopes = jax.grad(lambda params: (misfit(params) ** 2).mean())(params)
        updates, memory = ADAM.update(slopes, memory)
        return optax.apply_updates(params, updates), memory

    misfit, params = supervised(jp.MLP(2, 1), scale)
    return partial(jax.jit(partial(jax.lax.fori_loop, 0, steps, step)), (params, ADAM.init(params)))


def gauss_newton(steps: int, scale: int) -> Call:
    def step(_: int, weights: jax.Array) -> jax.Array:
        J = jax.jacfwd(lambda weights: misfit(unravel(weights)))(weights)
        gradient = J.T @ misfit(unravel(weights))
        return weights - jax.numpy.linalg.solve(J.T @ J + np.eye(len(weights)), gradient)

    misfit, params = supervised(SMALL(), scale)
    weights, unravel = ravel_pytree(params)
    return partial(jax.jit(partial(jax.lax.fori_loop, 0, steps, step)), weights)


def last_layer(scale: int) -> Call:
    solution = inputs.direct(inputs.poisson(inputs.mesh(scale / 5)))
    kernel = np.random.default_rng(0).normal(0, 10, (2, 400))
    return lambda: np.linalg.lstsq(np.sin(solution.points @ kernel + kernel[0]), solution.values)


MLP = partial(jp.MLP, 2, 1)
FIT = "As many supervised steps"
ROWS = [
    Row("`Train`, 500 steps", partial(train, jp.Train(STEPS, ADAM), MLP), FIT, partial(adam, STEPS)),
    Row("`GaussNewton`, 10 steps", partial(train, jp.GaussNewton(10), SMALL), FIT, partial(gauss_newton, 10)),
    Row("`LeastSquares`", partial(train, jp.LeastSquares(), WIDE), "NumPy's `lstsq`", last_layer),
    Row("`Refit`", partial(train, jp.Refit(), WIDE), "NumPy's `lstsq`", last_layer),
    *(
        Row(
            f"`Auto(1e-3)`, {name}",
            partial(train, jp.Auto(1e-3, refine=False), net),
            "500 supervised steps of an MLP",
            partial(adam, STEPS),
        )
        for name, net in {"an MLP": MLP, "`LocalMLPs`": jp.LocalMLPs}.items()
    ),
]
