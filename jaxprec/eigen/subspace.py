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

SPARE = 4  # eigenvalues that are found beyond those asked for
DENSE = 100  # unknowns, up to which the operator is written out
SPREAD = 1e-7  # the least ratio of the eigenvalues' distances from σ, below which the furthest lose digits
MOVES = 8  # of σ, away from an eigenvalue
RESTARTS = 300


def nearest(
    K: sp.csr_array, M: sp.csr_array, k: int, shift: float | None, product: Product | None
) -> tuple[np.ndarray, np.ndarray]:
    """k eigenvalues and their vectors (n, k), in no order. With no `shift`, the lowest or those nearest 0.

    A `product` with K that rounds less than the matrix tells a slender body's lowest modes from rigid ones.
    """
    stiffness, mass = (2.0 ** np.frexp(abs(A).max())[1] for A in (K, M))
    scaled = product and (lambda X: product(X) / stiffness)
    values, vectors = _nearest(K / stiffness, M / mass, k, shift and shift * mass / stiffness, scaled)
    return values * (stiffness / mass), vectors


def _nearest(
    K: sp.csr_array, M: sp.csr_array, k: int, shift: float | None, product: Product | None
) -> tuple[np.ndarray, np.ndarray]:
    """For matrices of about unit size, as ARPACK's tolerance is absolute for small numbers."""
    has_mass = abs(M).sum(axis=0) > 0
    finite = int(has_mass.sum() - (~has_mass & (K.diagonal() == 0)).sum())  # less one for each multiplier
    if k > finite:
        raise InputError(f"k={k} is more than the {finite} modes that this mesh has. Refine it.")
    count, target = min(k + SPARE, finite), shift or 0.0
    memory.require(80 * K.shape[0] * count, f"Finding {k} modes", "Ask for fewer, around several shifts.")
    scale, offset = abs(K[has_mass]).sum() / abs(M).sum() or 1.0, 0.0
    if shift is None and _is_symmetric(K) and _is_symmetric(M) and (M.diagonal() > 0).all():
        target, factors = _below(K, M, scale)
    else:
        factors = _factors(K - target * M)
    for _ in range(MOVES):
        if factors is None:
            offset = max(100 * offset, 1e-11 * scale)
        else:
            values, vectors = _pairs(K, M, factors, target - offset, has_mass, count, product)
            gaps = abs(values - (target - offset))
            if gaps.min() > SPREAD * gaps.max():
                chosen = np.argsort(abs(values - target), kind="stable")[:k]
                return values[chosen], vectors[:, chosen]
            offset = 1e-3 * gaps.max()
        factors = _factors(K - (target - offset) * M)
    raise SingularError(
        "Some function has neither stiffness nor mass, so that every number is an eigenvalue. Pin a field "
        "that is known only up to a constant, such as an enclosed flow's pressure."
    )


def _factors(A: sp.csr_array) -> LU | None:
    try:
        return linalg.lu(A)
    except SingularError:
        return None


def _below(K: sp.csr_array, M: sp.csr_array, scale: float) -> tuple[float, LU | None]:
    """A σ of zero or less with no eigenvalue below it: by Sylvester's law, one with no negative pivot."""

    for sigma in -scale * np.r_[0, 1e-11, 1e-8, 10.0 ** np.arange(-6, 7)]:
        factors = _factors(K - sigma * M)
        if factors and _is_definite(factors):
            return sigma, factors
    return 0.0, _factors(K)  # the mass is indefinite, and no eigenvalue is the lowest


def _is_definite(factors: LU) -> bool:
    """Of a symmetric matrix. Pivots tell only if no rows were exchanged, which a definite one never needs."""
    if not (factors.matrix.diagonal() > 0).all():
        return False
    is_positive = factors.factors.has_positive_pivots
    if is_positive is not None:
        return is_positive
    try:
        own = factor(splu, factors.matrix.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0)
    except SingularError:
        return False
    return bool(has_positive_pivots(own))


