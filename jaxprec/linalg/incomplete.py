"""Incomplete LU: factored by SuperLU on the host, applied on the device."""

import dataclasses
import json
import numbers
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, Self

import jax
import numpy as np
import scipy.sparse as sp
from jax.typing import DTypeLike
from scipy.sparse.linalg import SuperLU, spilu

from jaxprec import memory
from jaxprec.errors import InputError, SingularError, TooLargeError
from jaxprec.linalg import backends, exact, pairs, singular
from jaxprec.linalg.arrays import capacity, check_pivots, joined, on_device, precision
from jaxprec.linalg.complex_valued import ComplexFactored, complex_type
from jaxprec.linalg.factored import Factored
from jaxprec.linalg.factors import Factors, inverse_order, with_data
from jaxprec.linalg.matrices import MatrixLike, is_traced, to_scipy
from jaxprec.linalg.preconditioner import pack_statistics
from jaxprec.linalg.quality import smooth_error, tightened
from jaxprec.linalg.refactor import Pattern, Refactored
from jaxprec.typing import Numbers

TARGET_ERROR = 1e-2
DECAY, ROUNDING = 2, 1e-10  # an update may have this many times the fresh factors' error, or this error
ORDERINGS = ("MMD_AT_PLUS_A", "COLAMD", "MMD_ATA", "NATURAL")
DROP_RULES = "basic, prows, column, area, secondary, dynamic and interp"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Origin:
    """What an update needs.

    It is in device arrays of few shapes, so that passing it to `jit` causes no copy and no compilation.
    """

    settings: Numbers  # the bytes of some JSON
    lines: Numbers  # the `Pattern`'s starts and orders, end to end
    indices: Numbers

    @classmethod
    def of(cls, pattern: Pattern, **settings: object) -> Self:
        text = np.frombuffer(
            json.dumps(settings, default=lambda number: number.item()).ljust(512).encode(), np.uint8
        )
        indices = joined(list(map(np.asarray, pattern.indices)), capacity(sum(map(len, pattern.indices))))
        lines = np.concatenate([*pattern.starts, pattern.rows, pattern.columns])
        return on_device(cls(text, lines, indices))

    def __getitem__(self, name: str) -> Any:
        return json.loads(np.asarray(self.settings).tobytes())[name]

    @property
    def pattern(self) -> Pattern:
        n = len(self.lines) // 4
        L, U, rows, columns = np.split(np.asarray(self.lines), [n + 1, 2 * n + 2, 3 * n + 2])
        indices = np.split(np.asarray(self.indices), [L[-1], L[-1] + U[-1]])
        return Pattern((L, U), tuple(indices[:2]), rows, columns)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ILU(Factored):
    """P = LU, with the rows and columns in SuperLU's order."""

    origin: _Origin
    turns: tuple[jax.Array, jax.Array]  # whether this is the transpose of what was factored, and the opposite

    @property
    def T(self) -> Self:
        return dataclasses.replace(super().T, turns=self.turns[::-1])

    def update(self, A: MatrixLike) -> "ILU | ComplexILU":
        """P for a matrix with new values, factored on this one's pattern and with its pivots.

        That is several times faster than `ilu`, and code that was compiled for this P takes the result.
        If its `error` would be over twice that of SuperLU's last factors, or the native kernel is missing,
        A is factored afresh with the same settings.

        Args:
            A: a SciPy, BCOO or dense matrix of P's shape. Neither it nor P may be traced.

        Returns:
            A new preconditioner. This one is unchanged.

        Example:
            >>> P = ilu(np.array([[2.0, 0.0], [1.0, 4.0]]))
            >>> P.update(np.array([[4.0, 0.0], [1.0, 2.0]])).solve(np.array([4.0, 3.0])).tolist()
            [1.0, 1.0]
        """
        if is_traced(self):
            raise InputError("update runs on the host: call it outside jit, vmap and grad, and pass P in")
        if np.asarray(self.turns[0]):
            return self.T.update(to_scipy(A).T).T
        made = self.refactored(A, enough=0.0)
        return made or ilu(A, backend=self.backend, dtype=self._dtype, **self.origin["options"])

    def refactored(self, A: MatrixLike, enough: float = TARGET_ERROR / 10) -> Self | None:
        """`update` of a P that is not transposed, with None in place of fresh factors.

        If no drop tolerance was given, an error of `enough` passes, however much smaller the first one's was.
        """
        if np.iscomplexobj(A):
            raise InputError("the matrix is complex, but these factors are real. Make new ones with ilu.")
        matrix = to_scipy(A)
        self._require_shape(matrix.shape[0])
        if (made := Refactored.of(self.origin.pattern, matrix)) is None:
            return None
        with ThreadPoolExecutor(1) as pool:
            looks_singular = pool.submit(singular.looks_singular, matrix, made.solve)
            error = smooth_error(matrix, made.solve)
        allowed = max(self.origin["allowed"], enough * (self.origin["options"].get("drop_tol", 0) is None))
        if error > allowed or looks_singular.result():
            return None
        if error > TARGET_ERROR:  # too weak to show that the matrix is singular
            exact.factorable(A)
        check_pivots(made.pivots, self._dtype)
        forward, backward = backends.refilled((self.forward, self.backward), made.factors, self._dtype)
        statistics = pack_statistics(self.nnz, self.drop_tol, error)
        return dataclasses.replace(self, statistics=statistics, forward=forward, backward=backward)

    @property
    def _dtype(self) -> np.dtype:
        return np.dtype(jax.dtypes.canonicalize_dtype(self.origin["dtype"]))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ComplexILU(ComplexFactored):
    options: tuple[tuple[str, Any], ...] = dataclasses.field(metadata={"static": True})

    def update(self, A: MatrixLike) -> "ILU | ComplexILU":
        """New factors with the same settings. The native refactoring is for real matrices."""
        matrix = to_scipy(A, may_be_complex=True).astype(complex)
        self._require_shape(matrix.shape[0])
        if self.is_transposed:
            return self.T.update(matrix.T).T
        return ilu(matrix, backend=self.backend, dtype=self.pivots.dtype, **dict(self.options))


