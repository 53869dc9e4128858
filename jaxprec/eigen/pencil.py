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
    """K x = λ M x.

    If either system is complex, real and imaginary parts alternate in all its matrices.

    Attributes:
        K: the stiffness, (n, n).
        M: the mass.
        basis: from x to all the unknowns, (N, n).
        product: the matrix of the mass's inner product. On a grid it has the weights of the trapezoidal rule.
    """

    K: sp.csr_array
    M: sp.csr_array
    basis: sp.csr_array
    product: sp.csr_array

    @classmethod
    def of(cls, stiffness: System, mass: System) -> Pencil:
        """The stiffness's constraints hold. The mass may have the same, some of them, or none."""
        _check(stiffness, mass)
        mass = _without_conditions(mass)
        is_complex = stiffness.dofs.are_parts or mass.dofs.are_parts
        K, Z, is_free = _reduced(stiffness, is_complex)
        M, _, is_massive = _reduced(mass, is_complex)
        if abs(M[~is_massive] @ Z).sum() > 1e-9 or (_conditions(mass) & ~_conditions(stiffness)).any():
            raise InputError(
                "The mass has a Dirichlet, pinned, periodic or other condition that the stiffness lacks. "
                "Build both from the same fields."
            )
        K, M = _rows(K, is_free), _rows(M, is_massive)
        matrices = K, _rows(M, np.resize(~_conditions(stiffness), len(is_free))), _weighted(mass, M)
        K, M, product = ((Z.T @ A @ Z).tocsr() for A in matrices)
        if not M.count_nonzero():
            raise InputError("The mass is zero on all the unknowns that are free.")
        return cls(K, M, Z, product)

    def by_form(self, stiffness: System) -> Callable[[np.ndarray], np.ndarray] | None:
        """X to K X through a linear weak form, in which a rigid motion cancels before it is multiplied."""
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
        if unset := [*system.ranges, *system.inferred]:
            raise InputError(f"The {name} has no value for {unset}. Give them with system.at(name=value).")
    if not (
        np.array_equal(stiffness.points, mass.points)
        and np.array_equal(stiffness.components, mass.components)
    ):
        raise InputError(
            f"The stiffness and the mass need the same fields and mesh, not {stiffness} and {mass}."
        )


def _reduced(system: System, is_complex: bool) -> tuple[sp.csr_array, sp.csr_array, np.ndarray]:
    """Its real matrix, the basis (N, n) of what its constraints allow, and which rows are equations."""
    system = system.parts if isinstance(system, ComplexSystem) else system
    A, rows = linalg.to_scipy(system.matrix), np.arange(system.size)
    row_of = _row_of(system, A)
    T = system.discretisation.constraints.projection if system.discretisation else sp.eye_array(len(rows))
    if (T.diagonal() % 1).any():
        raise InputError(
            "Modes cannot be found with a node on the axis of periodic sides that have this phase."
        )
    is_free, has_row = (row_of == rows) & (T.diagonal() == 1), row_of < len(rows)
    spread = sp.csr_array((np.ones(has_row.sum()), (rows[has_row], row_of[has_row])), A.shape)
    Z = sp.csr_array(T @ spread)[:, is_free]
    if is_complex and not system.dofs.are_parts:
        return sp.kron(A, np.eye(2), "csr"), sp.kron(Z, np.eye(2), "csr"), is_free.repeat(2)
    return A, Z, is_free


def _row_of(system: System, A: sp.csr_array) -> np.ndarray:
    """As `Constraints.row_of`. In a bare matrix, unless diagonal, a row of the identity is a constraint."""
    if system.discretisation is not None:
        return system.discretisation.constraints.row_of
    is_lone = (A != 0).sum(axis=1) <= 1
    return np.where(is_lone & (A.diagonal() == 1) & ~is_lone.all(), system.size, np.arange(system.size))


def _conditions(system: System) -> np.ndarray:
    """Whether each row holds a boundary condition on a grid, and so has no mass."""
    found = np.zeros(system.size + 1, bool)
    if isinstance(system.discretisation, fdm.Discretisation):
        for part in system.discretisation.equations[1:]:
            found[part.rows] = True
    return found[:-1]


def _without_conditions(mass: System) -> System:
    """On a grid they take the place of the boundary's mass, which the modes' norm needs."""
    if not (_conditions(mass).any() and isinstance(grid := mass.interpolant, fdm.Interpolant)):
        return mass
    assert isinstance(mass.discretisation, fdm.Discretisation)
    form = mass.discretisation.forms[0]
    if any(any(orders) for _, orders, _ in form.terms):
        return mass
    fields = form.fields if form.several else form.fields[0]
    return fdm.system(grid.grid, fields, form.function, accuracy=grid.accuracy, args=mass.args)


def _weighted(mass: System, M: sp.csr_array) -> sp.csr_array:
    if not isinstance(mass.interpolant, fdm.Interpolant):
        return M
    weights = np.ones(mass.size)
    for axis, x in zip(mass.interpolant.grid.axes, mass.points.T, strict=True):
        weights *= np.convolve(np.diff(axis), [0.5, 0.5])[np.searchsorted(axis, x)]
    assert mass.discretisation is not None
    folded = np.bincount(mass.discretisation.constraints.row_of, weights, mass.size + 1)[:-1]
    return _rows(M, folded * ~_conditions(mass))


def _rows(A: sp.csr_array, factors: np.ndarray) -> sp.csr_array:
    return sp.diags_array(1.0 * factors).tocsr() @ A
