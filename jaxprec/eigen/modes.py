"""`eigenmodes`: from two Systems to their eigenvalues, and a Solution for each."""

from numbers import Integral, Real
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from jaxprec.core import Clock
from jaxprec.eigen.pencil import Pencil
from jaxprec.eigen.subspace import modal_masses, nearest
from jaxprec.errors import InputError
from jaxprec.functions import Interpolated
from jaxprec.solution import Report, Solution
from jaxprec.solution.complex_valued import presented
from jaxprec.system import System
from jaxprec.system.complex_valued import joined


def eigenmodes(
    stiffness: System, mass: System, k: int = 6, *, shift: float | None = None
) -> tuple[np.ndarray, list[Solution]]:
    """Solve K x = λ M x for the matrices of two steady systems, by sparse LU and ARPACK.

    The modes vanish wherever the stiffness has a Dirichlet value or a pin, and are periodic where it is.
    Loads play no part. A body may be free, the mass singular, and the matrices nonsymmetric or complex.

    Args:
        stiffness: for vibrations, the form of the static problem. If it is nonlinear, its tangent at the
            fields' `initial` values.
        mass: on the same fields and mesh, such as `lambda u, v, at: rho * u.val @ v.val`.
        k: how many to find.
        shift: find those nearest to it. By default the lowest, or unless both matrices are symmetric and the
            mass is positive, those nearest to zero.

    Returns:
        The eigenvalues (k,) in ascending order, which for vibrations are ω², and a direct `Solution` for
        each. A mode has |xᴴ M x| = 1, and its largest value is positive. Complex eigenvalues are in the order
        of their real parts.

    Raises:
        InputError: if the systems do not match, or both are real and one of the k eigenvalues is not.
        SingularError: if some function has neither stiffness nor mass.

    Example:
        >>> mesh, u = jp.Mesh.box(0, np.pi, 20), jp.fem.Field("u", degree=3, dirichlet={"boundary": 0.0})
        >>> stiffness = jp.fem.system(mesh, u, lambda u, v, at: u.grad @ v.grad)
        >>> mass = jp.fem.system(mesh, u, lambda u, v, at: u.val * v.val)
        >>> values, modes = jp.eigenmodes(stiffness, mass, k=3)
        >>> values.round(5).tolist()
        [1.0, 4.0, 9.0]
    """
    if not (isinstance(k, Integral) and k > 0):
        raise InputError(f"k must be a positive whole number of modes, not {k!r}.")
    if shift is not None and not _is_finite_real(shift):
        raise InputError(f"shift must be a finite real number, not {shift!r}.")
    pencil = Pencil.of(stiffness, mass)
    clock = Clock({"assembly": stiffness.seconds + mass.seconds})
    system = mass if mass.dofs.are_parts else stiffness  # a complex one, if there is one, lends its DOF map
    with clock.phase("solving"):
        target = None if shift is None else float(shift)
        if system.dofs.are_parts:
            values, vectors = _complex_modes(pencil, int(k), target)
        else:
            values, vectors = _real_modes(pencil, stiffness, int(k), target)
    report = Report(
        stopped="direct",
        steps=0,
        residual=None,
        unknowns=len(system.dofs),
        parameters=0,
        seconds=clock.read(),
        history=[],
    )
    args = mass.args | stiffness.args
    constants = {name: arg for name, arg in args.items() if not callable(arg)}
    functions = {name: arg for name, arg in args.items() if callable(arg)}

    def mode(x: np.ndarray) -> Solution:
        largest = np.argmax(abs(x) >= (1 - 1e-6) * abs(x).max())  # of equal ones, the first
        x = x / np.sign(x[largest])
        function = Interpolated(x.view(float)[None], system.interpolant)
        return presented(
            Solution(report, None, function, system.dofs, system.interpolant, constants, {}, given=functions)
        )

    order = np.argsort(values, kind="stable")
    return values[order], [mode(x) for x in vectors.T[order]]


def _is_finite_real(number: Any) -> bool:
    return np.ndim(number) == 0 and isinstance(np.asarray(number)[()], Real) and bool(np.isfinite(number))


def _real_modes(
    pencil: Pencil, stiffness: System, k: int, shift: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues (k,) and the normalised modes (N, k) of two real systems."""
    values, vectors = nearest(pencil.K, pencil.M, k, shift, pencil.product_by_form(stiffness))
    if (abs(values.imag) > 1e-7 * abs(values).max()).any():
        raise InputError(
            f"Some eigenvalues are complex, and a mode must be real: {np.sort_complex(values).tolist()}."
        )
    # A double eigenvalue can come as a complex pair. The vectors' real and imaginary parts span its modes.
    vectors = np.where(values.imag < 0, vectors.imag, vectors.real)
    return values.real, pencil.basis @ _normalised(vectors, pencil.inner_product)


def _complex_modes(pencil: Pencil, k: int, shift: float | None) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues (k,) and the normalised modes (N, k), if either system is complex.

    The real pencil has each eigenvalue and its conjugate. Its 2k vectors span the complex modes, which a
    Rayleigh-Ritz step then separates.
    """
    K, M, basis = (joined(A[:, ::2], 0) for A in (pencil.K, pencil.M, pencil.basis))
    if k > K.shape[0]:
        raise InputError(f"k={k} is more than the {K.shape[0]} modes that this mesh has. Refine it.")
    _, parts = nearest(pencil.K, pencil.M, 2 * k, shift, None)
    parts = parts / np.linalg.norm(parts, axis=0)
    span = scipy.linalg.orth(joined(np.c_[parts.real, parts.imag], 0), 1e-6)
    A, B = (span.conj().T @ (matrix @ span) for matrix in (K, M))
    is_hermitian = all(abs(X - X.conj().T).max() <= 1e-10 * abs(X).max() for X in (K, M))
    is_definite = is_hermitian and np.linalg.eigvalsh(B).min() > 0
    values, coefficients = scipy.linalg.eigh(A, B) if is_definite else scipy.linalg.eig(A, B)
    distances = values if is_definite and shift is None else abs(values - (shift or 0))
    chosen = np.argsort(distances, kind="stable")[:k]
    return values[chosen], basis @ _normalised(span @ coefficients[:, chosen], M)


def _normalised(vectors: np.ndarray, M: sp.csr_array) -> np.ndarray:
    """The columns x, scaled to |xᴴ M x| = 1."""
    return vectors / np.sqrt(modal_masses(vectors, M))
