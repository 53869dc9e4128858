"""The sparsity pattern of a constrained Jacobian, and where each contribution is added in it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

ENTRIES_AT_ONCE = 2**24

Couplings = Callable[[], Sequence[np.ndarray]]
"""Gives the rows and the columns of the Jacobian's contributions, in shapes that broadcast together."""


class Pattern(NamedTuple):
    """Where the Jacobian's entries are stored. A slot is an index into the nnz stored entries."""

    slot_of: np.ndarray  # the slot that receives each contribution; nnz for one that is dropped
    constant: np.ndarray  # (nnz + 1,) the entries of the constraints' own rows, and zero elsewhere
    indices: Any  # (nnz, 2), sorted and distinct


def constrained_pattern(
    row_of: np.ndarray,
    images: np.ndarray,
    originals: np.ndarray,
    couplings: Couplings,
    is_kept: np.ndarray | None,
) -> Pattern:
    """The pattern of the `couplings` under constraints, whose arrays are as in `Constraints`.

    If `is_kept` (N,) is given, the contributions to the other rows are dropped.
    """
    size = len(row_of)
    rows, columns = couplings()
    # The row of a constrained unknown has 1 on the diagonal, and that of an image -1 at its original.
    constrained = np.flatnonzero(row_of != np.arange(size))
    constraint_entries = np.array([np.r_[constrained, images], np.r_[constrained, originals]])
    count = constraint_entries.shape[1]
    if is_kept is not None:
        row_of = np.where(np.append(is_kept, False)[row_of], row_of, size)
    indices, slots = merged_entries(constraint_entries, row_of.astype(np.int32).take(rows), columns, size)
    constant = np.zeros(len(indices) + 1, np.int8)
    constant[slots[:count]] = np.repeat([1, -1], [len(constrained), len(images)])
    slot_of = slots[count:].view(np.uint32)  # unsigned, so that JAX does not test for negative indices
    return Pattern(slot_of, constant, indices)


def merged_entries(
    leading: np.ndarray, rows: np.ndarray, columns: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """The sorted, distinct entries (nnz, 2) of a (size, size) matrix, and the slot of each given entry.

    Args:
        leading: (2, k) the rows and the columns of some entries, whose slots come first.
        rows: those of the other entries, which are taken in chunks, as they are many times the distinct ones.
        columns: likewise, in a shape that broadcasts with `rows`.
        size: of the matrix. An entry in the row of this number is dropped, and gets the slot nnz.
    """
    rows, columns = np.broadcast_arrays(rows, columns)
    step = 1 + ENTRIES_AT_ONCE * len(rows) // max(rows.size, 1)

    def chunks() -> Iterator[tuple[np.ndarray, ...]]:
        yield tuple(leading.astype(np.int32))
        for first in range(0, len(rows), step):
            i = rows[first : first + step].astype(np.int32, copy=False).ravel()
            j = columns[first : first + step].astype(np.int32).ravel()
            j[i == size] = 0  # or SciPy may search that long row from its start for each
            yield i, j

    matrix = csr_array((size + 1, size), dtype=bool)
    for i, j in chunks():
        matrix += csr_array((np.ones(len(i), bool), (i, j)), shape=matrix.shape)
    nnz = matrix.indptr[size]
    matrix.data = np.arange(matrix.nnz, dtype=np.int32)
    matrix.data[nnz:] = nnz

    slots = np.empty(leading.shape[1] + rows.size, np.int32)
    start = 0
    for i, j in chunks():
        if len(i):
            slots[start : start + len(i)] = matrix[i, j]
            start += len(i)
    indices = np.stack(matrix.tocoo(copy=False).coords, axis=1, dtype=np.int32)
    return indices[:nnz], slots
