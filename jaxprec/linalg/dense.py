"""The dense backend, for small systems: matrices in full, handled by the device's own libraries."""

import dataclasses
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax.scipy.linalg import solve_triangular

from jaxprec.errors import InputError
from jaxprec.linalg.arrays import on_device, rounded
from jaxprec.linalg.factors import Compressed, Factors, numbered, with_data

LARGEST = 20_000  # unknowns


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Triangles:
    """Substitution through dense triangles, between two permutations."""

    gather: jax.Array
    scatter: jax.Array
    triangles: tuple[jax.Array, ...]
    lower: tuple[bool, ...] = dataclasses.field(metadata={"static": True})
    transposed: bool = dataclasses.field(metadata={"static": True})
    backend: ClassVar[str] = "dense"

    @property
    def n(self) -> int:
        return len(self.gather)

    def apply(self, b: jax.Array) -> jax.Array:
        x = b[self.gather]
        steps = list(zip(self.triangles, self.lower, strict=True))
        for T, lower in steps[::-1] if self.transposed else steps:
            x = solve_triangular(jnp.asarray(T, b.dtype), x, trans=int(self.transposed), lower=lower)
        return x[self.scatter]

    def filled(self, coefficients: jax.Array) -> Self:
        T = coefficients[self.triangles[0]]
        return dataclasses.replace(self, triangles=(jnp.fill_diagonal(-T, 1 / T.diagonal(), inplace=False),))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Matrix:
    """The product with a dense matrix."""

    matrix: jax.Array
    backend: ClassVar[str] = "dense"

    @property
    def n(self) -> int:
        return len(self.matrix)

    def apply(self, b: jax.Array) -> jax.Array:
        return jnp.matmul(jnp.asarray(self.matrix, b.dtype), b, precision="highest")


def product(A: sp.csr_array, dtype: np.dtype) -> Matrix:
    return Matrix(_in_full(A, dtype))


def products(A: sp.csr_array, dtype: np.dtype) -> tuple[Matrix, ...]:
    """The plans of A and of its transpose."""
    return product(A, dtype), product(A.T, dtype)


def solves(factors: Factors, dtype: np.dtype) -> tuple[Triangles, ...]:
    """The plans of P⁻¹ and of its transpose, which share the triangles."""
    triangles = tuple(_in_full(T, dtype) for T in factors.triangles)
    return tuple(
        Triangles(on_device(gather), on_device(scatter), triangles, factors.lower, transposed)
        for (gather, scatter), transposed in zip(factors.orders(), (False, True), strict=True)
    )


def symbolic(factors: Factors) -> tuple[Triangles, ...]:
    """Plans for one triangle that are `filled` later."""
    return solves(dataclasses.replace(factors, triangles=(numbered(*factors.triangles),)), np.dtype(np.int32))


def _in_full(A: Compressed, dtype: np.dtype) -> jax.Array:
    n = A.shape[0]
    if n > LARGEST:
        raise InputError(
            f"the dense backend takes up to {LARGEST} unknowns; {n} would need "
            f"{n * n * dtype.itemsize / 1e9:.1f} GB for each matrix. Use backend='auto'"
        )
    return on_device(with_data(A, rounded(A.data, dtype)).toarray())
