"""The last layer of a wide network, fitted again and again on one trunk."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from scipy.linalg import cho_factor, cho_solve

from jaxprec import linalg, memory
from jaxprec.errors import InputError
from jaxprec.methods.loss import Loss
from jaxprec.methods.preconditioning import Preconditioning, settled, solver
from jaxprec.methods.run import Run, State, relative
from jaxprec.methods.start import start
from jaxprec.nets import MLP, Model
from jaxprec.system import DofMap
from jaxprec.system.window import Linear, Sweep, Window

CHUNK = 2048  # points whose features are computed at once
RIDGE = {np.dtype(np.float32): 1e-10, np.dtype(np.float64): 1e-15}  # relative to the features' size


@dataclass(frozen=True)
class Refit:
    """One Gauss-Newton step on an `MLP`'s last layer, with P⁻¹A taken as the identity.

    The curvature then depends on the trunk alone, and is factored once for as long as that stays the same.
    So a march can afford thousands of features. The step leaves P's own error, which a second one squares.

    Attributes:
        preconditioner: as for `Train`. It must be tight.
    """

    preconditioner: Preconditioning = linalg.ilu

    def advance(self, window: Window, state: State, run: Run) -> State:
        if not isinstance(window, Linear):
            raise InputError("Refit needs a linear system. Put it inside Newton.")
        model, residuals = state.model, window.residuals(state.values)
        if model is None or state.loss == np.inf:
            model = start(window, residuals, self.preconditioner, state, run)
        unknowns, sweep = window.unknowns, Sweep(window, solver(self.preconditioner, run))
        weights = Loss.weights_of(unknowns, model := jax.device_get(model))
        P, is_tight = settled(self.preconditioner, window.operators[-1], run, weights, model.levels)
        if not is_tight:
            remedy = (
                "In a family, give each member its own with factorisations=, and use a jp.MLP."
                if run.share
                else "Lower its tolerance, or use LeastSquares."
            )
            raise InputError(f"Refit needs a tight preconditioner. {remedy}")
        with run.clock.phase("training"):
            if not (run.kept.basis and run.kept.basis.serves(unknowns, model)):
                run.kept.basis = Basis.of(unknowns, model)
            model, values = run.kept.basis.fit(model, state.values - sweep(residuals))
            errors = sweep(window.residuals(values))
        loss = float(np.sum((weights * errors) ** 2) / len(errors))
        if not np.isfinite(loss):
            return replace(state, stopped="diverged")
        news: Any = {"loss": loss, "error": relative(errors, values), "preconditioner": P, "is_tight": True}
        state = replace(
            state, values=values, model=model, stopped="steps", steps=state.steps + 1, sweep=sweep
        )
        run.note(state := replace(state, **news))
        run.observe(state)
        return state


@dataclass(frozen=True)
class Basis:
    """A trunk's features at the unknowns, with a last column of ones, and their Gram matrix's factor."""

    unknowns: DofMap
    trunk: list[np.ndarray]
    components: list[tuple[np.ndarray, np.ndarray, Any]]  # of each: its unknowns, the features and the factor

    @classmethod
    def of(cls, unknowns: DofMap, model: Model) -> Basis:
        if type(net := model.level(0).net) is not MLP:
            raise InputError("Refit needs a jp.MLP. For another network, use LeastSquares.")
        (points, site), made, components = unknowns.nodes, {}, []
        needed = 8 * net.width * (len(points) + net.width)
        memory.require(needed, "Refit's features", "Use a narrower network or a coarser mesh.")
        for own in (np.flatnonzero(unknowns.components == k) for k in range(unknowns.outputs)):
            if (key := site[own].tobytes()) not in made:  # components on the same sites share them
                x = model.inputs.undo(points[site[own]]).astype(model.dtype)
                features = np.ones((len(x), net.width + 1))
                for rows in (np.s_[k : k + CHUNK] for k in range(0, len(x), CHUNK)):
                    features[rows, :-1] = _features(model.level(0), x[rows])
                gram = features.T @ features
                gram[np.diag_indices_from(gram)] += RIDGE[model.dtype] * np.trace(gram)
                made[key] = features, cho_factor(gram.T, overwrite_a=True)  # in place, as Fortran orders it
            components.append((own, *made[key]))
        return cls(unknowns, model.trunk, components)

    def serves(self, unknowns: DofMap, model: Model) -> bool:
        return unknowns is self.unknowns and all(map(np.array_equal, model.trunk, self.trunk))

    def fit(self, model: Model, targets: np.ndarray) -> tuple[Model, np.ndarray]:
        """The model whose levels come nearest to `targets` (n, N), and its values."""
        heads, values = [], np.empty_like(targets)
        scalings = zip(model.outputs.offset, model.outputs.factor, strict=True)
        for (own, features, factor), (offset, spread) in zip(self.components, scalings, strict=True):
            raw = (targets[:, own] - offset).T / (spread or 1)
            heads.append(cho_solve(factor, features.T @ raw, check_finite=False).astype(model.dtype))
            values[:, own] = offset + spread * (features @ heads[-1].astype(float)).T
        head = np.stack(heads, axis=1)  # (features, components, levels)
        head = head if model.levels > 1 else head[..., 0]
        return replace(model, params=model.with_head(model.params, [head[-1], head[:-1]])), values


@jax.jit
def _features(model: Model, points: jax.Array) -> jax.Array:
    return model.merged(model.params).trunk(points)
