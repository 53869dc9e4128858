"""A slab's equations and preconditioners on the device."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxprec import linalg
from jaxprec.core import Problem
from jaxprec.devices import Devices
from jaxprec.equations import Jacobians, LinearEquations, Step
from jaxprec.linalg import Preconditioner
from jaxprec.mapping import sharded
from jaxprec.system.residual import residual_at
from jaxprec.typing import Numbers, PyTree


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Block:
    """Consecutive steps that share their matrices, and so one many-column product and solve."""

    start: int = field(metadata={"static": True})
    stop: int = field(metadata={"static": True})
    jacobians: Jacobians
    preconditioner: Preconditioner

    def rows(self, tree: PyTree) -> PyTree:
        """This block's steps of arrays that have a row for each step of the slab."""
        return jax.tree.map(lambda rows: rows[self.start : self.stop], tree)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Blocks:
    """A slab's equations, linear or not, and the preconditioner of each step.

    Attributes:
        blocks: the matrices and preconditioners of all the steps, in order.
        history: the values of the levels before the first step.
        rhs: (n, N) the right-hand sides of linear equations. Zero for nonlinear ones.
        linearise: the function that assembles nonlinear equations at each evaluation. None for linear ones.
        steps: the times and coefficients of nonlinear equations' steps, stacked. None for linear ones.
    """

    blocks: list[Block]
    history: Numbers
    rhs: Numbers | float
    linearise: Partial | None
    steps: Step | None

    @classmethod
    def of(
        cls, problem: Problem, linear: LinearEquations, preconditioners: Sequence[Preconditioner]
    ) -> Blocks:
        def block(start: int, stop: int) -> Block:
            row = linear.jacobians[start]
            products = problem.factors.cached("products", row, lambda _: on_device(row))
            return Block(start, stop, products, preconditioners[start])

        equations = problem.equations
        blocks = [block(*ends) for ends in pairwise(_cuts(linear, problem.coupled))]
        if equations.is_linear:
            return cls(blocks, linear.history, linear.rhs, None, None)
        steps = jax.tree.map(lambda *parts: np.stack(parts), *equations.steps)
        return cls(blocks, linear.history, 0.0, equations.system.linearise, steps)

    def residuals(self, values: jax.Array, earlier: jax.Array) -> jax.Array:
        """F for each step (n, N), with the step's own level from `values` and those before from `earlier`."""
        past = past_levels(self.history, earlier)
        linearise = self.linearise
        if linearise is not None:
            of_step = jax.vmap(lambda step, *levels: residual_at(linearise, step.inputs(levels)))
            return of_step(self.steps, *past, values)
        products = [jax.vmap(block.jacobians.apply)(*block.rows((past, values))) for block in self.blocks]
        return jnp.concatenate(products) - self.rhs

    def solve(self, residuals: jax.Array, devices: Devices = ()) -> jax.Array:
        """P⁻¹ step by step, as in Eq. 83. The devices share the steps of a block."""
        errors = []
        for block in self.blocks:
            sharing = devices if block.stop - block.start > 1 else ()
            errors.append(sharded(jax.vmap(block.preconditioner.solve), block.rows(residuals), sharing))
        return jnp.concatenate(errors)

    def substitute(self, residuals: jax.Array) -> jax.Array:
        """P⁻¹ for the slab as a whole: its block-triangular matrix, with the factors on the diagonal."""
        past = list(jnp.zeros_like(self.history))
        errors = []
        for block in self.blocks:
            step = partial(block.jacobians.substitute, block.preconditioner.solve)
            past, block_errors = jax.lax.scan(step, past, block.rows(residuals))
            errors.append(block_errors)
        return jnp.concatenate(errors)


def _cuts(linear: LinearEquations, is_coupled: bool) -> Sequence[int]:
    """Where a slab's blocks begin and end.

    Each way to cut a slab is compiled separately, so there are only three: at every step, at each of the
    scheme's start-up steps, or nowhere.
    """
    rows = linear.jacobians
    n = len(rows)
    start_up = max(len(linear.history) - 1, 1)
    if len(set(rows[start_up:])) > 1:
        return range(n + 1)
    if len(set(rows)) > 1 or (is_coupled and n > 1):  # coupled steps are solved in turn anyway
        return [*range(min(start_up + 1, n)), n]
    return [0, n]


def past_levels(history: Numbers, later: jax.Array) -> list[jax.Array]:
    """For each level that the steps read before their own, oldest first, a row for each step."""
    levels = jnp.concatenate([history, later])
    return [levels[k : k + len(later)] for k in range(len(history))]


def on_device(row: Jacobians) -> Jacobians:
    """A step's SciPy matrices as ones that JAX can multiply by."""
    return Jacobians(linalg.sparse(row.matrix), list(map(linalg.sparse, row.earlier)))
