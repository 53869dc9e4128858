"""An orthonormal basis that grows to hold the vectors that it is given."""

import math

import numpy as np

ROWS_AT_ONCE = 64
RESOLVED = 1e-10  # of a Gram matrix's largest eigenvalue, down to which its eigenvectors are trusted


class Basis:
    """Vectors of N entries, as coordinates. Earlier coordinates stay valid as the basis grows.

    Attributes:
        scales: (N,) the factor of each entry in the norm.
        orthonormal: (R, N) the basis, times the `scales`. It starts with a constant, and so is never empty.
    """

    def __init__(self, scales: np.ndarray) -> None:
        self.scales = scales
        self.orthonormal = np.full((1, len(scales)), len(scales) ** -0.5)

    def __len__(self) -> int:
        return len(self.orthonormal)

    def coordinates(self, rows: np.ndarray, tol: float) -> np.ndarray:
        """The coordinates (R, n) of `rows` (n, N), once the basis has grown to within `tol` of them."""
        rows = rows * self.scales
        for start in range(0, len(rows), ROWS_AT_ONCE):
            self._extend(rows[start : start + ROWS_AT_ONCE], tol)
        return self.orthonormal @ rows.T

    def vectors(self, coordinates: np.ndarray) -> np.ndarray:
        """The rows (n, N) with these `coordinates` (R, n)."""
        return coordinates.T @ self.orthonormal[: len(coordinates)] / self.scales

    def vector(self, k: int) -> np.ndarray:
        """The basis vector number `k`, (N,)."""
        return self.orthonormal[k] / self.scales

    def _extend(self, rows: np.ndarray, tol: float) -> None:
        """Add the directions in which the scaled `rows` leave the basis by more than `tol`.

        They come from a Gram matrix, far cheaper than an SVD. It holds half the digits, so it is repeated.
        """
        unit = 2.0 ** (math.frexp(abs(rows).max())[1] - 1)  # so that no square overflows
        rows = rows / unit
        tol = max(float(tol) / unit, 1e-14 * float(np.linalg.norm(rows)))
        while True:
            basis = self.orthonormal
            rows -= rows @ basis.T @ basis
            rows -= rows @ basis.T @ basis  # or the first projection's rounding would pass for a direction
            squares, vectors = np.linalg.eigh(rows @ rows.T)
            is_new = squares > max(tol * tol, RESOLVED * squares[-1])
            if not is_new.any():
                return
            new = (vectors[:, is_new] / np.sqrt(squares[is_new])).T @ rows
            new -= new @ basis.T @ basis
            self.orthonormal = np.r_[basis, np.linalg.inv(np.linalg.cholesky(new @ new.T)) @ new]
