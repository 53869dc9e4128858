"""Compressing a family's terms to a few modes."""

import math

import numpy as np

ROWS_AT_ONCE = 64
RESOLVED = 1e-10  # of a Gram matrix's largest eigenvalue, down to which its eigenvectors are trusted


def low_rank(terms: np.ndarray, least: float) -> tuple[np.ndarray, np.ndarray]:
    """`terms` (M, levels, N) as factors (M, levels, R) times modes (R, N).

    Singular values up to `least` are dropped.
    """
    rows = terms.reshape(-1, terms.shape[-1])
    basis = np.zeros((0, rows.shape[1]))
    for start in range(0, len(rows), ROWS_AT_ONCE):
        basis = _extended(basis, rows[start : start + ROWS_AT_ONCE], least / 10)
    if not len(basis):
        return np.zeros((*terms.shape[:2], 1)), np.zeros((1, rows.shape[1]))
    left, values, right = np.linalg.svd(rows @ basis.T, full_matrices=False)
    rank = max(1, int(np.count_nonzero(values > least)))
    return left[:, :rank].reshape(*terms.shape[:2], rank), values[:rank, None] * right[:rank] @ basis


def _extended(basis: np.ndarray, rows: np.ndarray, least: float) -> np.ndarray:
    """An orthonormal `basis` (R, N), with the directions in which `rows` leave it by more than `least`.

    They come from a Gram matrix, far cheaper than an SVD. It holds half the digits, so it is repeated.
    """
    unit = 2.0 ** (math.frexp(abs(rows).max())[1] - 1)  # so that no square overflows
    rows = rows / unit
    least = max(float(least) / unit, 1e-14 * float(np.linalg.norm(rows)))
    while True:
        rows = rows - rows @ basis.T @ basis
        squares, vectors = np.linalg.eigh(rows @ rows.T)
        is_new = squares > max(least * least, RESOLVED * squares[-1])
        if not is_new.any():
            return basis
        new = (vectors[:, is_new] / np.sqrt(squares[is_new])).T @ rows
        new -= new @ basis.T @ basis
        basis = np.r_[basis, np.linalg.solve(np.linalg.cholesky(new @ new.T), new)]
