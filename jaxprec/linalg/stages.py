"""Turns substitution through a triangle into a few sparse products, for the XLA and CUDA backends.

Rows that do not depend on one another form a level, and a factor has hundreds of levels. Neighbouring levels
are merged into a stage by inverting their diagonal block, as long as that adds few entries and little error.
"""

import dataclasses
from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from jaxprec.linalg.factors import Compressed, Factors, numbered

FEW = 20  # stages in a triangle
PRICES = (1 / 16, 1 / 4)  # the share of its entries that one stage fewer is worth; and while over FEW
EFFORT = 12  # multiplications per entry that a round of merging may take
TOLERANCE = 64  # the backward error allowed in a stage, in units of rounding


@dataclasses.dataclass(frozen=True)
class Stages:
    """A triangle solved by x[S] = inverse[S] @ (b + coupling @ x), for each stage's rows S in turn."""

    stage: np.ndarray  # of each row, from 0
    inverse: Compressed  # of the diagonal blocks
    coupling: Compressed  # the negated entries outside them
    lower: bool = True

    @property
    def T(self) -> "Stages":
        return Stages(self.stage.max() - self.stage, self.inverse.T, self.coupling.T, not self.lower)

    @property
    def nnz(self) -> int:
        return self.inverse.nnz + self.coupling.nnz


def merged(factors: Factors, dtype: np.dtype) -> list[Stages]:
    """Stages that are accurate in `dtype`, and together have at most twice the entries of the triangles."""
    result, spare = [], 0
    for T, lower in zip(factors.triangles, factors.lower, strict=True):
        stages = _accurate((T if lower else T.T).tocsr(), dtype, T.nnz + spare)
        spare += 2 * T.nnz - stages.nnz
        result.append(stages if lower else stages.T)
    return result


def unmerged(factors: Factors) -> Stages:
    """A stage for each level of one triangle, with the number of each coefficient in its place.

    This is for values that come later. Which blocks are safe to invert would depend on them.
    """
    (T,), (lower,) = factors.triangles, factors.lower
    L = numbered(T if lower else T.T).tocsr()
    entries = L.tocoo()
    diagonal = entries.row == entries.col
    stages = Stages(_levels(L), _part(entries, diagonal), _part(entries, ~diagonal))
    return stages if lower else stages.T


def _levels(L: sp.csr_array) -> np.ndarray:
    """The length of the longest chain of rows that each row of a lower triangle waits for."""
    level, columns = [-1] * L.shape[0], np.ascontiguousarray(L.indices).data
    for row, (begin, end) in enumerate(pairwise(L.indptr.tolist())):
        level[row] = 1 + max(map(level.__getitem__, columns[begin:end]))
    return np.array(level)


def _spread_levels(L: sp.csr_array) -> np.ndarray:
    """Levels that stretch every chain to the length of the longest, so that less of it falls in one stage."""
    U = L.T.tocsr()
    flipped = sp.csr_array((U.data, U.shape[0] - 1 - U.indices[::-1], U.nnz - U.indptr[::-1]), U.shape)
    before, after = _levels(L), _levels(flipped)[::-1]
    return before.max() * before // np.maximum(before + after, 1)


def _accurate(L: sp.csr_array, dtype: np.dtype, budget: int) -> Stages:
    """Merge the levels. Wherever that proves inexact, keep more cuts between them and merge again."""
    level, entries = _spread_levels(L), L.tocoo()
    kept = np.zeros(level.max(), bool)  # whether the cut after each level has to stay
    while True:
        with np.errstate(all="ignore"):
            kept, inverse = _merge(entries, level, kept, budget)
            stage_of_level = np.append(0, np.cumsum(kept)).astype(np.int32)
            stage = stage_of_level[level]
            inside = stage[entries.row] == stage[entries.col]
            blocks, stored = _part(entries, inside), inverse.astype(dtype)
            error = np.maximum(_backward_error(blocks, stored), _backward_error(blocks.T, stored.T))
        inexact = np.bincount(stage, ~(error <= TOLERANCE * np.finfo(dtype).eps)) > 0
        third = -(-np.bincount(stage_of_level) // 3)[stage_of_level]
        depth = np.arange(len(stage_of_level)) - np.searchsorted(stage_of_level, stage_of_level)
        cuts = (inexact[stage_of_level] & (depth % third == 0))[1:]
        if not (cuts & ~kept).any():
            return Stages(stage, inverse, -_part(entries, ~inside))
        kept |= cuts


def _merge(
    L: sp.coo_array, level: np.ndarray, kept: np.ndarray, budget: int
) -> tuple[np.ndarray, Compressed]:
    """The cuts that remain, `kept` among them, and the inverse of the diagonal blocks between them.

    Each round tries to remove every other undecided cut, all in one pair of sparse products: the blocks A and
    B, coupled by C, have the inverse [[A⁻¹, 0], [−B⁻¹ C A⁻¹, B⁻¹]].
    """
    row, column = L.row.astype(np.intp), L.col.astype(np.intp)
    inverse = sp.diags_array(1 / L.diagonal(), format="csr")
    effort, remains = EFFORT * L.nnz + 100_000, np.ones_like(kept)
    for price, enough in zip(PRICES, (1, FEW), strict=True):
        undecided = remains & ~kept
        while undecided.any() and remains.sum() >= enough:
            cuts = np.flatnonzero(remains)
            stage = np.append(0, np.cumsum(remains)).astype(np.int32)[level]
            tried = np.flatnonzero(undecided[cuts])[::2]
            joins = np.zeros(len(cuts) + 1, bool)  # whether each stage joins the one before
            joins[tried + 1] = True
            partner = np.where(joins[stage], stage - 1, -1)
            coupling = _part(L, partner.take(row) == stage.take(column))

            work = np.diff(inverse.indptr)[coupling.indices]
            joins = _cheapest(joins, np.bincount(stage.repeat(_lengths(coupling)), work, len(joins)), effort)
            fill = _rows(coupling, joins[stage]) @ inverse
            work = np.bincount(inverse.indices) * _lengths(fill)
            joins = _cheapest(joins, np.bincount(stage, work), effort)
            fill = inverse @ _rows(fill, joins[stage])
            added = np.bincount(stage, _lengths(fill) - _lengths(coupling))
            joins = _cheapest(joins & (added <= price * L.nnz), added, budget, len(cuts) + 1 - enough)

            inverse = inverse - _rows(fill, joins[stage])
            budget -= added[joins].sum()
            undecided[cuts[tried]], remains[cuts[joins[1:]]] = False, False
    return remains, inverse


def _cheapest(wanted: np.ndarray, cost: np.ndarray, total: float, most: int | None = None) -> np.ndarray:
    """As many of the wanted items as `total` pays for."""
    order = np.flatnonzero(wanted)[np.argsort(cost[wanted], kind="stable")]
    chosen = np.zeros_like(wanted)
    chosen[order[np.cumsum(cost[order]) <= total][:most]] = True
    return chosen


def _backward_error(blocks: Compressed, inverse: Compressed) -> np.ndarray:
    """Each row's relative residual after multiplying by `inverse`, on a solution with much cancellation."""
    rng, n = np.random.default_rng(0), blocks.shape[0]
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
    """A with its other rows emptied."""
    if not _lengths(A)[~chosen].any():
        return A
    entries, start = chosen.repeat(_lengths(A)), np.append(0, np.cumsum(_lengths(A) * chosen))
    return sp.csr_array((A.data[entries], A.indices[entries], start.astype(A.indptr.dtype)), A.shape)