def ilu(
    A: MatrixLike | SuperLU,
    drop_tol: float | None = None,
    *,
    backend: str = "auto",
    dtype: DTypeLike | None = None,
    permc_spec: str | None = None,
    diag_pivot_thresh: float | None = None,
    fill_factor: float | None = None,
    drop_rule: str | None = None,
    equilibrate: bool = True,
) -> ILU | ComplexILU:
    """An incomplete LU factorisation P of `A`, whose `P.solve(b)` works under jit, vmap, grad and jvp.

    Args:
        A: a square SciPy, BCOO or dense matrix, real or complex; or the result of SciPy's `spilu` or `splu`,
            adopted as it is.
        drop_tol: entries below this relative size are dropped. None tightens it until `P.error` ≤ 1e-2.
        backend: "auto", "cpu", "cuda", "xla" or "dense".
        dtype: the precision the factors are stored in; JAX's default float if None.
        permc_spec: as in `scipy.sparse.linalg.spilu`, like the next three. By default minimum degree.
        diag_pivot_thresh: by default the pivots are on the diagonal.
        fill_factor: by default the fill has no cap.
        drop_rule: by default "basic", or with a `fill_factor` "basic,area".
        equilibrate: whether to level badly scaled rows and columns first.

    `permc_spec="COLAMD", fill_factor=10, equilibrate=False` gives exactly the factors of SciPy's defaults.

    Returns:
        A `Preconditioner`. `P.solve(b)` is P⁻¹b for b of shape (n,) or (n, k), `P.T` the transpose, and
        `P.update(A)` the factors of a matrix with new values.

    Raises:
        SingularError: if A has no inverse.
        TooLargeError: if the factors do not fit in memory, or in SuperLU's 32-bit sizes.

    Example:
        >>> P = ilu(np.array([[2.0, 0.0], [1.0, 4.0]]))
        >>> P.solve(np.array([2.0, 5.0])).tolist()
        [1.0, 1.0]
    """
    is_complex = np.iscomplexobj(A.L if isinstance(A, SuperLU) else A)
    chosen, dtype = backends.choose(backend), precision(dtype, is_complex)
    given: dict[str, object]
    if isinstance(A, SuperLU):
        if drop_tol is not None:
            raise InputError("drop_tol cannot be applied to factors that are already computed")
        if (permc_spec, diag_pivot_thresh, fill_factor, drop_rule) != (None,) * 4:
            warnings.warn("SuperLU's options do not apply to factors that are already computed", stacklevel=2)
        factors, error = exact.ScaledFactors(A, np.ones(A.shape[0]), np.ones(A.shape[0])), None
        given, allowed = {}, TARGET_ERROR
    else:
        _check_options(drop_tol, permc_spec, diag_pivot_thresh, fill_factor)
        given = dict(drop_tol=drop_tol, permc_spec=permc_spec, diag_pivot_thresh=diag_pivot_thresh)
        given |= dict(fill_factor=fill_factor, drop_rule=drop_rule, equilibrate=bool(equilibrate))
        matrix = exact.factorable(A, may_be_complex=True)
        options = _options(matrix, permc_spec, diag_pivot_thresh, fill_factor, drop_rule)
        ones = np.ones(matrix.shape[0])
        rows, columns = exact.equilibration(matrix) if equilibrate else (ones, ones)
        problem = _Problem(matrix, rows, columns, options)
        factors, drop_tol, error = problem.tighten() if drop_tol is None else problem.factor(drop_tol)
        if drop_tol > 0 and singular.looks_singular(matrix, factors.solve):
            exact.exact_factors(matrix)  # raises if it is
        allowed = min(max(DECAY * error, ROUNDING), TARGET_ERROR if given["drop_tol"] is None else np.inf)
    product = _triangles(factors)
    check_pivots(product.triangles[1].diagonal(), dtype)
    statistics = pack_statistics(sum(triangle.nnz for triangle in product.triangles), drop_tol, error)
    if is_complex:
        unit = Factored(statistics, *chosen.solves(_unit_pairs(product), dtype))
        pivots = product.triangles[1].diagonal()[inverse_order(product.columns)].astype(complex_type(dtype))
        return ComplexILU(statistics, unit, on_device(pivots), False, tuple(given.items()))
    forward, backward = chosen.solves(product, dtype)
    origin = _Origin.of(factors.pattern, options=given, allowed=allowed, dtype=dtype.name)
    return ILU(statistics, forward, backward, origin, on_device((np.array(False), np.array(True))))


