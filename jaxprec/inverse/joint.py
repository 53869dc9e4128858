"""The paper's method for inverse problems (appendix D.2)."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any
from zlib import crc32

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.tree_util import Partial

from jaxprec import linalg
from jaxprec.errors import InputError
from jaxprec.inverse.observations import Observations
from jaxprec.inverse.sought import Function, Sought, sought, values_of
from jaxprec.methods import Run, State, Train
from jaxprec.methods.loss import Loss
from jaxprec.methods.start import OUTGROWN
from jaxprec.nets import Scaling
from jaxprec.system import DofMap, ResidualArgs, System
from jaxprec.system.args import current
from jaxprec.system.residual import with_args
from jaxprec.system.window import Stepper


@dataclass(frozen=True)
class JointTrain:
    """Train the solution's network and all the unknowns' weights together, on the data and the residual.

    A warm-up fits the observations alone. After it the residual joins the loss, through a Jacobi
    preconditioner that is made afresh in each step. Nothing regularises it but the networks.

    Attributes:
        observations: of the solution. Time must be an axis of the mesh.
        steps: how many to take after the warm-up.
        warmup: how many before.
        optimizer: as for `Train`.
    """

    observations: Observations
    steps: int
    _: KW_ONLY
    warmup: int
    optimizer: optax.GradientTransformation | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.observations, Observations):
            raise InputError(
                f"Expected jp.Observations(points, values), not {type(self.observations).__name__}."
            )
        self._phases()

    def run(self, system: System, run: Run) -> State:
        if system.is_time_dependent:
            raise InputError(
                "JointTrain cannot march. State the system on a space-time mesh, mesh.extrude(times), or use "
                "Invert."
            )
        found, data = sought(system, run.dtype, is_whole=True), self.observations
        window = Stepper(system).steady()
        data.sampling(system, None)  # which refuses points outside the mesh
        plain, state = Loss.of(window, State(system.guess()), run, linalg.jacobi)
        plain = _scaled(plain, window.unknowns, data)
        model, is_given = plain.model, np.isfinite(data.values)
        points = np.asarray(jax.device_get(model.inputs).undo(data.points), model.dtype)
        observed = points, np.nan_to_num(data.values), is_given / is_given.sum()
        more: Any = {"equations": system.function, "fixed": current(system.args), "observed": observed}
        for method, is_warm in zip(self._phases(), (False, True), strict=True):
            loss = _Joint(**(vars(plain) | more | {"model": model, "found": found, "is_warm": is_warm}))
            state = method.descend(loss, replace(state, is_tight=False), run, chunk=50 if is_warm else 500)
            if state.stopped == "diverged" or state.model is None:
                break
            model = state.model
            found = {
                n: replace(u, value=state.args[n]) if isinstance(u, Function) else u for n, u in found.items()
            }
        return state

    def _phases(self) -> list[Train]:
        return [Train(steps, self.optimizer) for steps in (self.warmup, self.steps)]


def _scaled(loss: Loss, unknowns: DofMap, data: Observations) -> Loss:
    """Where the guesses make a component far smaller than it is observed, the observations set its scale."""
    old, values = jax.device_get(loss.model.outputs), np.ma.masked_invalid(data.values)
    mean, spread = values.mean(axis=0).filled(0), values.std(axis=0).filled(0)
    grown = spread > OUTGROWN * old.factor
    outputs = Scaling(np.where(grown, mean, old.offset), np.where(grown, spread, old.factor))
    model = replace(loss.model, outputs=outputs)
    return replace(loss, model=model, weights=Loss.weights_of(unknowns, model))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Joint(Loss):
    """The mean squared miss of the observations and of the known values, and ‖D⁻¹F‖², all scaled."""

    equations: Partial
    fixed: Any
    observed: tuple[Any, Any, Any]  # the scaled points, the values, and the share of each
    found: Sought
    is_warm: bool = field(metadata={"static": True})

    @property
    def params(self) -> Any:
        return self.model.params, {name: unknown.weights for name, unknown in self.found.items()}

    @property
    def settings(self) -> str:
        return (
            f"{super().settings}, observations {[crc32(np.array(part).tobytes()) for part in self.observed]}"
        )

    def holding(self, params: Any) -> dict[str, Any]:
        return super().holding(params[0]) | {"args": jax.device_get(values_of(self._held(params)))}

    def measured(self, params: Any) -> tuple[jax.Array, jax.Array]:
        values = self.values(params[0])
        args = self.fixed | values_of(self._held(params))
        residual, matrix = with_args(self.equations, args, ResidualArgs.steady(values[0]))
        return values, self.weights * linalg.jacobi(jax.lax.stop_gradient(matrix)).solve(residual)[None]

    def __call__(self, params: Any) -> jax.Array:
        (points, values, shares), outputs = self.observed, self.model.outputs
        misses = outputs.apply(jax.vmap(self.model.raw, (None, 0))(params[0], points)) - values
        total = jnp.sum(shares * (misses / jnp.where(outputs.factor > 0, outputs.factor, 1)) ** 2)
        for unknown in self._held(params).values():
            if isinstance(unknown, Function) and len(unknown.known):
                total += jnp.mean((jax.vmap(unknown.raw)(unknown.points) - unknown.known) ** 2)
        if self.is_warm:
            total += len(self.weights) * jnp.sum(self.measured(params)[1] ** 2)
        return total.astype(self.model.dtype)

    def _held(self, params: Any) -> Sought:
        return {name: unknown.holding(params[1][name]) for name, unknown in self.found.items()}
