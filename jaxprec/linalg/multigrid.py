"""Algebraic multigrid: set up on the host, and cycled on the device by our sweeps and products."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from typing import Self

import jax
import numpy as np
import scipy.sparse as sp
from jax.typing import DTypeLike
from numpy.typing import ArrayLike
from scipy.sparse.csgraph import reverse_cuthill_mckee

from jaxprec.errors import InputError, SingularError
from jaxprec.linalg import aggregation, backends, exact, singular
from jaxprec.linalg.aggregation import Level, Unknowns
from jaxprec.linalg.arrays import on_device, precision
from jaxprec.linalg.complete import lu
from jaxprec.linalg.factored import Factored
from jaxprec.linalg.matrices import MatrixLike, entry_rows, is_traced, to_scipy
from jaxprec.linalg.operators import OnDevice, OnHost, Operator, identity_plus
from jaxprec.linalg.preconditioner import pack_statistics, solve_on_host
from jaxprec.linalg.quality import smooth_error


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class AMG(Factored):
    """P⁻¹ is one V-cycle."""

    points: jax.Array | None
    components: jax.Array
    turns: tuple[jax.Array, jax.Array]  # as in `ILU`

    @property
    def T(self) -> Self:
        return dataclasses.replace(super().T, turns=self.turns[::-1])

    def update(self, A: MatrixLike) -> AMG:
        """A new hierarchy, with the same points and components."""
        if is_traced(self):
            raise InputError("update runs on the host: call it outside jit, vmap and grad, and pass P in")
        if np.asarray(self.turns[0]):
            return self.T.update(to_scipy(A).T).T
        self._require_shape(np.shape(A)[0])
        dtype = next(leaf.dtype for leaf in jax.tree.leaves(self.forward) if leaf.dtype.kind == "f")
        return amg(A, points=self.points, components=self.components, backend=self.backend, dtype=dtype)


def amg(
    A: MatrixLike,
    *,
    points: ArrayLike | None = None,
    components: ArrayLike | None = None,
    backend: str = "auto",
    dtype: DTypeLike | None = None,
) -> AMG:
    """A multigrid preconditioner P of `A`, whose `P.solve(b)` works under jit, vmap, grad and jvp.

    Its time and memory grow in proportion to A's entries, but it is only a rough inverse, to iterate with. It
    suits diffusion, elasticity and slow flow. Rows with a zero diagonal are taken for those of a pressure.

    Args:
        A: a square SciPy, BCOO or dense matrix, (n, n).
        points: (n, d) where each unknown sits, such as `system.points`. Elasticity needs them, for rotations.
        components: (n,) which component each unknown is a value of, such as `system.components`.
        backend: "auto", "cpu", "cuda", "xla" or "dense".
        dtype: the precision that the hierarchy is stored in; JAX's default float if None.

    Returns:
        A `Preconditioner`, which is symmetric if A is symmetric and definite.

    Raises:
        SingularError: if A annuls a constant or a rigid motion.

    Example:
        >>> amg(np.array([[2.0, 0.0], [1.0, 4.0]])).solve(np.array([2.0, 5.0])).tolist()
        [1.0, 1.0]
    """
    backends.choose(backend)
    matrix, builder = exact.factorable(A), Builder(OnDevice(backend, precision(dtype)))
    x, kinds = checked_layout(matrix.shape[0], points, components)
    inverse = builder.whole(matrix, x, kinds)
    kept = on_device((x, kinds, (np.array(False), np.array(True))))
    P = AMG(pack_statistics(0), *inverse, *kept)
    with jax.ensure_compile_time_eval():
        error = smooth_error(matrix, lambda b: solve_on_host(P, b).astype(float))
    return dataclasses.replace(P, statistics=pack_statistics(builder.entries, error=error))


@dataclasses.dataclass(frozen=True)
class Reduced:
    """A⁻¹ = `direct` + `prolongation` `matrix`⁻¹ `restriction`, with Dirichlet and periodic rows eliminated.

    The `free` unknowns are in reverse Cuthill-McKee order, which keeps neighbours together in memory.
    """

    free: np.ndarray
    matrix: sp.csr_array
    direct: sp.csr_array
    prolongation: sp.csr_array
    restriction: sp.csr_array

    @classmethod
    def of(cls, A: sp.csr_array) -> Reduced:
        diagonal = A.diagonal()
        is_short = (np.diff(A.indptr) <= 2) & (diagonal != 0)
        is_held = is_short & (A.astype(bool) @ is_short.astype(np.int8) == 1)  # and tied to no other
        order = reverse_cuthill_mckee(A, symmetric_mode=True)
        free, identity = order[~is_held[order]], sp.eye_array(len(diagonal), format="csr")
        direct = sp.diags_array(is_held / np.where(is_held, diagonal, 1), format="csr")
        direct.eliminate_zeros()
        rows, chosen = A[free], identity[free]
        prolongation = (identity - direct @ A) @ chosen.T.tocsr()
        matrix = rows @ prolongation
        matrix.sort_indices()
        return cls(free, matrix, direct, prolongation, chosen - rows @ direct)


@dataclasses.dataclass
class Builder:
    """Makes approximate inverses."""

    planner: OnDevice | OnHost
    entries: int = 0  # of all levels' matrices
    coarsest: Callable[[sp.csr_array], Operator] | None = None  # inverts the last level, of any size

    def whole(self, A: sp.csr_array, points: np.ndarray | None, components: np.ndarray) -> Operator:
        reduced, product = Reduced.of(A), self.planner.product
        if not len(free := reduced.free):
            return product(reduced.direct)
        inner = self.inverse(reduced.matrix, None if points is None else points[free], components[free])
        return product(reduced.direct).plus(
            product(reduced.prolongation) @ inner @ product(reduced.restriction)
        )

    def inverse(self, A: sp.csr_array, points: np.ndarray | None, components: np.ndarray) -> Operator:
        is_pressure = A.diagonal() == 0
        if is_pressure.any() and A.shape[0] > aggregation.COARSEST:
            return self._saddle(A, is_pressure, points, components)
        return self.cycle(aggregation.levels(A, Unknowns.of(A, points, components)))

    def cycle(self, levels: Iterator[Level]) -> Operator:
        """A forward Gauss-Seidel sweep from zero, the coarse correction, and a backward sweep.

        With A = L + D + U the first sweep leaves the residual −Ux, so the cycle passes over A just twice.
        """
        (A, P), plan = next(levels), self.planner
        self.entries += A.nnz
        if P is None and self.coarsest:
            return self.coarsest(A)
        if P is None and A.shape[0] <= aggregation.COARSEST:
            return plan.in_full(_inverted(A))
        side = np.sign(A.indices - entry_rows(A)).astype(np.int8)
        forward, below = plan.substitution(_part(A, side <= 0), True), plan.product(-_part(A, side < 0))
        if _is_symmetric(A):
            backward, above = forward.T, below.T
        else:
            backward, above = plan.substitution(_part(A, side >= 0), False), plan.product(-_part(A, side > 0))
        if P is not None:  # or else the unknowns are hardly coupled
            up = plan.product(P)
            forward = identity_plus(up @ self.cycle(levels), up.T @ above) @ forward
        return backward @ identity_plus(below, forward)

    def _saddle(
        self, A: sp.csr_array, is_pressure: np.ndarray, points: np.ndarray | None, components: np.ndarray
    ) -> Operator:
        """Of [[F, G], [0, S]], with the least-squares commutator for S = −B F⁻¹ G (Elman and others)."""
        u, p, product = np.flatnonzero(~is_pressure), np.flatnonzero(is_pressure), self.planner.product
        if len(p) >= len(u) or A[p][:, p].nnz:
            raise InputError(
                "amg needs a diagonal with no zeros, except in the rows of a constraint. Use ilu."
            )
        F, G, B = A[u][:, u], A[u][:, p], A[p][:, u]
        scale = sp.diags_array(1 / F.diagonal())
        laplacian = sp.csr_array(B @ scale @ G).sorted_indices()
        if not laplacian.diagonal().all():
            raise SingularError("the matrix is singular: a constraint holds no free unknown")
        velocity, pressure = (
            self.inverse(M, None if points is None else points[own], components[own])
            for M, own in ((F, u), (laplacian, p))
        )
        schur = pressure @ product(-B @ scale) @ product(F) @ product(scale @ G) @ pressure
        of_u, of_p = (sp.eye_array(A.shape[0], format="csr")[own] for own in (u, p))
        first = product(of_u.T @ of_u).plus(product(of_p.T) @ schur @ product(of_p))
        return product(of_p.T @ of_p).plus(product(of_u.T) @ velocity @ product(of_u - G @ of_p)) @ first


def _part(A: sp.csr_array, is_kept: np.ndarray) -> sp.csr_array:
    starts = np.r_[0, np.cumsum(is_kept, dtype=np.int32)][A.indptr].astype(np.int32)
    return sp.csr_array((A.data[is_kept], A.indices[is_kept], starts), A.shape)


def _is_symmetric(A: sp.csr_array) -> bool:
    x = np.random.default_rng(0).standard_normal(A.shape[0])
    return bool((abs(A @ x - x @ A) <= 1e-10 * abs(A.diagonal())).all())


def _inverted(A: sp.csr_array) -> np.ndarray:
    """The coarsest level holds the constants and the rigid motions exactly, so it shows if one is free."""
    if A.diagonal().all():
        scale = abs(A.diagonal()) ** -0.5
        if np.linalg.cond(scale[:, None] * A.toarray() * scale) > 1e13:
            raise SingularError(f"the matrix is singular: nothing holds a part in place. {singular.REMEDY}")
    return lu(A).solve(np.eye(A.shape[0]))


def checked_layout(
    n: int, points: ArrayLike | None, components: ArrayLike | None
) -> tuple[np.ndarray | None, np.ndarray]:
    x = None if points is None else np.asarray(points, float)
    kinds = np.zeros(n, int) if components is None else np.asarray(components)
    if x is not None and not (x.ndim == 2 and len(x) == n and np.isfinite(x).all()):
        raise InputError(
            f"points must be finite and of shape ({n}, d), a row for each unknown, not {x.shape}"
        )
    if kinds.shape != (n,) or kinds.dtype.kind not in "iu" or len(np.unique(kinds)) > 32:
        raise InputError(f"components must be {n} integers, one for each unknown, of at most 32 kinds")
    if x is not None and components is None:
        raise InputError("points are of use only with components, which say what moves along which axis")
    return x, kinds