def _pairs(
    K: sp.csr_array,
    M: sp.csr_array,
    factors: LU,
    sigma: float,
    has_mass: np.ndarray,
    count: int,
    product: Product | None,
) -> tuple[np.ndarray, np.ndarray]:
    """At least `count` pairs. The iteration sees only the unknowns that have mass, each scaled by it."""
    sizes = np.sqrt(abs(M).sum(axis=0)[has_mass])[:, None]
    loads = M[:, has_mass] @ sp.diags_array(1 / sizes[:, 0])

    def apply(V: np.ndarray) -> np.ndarray:
        return sizes * factors.solve(loads @ V.reshape(len(V), -1))[has_mass]

    V = _dominant(apply, len(sizes), count)
    X = factors.solve(loads @ V)
    T = V.T @ (sizes * X[has_mass])
    X = np.linalg.lstsq(T.T, X.T, 0)[0].T
    A, B = X.T @ (K @ X), X.T @ (M @ X)
    is_symmetric = _is_symmetric(B) and (_is_symmetric(K) or _is_symmetric(B @ T, 1e-7))
    is_symmetric = is_symmetric and np.linalg.eigvalsh(B).min() > 0
    if is_symmetric:
        values, shares = scipy.linalg.eigh((A + A.T) / 2, B)  # Rayleigh and Ritz: orthogonal in the mass
    else:
        inverses, shares = np.linalg.eig(T)
        values = sigma + 1 / inverses
    vectors = X @ shares
    rounding = np.finfo(float).eps * (abs(vectors) * (abs(K) @ abs(vectors))).sum(axis=0)
    rounding /= abs((vectors.conj() * (M @ vectors)).sum(axis=0))
    if product and is_symmetric and (abs(values) < 1e6 * rounding).any():
        A = vectors.T @ product(vectors)
        values, shares = np.linalg.eigh((A + A.T) / 2)
        vectors = vectors @ shares
        largest = max(abs(values).max(), rounding.max())
        rounding = rounding.max() ** 2 / largest + 100 * np.finfo(float).eps * largest
    return np.where((abs(values) <= rounding) & (sigma != 0), 0, values), vectors


def _dominant(apply: Callable[[np.ndarray], np.ndarray], size: int, count: int) -> np.ndarray:
    """An orthonormal basis of the invariant subspace of the `count` largest eigenvalues, or of a few more.

    One Krylov space can miss a copy of a multiple eigenvalue, so what is left is searched again.
    """
    if size <= max(DENSE, 4 * count):
        least = np.sort(abs(np.linalg.eigvals(whole := apply(np.eye(size)))))[-count]
        _, V, found = scipy.linalg.schur(whole, sort=lambda x, y: np.hypot(x, y) >= 0.999 * least)
        return V[:, :found]
    V, random, least = np.zeros((size, 0)), np.random.default_rng(0), 0.0

    def outside(x: np.ndarray) -> np.ndarray:
        return x - V @ (V.T @ x)

    operator = LinearOperator((size, size), lambda x: outside(apply(outside(x))), dtype=float)
    while True:
        wanted = max(count - V.shape[1], 1)
        try:
            values, vectors = eigs(operator, wanted, v0=random.normal(size=size), maxiter=RESTARTS, tol=1e-12)
        except ArpackNoConvergence:
            raise DivergenceError(
                "The eigenvalues lie too close together for their distance. Give a shift= near them."
            ) from None
        if abs(values).max() <= (1 + 1e-8) * least:
            return V
        V = np.c_[V, scipy.linalg.orth(outside(outside(np.c_[vectors.real, vectors.imag])), 1e-4)]
        found = sorted(abs(np.linalg.eigvals(V.T @ apply(V))))
        least = found[-count] if len(found) >= count else 0.0


def _is_symmetric(A: sp.csr_array | np.ndarray, tol: float = 1e-10) -> bool:
    return abs(A - A.T).max() <= tol * abs(A).max()
