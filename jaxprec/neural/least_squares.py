"""The last layer, fitted in one step."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import cho_factor, cho_solve

from jaxprec import linalg
from jaxprec.core import Iterate, Method, Objective, Problem, State, Steps, minimise
from jaxprec.errors import InputError
from jaxprec.linalg import Preconditioning
from jaxprec.neural.objectives import Nodal
from jaxprec.typing import Numbers, PyTree

RIDGE = 1e-9  # relative to each feature's size: keeps the weights small enough for float32


@dataclass(frozen=True)
class LeastSquares(Method):
    """Minimise the loss of a linear system over the network's last layer, and leave the rest alone.

    The network's features go through P⁻¹A in one many-column solve. A window is preconditioned as a whole.

    Attributes:
        preconditioner: as for `Train`.

    Example:
        >>> sol = jp.solve(system, [jp.Train(500), jp.LeastSquares()])
    """

    preconditioner: Preconditioning = linalg.ilu

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        if not problem.equations.is_linear:
            raise InputError("LeastSquares needs a linear system. Put it inside Newton.")
        coupled = problem.on(problem.equations, coupled=True)
        nodal, start = Nodal.build(coupled, iterate, self.preconditioner)
        if not nodal.model.is_affine_in_head():
            raise InputError(
                "LeastSquares needs a network whose output is affine in its last layer's weights, "
                "and takes no Separable."
            )

        def update(nodal: Objective, *_: PyTree) -> tuple[nnx.State, tuple[()]]:
            return _fit(nodal), ()

        return minimise(problem, nodal, start, state, lambda _: (), update, steps=1, name="LeastSquares")


@jax.jit
def _fit(nodal: Nodal) -> nnx.State:
    """The fitted weights, or the old ones if those are better, as they can be with a weak P on a window."""
    model, nodes = nodal.model, nodal.nodes
    params = model.params
    head = model.head(params)
    by_level = [w[..., None] for w in head] if model.levels == 1 else head
    first_head, unravel = ravel_pytree([w[..., 0] for w in by_level])

    def row(node: Numbers, component: Numbers) -> jax.Array:
        x = nodes.points[node]
        return jax.grad(lambda h: model.scaled(model.with_head(params, unravel(h)), x)[component])(first_head)

    features = jax.vmap(row)(nodes.node, nodes.component) * model.outputs.factor[nodes.component, None]
    _, errors = nodal.evaluated(params)
    changes = []
    for block in nodal.blocks.blocks:
        columns = nodal.weights[:, None] * block.preconditioner.solve(block.jacobians.matrix @ features)
        gram = columns.T @ columns
        ridge = RIDGE * jnp.diagonal(gram) + np.finfo(float).tiny ** 0.5
        changes.append(-cho_solve(cho_factor(gram + jnp.diag(ridge)), columns.T @ block.rows(errors).T))
    steps = jax.vmap(unravel, -1, -1)(jnp.concatenate(changes, axis=1).astype(first_head.dtype))
    fitted = model.with_head(params, [w + step.reshape(w.shape) for w, step in zip(head, steps, strict=True)])
    _, fitted_errors = nodal.evaluated(fitted)
    is_better = jnp.sum(fitted_errors**2) < jnp.sum(errors**2)
    return jax.tree.map(lambda new, old: jnp.where(is_better, new, old), fitted, params)
