"""A window's equations and preconditioners on the device."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxprec import linalg
from jaxprec.linalg import Preconditioner, Sparse
from jaxprec.mapping import Devices, spread
from jaxprec.methods.run import Run
from jaxprec.system.schemes import Rule
from jaxprec.system.window import Linear, Operator, Window


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Block:
    """Consecutive steps that share their matrices, and so one many-column product and solve."""

    start: int = field(metadata={"static": True})
    stop: int = field(metadata={"static": True})
    matrix: Sparse
    lags: list[Sparse]
    preconditioner: Preconditioner

    def behind(self, levels: Sequence[jax.Array]) -> Any:
        return sum(lag @ level for lag, level in zip(self.lags, levels, strict=True))

    def apply(self, past: Sequence[jax.Array], u: jax.Array) -> jax.Array:
        return self.matrix @ u + self.behind(past)

    def own(self, tree: Any) -> Any:
        """This block's steps of arrays that have a row for each step of the window."""
        return jax.tree.map(lambda rows: rows[self.start : self.stop], tree)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Blocks:
    blocks: list[Block]
    history: jax.Array
    rhs: Any  # of a linear window;
    linearise: Partial | None  # a nonlinear one is assembled at each evaluation,
    rules: Rule | None  # by these, stacked

    @classmethod
    def of(
        cls, window: Window, linear: Linear, preconditioners: Sequence[Preconditioner], run: Run
    ) -> Blocks:
        def block(start: int, stop: int) -> Block:
            operator = linear.operators[start]
            matrix, *lags = run.once("products", operator, partial(_products, operator))
            return Block(start, stop, matrix, lags, preconditioners[start])

        # Only these three ways to cut a window, as each way is compiled separately.
        n, operators = len(linear.operators), linear.operators
        cuts: Sequence[int] = [0, n]
        if len(set(operators[1:])) > 1:
            cuts = range(n + 1)
        elif len(set(operators)) > 1 or (run.coupled and n > 1):  # coupled steps are solved in turn anyway
            cuts = [0, 1, n]
        blocks = [block(*ends) for ends in pairwise(cuts)]
        if isinstance(window, Linear):
            return cls(blocks, jax.device_put(window.history), jax.device_put(window.rhs), None, None)
        rules = jax.tree.map(lambda *parts: np.stack(parts), *window.rules)
        return cls(blocks, jax.device_put(window.history), None, window.stepper.system.linearise, rules)

    def residuals(self, values: jax.Array, earlier: jax.Array) -> jax.Array:
        """F for each step (n, N), with the step's own level from `values` and those before from `earlier`."""
        levels = jnp.concatenate([self.history, earlier])
        past = [levels[k : k + len(values)] for k in range(len(self.history))]
        if (linearise := self.linearise) is not None:
            return jax.vmap(lambda rule, *levels: linearise(rule.inputs(levels))[0])(
                self.rules, *past, values
            )
        return jnp.concatenate([jax.vmap(b.apply)(*b.own((past, values))) for b in self.blocks]) - self.rhs

    def solve(self, residuals: jax.Array, devices: Devices = ()) -> jax.Array:
        """P⁻¹ step by step, as in Eq. 83. The devices share the steps of a block."""
        return jnp.concatenate(
            [
                spread(jax.vmap(b.preconditioner.solve), b.own(residuals), devices * (b.stop - b.start > 1))
                for b in self.blocks
            ]
        )

    def sweep(self, residuals: jax.Array) -> jax.Array:
        """P⁻¹ for the window as a whole: its block-triangular matrix, with the factors on the diagonal."""
        if len(residuals) == 1:
            return self.solve(residuals)

        def step(
            block: Block, past: list[jax.Array], residual: jax.Array
        ) -> tuple[list[jax.Array], jax.Array]:
            error = block.preconditioner.solve(residual - block.behind(past))
            return [*past, error][1:], error

        past, errors = list(jnp.zeros_like(self.history)), []
        for block in self.blocks:
            past, own = jax.lax.scan(partial(step, block), past, block.own(residuals))
            errors.append(own)
        return jnp.concatenate(errors)


def _products(operator: Operator, matrix: Any) -> list[Sparse]:
    return [linalg.sparse(part) for part in (matrix, *operator.lags)]
