"""The last layer, fitted in one step."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.flatten_util import ravel_pytree
from jax.scipy.linalg import cho_factor, cho_solve

from jaxprec import linalg
from jaxprec.errors import InputError
from jaxprec.methods.descent import Descent
from jaxprec.methods.loss import Loss
from jaxprec.methods.preconditioning import Preconditioning
from jaxprec.methods.run import Run, State
from jaxprec.nets import Model
from jaxprec.system.window import Linear, Window

RIDGE = 1e-9  # relative to each feature's size: keeps the weights small enough for float32


@dataclass(frozen=True)
class LeastSquares:
    """Minimise the loss of a linear system over the network's last layer, and leave the rest alone.

    The network's features go through P⁻¹A in one many-column solve. A window is preconditioned as a whole.

    Attributes:
        preconditioner: as for `Train`.
    """

    preconditioner: Preconditioning = linalg.ilu

    def advance(self, window: Window, state: State, run: Run) -> State:
        if not isinstance(window, Linear):
            raise InputError("LeastSquares needs a linear system. Put it inside Newton.")
        loss, state = Loss.of(window, state, replace(run, coupled=True), self.preconditioner)
        if not has_affine_head(loss.model, run):
            raise InputError(
                "LeastSquares needs a network whose output is affine in its last layer's weights, "
                "and takes no Separable."
            )
        descent = Descent(
            lambda: (loss.model.params,), lambda *_: (_fit(loss),), lambda: "LeastSquares", steps=1
        )
        return descent.run(loss, state, run)


def has_affine_head(model: Model, run: Run) -> bool:
    if run.kept.has_affine_head is None:
        run.kept.has_affine_head = model.is_affine_in_head()
    return run.kept.has_affine_head


@jax.jit
def _fit(loss: Loss) -> nnx.State:
    """The fitted weights, or the old ones if those are better, as they can be with a weak P on a window."""
    model, params = loss.model, loss.model.params
    heads = [w[..., None] for w in model.head(params)] if model.levels == 1 else model.head(params)
    first, unravel = ravel_pytree([w[..., 0] for w in heads])

    def row(site: jax.Array, component: jax.Array) -> jax.Array:
        return jax.grad(
            lambda h: model.raw(model.with_head(params, unravel(h)), loss.sites.points[site])[component]
        )(first)

    features = jax.vmap(row)(loss.sites.site, loss.sites.component)
    features *= model.outputs.factor[loss.sites.component, None]
    misfit, changes = loss.misfit(loss.values(params)), []
    for block in loss.blocks.blocks:
        columns = loss.weights[:, None] * block.preconditioner.solve(block.matrix @ features)
        gram = columns.T @ columns
        ridge = RIDGE * jnp.diagonal(gram) + np.finfo(float).tiny ** 0.5
        changes.append(-cho_solve(cho_factor(gram + jnp.diag(ridge)), columns.T @ block.own(misfit).T))
    steps = jax.vmap(unravel, -1, -1)(jnp.concatenate(changes, axis=1).astype(first.dtype))
    fitted = model.with_head(
        params, [w + s.reshape(w.shape) for w, s in zip(model.head(params), steps, strict=True)]
    )
    better = jnp.sum(loss.misfit(loss.values(fitted)) ** 2) < jnp.sum(misfit**2)
    return jax.tree.map(lambda new, old: jnp.where(better, new, old), fitted, params)
