"""The preconditioned loss of Algorithms 1 to 3, and of Eq. 90 for a nonlinear system."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from jaxprec.methods.blocks import Blocks
from jaxprec.methods.preconditioning import Preconditioning, settled, solver
from jaxprec.methods.run import Run, State
from jaxprec.methods.sites import Sites
from jaxprec.methods.start import start
from jaxprec.nets import Model
from jaxprec.system import DofMap
from jaxprec.system.window import Linear, Sweep, Window


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Loss:
    """Σ w_k ‖W P_k⁻¹ F_k(u_θ)‖² over a window's steps, as a pytree: one compiled step serves every window.

    The diagonal W divides each field by its spread. With an exact P the loss is thus the mean, over the
    fields, of their squared relative errors. The network works in its own precision and the rest in float64.
    """

    model: Model
    sites: Sites
    shares: np.ndarray | jax.Array  # (N,) of the loss: equal among the fields, and among the unknowns of each
    weights: np.ndarray | jax.Array  # (N,) W
    blocks: Blocks
    causality: float
    coupled: bool = field(metadata={"static": True})

    @classmethod
    def of(cls, window: Window, state: State, run: Run, choice: Preconditioning) -> tuple[Loss, State]:
        """The loss, and the state with the facts of its preconditioner."""
        with run.clock.phase("assembly"):
            linear = window if isinstance(window, Linear) else window.linear_part
        model, unknowns = state.model, window.unknowns
        if model is None or state.loss == np.inf:
            trusted = (
                len(state.values) if linear is window else 1
            )  # a linear part alone may grow without bound
            model = start(linear, window.residuals(state.values)[:trusted], choice, state, run)
        shares, weights = _shares(unknowns), cls.weights_of(unknowns, model)
        preconditioners, tight = zip(
            *(settled(choice, op, run, weights, model.levels) for op in linear.operators), strict=True
        )
        blocks = Blocks.of(window, linear, preconditioners, run)
        coupled = run.coupled and model.levels > 1
        loss = cls(
            model, Sites.of(unknowns, model, run.devices), shares, weights, blocks, run.causality, coupled
        )
        return jax.device_put(loss), replace(
            state,
            preconditioner=preconditioners[-1],
            is_tight=all(tight) and linear is window,
            sweep=Sweep(linear, solver(choice, run)),
        )

    @staticmethod
    def weights_of(unknowns: DofMap, model: Model) -> np.ndarray:
        spread = model.outputs.factor[unknowns.components]
        return np.sqrt(_shares(unknowns)) / np.where(spread > 0, spread, 1)

    @property
    def params(self) -> Any:
        """What is trained."""
        return self.model.params

    @property
    def settings(self) -> str:
        """What the loss depends on beside its misfit, for a checkpoint to compare."""
        return f"{self.model.dtype}, causality {self.causality}, coupled {self.coupled}"

    def holding(self, params: Any) -> dict[str, Any]:
        """The fields of a State that has these weights. Each process keeps its own copy of them."""
        return {"model": replace(self.model, params=jax.device_get(params) if self.sites.devices else params)}

    def values(self, params: nnx.State) -> jax.Array:
        """u_θ, (n, N)."""
        return self.sites.values(self.model, params)

    def measured(self, params: Any) -> tuple[jax.Array, jax.Array]:
        """The values and their misfit."""
        values = self.values(params)
        return values, self.misfit(values)

    def misfit(self, values: jax.Array, frozen: jax.Array | None = None) -> jax.Array:
        """W P⁻¹ F(u), (n, N). Unless the steps are coupled, each takes those before it as given: `frozen`."""
        if self.coupled:
            return self.weights * self.blocks.sweep(self.blocks.residuals(values, values))
        earlier = jax.lax.stop_gradient(values if frozen is None else frozen)
        return self.weights * self.blocks.solve(self.blocks.residuals(values, earlier), self.sites.devices)

    def causal_weights(self, misfit: jax.Array) -> jax.Array:
        """w_k ∝ exp(−ε Σ_{j<k} L_j), which sum to 1 and pass no gradient."""
        losses = jax.lax.stop_gradient(jnp.sum(misfit**2, axis=1))
        return jax.nn.softmax(-self.causality * jnp.cumsum(jnp.append(0, losses[:-1])))

    def __call__(self, params: nnx.State) -> jax.Array:
        misfit = self.misfit(self.values(params))
        return (self.causal_weights(misfit) @ jnp.sum(misfit**2, axis=1)).astype(self.model.dtype)


def _shares(unknowns: DofMap) -> np.ndarray:
    fields = unknowns.field_of_unknown
    return 1 / (len(unknowns.fields) * np.bincount(fields)[fields])
