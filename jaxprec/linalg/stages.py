"""Turns substitution through a triangle into a few sparse products, for the XLA and CUDA backends.

Rows that do not depend on one another form a level, and a factor has hundreds of levels. Neighbouring levels
are merged into a stage by inverting their diagonal block, as long as that adds few entries and little error.
"""

import dataclasses
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, repeat

import numpy as np
import scipy.sparse as sp

from jaxprec import native
from jaxprec.linalg.factors import Compressed, Factors, diagonal_places, numbered
from jaxprec.linalg.levels import levels, spread_levels

FEW = 20  # stages in a triangle
PRICE = 1 / 16  # the share of a triangle's entries that may be added to save one stage
HIGH_PRICE = 1 / 4  # that share while there are more than FEW stages
EFFORT = 12  # multiplications per entry that a round of merging may take
TOLERANCE = 64  # the backward error allowed in a stage, in units of rounding


@dataclasses.dataclass(frozen=True)
class Stages:
    """A triangle solved by x[S] = inverse[S] @ (b + coupling @ x), for each stage's rows S in turn."""

    stage: np.ndarray  # of each row, from 0
    inverse: Compressed  # of the stages' diagonal blocks
    coupling: Compressed  # the negated entries outside those blocks
    lower: bool = True

    @property
    def T(self) -> "Stages":
        return Stages(self.stage.max() - self.stage, self.inverse.T, self.coupling.T, not self.lower)

    @property
    def nnz(self) -> int:
        return self.inverse.nnz + self.coupling.nnz


def both_ways(triangles: list[Stages]) -> tuple[list[Stages], list[Stages]]:
    """The triangles to solve with in turn: for P⁻¹, and for its transpose."""
    return triangles, [triangle.T for triangle in reversed(triangles)]


def merged(factors: Factors, dtype: np.dtype, earlier: Sequence[np.ndarray] = ()) -> list[Stages]:
    """Stages that are accurate in `dtype`, and have at most twice the entries of their triangles.

    A triangle keeps the `earlier` stage of each of its rows, if that still meets both conditions.
    """

    def stages(T: Compressed, lower: bool, stage: np.ndarray | None) -> Stages:
        L = T.tocsr() if lower else T.T.tocsr()
        reused = None
        if stage is not None:
            reused = _reused(L, stage if lower else stage.max() - stage, dtype)
        of_lower = reused or _accurate(L, dtype)
        return of_lower if lower else of_lower.T

    with ThreadPoolExecutor() as pool:
        return list(pool.map(stages, factors.triangles, factors.lower, chain(earlier, repeat(None))))


def serial(factors: Factors) -> list[Stages]:
    """A stage for each row, which is plain substitution."""
    result = []
    for T, lower in zip(factors.triangles, factors.lower, strict=True):
        diagonal, rest = _split(T)
        rest.data *= -1
        result.append(Stages(_row_by_row(T, lower), sp.diags_array(1 / diagonal, format="csr"), rest, lower))
    return result


def symbolic(factors: Factors, is_serial: bool = False) -> Stages:
    """A stage for each level or row of one triangle, with the number of each coefficient in its place.

    This is for values that come later. Which blocks are safe to invert would depend on them.
    """
    (T,), (lower,) = factors.triangles, factors.lower
    diagonal, rest = _split(numbered(T))
    stage = _row_by_row(T, lower) if is_serial else levels(T.tocsc())
    return Stages(stage, sp.diags_array(diagonal, format="csr", dtype=diagonal.dtype), rest, lower)


def _row_by_row(T: Compressed, lower: bool) -> np.ndarray:
    """The stages of plain substitution."""
    return np.arange(T.shape[0])[:: 1 if lower else -1]


def _split(T: Compressed) -> tuple[np.ndarray, Compressed]:
    """A triangle's diagonal, and a copy of its other entries."""
    places = diagonal_places(T)
    is_other = np.ones(T.nnz, bool)
    is_other[places] = False
    start = T.indptr - np.arange(len(T.indptr), dtype=T.indptr.dtype)
    return T.data[places], type(T)((T.data[is_other], T.indices[is_other], start), T.shape)


def _reused(L: sp.csr_array, stage: np.ndarray, dtype: np.dtype) -> Stages | None:
    """The given stages for new values, or None if their inverses would be too large or inexact."""
    n = L.shape[0]
    entries = L.tocoo()
    inside = stage[entries.row] == stage[entries.col]
    blocks = _part(entries, inside).sorted_indices()
    room = min(L.nnz + blocks.nnz + n, 2**31 - 1)
    start = np.empty(n + 1, np.int32)
    column = np.empty(room, np.int32)
    value = np.empty(room)
    size = native.routine(
        "jaxprec_invert_triangle", n, *native.compressed(blocks), room, start, column, value
    )
    if not size:
        return None
    inverse = sp.csr_array((value[:size], column[:size], start), L.shape)
    if _is_inexact(blocks, inverse, dtype).any():
        return None
    return Stages(stage, inverse, -_part(entries, ~inside))


def _is_inexact(blocks: sp.csr_array, inverse: Compressed, dtype: np.dtype) -> np.ndarray:
    """For each row, whether the `inverse` or its transpose, stored in `dtype`, leaves too large an error."""
    with np.errstate(all="ignore"):
        stored = inverse.astype(dtype)
        error = np.maximum(_backward_error(blocks, stored), _backward_error(blocks.T, stored.T))
    return ~(error <= TOLERANCE * np.finfo(dtype).eps)


