"""Algebraic multigrid: set up on the host, and cycled on the device by our sweeps and products."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator

import jax
import numpy as np
import scipy.sparse as sp
from jax.typing import DTypeLike
from numpy.typing import ArrayLike

from jaxprec.errors import InputError, SingularError
from jaxprec.linalg import aggregation, backends, exact, singular
from jaxprec.linalg.aggregation import Level, Unknowns
from jaxprec.linalg.arrays import on_device, precision
from jaxprec.linalg.complete import lu
from jaxprec.linalg.factored import Updatable, untransposed
from jaxprec.linalg.matrices import MatrixLike, entry_rows, to_scipy
from jaxprec.linalg.operators import OnDevice, OnHost, Operator, identity_plus
from jaxprec.linalg.preconditioner import pack_statistics, solve_on_host
from jaxprec.linalg.quality import smooth_error
from jaxprec.linalg.reduced import Reduced


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class AMG(Updatable):
    """P⁻¹ is one V-cycle."""

    points: jax.Array | None
    components: jax.Array

    def update(self, A: MatrixLike) -> AMG:
        """A new hierarchy, with the same points and components."""
        if self._is_transposed():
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
    backends.choose(backend)  # which refuses a bad name before any work
    matrix = exact.factorable(A)
    builder = Builder(OnDevice(backend, precision(dtype)))
    layout = checked_layout(matrix.shape[0], points, components)
    inverse = builder.whole(matrix, *layout)
    P = AMG(pack_statistics(0), inverse.forward, inverse.backward, untransposed(), *on_device(layout))
    with jax.ensure_compile_time_eval():
        error = smooth_error(matrix, lambda b: solve_on_host(P, b).astype(float))
    return dataclasses.replace(P, statistics=pack_statistics(builder.entries, error=error))


@dataclasses.dataclass
class Builder:
    """Builds multigrid cycles as operators.

    Attributes:
        planner: makes the operators of single matrices, on a device or on the host.
        entries: counts the entries of all levels' matrices so far.
        coarsest: inverts the last level, of any size. By default a small one is inverted in full.
    """

    planner: OnDevice | OnHost
    entries: int = 0
    coarsest: Callable[[sp.csr_array], Operator] | None = None

    def whole(self, A: sp.csr_array, points: np.ndarray | None, components: np.ndarray) -> Operator:
        """An approximate inverse of a matrix that may have Dirichlet and periodic rows."""
        product = self.planner.product
        reduced = Reduced.of(A)
        if not len(reduced.free):
            return product(reduced.direct)
        inner = self._inverse(reduced.matrix, *_layout_of(reduced.free, points, components))
        return product(reduced.direct).plus(
            product(reduced.prolongation) @ inner @ product(reduced.restriction)
        )

    def cycle(self, levels: Iterator[Level]) -> Operator:
        """A forward Gauss-Seidel sweep from zero, the coarse correction, and a backward sweep.

        With A = L + D + U the first sweep leaves the residual −Ux, so the cycle passes over A just twice.
        """
        planner = self.planner
        A, P = next(levels)
        self.entries += A.nnz
        if P is None and self.coarsest:
            return self.coarsest(A)
        if P is None and A.shape[0] <= aggregation.COARSEST:
            return planner.in_full(_inverted(A))
        side = np.sign(A.indices - entry_rows(A)).astype(np.int8)
        forward = planner.substitution(_part(A, side <= 0), lower=True)
        minus_L = planner.product(-_part(A, side < 0))
        if _is_symmetric(A):
            backward, minus_U = forward.T, minus_L.T
        else:
            backward = planner.substitution(_part(A, side >= 0), lower=False)
            minus_U = planner.product(-_part(A, side > 0))
        if P is not None:  # or else the unknowns are hardly coupled
            prolongation = planner.product(P)
            forward = identity_plus(prolongation @ self.cycle(levels), prolongation.T @ minus_U) @ forward
        return backward @ identity_plus(minus_L, forward)

    def _inverse(self, A: sp.csr_array, points: np.ndarray | None, components: np.ndarray) -> Operator:
        """An approximate inverse of a reduced matrix."""
        is_pressure = A.diagonal() == 0
        if is_pressure.any() and A.shape[0] > aggregation.COARSEST:
            return self._saddle(A, is_pressure, points, components)
        return self.cycle(aggregation.levels(A, Unknowns.of(A, points, components)))

    def _saddle(
        self, A: sp.csr_array, is_pressure: np.ndarray, points: np.ndarray | None, components: np.ndarray
    ) -> Operator:
        """For A = [[F, G], [B, 0]], an approximate inverse of the block triangle [[F, G], [0, S]].

        The Schur complement S = −B F⁻¹ G is inverted by the least-squares commutator (Elman and others).
        """
        product = self.planner.product
        u, p = np.flatnonzero(~is_pressure), np.flatnonzero(is_pressure)
        if len(p) >= len(u) or A[p][:, p].nnz:
            raise InputError(
                "amg needs a diagonal with no zeros, except in the rows of a constraint. Use ilu."
            )
        F, G, B = A[u][:, u], A[u][:, p], A[p][:, u]
        scale = sp.diags_array(1 / F.diagonal())
        laplacian = sp.csr_array(B @ scale @ G).sorted_indices()
        if not laplacian.diagonal().all():
            raise SingularError("the matrix is singular: a constraint holds no free unknown")
        velocity = self._inverse(F, *_layout_of(u, points, components))
        pressure = self._inverse(laplacian, *_layout_of(p, points, components))
        schur = pressure @ product(-B @ scale) @ product(F) @ product(scale @ G) @ pressure
        identity = sp.eye_array(A.shape[0], format="csr")
        take_u, take_p = identity[u], identity[p]
        solve_p = product(take_u.T @ take_u).plus(product(take_p.T) @ schur @ product(take_p))
        solve_u = product(take_p.T @ take_p).plus(product(take_u.T) @ velocity @ product(take_u - G @ take_p))
        return solve_u @ solve_p


def _layout_of(
    unknowns: np.ndarray, points: np.ndarray | None, components: np.ndarray
) -> tuple[np.ndarray | None, np.ndarray]:
    """The points and components of some unknowns."""
    return None if points is None else points[unknowns], components[unknowns]


def _part(A: sp.csr_array, is_kept: np.ndarray) -> sp.csr_array:
    """A with only the stored entries that `is_kept` marks."""
    starts = np.r_[0, np.cumsum(is_kept, dtype=np.int32)][A.indptr].astype(np.int32)
    return sp.csr_array((A.data[is_kept], A.indices[is_kept], starts), A.shape)


def _is_symmetric(A: sp.csr_array) -> bool:
    x = np.random.default_rng(0).standard_normal(A.shape[0])
    return bool((abs(A @ x - x @ A) <= 1e-10 * abs(A.diagonal())).all())


def _inverted(A: sp.csr_array) -> np.ndarray:
    """The coarsest level's inverse, in full.

    That level holds the constants and the rigid motions exactly, so it shows if one of them is free.
    """
    if A.diagonal().all():
        scale = abs(A.diagonal()) ** -0.5
        if np.linalg.cond(scale[:, None] * A.toarray() * scale) > 1e13:
            raise SingularError(f"the matrix is singular: nothing holds a part in place. {singular.REMEDY}")
    return lu(A).solve(np.eye(A.shape[0]))


def checked_layout(
    n: int, points: ArrayLike | None, components: ArrayLike | None
) -> tuple[np.ndarray | None, np.ndarray]:
    """The user's `points` (n, d) and `components` (n,) as arrays. By default there is one component."""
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
