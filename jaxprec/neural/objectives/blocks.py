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
from jaxprec.equations import Jacobians, LinearEquations, Step
from jaxprec.linalg import Preconditioner
from jaxprec.mapping import Devices, sharded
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
    blocks: list[Block]
    history: Numbers
    rhs: Numbers | float  # of linear equations;
    linearise: Partial | None  # nonlinear ones are assembled at each evaluation,
    steps: Step | None  # by these, stacked

    @classmethod
    def of(
        cls, problem: Problem, linear: LinearEquations, preconditioners: Sequence[Preconditioner]
    ) -> Blocks:
        def block(start: int, stop: int) -> Block:
            row = linear.jacobians[start]
            products = problem.factors.cached("products", row, lambda _: on_device(row))
            return Block(start, stop, products, preconditioners[start])

        # Only a few ways to cut a slab, as each is compiled separately: none, after the start-up, or all.
        equations, rows, n = problem.equations, linear.jacobians, len(linear.jacobians)
        first = max(len(linear.history) - 1, 1)
        cuts: Sequence[int] = [0, n]
        if len(set(rows[first:])) > 1:
            cuts = range(n + 1)
        elif len(set(rows)) > 1 or (problem.coupled and n > 1):  # coupled steps are solved in turn anyway
            cuts = [*range(min(first + 1, n)), n]
        blocks = [block(*ends) for ends in pairwise(cuts)]
        if equations.is_linear:
            return cls(blocks, linear.history, linear.rhs, None, None)
        steps = jax.tree.map(lambda *parts: np.stack(parts), *equations.steps)
        return cls(blocks, linear.history, 0.0, equations.system.linearise, steps)

    def residuals(self, values: jax.Array, earlier: jax.Array) -> jax.Array:
        """F for each step (n, N), with the step's own level from `values` and those before from `earlier`."""
        levels = jnp.concatenate([self.history, earlier])
        past = [levels[k : k + len(values)] for k in range(len(self.history))]
        if (linearise := self.linearise) is not None:
            return jax.vmap(lambda step, *own: residual_at(linearise, step.inputs(own)))(
                self.steps, *past, values
            )
        products = [jax.vmap(b.jacobians.apply)(*b.rows((past, values))) for b in self.blocks]
        return jnp.concatenate(products) - self.rhs

    def solve(self, residuals: jax.Array, devices: Devices = ()) -> jax.Array:
        """P⁻¹ step by step, as in Eq. 83. The devices share the steps of a block."""
        return jnp.concatenate(
            [
                sharded(jax.vmap(b.preconditioner.solve), b.rows(residuals), devices * (b.stop - b.start > 1))
                for b in self.blocks
            ]
        )

    def substitute(self, residuals: jax.Array) -> jax.Array:
        """P⁻¹ for the slab as a whole: its block-triangular matrix, with the factors on the diagonal."""
        past, errors = list(jnp.zeros_like(self.history)), []
        for b in self.blocks:
            step = partial(b.jacobians.substitute, b.preconditioner.solve)
            past, found = jax.lax.scan(step, past, b.rows(residuals))
            errors.append(found)
        return jnp.concatenate(errors)


def on_device(row: Jacobians) -> Jacobians:
    """A step's SciPy matrices as ones that JAX can multiply by."""
    return Jacobians(linalg.sparse(row.matrix), list(map(linalg.sparse, row.earlier)))
