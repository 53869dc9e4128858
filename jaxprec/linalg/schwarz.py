"""The two-level Schwarz method: each device inverts its own subdomain, and all correct on a coarse grid.

With M the restricted additive Schwarz operator (Cai and Sarkis) and Q = Z (ZᵀAZ)⁻¹ Zᵀ for the coarse
functions Z, P⁻¹ = M + Q (I − AM).
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import jax
import numpy as np
import scipy.sparse as sp
from jax.typing import DTypeLike
from numpy.typing import ArrayLike

from jaxprec.errors import InputError
from jaxprec.kernels import QUICKLY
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
from jaxprec.linalg.sharded import SAME, SPLIT, TOTAL, Halo, OnWhole, on_each, stacked, total
from jaxprec.linalg.subdomain import (
    Galerkin,
    Subdomain,
    factored,
    hierarchies,
    inverse_of,
    resized,
    with_columns,
)
from jaxprec.mapping import Devices, checked_devices

LARGE = 5000  # unknowns for each device, from which multigrid takes the place of factors


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Schwarz(Factored):
    """Its plans are split among the devices. A solve seldom needs the transpose, so that is set up late."""

    forward: OnWhole
    backward: Deferred

    @property
    def T(self) -> Self:
        return dataclasses.replace(
            self, forward=self.backward.plan.value, backward=Deferred(Lazy.of(self.forward))
        )

    def iterated(self, count: Callable[[int], None], b: np.ndarray, tol: float) -> np.ndarray:
        """A `krylov.Iteration` with its own matrix. Only at the end are the devices' entries put together."""
        plan = self.forward
        cycle = partial(sharded_gmres, plan, plan.split(b), tol=float(tol))
        return plan.joined(krylov.restarted(cycle, plan.split(0 * b), count))

    def measured(self, A: HostMatrix) -> Self:
        """With its `error`, which costs a compilation."""
        with jax.ensure_compile_time_eval():
            error = smooth_error(A, lambda b: np.array(_applied(self.forward, b), float))
        return dataclasses.replace(self, statistics=pack_statistics(self.nnz, self.drop_tol, error))


@partial(jax.jit, compiler_options=QUICKLY)
def sharded_gmres(P: OnWhole, b: jax.Array, x: jax.Array, tol: float) -> gmres.Cycled:
    """`gmres.cycle` on split vectors."""

    def local(P: OnWhole, b: jax.Array, x: jax.Array, tol: float) -> gmres.Cycled:
        return gmres.cycle(partial(_applied, P.matrix), partial(_applied, P.plan), b, x, tol, total)

    return on_each(local, P.devices, (SPLIT, SPLIT, SPLIT, SAME), (SPLIT, SAME, SAME))(P, b, x, tol)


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
    x, kinds = checked_layout(n, points, np.zeros(n, int) if components is None else components)
    chosen = checked_devices(jax.devices() if devices is None else devices)
    if x is None or not 0 < FEWEST * len(chosen) <= n:
        raise InputError(f"schwarz needs points, a device, and {FEWEST} unknowns for each device")
    is_multigrid = drop_tol is None and suits_multigrid(matrix, chosen)
    planner = Deferring(backends.name_of(backend), precision(dtype))
    P = SetUp(
        matrix, partition_of(matrix, x, chosen), Hats.over(x, kinds), is_multigrid, planner, drop_tol
    ).built()
    return jax.tree.map(lambda leaf: leaf, P.measured(matrix))  # which sets up the transpose


def partition_of(A: HostMatrix, points: np.ndarray, devices: Devices) -> Partition:
    return A.partition if isinstance(A, SplitMatrix) else Partition.of(points, devices)


def suits_multigrid(A: HostMatrix, devices: Devices) -> bool:
    return A.shape[0] >= LARGE * len(devices) and bool(A.diagonal().all())


