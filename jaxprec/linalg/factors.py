"""A product of sparse triangles on the host: what every backend starts from."""

import dataclasses
from collections.abc import Sequence
from typing import Protocol, TypeAlias

import jax
import numpy as np
import scipy.sparse as sp

from jaxprec.linalg.arrays import rounded

Compressed: TypeAlias = sp.csr_array | sp.csc_array


@dataclasses.dataclass(frozen=True)
class Factors:
    """The matrix P for which P[rows][:, columns] is the product of the triangles.

    Each triangle is in compressed rows or columns, and stores its whole diagonal and no entry twice.
    """

    triangles: tuple[Compressed, ...]
    lower: tuple[bool, ...]
    rows: np.ndarray
    columns: np.ndarray

    @classmethod
    def of_triangle(cls, T: Compressed, lower: bool) -> "Factors":
        """One triangle, with no permutation."""
        order = np.arange(T.shape[0])
        return cls((T,), (lower,), order, order)

    @property
    def n(self) -> int:
        return len(self.rows)

    def orders(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For P⁻¹ and then its transpose: the rows to take from b, and from the triangles' solution."""
        pairs = (self.rows, self.columns), (self.columns, self.rows)
        return [(first.astype(np.int32), inverse_order(last).astype(np.int32)) for first, last in pairs]


class Plan(Protocol):
    """A linear map as one backend stores it, in a pytree."""

    @property
    def backend(self) -> str: ...

    @property
    def n(self) -> int: ...

    def apply(self, b: jax.Array) -> jax.Array:
        """The map on the columns of b, (n, k), in b's precision."""


class SymbolicPlan(Protocol):
    """The plan of a solve with one triangle, holding the `numbered` entries in place of its floats."""

    def filled(self, coefficients: jax.Array) -> Plan:
        """The plan for the triangle with these `coefficients`, which follow a zero. It can be traced."""


def with_data(T: Compressed, data: np.ndarray) -> Compressed:
    """The pattern of T with other data."""
    return type(T)((data, T.indices, T.indptr), T.shape)


def numbered(T: Compressed) -> Compressed:
    """T with its entries' numbers for values, so that a layout can say where each goes. 0 is for padding."""
    return with_data(T, np.arange(1, T.nnz + 1, dtype=np.int32))


def coefficients(triangles: Sequence[Compressed], dtype: np.dtype) -> np.ndarray:
    """A zero, then what substitution multiplies by: the negated entries, and the diagonal's reciprocals."""
    ends = np.cumsum([1] + [T.nnz for T in triangles])
    result = np.empty(ends[-1], dtype)
    result[0] = 0
    for T, part in zip(triangles, np.split(result, ends)[1:], strict=False):
        diagonal = diagonal_places(T)
        with np.errstate(over="ignore"):
            np.negative(T.data, out=part)
            part[diagonal] = 1 / T.data[diagonal]
    return rounded(result, dtype)


def diagonal_places(T: Compressed) -> np.ndarray:
    """Where the diagonal is in `T.data`. A sorted triangle, or SuperLU's, has it at one end of each line."""
    for ends in T.indptr[:-1], T.indptr[1:] - 1:
        if (T.indices[ends] == np.arange(len(ends))).all():
            return ends
    return numbered(T).diagonal() - 1


def inverse_order(order: np.ndarray) -> np.ndarray:
    result = np.empty_like(order)
    result[order] = np.arange(len(order))
    return result