class _Attempt(NamedTuple):
    factors: exact.ScaledFactors
    drop_tol: float
    error: float


@dataclasses.dataclass(frozen=True)
class _Problem:
    """A matrix, its scaling and SuperLU's options."""

    matrix: sp.csr_array
    rows: np.ndarray
    columns: np.ndarray
    options: dict[str, object]

    def factor(self, drop_tol: float) -> _Attempt:
        """Factor at `drop_tol`. On a breakdown lift the fill cap, then pivot, then drop nothing."""
        matrix = exact.scaled(self.matrix, self.rows, self.columns).tocsc()
        uncapped = self.options | {"drop_rule": "basic"}
        attempts = [self.options, uncapped, uncapped | {"permc_spec": "COLAMD", "diag_pivot_thresh": 0.1}]
        for options in attempts[self.options == uncapped :] if drop_tol > 0 else []:
            try:
                superlu = exact.factor(spilu, matrix, drop_tol=drop_tol, **options)
            except SingularError:
                continue
            factors = exact.ScaledFactors(superlu, self.rows, self.columns)
            if (error := smooth_error(self.matrix, factors.solve)) < 1e6:
                return _Attempt(factors, drop_tol, error)
        factors = exact.exact_factors(self.matrix)
        return _Attempt(factors, 0.0, smooth_error(self.matrix, factors.solve))

    def tighten(self) -> _Attempt:
        """Factor to the target error, usually at the first attempt.

        On second-order problems error / (1 − error) is about proportional to the tolerance and to the size.
        """

        def odds(attempt: _Attempt) -> float:  # infinite if it is too far off to extrapolate from
            return attempt.error / (1 - attempt.error) if attempt.error <= 0.9 else np.inf

        memory.require_factors(self.matrix)
        first = self.factor(float(f"{min(1e-4, 0.2 / self.matrix.shape[0]):.0e}"))
        last, error = tightened(first, self.factor, odds, TARGET_ERROR, safety=0.3, attempts=2)
        return self.factor(0.0) if error > TARGET_ERROR and last.drop_tol else last


def _triangles(factors: exact.ScaledFactors) -> Factors:
    """L and U with the scaling multiplied out."""
    superlu = factors.superlu
    rows, columns = inverse_order(superlu.perm_r), inverse_order(superlu.perm_c)
    r, c = factors.rows[rows], factors.columns[columns]
    triangles = []
    for T, right in ((sp.csc_array(superlu.L), r), (sp.csc_array(superlu.U), 1 / c)):
        if not np.isfinite(T.data).all():
            raise InputError("the factors hold NaN or inf; check the matrix that they were computed from")
        if not T.diagonal().all():
            raise SingularError(f"the factors are singular: pivot {np.argmin(T.diagonal() != 0)} is zero")
        triangles.append(with_data(T, T.data * right.repeat(np.diff(T.indptr)) / r[T.indices]))
    return Factors(tuple(triangles), (True, False), rows, columns)


def _unit_pairs(product: Factors) -> Factors:
    """The real form of complex factors, less their pivots."""
    rows, columns = ((2 * order[:, None] + [0, 1]).ravel() for order in (product.rows, product.columns))
    return Factors(tuple(map(pairs.unit_triangle, product.triangles)), product.lower, rows, columns)


def _options(
    A: sp.csr_array, ordering: str | None, threshold: float | None, fill: float | None, rule: str | None
) -> dict[str, object]:
    """`spilu`'s arguments: the caller's where given."""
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


def _check_options(drop_tol: object, permc_spec: object, threshold: object, fill_factor: object) -> None:
    for name, value, low, high in (
        ("drop_tol", drop_tol, 0, 1),
        ("diag_pivot_thresh", threshold, 0, 1),
        ("fill_factor", fill_factor, 1, 1e4),
    ):
        if value is not None and not (isinstance(value, numbers.Real) and low <= float(value) <= high):
            raise InputError(f"{name} must be a number from {low} to {high:g}, not {value!r}")
    if permc_spec not in (None, *ORDERINGS):
        raise InputError(f"permc_spec must be one of {', '.join(ORDERINGS)}, not {permc_spec!r}")
