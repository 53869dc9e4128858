"""Incomplete LU: factored by SuperLU on the host, applied on the device."""

import dataclasses
import json
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import jax
import numpy as np
import scipy.sparse as sp
from jax.typing import DTypeLike
from scipy.sparse.linalg import SuperLU

from jaxprec.errors import InputError, SingularError
from jaxprec.linalg import backends, exact, pairs, singular
from jaxprec.linalg.allocation import capacity, concatenated
from jaxprec.linalg.arrays import check_pivots, on_device, precision
from jaxprec.linalg.complex_valued import ComplexFactored, complex_type
from jaxprec.linalg.factored import Factored, Updatable, untransposed
from jaxprec.linalg.factors import Factors, inverse_order, with_data
from jaxprec.linalg.matrices import MatrixLike, to_scipy
from jaxprec.linalg.preconditioner import pack_statistics
from jaxprec.linalg.quality import smooth_error
from jaxprec.linalg.refactor import Pattern, Refactored
from jaxprec.linalg.superlu_ilu import TARGET_ERROR, Factoriser, check_options, spilu_options
from jaxprec.typing import Numbers

ERROR_GROWTH = 2  # an update may have this many times the error of the fresh factors
NEGLIGIBLE_ERROR = 1e-10  # which an update may always have


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Origin:
    """What an update needs of the factorisation that it starts from: its pattern and its settings.

    It is in device arrays of few shapes, so that passing it to `jit` causes no copy and no compilation.
    """

    settings: Numbers  # the bytes of some JSON
    lines: Numbers  # the `Pattern`'s starts and orders, end to end
    indices: Numbers

    @classmethod
    def of(cls, pattern: Pattern, **settings: object) -> Self:
        text = json.dumps(settings, default=lambda number: number.item()).ljust(512)
        lines = np.concatenate([*pattern.starts, pattern.rows, pattern.columns])
        size = capacity(sum(map(len, pattern.indices)))
        indices = concatenated(list(map(np.asarray, pattern.indices)), size)
        return on_device(cls(np.frombuffer(text.encode(), np.uint8), lines, indices))

    def __getitem__(self, name: str) -> Any:
        return json.loads(np.asarray(self.settings).tobytes())[name]

    @property
    def pattern(self) -> Pattern:
        n = len(self.lines) // 4
        L_starts, U_starts, rows, columns = np.split(np.asarray(self.lines), [n + 1, 2 * n + 2, 3 * n + 2])
        L_rows, U_rows, _ = np.split(np.asarray(self.indices), [L_starts[-1], L_starts[-1] + U_starts[-1]])
        return Pattern((L_starts, U_starts), (L_rows, U_rows), rows, columns)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ILU(Updatable):
    """P = LU, with the rows and columns in SuperLU's order."""

    origin: _Origin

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
        if self._is_transposed():
            return self.T.update(to_scipy(A).T).T
        updated = self.refactored(A, enough=0.0)
        return updated or ilu(A, backend=self.backend, dtype=self._dtype, **self.origin["options"])

    def refactored(self, A: MatrixLike, enough: float = TARGET_ERROR / 10) -> Self | None:
        """`update` of a P that is not transposed, with None in place of fresh factors.

        If no drop tolerance was given, an error of `enough` passes, however much smaller the first one's was.
        """
        if np.iscomplexobj(A):
            raise InputError("the matrix is complex, but these factors are real. Make new ones with ilu.")
        matrix = to_scipy(A)
        self._require_shape(matrix.shape[0])
        new = Refactored.of(self.origin.pattern, matrix)
        if new is None:
            return None
        with ThreadPoolExecutor(1) as pool:
            looks_singular = pool.submit(singular.looks_singular, matrix, new.solve)
            error = smooth_error(matrix, new.solve)
        allowed = self.origin["allowed"]
        if self.origin["options"].get("drop_tol", 0) is None:  # adopted factors have no options
            allowed = max(allowed, enough)
        if error > allowed or looks_singular.result():
            return None
        if error > TARGET_ERROR:  # too weak to show that the matrix is singular
            exact.factorable(A)
        check_pivots(new.pivots, self._dtype)
        forward, backward = backends.refilled((self.forward, self.backward), new.factors, self._dtype)
        statistics = pack_statistics(self.nnz, self.drop_tol, error)
        return dataclasses.replace(self, statistics=statistics, forward=forward, backward=backward)

    @property
    def _dtype(self) -> np.dtype:
        return np.dtype(jax.dtypes.canonicalize_dtype(self.origin["dtype"]))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ComplexILU(ComplexFactored):
    """The ILU of a complex matrix, with the `options` of `ilu` that made it."""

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
    module = backends.choose(backend)
    dtype = precision(dtype, is_complex)
    options: dict[str, object]
    if isinstance(A, SuperLU):
        if drop_tol is not None:
            raise InputError("drop_tol cannot be applied to factors that are already computed")
        if (permc_spec, diag_pivot_thresh, fill_factor, drop_rule) != (None,) * 4:
            warnings.warn("SuperLU's options do not apply to factors that are already computed", stacklevel=2)
        factors = exact.ScaledFactors(A, np.ones(A.shape[0]), np.ones(A.shape[0]))
        options = {}
        error: float | None = None
        allowed = TARGET_ERROR
    else:
        check_options(drop_tol, permc_spec, diag_pivot_thresh, fill_factor)
        options = dict(drop_tol=drop_tol, permc_spec=permc_spec, diag_pivot_thresh=diag_pivot_thresh)
        options |= dict(fill_factor=fill_factor, drop_rule=drop_rule, equilibrate=bool(equilibrate))
        matrix = exact.factorable(A, may_be_complex=True)
        for_spilu = spilu_options(matrix, permc_spec, diag_pivot_thresh, fill_factor, drop_rule)
        ones = np.ones(matrix.shape[0])
        rows, columns = exact.equilibration(matrix) if equilibrate else (ones, ones)
        factoriser = Factoriser(matrix, rows, columns, for_spilu)
        attempt = factoriser.factor_to_target() if drop_tol is None else factoriser.factor(drop_tol)
        factors, drop_tol, error = attempt
        if drop_tol > 0 and singular.looks_singular(matrix, factors.solve):
            exact.exact_factors(matrix)  # raises if it is
        allowed = max(ERROR_GROWTH * attempt.error, NEGLIGIBLE_ERROR)
        if options["drop_tol"] is None:
            allowed = min(allowed, TARGET_ERROR)
    product = _triangles(factors)
    check_pivots(product.triangles[1].diagonal(), dtype)
    statistics = pack_statistics(sum(triangle.nnz for triangle in product.triangles), drop_tol, error)
    if is_complex:
        unit = Factored(statistics, *module.solves(_unit_pairs(product), dtype))
        pivots = product.triangles[1].diagonal()[inverse_order(product.columns)].astype(complex_type(dtype))
        return ComplexILU(statistics, unit, on_device(pivots), False, tuple(options.items()))
    forward, backward = module.solves(product, dtype)
    origin = _Origin.of(factors.pattern, options=options, allowed=allowed, dtype=dtype.name)
    return ILU(statistics, forward, backward, untransposed(), origin)


def _triangles(factors: exact.ScaledFactors) -> Factors:
    """L and U with the scaling multiplied out."""
    superlu = factors.superlu
    rows, columns = inverse_order(superlu.perm_r), inverse_order(superlu.perm_c)
    row_scale, column_scale = factors.rows[rows], factors.columns[columns]
    triangles = []
    for T, right in ((sp.csc_array(superlu.L), row_scale), (sp.csc_array(superlu.U), 1 / column_scale)):
        if not np.isfinite(T.data).all():
            raise InputError("the factors hold NaN or inf; check the matrix that they were computed from")
        if not T.diagonal().all():
            raise SingularError(f"the factors are singular: pivot {np.argmin(T.diagonal() != 0)} is zero")
        triangles.append(with_data(T, T.data * right.repeat(np.diff(T.indptr)) / row_scale[T.indices]))
    return Factors(tuple(triangles), (True, False), rows, columns)


def _unit_pairs(product: Factors) -> Factors:
    """The real form of complex factors, less their pivots."""
    rows, columns = ((2 * order[:, None] + [0, 1]).ravel() for order in (product.rows, product.columns))
    return Factors(tuple(map(pairs.unit_triangle, product.triangles)), product.lower, rows, columns)
