"""A sparse matrix for hot loops."""

import dataclasses
from typing import Any

import jax
from jax.typing import ArrayLike

from jaxprec.linalg import backends
from jaxprec.linalg.arrays import precision
from jaxprec.linalg.matrices import to_scipy
from jaxprec.linalg.transforms import linear, operand


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Sparse:
    forward: tuple[jax.Array, ...]
    backward: tuple[jax.Array, ...]
    backend: str = dataclasses.field(metadata={"static": True})

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.forward[0]) - 1, len(self.forward[0]) - 1

    @property
    def T(self) -> "Sparse":
        return Sparse(self.backward, self.forward, self.backend)

    def __matmul__(self, x: ArrayLike) -> jax.Array:
        return _multiply(self, operand(x, self.shape[0]))


@jax.jit
def _multiply(S: Sparse, x: jax.Array) -> jax.Array:
    return linear(lambda rows, x: backends.run_rows(S.backend, rows, x, 0), S.forward, S.backward, x)


def sparse(A: Any, *, backend: str = "auto", dtype: Any = None) -> Sparse:
    """A constant sparse matrix whose `S @ x` works under jit, vmap, grad and jvp."""
    A, dtype = to_scipy(A), precision(dtype)
    return Sparse(
        backends.compressed(A, dtype), backends.compressed(A.T.tocsr(), dtype), backends.choose(backend)
    )
