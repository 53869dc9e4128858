"""SuperLU's incomplete factors: their options, the drop tolerance, and the remedies for a breakdown."""

import dataclasses
import numbers
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spilu

from jaxprec import memory
from jaxprec.errors import InputError, SingularError, TooLargeError
from jaxprec.linalg import exact
from jaxprec.linalg.quality import smooth_error, tightened

TARGET_ERROR = 1e-2  # to which the drop tolerance is tightened, if the user gives none
ORDERINGS = ("MMD_AT_PLUS_A", "COLAMD", "MMD_ATA", "NATURAL")
DROP_RULES = "basic, prows, column, area, secondary, dynamic and interp"


class Attempt(NamedTuple):
    """Factors, the drop tolerance that they were made with, and their `smooth_error`."""

    factors: exact.ScaledFactors
    drop_tol: float
    error: float


@dataclasses.dataclass(frozen=True)
class Factoriser:
    """Makes ILUs of one matrix, which it scales to diag(`rows`) A diag(`columns`) first."""

    matrix: sp.csr_array
    rows: np.ndarray
    columns: np.ndarray
    options: dict[str, object]  # for `spilu`

    def factor(self, drop_tol: float) -> Attempt:
        """Factor at `drop_tol`. On a breakdown lift the fill cap, then pivot, then drop nothing."""
        matrix = exact.scaled(self.matrix, self.rows, self.columns).tocsc()
        for options in self._options_to_try() if drop_tol > 0 else []:
            try:
                superlu = exact.factor(spilu, matrix, drop_tol=drop_tol, **options)
            except SingularError:
                continue
            factors = exact.ScaledFactors(superlu, self.rows, self.columns)
            error = smooth_error(self.matrix, factors.solve)
            if error < 1e6:
                return Attempt(factors, drop_tol, error)
        factors = exact.exact_factors(self.matrix)
        return Attempt(factors, 0.0, smooth_error(self.matrix, factors.solve))

    def factor_to_target(self) -> Attempt:
        """Factor to the TARGET_ERROR, usually at the first attempt.

        On second-order problems error / (1 − error) is about proportional to the tolerance and to the size.
        """

        def odds(attempt: Attempt) -> float:  # infinite if it is too far off to extrapolate from
            return attempt.error / (1 - attempt.error) if attempt.error <= 0.9 else np.inf

        memory.require_factors(self.matrix)
        drop_tol = min(1e-4, 0.2 / self.matrix.shape[0])
        first = self.factor(float(f"{drop_tol:.0e}"))
        last, error = tightened(first, self.factor, odds, TARGET_ERROR, safety=0.3, attempts=2)
        return self.factor(0.0) if error > TARGET_ERROR and last.drop_tol else last

    def _options_to_try(self) -> list[dict[str, object]]:
        uncapped = self.options | {"drop_rule": "basic"}
        pivoting = uncapped | {"permc_spec": "COLAMD", "diag_pivot_thresh": 0.1}
        return [uncapped, pivoting] if self.options == uncapped else [self.options, uncapped, pivoting]


def spilu_options(
    A: sp.csr_array, ordering: str | None, threshold: float | None, fill: float | None, rule: str | None
) -> dict[str, object]:
    """`spilu`'s arguments: the caller's where given, and otherwise those that suit A."""
    supernodes = {} if ordering else exact.SUPERNODES
    ordering = ordering or exact.diagonal_ordering(A) or "COLAMD"
    if threshold is None:
        threshold = 0.0 if ordering in ("MMD_AT_PLUS_A", exact.DELAYED) else 0.1
    if fill is not None and fill * A.nnz >= 2**31:
        raise TooLargeError(
            f"fill_factor={fill:g} times the matrix's {A.nnz} entries overflows SuperLU's 32-bit sizes. "
            f"Use at most {(2**31 - 1) // A.nnz}, or leave it out: then the fill has no cap."
        )
    try:  # SciPy's own parser knows every spelling
        spilu(sp.eye_array(1, format="csc"), drop_rule=rule or None)
    except ValueError as error:
        raise InputError(f"drop_rule must be some of {DROP_RULES}, joined by commas, not {rule!r}") from error
    rule = rule or ("basic" if fill is None else "basic,area")
    return dict(
        permc_spec=ordering, diag_pivot_thresh=threshold, fill_factor=fill, drop_rule=rule, **supernodes
    )


def check_options(drop_tol: object, permc_spec: object, threshold: object, fill_factor: object) -> None:
    for name, value, low, high in (
        ("drop_tol", drop_tol, 0, 1),
        ("diag_pivot_thresh", threshold, 0, 1),
        ("fill_factor", fill_factor, 1, 1e4),
    ):
        if value is not None and not (isinstance(value, numbers.Real) and low <= float(value) <= high):
            raise InputError(f"{name} must be a number from {low} to {high:g}, not {value!r}")
    if permc_spec not in (None, *ORDERINGS):
        raise InputError(f"permc_spec must be one of {', '.join(ORDERINGS)}, not {permc_spec!r}")
