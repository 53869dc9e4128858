"""A preconditioner that is a product of sparse triangles."""

import dataclasses
from typing import Any, Self

import jax
from jax.typing import ArrayLike

from jaxprec.linalg.preconditioner import Preconditioner
from jaxprec.linalg.transforms import linear, operand


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Factored(Preconditioner):
    forward: Any
    backward: Any

    def solve(self, b: ArrayLike) -> jax.Array:
        return _solve(self.forward, self.backward, operand(b, self.shape[0]))

    @property
    def T(self) -> Self:
        return dataclasses.replace(self, forward=self.backward, backward=self.forward)

    @property
    def shape(self) -> tuple[int, int]:
        return self.forward.n, self.forward.n

    @property
    def backend(self) -> str:
        return self.forward.backend


@jax.jit
def _solve(forward: Any, backward: Any, b: jax.Array) -> jax.Array:
    return linear(type(forward).solve, forward, backward, b)
