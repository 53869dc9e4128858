"""Diagonal preconditioners: Jacobi's, the identity, and a diagonal scaling of any other."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO, BCSR
from jax.typing import ArrayLike

from jaxprec.linalg.arrays import on_device, precision
from jaxprec.linalg.matrices import MatrixLike, check_square, is_traced, to_scipy
from jaxprec.linalg.preconditioner import Measured, Preconditioner, pack_statistics
from jaxprec.linalg.quality import smooth_error
from jaxprec.linalg.singular import check_no_empty_lines
from jaxprec.linalg.transforms import operand


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Diagonal(Measured):
    """P = diag(`diagonal`)."""

    diagonal: jax.Array

    def solve(self, b: ArrayLike) -> jax.Array:
        b = operand(b, self.shape[0])
        return (b.T / jnp.asarray(self.diagonal, b.dtype)).T

    @property
    def T(self) -> Self:
        return self

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.diagonal), len(self.diagonal)


@jax.tree_util.register_dataclass
class Jacobi(Diagonal):
    """P = diag(A)."""

    def update(self, A: MatrixLike) -> "Jacobi":
        P = jacobi(A)
        self._require_shape(P.shape[0])
        return P


@jax.tree_util.register_dataclass
class Identity(Diagonal):
    """P = I."""

    def update(self, A: MatrixLike) -> "Identity":
        P = identity(A)
        self._require_shape(P.shape[0])
        return P


def jacobi(A: MatrixLike) -> Jacobi:
    """P = diag(A). A row with a zero there, such as a constraint, is divided by its largest entry instead.

    Args:
        A: a square SciPy, BCOO, BCSR or dense matrix, (n, n). One of JAX's may be traced. P is then
            differentiable in it, and nothing is checked or measured.

    Returns:
        A `Preconditioner`, whose `solve` takes (n,) or (n, k).

    Example:
        >>> jacobi(np.array([[2.0, 1.0], [1.0, 4.0]])).solve(np.ones(2)).tolist()
        [0.5, 0.25]
    """
    if is_traced(A):
        n = check_square(A)
        diagonal, largest = _traced_rows(A)
        is_usable = diagonal != 0
        fallback = jnp.where(largest > 0, largest, 1)
        return Jacobi(pack_statistics(n), jnp.where(is_usable, diagonal, fallback))
    A = to_scipy(A)
    check_no_empty_lines(A)
    scale = np.where(A.diagonal() != 0, A.diagonal(), abs(A).max(axis=1).toarray().ravel())
    statistics = pack_statistics(len(scale), error=smooth_error(A, lambda r: r / scale))
    return Jacobi(statistics, on_device(scale.astype(precision())))


def identity(A: MatrixLike) -> Identity:
    """No preconditioner: P = I, of the size of `A`."""
    if is_traced(A):
        n = check_square(A)
        error = None
    else:
        A = to_scipy(A)
        n = A.shape[0]
        error = smooth_error(A, lambda r: r)
    return Identity(pack_statistics(n, error=error), on_device(np.ones(n, precision())))


def _traced_rows(A: MatrixLike) -> tuple[jax.Array, jax.Array]:
    """Each row's diagonal entry and largest stored magnitude."""
    A = A.to_bcoo() if isinstance(A, BCSR) else A
    if not isinstance(A, BCOO):
        return jnp.diagonal(A) * 1.0, jnp.abs(A).max(axis=1)
    if A.n_batch or A.n_dense:
        A = A.update_layout(n_batch=0, n_dense=0)
    rows, columns = A.indices.T
    values = jnp.where(columns < A.shape[1], A.data * 1.0, 0)
    zeros = jnp.zeros(A.shape[0], values.dtype)
    diagonal = zeros.at[rows].add(jnp.where(rows == columns, values, 0), mode="drop")
    return diagonal, zeros.at[rows].max(jnp.abs(values), mode="drop")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class Rescaled(Preconditioner):
    """The preconditioner whose inverse is diag(`scale`) `inner`⁻¹ diag(`scale`)."""

    inner: Preconditioner
    scale: jax.Array

    def solve(self, b: ArrayLike) -> jax.Array:
        scaled = (self.scale * operand(b, self.shape[0]).T).T
        return (self.scale * self.inner.solve(scaled).T).T

    @property
    def T(self) -> Self:
        return dataclasses.replace(self, inner=self.inner.T)

    @property
    def shape(self) -> tuple[int, int]:
        return self.inner.shape
