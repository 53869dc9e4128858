"""The last layer of a wide network, fitted again and again on one trunk."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from scipy.linalg import cho_factor, cho_solve

from jaxprec import linalg, memory
from jaxprec.core import Iterate, Method, Problem, State, Steps
from jaxprec.devices import Devices
from jaxprec.equations import ForwardSubstitution
from jaxprec.errors import InputError
from jaxprec.linalg import Preconditioning
from jaxprec.mapping import sharded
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
        equations, factors = problem.equations, problem.factors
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
        inverse = ForwardSubstitution(linear, self.solver(problem))
        is_new = not state
        with problem.clock.phase("training"):
            if is_new:
                basis = _cached_basis(problem, model)
                values = iterate.values
                if iterate.field is None:  # start from each field's offset, or P would miss a fraction of it
                    missing = model.outputs.offset[dofs.components] - values
                    values = values + dofs.offsets(missing, dofs.by_field(model.outputs.factor))
                state["fit"] = basis.fit(model, values - inverse(equations.residuals(values)))
            model, values = state["fit"]
            errors = weights * inverse(equations.residuals(values))
        start = replace(iterate, stopped="steps", steps=iterate.steps + 1)
        start = start.preconditioned(P, inverse, is_accurate=True)
        fitted = measured(start, dofs, model, values, errors, weights)
        if not np.isfinite(fitted.loss):
            return replace(iterate, stopped="diverged", field=iterate.field or model)
        if is_new:
            yield fitted
        return fitted


def _cached_basis(problem: Problem, model: Model) -> Basis:
    """The run's last basis if it serves this trunk on these unknowns, and otherwise a new one."""
    cache = problem.context.cache
    dofs = problem.equations.dofs
    if not ("basis" in cache and cache["basis"].serves(dofs, model)):
        cache["basis"] = Basis.of(dofs, model, problem.context.devices)
    return cache["basis"]


class Features(NamedTuple):
    """A trunk's output at some points, ready for least-squares fits."""

    matrix: np.ndarray  # (points, width + 1), with a last column of ones
    cholesky: tuple[np.ndarray, bool]  # of its Gram matrix, as `cho_solve` takes it

    @classmethod
    def of(cls, model: Model, points: np.ndarray, width: int, devices: Devices) -> Features:
        x = model.inputs.undo(points).astype(model.dtype)
        matrix = np.ones((len(x), width + 1))
        for start in range(0, len(x), CHUNK):
            rows = slice(start, start + CHUNK)
            matrix[rows, :-1] = _trunk(model.level(0), x[rows], devices)
        gram = matrix.T @ matrix
        gram[np.diag_indices_from(gram)] += RIDGE[model.dtype] * np.trace(gram)
        return cls(matrix, cho_factor(gram.T, overwrite_a=True))  # in place, as Fortran orders it


@dataclass(frozen=True)
class Basis:
    """A trunk's features at a system's unknowns."""

    dofs: DofMap
    trunk: list[Numbers]
    components: list[tuple[np.ndarray, Features]]  # for each component, its unknowns and the features there

    @classmethod
    def of(cls, dofs: DofMap, model: Model, devices: Devices) -> Basis:
        if model.ansatz:
            raise InputError("Refit fits the bare last layer, and so takes no ansatz. Use LeastSquares.")
        net = model.level(0).net
        if type(net) is not MLP:
            raise InputError("Refit needs a jp.MLP. For another network, use LeastSquares.")
        points, node = dofs.nodes
        needed = 8 * net.width * (len(points) + net.width)
        memory.require(needed, "Refit's features", "Use a narrower network or a coarser mesh.")
        by_nodes: dict[bytes, Features] = {}  # components on the same nodes share their features
        components = []
        for k in range(dofs.outputs):
            unknowns = np.flatnonzero(dofs.components == k)
            key = node[unknowns].tobytes()
            if key not in by_nodes:
                by_nodes[key] = Features.of(model, points[node[unknowns]], net.width, devices)
            components.append((unknowns, by_nodes[key]))
        return cls(dofs, model.trunk, components)

    def serves(self, dofs: DofMap, model: Model) -> bool:
        return dofs is self.dofs and all(map(np.array_equal, model.trunk, self.trunk))

    def fit(self, model: Model, targets: np.ndarray) -> tuple[Model, np.ndarray]:
        """The model whose levels come nearest to `targets` (n, N), and its values."""
        columns = []
        values = np.empty_like(targets)
        scalings = zip(model.outputs.offset, model.outputs.factor, strict=True)
        for (unknowns, features), (offset, spread) in zip(self.components, scalings, strict=True):
            scaled = (targets[:, unknowns] - offset).T / (spread or 1)
            column = cho_solve(features.cholesky, features.matrix.T @ scaled, check_finite=False)
            column = column.astype(model.dtype)
            values[:, unknowns] = offset + spread * (features.matrix @ column.astype(float)).T
            columns.append(column)
        head = np.stack(columns, axis=1)  # (features, components, levels)
        if model.levels == 1:
            head = head[..., 0]
        bias, kernel = head[-1], head[:-1]
        return replace(model, params=model.with_head(model.params, [bias, kernel])), values


@partial(jax.jit, static_argnums=2)
def _trunk(model: Model, points: jax.Array, devices: Devices) -> jax.Array:
    return sharded(model.merged(model.params).trunk, points, devices)
