"""Periodic sides on which a field is turned or scaled.

The unknowns are held to u = T u by a projection T, with which the equations F become Tᵀ F + (I − T) u.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from jaxprec.errors import InputError
from jaxprec.kernels import scatter_add
from jaxprec.system.pattern import Pattern, merged_entries
from jaxprec.typing import Numbers


class TwistedSides(NamedTuple):
    """Two sides, on which the unknowns of each image node are `matrix` times those of its original."""

    originals: np.ndarray  # (k, size)
    images: np.ndarray  # (k, size)
    matrix: np.ndarray  # (size, size)


class Entries(NamedTuple):
    """A sparse matrix in coordinate form."""

    rows: Any
    columns: Any
    values: Any

    def added(self, total: Numbers, x: Numbers) -> Any:
        """`total` plus the matrix times `x`."""
        return scatter_add(total, self.rows, self.values * x[self.columns])


class Twist(NamedTuple):
    """Turns the residual F and its Jacobian into those of Tᵀ F + (I − T) u."""

    constraint: Entries  # I − T
    on_rows: Entries  # Tᵀ − I, on the rows that are not fixed
    on_entries: Entries  # the same operator, acting on the Jacobian's stored entries
    constraint_slots: Any  # where the entries of I − T are stored in the Jacobian

    def residual(self, residual: Numbers, u: Numbers) -> Any:
        return self.constraint.added(self.on_rows.added(residual, residual), u)

    def entries(self, data: Numbers, derivative: Numbers) -> Any:
        """The Jacobian's stored entries. `derivative` is that of u in the Jacobian's variable."""
        data = self.on_entries.added(data, data)
        return scatter_add(data, self.constraint_slots, derivative * self.constraint.values)


def constraint_matrix(all_sides: Sequence[TwistedSides], is_fixed: np.ndarray) -> sp.coo_array:
    """I − T, where T is the product of the projections of all the pairs of sides."""
    size = len(is_fixed)
    T = sp.eye_array(size, format="csr")
    for sides in all_sides:
        T = _projection(sides, is_fixed) @ T
    constraint = sp.coo_array(sp.eye_array(size) - T)
    constraint.eliminate_zeros()
    return constraint


def twisted(constraint: sp.coo_array, row_of: np.ndarray, pattern: Pattern) -> tuple[Twist, Pattern]:
    """The twist for the `constraint` I − T, and the Jacobian's `pattern` with the entries that it adds."""
    size = len(row_of)
    nnz = len(pattern.indices)
    is_free = row_of[constraint.col] < size
    on_rows = Entries(constraint.col[is_free], constraint.row[is_free], -constraint.data[is_free])

    # Each entry of Tᵀ − I adds a whole row of the Jacobian to another. Slots count from 1, to be nonzero.
    slot_matrix = sp.csr_array((1 + np.arange(nnz), tuple(pattern.indices.T)), (size, size))
    sources = slot_matrix[on_rows.columns].tocoo()
    new_rows = np.r_[on_rows.rows[sources.row], constraint.row]
    new_columns = np.r_[sources.col, constraint.col]
    indices, slots = merged_entries(pattern.indices.T, new_rows, new_columns, size)
    renumbered, target_slots, constraint_slots = np.split(slots, [nnz, nnz + sources.nnz])
    renumbered = np.append(renumbered, [len(indices)])  # the slot for what is dropped

    constant = np.zeros(len(indices) + 1, np.int8)
    constant[renumbered] = pattern.constant
    on_entries = Entries(target_slots, renumbered[sources.data - 1], on_rows.values[sources.row])
    twist = Twist(
        Entries(constraint.row, constraint.col, constraint.data), on_rows, on_entries, constraint_slots
    )
    return twist, Pattern(renumbered[pattern.slot_of].astype(np.uint32), constant, indices)


def _projection(sides: TwistedSides, is_fixed: np.ndarray) -> sp.csr_array:
    """The T of one pair of sides, which sets the images' unknowns and leaves the fixed ones alone.

    A node on the axis of rotation is its own image, and keeps the part that the matrix does not change.
    """
    originals, images, matrix = sides
    if (is_fixed[images].sum(axis=1) > is_fixed[originals].sum(axis=1)).any():
        raise InputError(
            "A Dirichlet value or a pin holds a node on the second of two periodic sides, and not its "
            "partner. Put it on the first side."
        )
    invariant = scipy.linalg.null_space(np.r_[matrix - np.eye(len(matrix)), np.zeros((1, len(matrix)))], 1e-9)
    is_on_axis = (originals == images).all(axis=1)
    blocks = np.where(is_on_axis[:, None, None], (invariant @ invariant.T).round(15), matrix)
    rows, columns = np.broadcast_arrays(images[:, :, None], originals[:, None])
    is_set = ~is_fixed[rows]
    size = len(is_fixed)
    diagonal = np.ones(size)
    diagonal[rows[is_set]] = 0
    image_rows = sp.csr_array((blocks[is_set], (rows[is_set], columns[is_set])), (size, size))
    return image_rows + sp.diags_array(diagonal)
