"""Samples of the unknowns, on which one network is fitted to its target."""

from __future__ import annotations

from typing import NamedTuple

import jax
import numpy as np

from jaxprec.mesh.sampling import systematic
from jaxprec.neural.nets import Model
from jaxprec.neural.objectives.nodal import shares_of
from jaxprec.system import DofMap
from jaxprec.typing import PyTree


class Rows(NamedTuple):
    """Residuals `factors * (output - targets)`, whose squares sum to the loss on average.

    `drawn` gives each array a first axis over the steps.
    """

    points: PyTree  # (m, d) scaled
    components: PyTree  # (m,)
    targets: PyTree  # (m, levels) scaled
    factors: PyTree  # (m,)

    @classmethod
    def drawn(
        cls,
        model: Model,
        dofs: DofMap,
        values: np.ndarray,
        target: np.ndarray,
        shape: tuple[int, int],
        rng: np.random.Generator,
    ) -> Rows:
        """Rows for `shape` = (steps, rows in each), drawn more often where `values` miss the `target`."""
        steps, count = shape
        inputs, outputs = jax.device_get((model.inputs, model.outputs))
        scales = outputs.divisor[dofs.components]
        shares = shares_of(dofs)
        if count >= len(dofs):
            chosen = np.tile(np.arange(len(dofs)), (steps, 1))
            factors = np.sqrt(shares[chosen])
        else:
            errors = np.linalg.norm(values - target, axis=0) / scales
            chosen, factors = by_importance(shares, errors, shape, rng)
        components = dofs.components[chosen]
        targets = (target.T[chosen] - outputs.offset[components, None]) / scales[chosen, None]
        points = inputs.undo(dofs.points[chosen])
        dtype = model.dtype
        return cls(points.astype(dtype), components, targets.astype(dtype), factors.astype(dtype))

    def residual(self, model: Model, params: PyTree) -> jax.Array:
        """The residual of a single row at each level, (levels,)."""
        return self.factors * (model.scaled_levels(params, self.points)[:, self.components] - self.targets)

    def residuals(self, model: Model, params: PyTree) -> jax.Array:
        """The residuals of one step's rows, (m, levels)."""
        return jax.vmap(lambda row: row.residual(model, params))(self)


def by_importance(
    masses: np.ndarray, errors: np.ndarray, shape: tuple[int, int], rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """For each step some points, and the factors that make their squares an unbiased Σ masses · errors².

    Half go by the size of the error: a few points in a corner or a layer can hold most of the loss.
    """
    roots = np.sqrt(masses)
    sizes = roots * (errors + np.finfo(float).tiny ** 0.5)
    chances = (roots / roots.sum() + sizes / sizes.sum()) / 2
    chosen = systematic(chances, shape, rng)
    return chosen, np.sqrt(masses[chosen] / (shape[1] * chances[chosen]))
