"""The eigenvalues of K x = λ M x nearest to a shift, by Arnoldi's iteration on (K − σ M)⁻¹ M."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigs, splu

from jaxprec import linalg, memory
from jaxprec.errors import DivergenceError, InputError, SingularError
from jaxprec.linalg.complete import LU
from jaxprec.linalg.exact import factor, has_positive_pivots

Product = Callable[[np.ndarray], np.ndarray]

EXTRA_PAIRS = 4  # the eigenvalues that are found beyond those asked for
DENSE_SIZE = 100  # the unknowns up to which the operator is written out as a dense matrix
MIN_GAP_RATIO = 1e-7  # of the eigenvalues' least and greatest distance from σ. Below it, digits are lost
MAX_SHIFTS = 8  # the attempts to move σ away from an eigenvalue
MAX_RESTARTS = 300  # of ARPACK


def nearest(
    K: sp.csr_array, M: sp.csr_array, k: int, shift: float | None, product: Product | None
) -> tuple[np.ndarray, np.ndarray]:
    """k eigenvalues and their vectors (n, k), in no order. With no `shift`, the lowest or those nearest 0.

    A `product` with K that rounds less than the matrix tells a slender body's lowest modes from rigid ones.
    """
    # ARPACK's tolerance is absolute for small numbers, so scale both matrices to about unit size.
    K_scale, M_scale = (2.0 ** np.frexp(abs(A).max())[1] for A in (K, M))
    scaled_shift = shift and shift * M_scale / K_scale
    scaled_product = product and (lambda X: product(X) / K_scale)
    values, vectors = _nearest_at_unit_scale(K / K_scale, M / M_scale, k, scaled_shift, scaled_product)
    return values * (K_scale / M_scale), vectors


def modal_masses(vectors: np.ndarray, M: sp.csr_array) -> np.ndarray:
    """|xᴴ M x| for each column x."""
    return abs((vectors.conj() * (M @ vectors)).sum(axis=0))


def _nearest_at_unit_scale(
    K: sp.csr_array, M: sp.csr_array, k: int, shift: float | None, product: Product | None
) -> tuple[np.ndarray, np.ndarray]:
    """Shift and invert at σ = target − offset. The offset grows while σ is too near an eigenvalue."""
    has_mass = abs(M).sum(axis=0) > 0
    multipliers = (~has_mass & (K.diagonal() == 0)).sum()
    finite = int(has_mass.sum() - multipliers)  # the number of finite eigenvalues
    if k > finite:
        raise InputError(f"k={k} is more than the {finite} modes that this mesh has. Refine it.")
    count = min(k + EXTRA_PAIRS, finite)
    memory.require(80 * K.shape[0] * count, f"Finding {k} modes", "Ask for fewer, around several shifts.")
    scale = abs(K[has_mass]).sum() / abs(M).sum() or 1.0  # of a typical eigenvalue
    target = shift or 0.0
    if shift is None and _is_symmetric(K) and _is_symmetric(M) and (M.diagonal() > 0).all():
        target, factors = _shift_below_spectrum(K, M, scale)
    else:
        factors = _factors(K - target * M)
    offset = 0.0
    for _ in range(MAX_SHIFTS):
        if factors is None:
            offset = max(100 * offset, 1e-11 * scale)
        else:
            sigma = target - offset
            values, vectors = _eigenpairs(K, M, factors, sigma, has_mass, count, product)
            gaps = abs(values - sigma)
            if gaps.min() > MIN_GAP_RATIO * gaps.max():
                chosen = np.argsort(abs(values - target), kind="stable")[:k]
                return values[chosen], vectors[:, chosen]
            offset = 1e-3 * gaps.max()
        factors = _factors(K - (target - offset) * M)
    raise SingularError(
        "Some function has neither stiffness nor mass, so that every number is an eigenvalue. Pin a field "
        "that is known only up to a constant, such as an enclosed flow's pressure."
    )


def _factors(A: sp.csr_array) -> LU | None:
    """The LU factors of A, or None if it is singular."""
    try:
        return linalg.lu(A)
    except SingularError:
        return None


def _shift_below_spectrum(K: sp.csr_array, M: sp.csr_array, scale: float) -> tuple[float, LU | None]:
    """A σ ≤ 0 with no eigenvalue below it, and the factors of K − σ M.

    By Sylvester's law of inertia, that is a σ for which the factors have no negative pivot.
    """
    for sigma in -scale * np.r_[0, 1e-11, 1e-8, 10.0 ** np.arange(-6, 7)]:
        factors = _factors(K - sigma * M)
        if factors and _is_definite(factors):
            return sigma, factors
    return 0.0, _factors(K)  # the mass is indefinite, and no eigenvalue is the lowest


def _is_definite(factors: LU) -> bool:
    """Whether the symmetric matrix that has these `factors` is positive definite.

    The pivots' signs tell only if no rows were exchanged. If some were, it is factored again without that.
    """
    if not (factors.matrix.diagonal() > 0).all():
        return False
    is_positive = factors.factors.has_positive_pivots
    if is_positive is not None:
        return is_positive
    try:
        unpivoted = factor(splu, factors.matrix.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0)
    except SingularError:
        return False
    return bool(has_positive_pivots(unpivoted))


def _eigenpairs(
    K: sp.csr_array,
    M: sp.csr_array,
    factors: LU,
    sigma: float,
    has_mass: np.ndarray,
    count: int,
    product: Product | None,
) -> tuple[np.ndarray, np.ndarray]:
    """At least `count` eigenvalues near σ and their vectors, from the `factors` of K − σ M.

    The iteration sees only the unknowns that have mass, each scaled by the root of its lumped mass.
    """
    root_masses = np.sqrt(abs(M).sum(axis=0)[has_mass])[:, None]
    loads = M[:, has_mass] @ sp.diags_array(1 / root_masses[:, 0])

    def shifted_inverse(V: np.ndarray) -> np.ndarray:
        return root_masses * factors.solve(loads @ V.reshape(len(V), -1))[has_mass]

    V = _dominant_subspace(shifted_inverse, len(root_masses), count)
    X = factors.solve(loads @ V)
    T = V.T @ (root_masses * X[has_mass])  # the operator within the subspace
    X = np.linalg.lstsq(T.T, X.T, 0)[0].T  # X T⁻¹, which extends V to all the unknowns
    A = X.T @ (K @ X)
    B = X.T @ (M @ X)
    is_symmetric = _is_symmetric(B) and (_is_symmetric(K) or _is_symmetric(B @ T, 1e-7))
    is_definite = is_symmetric and np.linalg.eigvalsh(B).min() > 0
    if is_definite:
        values, coefficients = scipy.linalg.eigh((A + A.T) / 2, B)  # Rayleigh-Ritz: orthogonal in the mass
    else:
        inverses, coefficients = np.linalg.eig(T)
        values = sigma + 1 / inverses
    vectors = X @ coefficients
    eps = np.finfo(float).eps
    rounding = eps * (abs(vectors) * (abs(K) @ abs(vectors))).sum(axis=0) / modal_masses(vectors, M)
    if product and is_definite and (abs(values) < 1e6 * rounding).any():
        # Some eigenvalues are near the matrix's rounding error, so project again with the better product.
        A = vectors.T @ product(vectors)
        values, coefficients = np.linalg.eigh((A + A.T) / 2)
        vectors = vectors @ coefficients
        largest = max(abs(values).max(), rounding.max())
        rounding = rounding.max() ** 2 / largest + 100 * eps * largest
    is_zero = (abs(values) <= rounding) & (sigma != 0)
    return np.where(is_zero, 0, values), vectors


def _dominant_subspace(apply: Product, size: int, count: int) -> np.ndarray:
    """An orthonormal basis of the invariant subspace of the `count` largest eigenvalues, or of a few more.

    One Krylov space can miss a copy of a multiple eigenvalue, so what is left is searched again.
    """
    if size <= max(DENSE_SIZE, 4 * count):
        matrix = apply(np.eye(size))
        cutoff = np.sort(abs(np.linalg.eigvals(matrix)))[-count]
        _, V, dimension = scipy.linalg.schur(matrix, sort=lambda x, y: np.hypot(x, y) >= 0.999 * cutoff)
        return V[:, :dimension]
    V = np.zeros((size, 0))
    cutoff = 0.0  # the size of the `count`-th largest eigenvalue so far
    random = np.random.default_rng(0)

    def deflated(x: np.ndarray) -> np.ndarray:
        return x - V @ (V.T @ x)

    operator = LinearOperator((size, size), lambda x: deflated(apply(deflated(x))), dtype=float)
    while True:
        wanted = max(count - V.shape[1], 1)
        start = random.normal(size=size)
        try:
            values, vectors = eigs(operator, wanted, v0=start, maxiter=MAX_RESTARTS, tol=1e-12)
        except ArpackNoConvergence:
            raise DivergenceError(
                "The eigenvalues lie too close together for their distance. Give a shift= near them."
            ) from None
        if abs(values).max() <= (1 + 1e-8) * cutoff:
            return V
        directions = deflated(deflated(np.c_[vectors.real, vectors.imag]))  # twice, against rounding
        V = np.c_[V, scipy.linalg.orth(directions, 1e-4)]
        magnitudes = sorted(abs(np.linalg.eigvals(V.T @ apply(V))))
        cutoff = magnitudes[-count] if len(magnitudes) >= count else 0.0


def _is_symmetric(A: sp.csr_array | np.ndarray, tol: float = 1e-10) -> bool:
    return abs(A - A.T).max() <= tol * abs(A).max()
