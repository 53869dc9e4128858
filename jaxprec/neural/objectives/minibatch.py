"""The nodal loss on minibatches, whose steps cost the same on any mesh."""

from __future__ import annotations

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from jaxprec.core import Iterate, Objective, Problem
from jaxprec.functions import FieldFunction
from jaxprec.linalg import Preconditioning
from jaxprec.neural.nets import Model
from jaxprec.neural.objectives.nodal import causal_weights, shares_of
from jaxprec.neural.objectives.rows import Rows
from jaxprec.neural.objectives.target import Target
from jaxprec.system import DofMap
from jaxprec.typing import Numbers


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class BatchLoss:
    """The distance from the target on one step's `Rows`, with a weight for each time level."""

    model: Model
    causal_weights: Numbers  # (levels,)

    def __call__(self, params: nnx.State, rows: Rows) -> jax.Array:
        return jnp.sum(rows.residuals(self.model, params) ** 2 @ self.causal_weights).astype(self.model.dtype)


@dataclass
class Minibatches(Objective):
    """The distance from the target of the latest `measure`, which is held until the next."""

    problem: Problem
    model: Model
    choice: Preconditioning

    @property
    def params(self) -> nnx.State:
        return self.model.params

    def measure(self, params: nnx.State, dofs: DofMap, start: Iterate) -> Iterate:
        model = replace(self.model, params=jax.device_get(params))
        self._target = Target.of(self.problem, model, start, self.choice)
        return self._target.iterate

    def residuals(self, params: nnx.State) -> jax.Array:
        _, rows = self.batches((1, self.problem.system.size), np.random.default_rng(0))
        return Rows(*(part[0] for part in rows)).residuals(self.model, params).ravel()

    def batches(self, shape: tuple[int, int], rng: np.random.Generator) -> tuple[BatchLoss, Rows]:
        """The loss, and its rows for some steps. `shape` is their number and the rows in each."""
        dofs = self.problem.equations.dofs
        values = self._target.iterate.values
        target = self._target.values
        errors = (values - target) / jax.device_get(self.model.outputs).divisor[dofs.components]
        loss = BatchLoss(self.model, causal_weights(errors**2 @ shares_of(dofs), self.problem.causality))
        return loss, Rows.drawn(self.model, dofs, values, target, shape, rng)

    def resumed(self, stored: FieldFunction) -> Minibatches:
        assert isinstance(stored, Model)
        return replace(self, model=stored)