@dataclasses.dataclass(frozen=True)
class SetUp:
    """Each process sets up its own devices, from its own rows of the `matrix`."""

    matrix: HostMatrix
    partition: Partition
    hats: Hats
    is_multigrid: bool
    planner: Deferring
    drop_tol: float | None = None

    def built(self) -> Schwarz:
        forward, entries = self._one_way(transposed=False)
        backward = Deferred(Lazy(lambda: self._one_way(transposed=True)[0]))
        return Schwarz(pack_statistics(entries, self.drop_tol), forward, backward)

    def _one_way(self, transposed: bool) -> tuple[OnWhole, int]:
        partition = self.partition
        parts, entries = self._operators()
        parts = [(inverse[transposed], matrix[transposed], unknowns) for inverse, matrix, unknowns in parts]
        for k, part in zip(partition.local, parts, strict=True):
            with jax.default_device(partition.devices[k]):
                jax.tree.leaves(part)  # which makes the deferred plans
        inverse, matrix, unknowns = stacked(parts, partition)
        plan = OnWhole(
            inverse, matrix, unknowns, self.matrix.shape[0], partition.devices, self.planner.backend
        )
        return plan, entries

    def _operators(self) -> tuple[list[Any], int]:
        """For each of this process's devices P⁻¹, A and its own unknowns. Then all levels' entries."""
        partition, processes = self.partition, self.partition.processes
        subdomains = [Subdomain.of(local_rows(self.matrix), partition.owners == k) for k in partition.local]
        halo = Halo.of(partition, [own.unknowns for own in subdomains])
        galerkins = [own.galerkin(self.hats) for own in subdomains]
        coarse = coarse_matrix([own.share for own in galerkins], processes)
        levels = hierarchies(subdomains, self.hats, self.is_multigrid, processes)
        entries = processes.joined([[level.matrix.nnz for own in levels for level in own]]).sum()
        with jax.default_device(partition.devices[partition.local[0]]):
            coarse_inverse = factored(coarse, self.planner, 0.0)
        parts = []
        with processes.failing_together():
            for j, k in enumerate(partition.local):
                with jax.default_device(partition.devices[k]):
                    parts.append(
                        self._on_device(k, halo, coarse_inverse, subdomains[j], levels[j], galerkins[j])
                    )
        return parts, int(entries)

    def _on_device(
        self,
        k: int,
        halo: Halo,
        coarse_inverse: Operator,
        own: Subdomain,
        levels: list[Level],
        galerkin: Galerkin,
    ) -> tuple[Operator, Operator, np.ndarray]:
        n, product, reduced = self.matrix.shape[0], self.planner.product, own.reduced
        free, coarse = levels[0].matrix.shape[0], self.hats.count
        unknowns = own.unknowns[own.is_own].astype(np.int32)
        places, of_all = halo.places(own.unknowns, k), np.zeros(n, np.int32)
        of_all[own.unknowns] = places

        def from_halo(M: sp.csr_array, rows: int, places: np.ndarray = places) -> sp.csr_array:
            return resized(with_columns(M, places, halo.size), rows, halo.size)

        restriction = product(from_halo(reduced.restriction, free))
        prolongation = product(resized(reduced.prolongation[own.is_own], halo.length, free))
        direct = product(from_halo(reduced.direct[own.is_own], halo.length))
        local = direct.plus(prolongation @ inverse_of(levels, self.planner, self.drop_tol) @ restriction)
        rows = self.planner.product_of(
            lambda: from_halo(local_rows(self.matrix)[unknowns], halo.length, of_all)
        )
        basis = product(resized(galerkin.basis, halo.length, coarse))
        tests = product(resized(galerkin.tests, coarse, halo.length))
        exchange = halo.exchange(k)
        inverse = corrected(local @ exchange, rows @ exchange, basis @ coarse_inverse @ TOTAL @ tests)
        return inverse, rows @ exchange, np.pad(unknowns, (0, halo.length - len(unknowns)), constant_values=n)
