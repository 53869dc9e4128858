"""A round of Levenberg-Marquardt steps for one network on the whole domain."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.flatten_util import ravel_pytree

from jaxprec import memory as ram
from jaxprec.core import Problem
from jaxprec.devices import Devices
from jaxprec.kernels import FAST_COMPILATION
from jaxprec.mapping import sharded
from jaxprec.neural.fits.fit import Fit, Memory
from jaxprec.neural.nets import MLP, Model
from jaxprec.neural.objectives.rows import Rows
from jaxprec.neural.objectives.target import Target
from jaxprec.neural.optimisers import levenberg_marquardt
from jaxprec.neural.optimisers.jacobians import DenseJacobian, Jacobian, LayerJacobian
from jaxprec.typing import PyTree

FEWEST_ROWS = 512  # the size of a step's sample at first
MOST_ROWS = 2048  # the size to which the sample may grow
MOST_ENTRIES = 2**27  # of the dense Jacobian
MOMENTUM = 0.85
ANNEALING_ROUNDS = 20  # the rounds over which the damping and the averaging rise to their full size
LEAST_DAMPING = 0.08  # the damping's floor after those rounds, relative to the error
AVERAGED_STEPS = 5  # the length of the weights' moving average after those rounds


class GlobalFit(Fit):
    """Each step fits a fresh sample of the unknowns, and the network's error is measured at all of them.

    A sample's noise would set a floor to the error. So the damping rises from round to round, and the network
    that is handed on is a moving average. If twice the rounds do not halve the error, the sample doubles.
    """

    round = 10
    advice = "Use a larger network, dtype=float64, or jp.LocalMLPs()."

    def __init__(self, problem: Problem, target: Target) -> None:
        super().__init__(problem, target)
        assert isinstance(target.iterate.field, Model)
        self.model = target.iterate.field
        self.most_rows = min(MOST_ROWS, len(self.dofs), 1 + MOST_ENTRIES // self.model.size)

    def can_grow(self, memory: Memory) -> bool:
        return memory["rows"] < self.most_rows

    def improved(self, memory: Memory, goal: float, steps: int) -> tuple[Model, Memory, int]:
        model = self.model
        memory = memory or self._first_memory()
        count = memory["rows"]
        errors = [*memory["errors"], float(self.errors.max())]  # since the sample has had this size
        first_half = errors[: 1 + len(errors) // 2]
        is_slow = len(errors) > ANNEALING_ROUNDS and min(errors) > min(first_half) / 2
        if is_slow and self.can_grow(memory):
            count = min(2 * count, self.most_rows)
            errors = errors[-1:]
        annealing = min(len(errors) / ANNEALING_ROUNDS, 1) if count < len(self.dofs) else 0.0
        needed = 3 * count * model.size * model.dtype.itemsize
        ram.require(needed, "A training step", "Use a smaller network.")

        shape = steps, count
        rows = Rows.drawn(model, self.dofs, self.iterate.values, self.target.values, shape, self._rng())
        state = model.params, *memory["optimiser"]
        for k in range(steps):
            batch = jax.tree.map(itemgetter(k), rows)
            is_new_shape = len(errors) == 1 and k == 0
            with self.problem.clock.phase("compiling" if is_new_shape else "training"):
                state = _step(model, state, batch, float(annealing), self.problem.context.devices)
        params, *optimiser = jax.device_get(state)
        memory = {"optimiser": optimiser, "rows": count, "errors": errors}
        return replace(model, params=params), memory, steps * count

    def _first_memory(self) -> Memory:
        theta = np.concatenate([np.ravel(w) for w in jax.tree.leaves(self.model.params)])
        optimiser = [theta, np.zeros_like(theta), np.ones((), theta.dtype)]
        return {"optimiser": optimiser, "rows": min(FEWEST_ROWS, self.most_rows), "errors": []}


@partial(jax.jit, static_argnums=4, compiler_options=FAST_COMPILATION)
def _step(model: Model, state: PyTree, rows: Rows, annealing: float, devices: Devices) -> PyTree:
    """The next `state`: the averaged weights, the latest ones, their last change and the damping."""
    params, theta, change, damping = state
    average, unravel = ravel_pytree(params)

    @jax.jit  # so that it is traced once
    def residuals(theta: jax.Array) -> jax.Array:
        return rows.residuals(model, unravel(theta))[:, 0].astype(theta.dtype)

    jacobian = _jacobian(model, unravel(theta), rows, devices)
    damping = jnp.maximum(damping, LEAST_DAMPING * annealing * jnp.linalg.norm(residuals(theta)))
    change, damping = levenberg_marquardt.step(residuals, jacobian, theta, damping, MOMENTUM * change)
    theta = theta + change
    average = average + (theta - average) / (1 + (AVERAGED_STEPS - 1) * annealing**0.5)
    return unravel(average), theta, change, damping


def _jacobian(model: Model, params: nnx.State, rows: Rows, devices: Devices) -> Jacobian:
    """The Jacobian of the rows' residuals. The devices share the rows."""
    count = len(rows.factors)

    def gradient(row: Rows) -> PyTree:
        return jax.grad(lambda weights: row.residual(model, weights)[0])(params)

    def of_rows(function: Callable[[Rows], PyTree]) -> PyTree:
        at_row = jax.vmap(lambda k: function(jax.tree.map(itemgetter(k), rows)))
        return sharded(at_row, np.arange(count), devices)

    net = model.merged(params)
    if type(net) is not MLP or model.size <= count:
        return DenseJacobian(of_rows(lambda row: ravel_pytree(gradient(row))[0]).T)
    inputs = of_rows(lambda row: [jnp.append(1, a) for a in net.layer_inputs(row.points)])
    deltas = of_rows(lambda row: jax.tree.leaves(gradient(row))[::2])  # a layer's bias precedes its kernel
    return LayerJacobian(inputs, deltas)
