"""Solving most members of a steady, linear family in the span of the others, with no assembly.

Where two parameters enter the equations in separate terms, A and b at a Leja node follow exactly from those
at earlier nodes. The member is then the combination of the basis with the least preconditioned residual
‖P⁻¹(A u − b)‖, of which a random sketch is enough (Balabanov and Nouy).
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from jaxprec import linalg
from jaxprec.linalg.solver import LinearSolver
from jaxprec.parametric.basis import Basis
from jaxprec.parametric.leja import Index, Leja, neighbours
from jaxprec.system import System
from jaxprec.system.ranges import deviations_of

MOST_TERMS = 24  # matrices that span those of all members. With more, as over most shapes, none is reduced
SKETCH = 256  # the rows to which a residual is reduced. The basis may have half as many vectors
NEGLIGIBLE = 1e-12  # a relative change in the equations that is put down to rounding


class ReducedModel:
    """A family's equations as a polynomial in its parameters, projected on the `basis` of its members.

    Attributes:
        basis: of the members that were solved in full.
        terms: a basis for the equations, each as A's entries and then b.
        polynomial: from μ to the equations' coordinates in `terms`.
        uncoupled: the indices at and beyond which that polynomial is taken to have no term.
    """

    def __init__(self, family: System, first: System, sizes: np.ndarray, basis: Basis) -> None:
        """The `first` member gives P. `sizes` (N,) are those of the unknowns, and weight the equations."""
        self._dofs = first.dofs
        self._matrix = A = linalg.to_scipy(first.matrix)
        rows = abs(A) @ sizes + abs(first.rhs)
        self.basis = basis
        self.terms = Basis(np.r_[sizes[A.indices] / rows.repeat(np.diff(A.indptr)), 1 / rows])
        self.polynomial = Leja(deviations_of(family.ranges))
        self.uncoupled: set[Index] = set()
        self._table = np.zeros((0, 1, SKETCH))

    @property
    def _is_small(self) -> bool:
        """Whether the equations and the members have spanned few enough dimensions so far."""
        return len(self.terms) <= MOST_TERMS and len(self.basis) <= SKETCH // 2

    def learn(self, index: Index, member: System) -> None:
        """Take in the equations of the `member` at a node."""
        if not self._is_small:
            return
        equations = np.r_[linalg.to_scipy(member.matrix).data, member.rhs]
        rounding = NEGLIGIBLE * float(np.linalg.norm(equations * self.terms.scales))
        surplus = self.polynomial.surplus(index, self.terms.coordinates(equations[None], rounding / 10))
        if np.linalg.norm(surplus) > rounding:
            self.polynomial.add(index, surplus, 0.0)
            self.uncoupled.discard(index)
        elif np.count_nonzero(index) > 1 and self.polynomial.surpluses.keys() >= set(neighbours(index, -1)):
            self.uncoupled.add(index)

    def solved(self, index: Index, tol: float) -> np.ndarray | None:
        """The coordinates (R, 1) of the member at a node, or None unless they are known to within `tol`."""
        if self.uncoupled.isdisjoint(neighbours(index, -1)) or not self._is_small:
            return None
        self.uncoupled.add(index)
        self._complete_table()
        weights = self.polynomial(self.polynomial.node(index))[:, 0]
        columns = np.tensordot(weights, self._table[: len(weights)], 1)
        b, A = columns[0], columns[1:].T
        coordinates, _, _, singular_values = np.linalg.lstsq(A, b)
        is_accurate = np.linalg.norm(A @ coordinates - b) < tol * singular_values[-1]
        return coordinates[:, None] if is_accurate else None

    def residual(self, mu: np.ndarray, values: np.ndarray) -> float:
        """‖P⁻¹(A u − b)‖ for the model's equations at any μ, and that member's true `values` (1, N)."""
        A, b = self._unpacked(self.terms.vectors(self.polynomial(mu))[0])
        return float(np.linalg.norm(self.basis.scales * self._precondition(A @ values[0] - b)))

    def _unpacked(self, equations: np.ndarray) -> tuple[sp.csr_array, np.ndarray]:
        """A and b, from one vector of their entries."""
        pattern = self._matrix
        entries, b = np.split(equations, [pattern.nnz])
        return sp.csr_array((entries, pattern.indices, pattern.indptr), pattern.shape), b

    def _complete_table(self) -> None:
        """Make the table (terms, 1 + R, SKETCH) hold each term's sketched P⁻¹b, and P⁻¹A times the basis."""
        known = self._table
        if known.shape[:2] == (len(self.terms), 1 + len(self.basis)):
            return
        self._table = np.zeros((len(self.terms), 1 + len(self.basis), SKETCH))
        self._table[: len(known), : known.shape[1]] = known
        for k, columns in enumerate(self._table):
            A, b = self._unpacked(self.terms.vector(k))
            for j in range(known.shape[1] if k < len(known) else 0, len(columns)):
                columns[j] = self._sketch @ self._precondition(A @ self.basis.vector(j - 1) if j else b)

    @cached_property
    def _precondition(self) -> Callable[[np.ndarray], np.ndarray]:
        return LinearSolver(self._dofs.points, self._dofs.components).inverse(self._matrix).rough

    @cached_property
    def _sketch(self) -> sp.csc_array:
        """A random matrix (SKETCH, N) with four entries in each column, which keeps the basis's norm."""
        size = len(self._dofs)
        random = np.random.default_rng(0)
        entries = random.choice([-0.5, 0.5], 4 * size) * self.basis.scales.repeat(4)
        rows = random.integers(SKETCH, size=4 * size)
        return sp.csc_array((entries, rows, 4 * np.arange(size + 1)), (SKETCH, size))
