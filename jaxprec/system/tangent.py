"""The tangent equations A u = b of a steady problem: A is the Jacobian at u₀, and b = A u₀ − F(u₀)."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO
from jax.tree_util import Partial
from numpy.typing import ArrayLike

from jaxprec import linalg
from jaxprec.errors import InputError
from jaxprec.lazy import Lazy
from jaxprec.system.at import Values
from jaxprec.system.discretisation import Discretisation
from jaxprec.system.dofmap import DofMap
from jaxprec.system.evolution import refuse_time
from jaxprec.system.residual import ResidualArgs, finite_tangent


class Linearisation(NamedTuple):
    """The state u₀ (N,) at which a steady system is linearised, and its A and b there."""

    state: np.ndarray
    equations: Lazy[tuple[BCOO, np.ndarray]]

    @classmethod
    def of(cls, linearise: Partial, u: np.ndarray, dofs: DofMap) -> Linearisation:
        """A single process assembles now, so that a fault shows. One of several may need only its share."""
        assemble = partial(_tangent_equations, linearise, u, dofs)
        return cls(u, Lazy(assemble) if jax.process_count() > 1 else Lazy.of(assemble()))


def linearised(
    discretisation: Discretisation, state: ArrayLike | None, args: Values | None = None
) -> tuple[BCOO, jax.Array]:
    """A and b at `state`, in the caller's precision, as `fem.assemble` and `fdm.assemble` return them."""
    forms = discretisation.forms
    refuse_time(forms, discretisation.constraints)
    if state is None and not all(form.is_linear() for form in forms):
        raise InputError("The form is nonlinear. Give `assemble` the values to linearise at, state=.")
    size = len(discretisation.constraints.row_of)
    u = jnp.zeros(size) if state is None else jnp.asarray(state, float)
    if u.shape != (size,):
        raise InputError(f"state has shape {u.shape}, but there are ({size},) unknowns.")
    inputs = replace(ResidualArgs.steady(u), args=args or {})
    # A fresh function, so that no cache outlives the tracers that the forms may close over.
    residual, matrix = jax.jit(lambda terms, inputs: terms.linearise(inputs))(discretisation, inputs)
    rhs = -residual if state is None else matrix @ u - residual
    return matrix, rhs


def _tangent_equations(linearise: Partial, u: np.ndarray, dofs: DofMap) -> tuple[BCOO, np.ndarray]:
    # With several processes assembly is deferred, and the first use may come under a transformation.
    untraced = jax.ensure_compile_time_eval() if jax.process_count() > 1 else nullcontext()
    with jax.enable_x64(True), untraced:
        residual, matrix = finite_tangent(linearise, ResidualArgs.steady(u), dofs)
    product = linalg.to_scipy(matrix) @ u if u.any() else 0
    return matrix, product - residual
