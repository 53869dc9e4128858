"""Dirichlet, pinned and periodic conditions (appendix B.2), for any discretisation.

A constrained unknown stays in the system, so that it is fitted too. Its equation becomes
`u_i - value = 0`, or `u_i - u_j = 0` for the periodic image i of j, whose own equation is added to j's.
Columns are left alone. Sides that are turned or scaled are tied by the projection T of `twist.py`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import jax
import numpy as np
from jax.experimental.sparse import BCOO
from scipy.sparse import coo_array, csr_array, eye_array
from scipy.sparse.csgraph import connected_components

from jaxprec.errors import InputError
from jaxprec.kernels import array_module, is_tracing, scatter_add
from jaxprec.lazy import Lazy
from jaxprec.system.at import Values
from jaxprec.system.conditions import FieldConditions, Prescribed, Space
from jaxprec.system.field import F, Field
from jaxprec.system.pattern import Couplings, Pattern, constrained_pattern
from jaxprec.system.residual import ResidualArgs
from jaxprec.system.twist import Twist, TwistedSides, constraint_matrix, twisted
from jaxprec.typing import Numbers


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Constraints:
    """Turns an assembler's scattered contributions into the constrained residual and Jacobian.

    `build` does the index work on the host. The other methods run there too, or under JAX's transformations.
    The sums that they take and give have a last entry for what is to be dropped.

    Attributes:
        prescribed: field after field, the Dirichlet values and the pins. Then the zeros outside regions.
        row_of: (N,) the row that receives each unknown's equation; N for none.
        images: (t,) the unknowns that equal another, on a periodic side or a floating part.
        originals: (t,) the unknown that each image equals.
        pattern: the Jacobian's sparsity. It is lazy, since a process with only a share never uses it.
        twist: the projection for periodic sides that are turned or scaled, if there are any.
    """

    prescribed: list[Prescribed]
    row_of: np.ndarray
    images: np.ndarray
    originals: np.ndarray
    pattern: Lazy[Pattern]
    twist: Twist | None = None

    @classmethod
    def build(
        cls, fields: Sequence[Field], spaces: Sequence[Space], couplings: Couplings, example: Values
    ) -> Constraints:
        """The constraints of fields on their `spaces`, whose unknowns are numbered as in `DofMap.of`."""
        unknowns = {}
        size = 0
        for field, space in zip(fields, spaces, strict=True):
            count = len(space.points) * field.size
            unknowns[field.name] = size + np.arange(count).reshape(-1, field.size)
            size += count

        prescribed: list[Prescribed] = []
        outside: list[Prescribed] = []
        pairs = [np.empty((0, 2), int)]
        twisted_sides: list[TwistedSides] = []
        for field, space in zip(fields, spaces, strict=True):
            conditions = FieldConditions(field, space, unknowns, example)
            prescribed += conditions.prescribed()
            outside += conditions.zero_outside()
            pairs += conditions.equal_pairs()
            twisted_sides += conditions.twisted_sides()
        prescribed += outside

        is_fixed = _resolve_overlaps(prescribed, size)
        representatives = _representatives(np.concatenate(pairs), is_fixed)
        images = np.flatnonzero((representatives != np.arange(size)) & ~is_fixed)
        originals = representatives[images]
        row_of = np.where(is_fixed[representatives], size, representatives)
        pattern = Lazy(partial(constrained_pattern, row_of, images, originals, couplings, None))
        if not twisted_sides:
            return cls(prescribed, row_of, images, originals, pattern)

        constraint = constraint_matrix(twisted_sides, is_fixed)
        if np.isin(constraint.coords, [images, originals]).any():
            raise InputError("A floating part touches a periodic side that is turned or scaled.")
        twist, twisted_pattern = twisted(constraint, row_of, pattern.value)
        return cls(prescribed, row_of, images, originals, Lazy.of(twisted_pattern), twist)

    @property
    def slot_of(self) -> np.ndarray:
        """The stored entry of the Jacobian that receives each contribution."""
        return self.pattern.value.slot_of

    @property
    def indices(self) -> Any:
        """The row and the column of each stored entry of the Jacobian, (nnz, 2)."""
        return self.pattern.value.indices

    @property
    def projection(self) -> csr_array:
        """The projection T of turned or scaled sides, on the host. Without any it is the identity."""
        identity = eye_array(len(self.row_of), format="csr")
        if self.twist is None:
            return identity
        rows, columns, values = self.twist.constraint
        return identity - csr_array((values, (rows, columns)), identity.shape)

    def coupled(self, couplings: Couplings, is_kept: np.ndarray | None = None) -> Constraints:
        """These constraints for other contributions. With `is_kept` (N,), only the kept rows receive any."""
        pattern = partial(constrained_pattern, self.row_of, self.images, self.originals, couplings, is_kept)
        return replace(self, pattern=Lazy(pattern))

    def frozen_fields(self, fields: Sequence[F]) -> list[F]:
        """The fields with their Dirichlet values as they were built, and with pins at their nodes."""
        conditions = iter(self.prescribed)
        restated = []
        for field in fields:
            dirichlet = {where: next(conditions).value for where in field.dirichlet}
            pins = [(tuple(pin.points[0]), pin.value) for pin in islice(conditions, len(field.pins))]
            restated.append(replace(field, dirichlet=dirichlet, pin=pins or None))
        return restated

    def depend_on_time(self) -> bool:
        return any(condition.value.depends_on_time for condition in self.prescribed)

    def residual(self, inputs: ResidualArgs, free: Numbers) -> Any:
        """The constrained residual (N,), from the unconstrained one, `free`."""
        xp = array_module()
        size = len(self.row_of)
        u = xp.asarray(inputs.new)
        total = scatter_add(xp.zeros(size + 1, free.dtype), self.row_of, free[:size])
        total = scatter_add(total, self.images, u[self.images] - u[self.originals])
        for condition in self.prescribed:
            errors = u[condition.unknowns.clip(max=size - 1)] - condition.at(inputs)
            total = scatter_add(total, condition.unknowns, errors)
        if self.twist:
            total = self.twist.residual(total, u)
        return total[:size]

    def constraint_entries(self, inputs: ResidualArgs) -> Numbers:
        """The Jacobian's stored entries before any contribution, with only the constraints' rows filled."""
        return array_module().asarray(inputs.new_derivative, float) * self.pattern.value.constant

    def matrix(self, inputs: ResidualArgs, data: Any) -> BCOO:
        """The constrained Jacobian, from `data`: the `constraint_entries` with the contributions added."""
        if self.twist:
            data = self.twist.entries(data, inputs.new_derivative)
        size = len(self.row_of)
        arrays = data[:-1], self.indices
        if not is_tracing():
            arrays = jax.device_put(arrays)
        return BCOO(arrays, shape=(size, size), indices_sorted=True, unique_indices=True)


def _resolve_overlaps(prescribed: Sequence[Prescribed], size: int) -> np.ndarray:
    """Leave each unknown to the last condition that holds it, in place, and say which (N,) are fixed."""
    is_fixed = np.zeros(size + 1, bool)
    for condition in reversed(prescribed):
        condition.unknowns[is_fixed[condition.unknowns]] = size
        is_fixed[condition.unknowns] = True
    return is_fixed[:size]


def _representatives(pairs: np.ndarray, is_fixed: np.ndarray) -> np.ndarray:
    """For each unknown, the one that stands for all it is paired with: a fixed one if there is any."""
    size = len(is_fixed)
    if not len(pairs):
        return np.arange(size)
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(size, size))
    _, group = connected_components(graph, directed=False)
    fixed_first = np.argsort(~is_fixed, kind="stable")
    _, first_of_group = np.unique(group[fixed_first], return_index=True)
    return fixed_first[first_of_group][group]
