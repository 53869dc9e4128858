"""Two systems' matrices on the unknowns that their constraints leave free."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from jaxprec import fdm, fem, linalg
from jaxprec.errors import InputError
from jaxprec.system import System
from jaxprec.system.complex_valued import ComplexSystem


@dataclass(frozen=True)
class Pencil:
    """The matrices of K x = λ M x, where x holds the n unknowns that no constraint fixes.

    If either system is complex, real and imaginary parts alternate in all its matrices.

    Attributes:
        K: the stiffness, (n, n).
        M: the mass.
        basis: from x to all the unknowns, (N, n).
        inner_product: the matrix that normalises the modes: the mass, on a grid with trapezoidal weights.
    """

    K: sp.csr_array
    M: sp.csr_array
    basis: sp.csr_array
    inner_product: sp.csr_array

    @classmethod
    def of(cls, stiffness: System, mass: System) -> Pencil:
        """The pencil under the stiffness's constraints. The mass may have all of those, some, or none."""
        _check(stiffness, mass)
        mass = _without_boundary_conditions(mass)
        is_complex = stiffness.dofs.are_parts or mass.dofs.are_parts
        K, basis, is_stiffness_equation = _matrix_and_constraints(stiffness, is_complex)
        M, _, is_mass_equation = _matrix_and_constraints(mass, is_complex)
        is_condition = _is_boundary_condition(stiffness)
        has_other_constraint = abs(M[~is_mass_equation] @ basis).sum() > 1e-9
        if has_other_constraint or (_is_boundary_condition(mass) & ~is_condition).any():
            raise InputError(
                "The mass has a Dirichlet, pinned, periodic or other condition that the stiffness lacks. "
                "Build both from the same fields."
            )

        def restricted(A: sp.csr_array) -> sp.csr_array:
            return (basis.T @ A @ basis).tocsr()

        K = restricted(_scaled_rows(K, is_stiffness_equation))
        M = _scaled_rows(M, is_mass_equation)
        inner_product = restricted(_with_quadrature_weights(mass, M))
        M = restricted(_scaled_rows(M, np.resize(~is_condition, len(is_stiffness_equation))))
        if not M.count_nonzero():
            raise InputError("The mass is zero on all the unknowns that are free.")
        return cls(K, M, basis, inner_product)

    def product_by_form(self, stiffness: System) -> Callable[[np.ndarray], np.ndarray] | None:
        """The map from X to K X, through the stiffness's weak form. None unless that is real and linear.

        It rounds less than the matrix, as a rigid motion cancels in the form before it is multiplied.
        """
        is_weak = isinstance(stiffness.discretisation, fem.Discretisation) and stiffness.is_linear
        if not is_weak or self.basis.shape[0] != stiffness.size:
            return None

        def product(X: np.ndarray) -> np.ndarray:
            large = 2.0**200  # beside which the loads vanish
            residuals = np.stack([stiffness.residual(large * x) for x in (self.basis @ X).T], axis=1)
            return self.basis.T @ residuals / large

        return product


def _check(stiffness: System, mass: System) -> None:
    for name, system in (("stiffness", stiffness), ("mass", mass)):
        if not isinstance(system, System):
            raise InputError(
                f"The {name} must be a System, not {type(system).__name__}. For a matrix, see "
                "System.from_matrix."
            )
        if system.is_time_dependent:
            raise InputError(
                f"The {name} depends on time. State two steady forms: the stiffness without u.dt and u.dtt, "
                "and the mass with u.val in their place."
            )
        unset = [*system.ranges, *system.inferred]
        if unset:
            raise InputError(f"The {name} has no value for {unset}. Give them with system.at(name=value).")
    if not (
        np.array_equal(stiffness.points, mass.points)
        and np.array_equal(stiffness.components, mass.components)
    ):
        raise InputError(
            f"The stiffness and the mass need the same fields and mesh, not {stiffness} and {mass}."
        )


def _matrix_and_constraints(
    system: System, is_complex: bool
) -> tuple[sp.csr_array, sp.csr_array, np.ndarray]:
    """A system's real matrix, a basis (N, n) of what its constraints allow, and which rows are equations."""
    system = system.parts if isinstance(system, ComplexSystem) else system
    A = linalg.to_scipy(system.matrix)
    rows = np.arange(system.size)
    row_of = _row_of(system, A)
    T = system.discretisation.constraints.projection if system.discretisation else sp.eye_array(len(rows))
    if (T.diagonal() % 1).any():
        raise InputError(
            "Modes cannot be found with a node on the axis of periodic sides that have this phase."
        )
    is_free = (row_of == rows) & (T.diagonal() == 1)
    has_row = row_of < len(rows)
    prolongation = sp.csr_array((np.ones(has_row.sum()), (rows[has_row], row_of[has_row])), A.shape)
    basis = sp.csr_array(T @ prolongation)[:, is_free]
    if is_complex and not system.dofs.are_parts:
        return sp.kron(A, np.eye(2), "csr"), sp.kron(basis, np.eye(2), "csr"), is_free.repeat(2)
    return A, basis, is_free


def _row_of(system: System, A: sp.csr_array) -> np.ndarray:
    """`Constraints.row_of`, for any system.

    In a bare matrix, a row of the identity counts as a constraint, unless the whole matrix is diagonal.
    """
    if system.discretisation is not None:
        return system.discretisation.constraints.row_of
    has_one_entry = (A != 0).sum(axis=1) <= 1
    is_constraint = has_one_entry & (A.diagonal() == 1) & ~has_one_entry.all()
    return np.where(is_constraint, system.size, np.arange(system.size))


def _is_boundary_condition(system: System) -> np.ndarray:
    """Whether each row holds a boundary condition on a grid, and so has no mass."""
    is_condition = np.zeros(system.size + 1, bool)
    if isinstance(system.discretisation, fdm.Discretisation):
        for part in system.discretisation.equations[1:]:
            is_condition[part.rows] = True
    return is_condition[:-1]


def _without_boundary_conditions(mass: System) -> System:
    """A mass on a grid, restated with its main form on the boundary too, where the modes' norm needs it."""
    grid = mass.interpolant
    if not (_is_boundary_condition(mass).any() and isinstance(grid, fdm.Interpolant)):
        return mass
    assert isinstance(mass.discretisation, fdm.Discretisation)
    form = mass.discretisation.forms[0]
    if any(any(orders) for _, orders, _ in form.terms):
        return mass
    fields = form.fields if form.several else form.fields[0]
    return fdm.system(grid.grid, fields, form.function, accuracy=grid.accuracy, args=mass.args)


def _with_quadrature_weights(mass: System, M: sp.csr_array) -> sp.csr_array:
    """On a grid, M with its rows weighted by the trapezoidal rule. Finite elements integrate already."""
    if not isinstance(mass.interpolant, fdm.Interpolant):
        return M
    weights = np.ones(mass.size)
    for axis, x in zip(mass.interpolant.grid.axes, mass.points.T, strict=True):
        weights *= np.convolve(np.diff(axis), [0.5, 0.5])[np.searchsorted(axis, x)]
    assert mass.discretisation is not None
    folded = np.bincount(mass.discretisation.constraints.row_of, weights, mass.size + 1)[:-1]
    return _scaled_rows(M, folded * ~_is_boundary_condition(mass))


def _scaled_rows(A: sp.csr_array, factors: np.ndarray) -> sp.csr_array:
    return sp.diags_array(1.0 * factors).tocsr() @ A