def _accurate(L: sp.csr_array, dtype: np.dtype) -> Stages:
    """Merge the levels. Wherever that proves inexact, cut the stage in three and merge again."""
    level = spread_levels(L)
    entries = L.tocoo()
    kept = np.zeros(level.max(), bool)  # whether the cut after each level has to stay
    while True:
        with np.errstate(all="ignore"):
            kept, inverse = _merge(entries, level, kept)
        stage_of_level = _stage_of_level(kept)
        stage = stage_of_level[level]
        inside = stage[entries.row] == stage[entries.col]
        is_inexact = np.bincount(stage, _is_inexact(_part(entries, inside), inverse, dtype)) > 0
        third_of_stage = -(-np.bincount(stage_of_level) // 3)[stage_of_level]
        place_in_stage = np.arange(len(stage_of_level)) - np.searchsorted(stage_of_level, stage_of_level)
        cuts = (is_inexact[stage_of_level] & (place_in_stage % third_of_stage == 0))[1:]
        if not (cuts & ~kept).any():
            return Stages(stage, inverse, -_part(entries, ~inside))
        kept |= cuts


def _stage_of_level(is_cut: np.ndarray) -> np.ndarray:
    """Each level's stage, given whether a stage ends after each level but the last."""
    return np.append(0, np.cumsum(is_cut)).astype(np.int32)


def _merge(L: sp.coo_array, level: np.ndarray, kept: np.ndarray) -> tuple[np.ndarray, Compressed]:
    """The cuts that remain, `kept` among them, and the inverse of the diagonal blocks between them.

    Each round tries to remove every other undecided cut, all in one pair of sparse products: the blocks A and
    B, coupled by C, have the inverse [[A⁻¹, 0], [−B⁻¹ C A⁻¹, B⁻¹]].
    """
    row, column = L.row.astype(np.intp), L.col.astype(np.intp)
    inverse = sp.diags_array(1 / L.diagonal(), format="csr")
    budget = L.nnz  # the entries that may still be added
    effort = EFFORT * L.nnz + 100_000
    remains = np.ones_like(kept)
    for price, enough in (PRICE, 1), (HIGH_PRICE, FEW):
        undecided = remains & ~kept
        while undecided.any() and remains.sum() >= enough:
            cuts = np.flatnonzero(remains)
            stage = _stage_of_level(remains)[level]
            tried = np.flatnonzero(undecided[cuts])[::2]
            joins = np.zeros(len(cuts) + 1, bool)  # whether each stage joins the one before
            joins[tried + 1] = True
            partner = np.where(joins[stage], stage - 1, -1)
            coupling = _part(L, partner.take(row) == stage.take(column))

            # Before each product, give up the merges that would cost too much work, and at the end fill.
            work = _lengths(inverse)[coupling.indices]
            joins = _cheapest(joins, np.bincount(stage.repeat(_lengths(coupling)), work, len(joins)), effort)
            fill = _rows(coupling, joins[stage]) @ inverse
            work = np.bincount(inverse.indices) * _lengths(fill)
            joins = _cheapest(joins, np.bincount(stage, work), effort)
            fill = inverse @ _rows(fill, joins[stage])
            added = np.bincount(stage, _lengths(fill) - _lengths(coupling))
            joins = _cheapest(joins & (added <= price * L.nnz), added, budget, len(cuts) + 1 - enough)

            inverse = inverse - _rows(fill, joins[stage])
            budget -= added[joins].sum()
            undecided[cuts[tried]] = False
            remains[cuts[joins[1:]]] = False
    return remains, inverse


def _cheapest(wanted: np.ndarray, cost: np.ndarray, total: float, most: int | None = None) -> np.ndarray:
    """As many of the wanted items as `total` pays for."""
    order = np.flatnonzero(wanted)[np.argsort(cost[wanted], kind="stable")]
    chosen = np.zeros_like(wanted)
    chosen[order[np.cumsum(cost[order]) <= total][:most]] = True
    return chosen


def _backward_error(blocks: Compressed, inverse: Compressed) -> np.ndarray:
    """Each row's relative residual after multiplying by `inverse`, on a solution with much cancellation."""
    n = blocks.shape[0]
    rng = np.random.default_rng(0)
    b = (blocks @ (rng.choice([-1, 1], n) * rng.uniform(1, 2, n))).astype(inverse.dtype)
    x = (inverse @ b).astype(np.float64)
    return np.abs(blocks @ x - b) / (abs(blocks) @ np.abs(x))


def _lengths(A: sp.csr_array) -> np.ndarray:
    return np.diff(A.indptr)


def _part(A: sp.coo_array, chosen: np.ndarray) -> sp.csr_array:
    """Some entries of A, which is sorted by row."""
    where = np.flatnonzero(chosen)
    start = np.append(0, np.cumsum(np.bincount(A.row[where], minlength=A.shape[0]))).astype(A.col.dtype)
    return sp.csr_array((A.data[where], A.col[where], start), A.shape)


def _rows(A: sp.csr_array, chosen: np.ndarray) -> sp.csr_array:
    """A with all but the `chosen` rows emptied."""
    if not _lengths(A)[~chosen].any():
        return A
    entries = chosen.repeat(_lengths(A))
    start = np.append(0, np.cumsum(_lengths(A) * chosen))
    return sp.csr_array((A.data[entries], A.indices[entries], start.astype(A.indptr.dtype)), A.shape)
