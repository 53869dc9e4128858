"""The two-level Schwarz method: each device inverts its own subdomain, and all correct on a coarse grid.

With M the restricted additive Schwarz operator (Cai and Sarkis) and Q = Z (ZᵀAZ)⁻¹ Zᵀ for the coarse
functions Z, P⁻¹ = M + Q (I − AM).
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Self

import jax
import numpy as np
import scipy.sparse as sp
from jax.typing import DTypeLike
from numpy.typing import ArrayLike

from jaxprec.devices import Devices, checked_devices
from jaxprec.errors import InputError
from jaxprec.kernels import FAST_COMPILATION
from jaxprec.lazy import Lazy
from jaxprec.linalg import backends, gmres, krylov
from jaxprec.linalg.aggregation import Level
from jaxprec.linalg.arrays import precision
from jaxprec.linalg.coarse import Hats, coarse_matrix
from jaxprec.linalg.factored import Factored
from jaxprec.linalg.factors import Plan
from jaxprec.linalg.matrices import MatrixLike, to_scipy
from jaxprec.linalg.multigrid import checked_layout
from jaxprec.linalg.operators import Deferred, Deferring, Operator, corrected
from jaxprec.linalg.partition import FEWEST, HostMatrix, Partition, SplitMatrix, local_rows
from jaxprec.linalg.preconditioner import pack_statistics
from jaxprec.linalg.quality import smooth_error
from jaxprec.linalg.sharded import SAME, SPLIT, TOTAL, Halo, ShardedPlan, per_device, stacked, total
from jaxprec.linalg.subdomain import (
    Galerkin,
    Subdomain,
    hierarchies,
    ilu_inverse,
    multigrid_inverse,
    resized,
    with_columns,
)
from jaxprec.typing import PyTree

LARGE = 5000  # unknowns for each device, from which multigrid takes the place of factors


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Schwarz(Factored):
    """A two-level Schwarz preconditioner, whose plans are split among the devices and hold A too.

    `backward` is deferred, so that a solve which never needs the transpose does not store it.
    """

    forward: ShardedPlan
    backward: Deferred

    @property
    def T(self) -> Self:
        return dataclasses.replace(
            self, forward=self.backward.plan.value, backward=Deferred(Lazy.of(self.forward))
        )

    def iterated(self, count: Callable[[int], None], b: np.ndarray, tol: float) -> np.ndarray:
        """About A⁻¹b, by GMRES on split vectors. `count` is told the steps of each cycle."""
        plan = self.forward
        cycle = partial(sharded_gmres, plan, plan.split(b), tol=float(tol))
        return plan.joined(krylov.restarted(cycle, plan.split(0 * b), count))

    def measured(self, A: HostMatrix) -> Self:
        """This preconditioner with its `error` for A, which costs a compilation."""
        with jax.ensure_compile_time_eval():
            error = smooth_error(A, lambda b: np.array(_applied(self.forward, b), float))
        return dataclasses.replace(self, statistics=pack_statistics(self.nnz, self.drop_tol, error))


@partial(jax.jit, compiler_options=FAST_COMPILATION)
def sharded_gmres(P: ShardedPlan, b: jax.Array, x: jax.Array, tol: float) -> gmres.CycleResult:
    """`gmres.cycle` on split vectors."""

    def local(P: ShardedPlan, b: jax.Array, x: jax.Array, tol: float) -> gmres.CycleResult:
        return gmres.cycle(partial(_applied, P.matrix), partial(_applied, P.plan), b, x, tol, total)

    return per_device(local, P.devices, (SPLIT, SPLIT, SPLIT, SAME), (SPLIT, SAME, SAME))(P, b, x, tol)


@jax.jit  # so that it is traced once
def _applied(plan: Plan, b: jax.Array) -> jax.Array:
    return plan.apply(b[:, None])[:, 0]


def schwarz(
    A: MatrixLike,
    drop_tol: float | None = None,
    *,
    points: ArrayLike,
    components: ArrayLike | None = None,
    devices: Sequence[jax.Device] | None = None,  # type: ignore[name-defined]
    backend: str = "auto",
    dtype: DTypeLike | None = None,
) -> Schwarz:
    """A two-level Schwarz preconditioner P of `A`, split among some devices.

    It is a rough inverse, to iterate with. `P.solve(b)` takes and gives whole vectors, and works under jit,
    vmap, grad and jvp. With several processes, each makes the same calls.

    Args:
        A: a square SciPy, BCOO or dense matrix, (n, n).
        drop_tol: if given, each subdomain has an ILU of this tolerance. By default a small one has an
            accurate ILU, and a large one multigrid.
        points: (n, d) where each unknown sits, such as `system.points`.
        components: (n,) which component each unknown is a value of, such as `system.components`.
        devices: by default `jax.devices()`.
        backend: "auto", "cpu", "cuda" or "xla".
        dtype: the precision that it is stored in; JAX's default float if None.

    Example:
        >>> P = schwarz(system.matrix, points=system.points, components=system.components)
    """
    matrix = A if isinstance(A, SplitMatrix) else to_scipy(A)
    n = matrix.shape[0]
    coordinates, kinds = checked_layout(n, points, np.zeros(n, int) if components is None else components)
    chosen = checked_devices(jax.devices() if devices is None else devices)
    if coordinates is None or not 0 < FEWEST * len(chosen) <= n:
        raise InputError(f"schwarz needs points, a device, and {FEWEST} unknowns for each device")
    preferred, *_ = SetUp.candidates(matrix, coordinates, kinds, chosen, drop_tol, backend, dtype)
    return preferred.built(with_transpose=True).measured(matrix)


class _DevicePart(NamedTuple):
    """What one device holds of a Schwarz method.

    Attributes:
        inverse: its rows of P⁻¹.
        matrix: its rows of A.
        unknowns: those that it owns, padded with n to the length that all devices share.
    """

    inverse: Operator
    matrix: Operator
    unknowns: np.ndarray

    @property
    def T(self) -> _DevicePart:
        return _DevicePart(self.inverse.T, self.matrix.T, self.unknowns)


@dataclasses.dataclass(frozen=True)
class SetUp:
    """The recipe for a `Schwarz` preconditioner. Each process builds its own devices' parts, from its rows.

    Attributes:
        matrix: A, whole or split among the processes.
        partition: which device owns each unknown.
        hats: the coarse space.
        is_multigrid: whether a subdomain is inverted by a multigrid cycle, or else by an ILU.
        planner: makes the plans for a backend.
        drop_tol: of the subdomains' ILUs, or None for accurate ones.
    """

    matrix: HostMatrix
    partition: Partition
    hats: Hats
    is_multigrid: bool
    planner: Deferring
    drop_tol: float | None

    @classmethod
    def candidates(
        cls,
        A: HostMatrix,
        points: np.ndarray,
        components: np.ndarray,
        devices: Devices,
        drop_tol: float | None = None,
        backend: str = "auto",
        dtype: DTypeLike | None = None,
    ) -> list[SetUp]:
        """The set-ups to try in turn: with multigrid in the subdomains if that suits A, and with ILUs."""
        is_large = A.shape[0] >= LARGE * len(devices)
        suits_multigrid = drop_tol is None and is_large and A.diagonal().all()
        planner = Deferring(backends.name_of(backend), precision(dtype))
        partition = A.partition if isinstance(A, SplitMatrix) else Partition.of(points, devices)
        with_ilus = cls(A, partition, Hats.over(points, components), False, planner, drop_tol)
        if suits_multigrid:
            return [dataclasses.replace(with_ilus, is_multigrid=True), with_ilus]
        return [with_ilus]

    def built(self, with_transpose: bool = False) -> Schwarz:
        """The preconditioner. Unless `with_transpose`, it keeps nothing of its transpose but this recipe."""
        parts, entries = self._parts()
        forward = self._sharded(parts)
        if with_transpose:
            backward = Lazy.of(self._sharded([part.T for part in parts]))
        else:
            backward = Lazy(self._transpose_afresh)
        return Schwarz(pack_statistics(entries, self.drop_tol), forward, Deferred(backward))

    def _transpose_afresh(self) -> ShardedPlan:
        parts, _ = self._parts()
        return self._sharded([part.T for part in parts])

    def _sharded(self, parts: list[_DevicePart]) -> ShardedPlan:
        """One plan for all devices, from the forward direction of this process's `parts`."""
        partition = self.partition
        plans: list[PyTree] = [(part.inverse.forward, part.matrix.forward, part.unknowns) for part in parts]
        for k, of_device in zip(partition.local, plans, strict=True):
            with jax.default_device(partition.devices[k]):
                jax.tree.leaves(of_device)  # which makes the deferred plans
        inverse, matrix, unknowns = stacked(plans, partition)
        n = self.matrix.shape[0]
        return ShardedPlan(inverse, matrix, unknowns, n, partition.devices, self.planner.backend)

    def _parts(self) -> tuple[list[_DevicePart], int]:
        """The part of each of this process's devices, and the entries of all subdomains' levels."""
        partition = self.partition
        processes = partition.processes
        subdomains = [Subdomain.of(local_rows(self.matrix), partition.owners == k) for k in partition.local]
        halo = Halo.of(partition, [subdomain.unknowns for subdomain in subdomains])
        galerkins = [subdomain.galerkin(self.hats) for subdomain in subdomains]
        coarse = coarse_matrix([galerkin.matrix for galerkin in galerkins], processes)
        levels = hierarchies(subdomains, self.hats, self.is_multigrid, processes)
        entries = processes.joined([[level.matrix.nnz for hierarchy in levels for level in hierarchy]]).sum()
        with jax.default_device(partition.devices[partition.local[0]]):
            coarse_inverse = ilu_inverse(coarse, self.planner, drop_tol=0.0)
        parts = []
        with processes.failing_together():
            for j, k in enumerate(partition.local):
                with jax.default_device(partition.devices[k]):
                    parts.append(self._part(k, halo, coarse_inverse, subdomains[j], levels[j], galerkins[j]))
        return parts, int(entries)

    def _part(
        self,
        k: int,
        halo: Halo,
        coarse_inverse: Operator,
        subdomain: Subdomain,
        levels: list[Level],
        galerkin: Galerkin,
    ) -> _DevicePart:
        """Device k's part. Each matrix is padded to a shape that is the same on all devices."""
        product = self.planner.product
        n = self.matrix.shape[0]
        unknowns = subdomain.unknowns[subdomain.is_own].astype(np.int32)
        places = halo.places(subdomain.unknowns, k)
        place_of_unknown = np.zeros(n, np.int32)
        place_of_unknown[subdomain.unknowns] = places

        def reading_halo(M: sp.csr_array, column_places: np.ndarray, height: int) -> sp.csr_array:
            return resized(with_columns(M, column_places, halo.size), height, halo.size)

        def own_rows() -> sp.csr_array:
            return reading_halo(local_rows(self.matrix)[unknowns], place_of_unknown, halo.length)

        reduced = subdomain.reduced
        free_count = levels[0].matrix.shape[0]
        restriction = product(reading_halo(reduced.restriction, places, free_count))
        prolongation = product(resized(reduced.prolongation[subdomain.is_own], halo.length, free_count))
        direct = product(reading_halo(reduced.direct[subdomain.is_own], places, halo.length))
        local = direct.plus(
            prolongation @ multigrid_inverse(levels, self.planner, self.drop_tol) @ restriction
        )

        basis = product(resized(galerkin.basis, halo.length, self.hats.count))
        tests = product(resized(galerkin.tests, self.hats.count, halo.length))
        exchange = halo.exchange(k)
        matrix = self.planner.product_of(own_rows) @ exchange
        inverse = corrected(local @ exchange, matrix, basis @ coarse_inverse @ TOTAL @ tests)
        padded = np.pad(unknowns, (0, halo.length - len(unknowns)), constant_values=n)
        return _DevicePart(inverse, matrix, padded)
