"""A preconditioner that is a product of sparse triangles."""

import dataclasses
from typing import Self

import jax
from jax.typing import ArrayLike

from jaxprec.linalg.factors import Plan
from jaxprec.linalg.preconditioner import Measured
from jaxprec.linalg.transforms import constant, operand


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Factored(Measured):
    forward: Plan
    backward: Plan

    def solve(self, b: ArrayLike) -> jax.Array:
        return constant(self.forward, self.backward, operand(b, self.shape[0]))

    @property
    def T(self) -> Self:
        return dataclasses.replace(self, forward=self.backward, backward=self.forward)

    @property
    def shape(self) -> tuple[int, int]:
        return self.forward.n, self.forward.n

    @property
    def backend(self) -> str:
        return self.forward.backend
