"""The preconditioned loss of Algorithm 1, and of Eq. 90 for a nonlinear system."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.tree_util import Partial

from jaxprec import linalg
from jaxprec.errors import InputError
from jaxprec.linalg import Preconditioner, Sparse
from jaxprec.methods.preconditioning import TIGHT, Preconditioning, make, settle
from jaxprec.methods.run import Run, State
from jaxprec.methods.start import start
from jaxprec.nets import Model
from jaxprec.system import System


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Loss:
    """‖W P⁻¹ F(u_θ)‖², as a pytree, so that one compiled step serves every system of the same size.

    The diagonal W divides each field by its spread. With an exact P the loss is thus the mean, over the
    fields, of their squared relative errors. The network works in its own precision and the rest in float64.
    """

    model: Model
    sites: jax.Array  # (n, d) the distinct points, scaled
    site: jax.Array  # (N,) where each unknown sits, and
    component: jax.Array  # (N,) which output it is
    shares: jax.Array  # (N,) of the loss: equal among the fields, and among the unknowns of each
    weights: jax.Array  # (N,) W
    residual: Partial
    preconditioner: Preconditioner
    is_tight: bool

    @classmethod
    def of(cls, system: System, state: State, run: Run, choice: Preconditioning) -> Loss:
        if state.stopped == "direct":
            raise InputError("A network cannot follow Direct(): it learns from the residual alone.")
        P = run.once(("made", id(choice)), system, partial(make, choice))
        model = state.model or start(system, P, run)
        unknowns = system.unknowns
        sites, site = unknowns.sites
        field = unknowns.field_of_component[unknowns.components]
        spread = model.outputs.factor[unknowns.components]
        shares = 1 / (len(unknowns.fields) * np.bincount(field)[field])
        weights = np.sqrt(shares) / np.where(spread > 0, spread, 1)
        P, distortion = run.once(("settled", id(choice)), system, lambda A: settle(choice, P, A, weights))
        if system.is_linear:
            residual = Partial(_affine, run.once("product", system, linalg.sparse), system.rhs)
        else:
            residual = Partial(_nonlinear, system.linearise)
        scaled = model.inputs.undo(sites).astype(model.dtype)
        return jax.device_put(
            cls(model, scaled, site, unknowns.components, shares, weights, residual, P, distortion < TIGHT)
        )

    def values(self, params: nnx.State) -> jax.Array:
        """u_θ, (N,)."""
        raw = jax.vmap(self.model.raw, (None, 0))(params, self.sites)
        return self.model.outputs.apply(raw)[self.site, self.component]

    def misfit(self, u: jax.Array) -> jax.Array:
        """W P⁻¹ F(u), (N,)."""
        return self.weights * self.preconditioner.solve(self.residual(u))

    def __call__(self, params: nnx.State) -> jax.Array:
        return jnp.sum(self.misfit(self.values(params)) ** 2).astype(self.sites.dtype)


def _affine(matrix: Sparse, rhs: jax.Array, u: jax.Array) -> jax.Array:
    return matrix @ u - rhs


def _nonlinear(linearise: Partial, u: jax.Array) -> jax.Array:
    return linearise(u)[0]
