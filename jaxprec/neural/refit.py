"""The last layer of a wide network, fitted again and again on one trunk."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import jax
import numpy as np
from scipy.linalg import cho_factor, cho_solve

from jaxprec import linalg, memory
from jaxprec.core import Iterate, Method, Problem, State, Steps
from jaxprec.equations import ForwardSubstitution
from jaxprec.errors import InputError
from jaxprec.linalg import Preconditioning
from jaxprec.mapping import Devices, sharded
from jaxprec.neural.nets import MLP, Model
from jaxprec.neural.objectives.nodal import measured, shares_of, weights_of
from jaxprec.neural.objectives.scaling import scaled_model
from jaxprec.system import DofMap
from jaxprec.typing import Numbers

CHUNK = 2048  # points whose features are computed at once
RIDGE = {np.dtype(np.float32): 1e-10, np.dtype(np.float64): 1e-15}  # relative to the features' size


@dataclass(frozen=True)
class Refit(Method):
    """One Gauss-Newton step on an `MLP`'s last layer, with P⁻¹A taken as the identity.

    The curvature then depends on the trunk alone, and is factored once for as long as that stays the same.
    So a march can afford thousands of features. The step leaves P's own error, which a second one squares.

    Attributes:
        preconditioner: as for `Train`. It must be accurate.

    Example:
        >>> net = jp.MLP(1, 1, width=200, depth=1, frequency=50)
        >>> sol = jp.solve(heat, jp.March(times, jp.Refit()), net=net)
    """

    preconditioner: Preconditioning = linalg.ilu

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        equations, factors, cache = problem.equations, problem.factors, problem.context.cache
        if not equations.is_linear:
            raise InputError("Refit needs a linear system. Put it inside Newton.")
        dofs, linear = equations.dofs, equations.linear_part
        model = jax.device_get(scaled_model(problem, iterate, self.preconditioner))
        weights = weights_of(shares_of(dofs), model, dofs.components)
        P, is_accurate = factors.tuned(self.preconditioner, linear.jacobians[-1], weights, model.levels)
        if not is_accurate:
            remedy = (
                "In a family, give each member its own with factorisations=, and use a jp.MLP."
                if factors.sharing
                else "Lower its tolerance, or use LeastSquares."
            )
            raise InputError(f"Refit needs a tight preconditioner. {remedy}")
        inverse, is_new = ForwardSubstitution(linear, self.solver(problem)), not state
        with problem.clock.phase("training"):
            if is_new:
                if not ("basis" in cache and cache["basis"].serves(dofs, model)):
                    cache["basis"] = Basis.of(dofs, model, problem.context.devices)
                values = iterate.values
                if iterate.field is None:  # or P's error would be a share of each field's offset
                    missing = model.outputs.offset[dofs.components] - values
                    values = values + dofs.offsets(missing, dofs.by_field(model.outputs.factor))
                state["fit"] = cache["basis"].fit(model, values - inverse(equations.residuals(values)))
            model, values = state["fit"]
            errors = weights * inverse(equations.residuals(values))
        start = replace(iterate, stopped="steps", steps=iterate.steps + 1).preconditioned(P, inverse, True)
        if not np.isfinite((fitted := measured(start, dofs, model, values, errors, weights)).loss):
            return replace(iterate, stopped="diverged", field=iterate.field or model)
        if is_new:
            yield fitted
        return fitted


@dataclass(frozen=True)
class Basis:
    """A trunk's features at the unknowns, with a last column of ones, and their Gram matrix's factor."""

    dofs: DofMap
    trunk: list[Numbers]
    components: list[
        tuple[np.ndarray, np.ndarray, tuple[np.ndarray, bool]]
    ]  # of each: its unknowns, the features and the factor

    @classmethod
    def of(cls, dofs: DofMap, model: Model, devices: Devices) -> Basis:
        if model.ansatz:
            raise InputError("Refit fits the bare last layer, and so takes no ansatz. Use LeastSquares.")
        if type(net := model.level(0).net) is not MLP:
            raise InputError("Refit needs a jp.MLP. For another network, use LeastSquares.")
        (points, node), made, components = dofs.nodes, {}, []
        needed = 8 * net.width * (len(points) + net.width)
        memory.require(needed, "Refit's features", "Use a narrower network or a coarser mesh.")
        for own in (np.flatnonzero(dofs.components == k) for k in range(dofs.outputs)):
            if (key := node[own].tobytes()) not in made:  # components on the same nodes share them
                x = model.inputs.undo(points[node[own]]).astype(model.dtype)
                features = np.ones((len(x), net.width + 1))
                for rows in (np.s_[k : k + CHUNK] for k in range(0, len(x), CHUNK)):
                    features[rows, :-1] = _features(model.level(0), x[rows], devices)
                gram = features.T @ features
                gram[np.diag_indices_from(gram)] += RIDGE[model.dtype] * np.trace(gram)
                made[key] = features, cho_factor(gram.T, overwrite_a=True)  # in place, as Fortran orders it
            components.append((own, *made[key]))
        return cls(dofs, model.trunk, components)

    def serves(self, dofs: DofMap, model: Model) -> bool:
        return dofs is self.dofs and all(map(np.array_equal, model.trunk, self.trunk))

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


@partial(jax.jit, static_argnums=2)
def _features(model: Model, points: jax.Array, devices: Devices) -> jax.Array:
    return sharded(model.merged(model.params).trunk, points, devices)
