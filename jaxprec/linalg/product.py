"""A sparse matrix for hot loops."""

import dataclasses

import jax
from jax.typing import ArrayLike, DTypeLike

from jaxprec.linalg import backends
from jaxprec.linalg.arrays import precision
from jaxprec.linalg.factors import Plan
from jaxprec.linalg.matrices import MatrixLike, to_scipy
from jaxprec.linalg.transforms import constant, operand


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Sparse:
    """A square matrix, as the plans of its product (`forward`) and of its transpose's (`backward`)."""

    forward: Plan
    backward: Plan

    @property
    def shape(self) -> tuple[int, int]:
        return self.forward.n, self.forward.n

    @property
    def backend(self) -> str:
        return self.forward.backend

    @property
    def T(self) -> "Sparse":
        return Sparse(self.backward, self.forward)

    def __matmul__(self, x: ArrayLike) -> jax.Array:
        return constant(self.forward, self.backward, operand(x, self.shape[0]))


def sparse(A: MatrixLike, *, backend: str = "auto", dtype: DTypeLike | None = None) -> Sparse:
    """A constant sparse matrix whose `S @ x` works under jit, vmap, grad and jvp."""
    return Sparse(*backends.choose(backend).products(to_scipy(A), precision(dtype)))
