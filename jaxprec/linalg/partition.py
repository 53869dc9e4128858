"""Which device owns each unknown, and a matrix of which each process holds only some rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, TypeAlias

import jax
import numpy as np
import scipy.sparse as sp

from jaxprec.devices import Devices
from jaxprec.linalg.factors import inverse_order, with_data
from jaxprec.processes import Processes

OVERLAP = 2  # the layers of unknowns by which a device's subdomain reaches beyond its own
FEWEST = 4  # unknowns for each device, below which nothing is split


@dataclass(frozen=True, eq=False)
class Partition:
    """A division of the unknowns among some devices. It is the same in every process.

    Attributes:
        devices: those of all the processes.
        owners: (N,) the place in `devices` of each unknown's owner.
    """

    devices: Devices
    owners: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray, devices: Devices) -> Partition:
        """Equal shares of the unknowns at `points` (N, d), by recursive coordinate bisection."""
        owners = np.empty(len(points), np.int16)

        def bisect(unknowns: np.ndarray, first: int, count: int) -> None:
            if count == 1:
                owners[unknowns] = first
                return
            x = points[unknowns]
            order = np.argsort(x[:, x.std(axis=0).argmax()], kind="stable")
            half = count // 2
            lower, upper = np.split(unknowns[order], [len(unknowns) * half // count])
            bisect(lower, first, half)
            bisect(upper, first + half, count - half)

        bisect(np.arange(len(points)), 0, len(devices))
        return cls(devices, owners)

    @property
    def local(self) -> list[int]:
        """The places of this process's devices."""
        return [k for k, device in enumerate(self.devices) if device.process_index == jax.process_index()]

    @property
    def processes(self) -> Processes:
        return Processes.of(self.devices)

    @cached_property
    def ranks(self) -> np.ndarray:
        """Each unknown's process, (N,)."""
        return np.array([device.process_index for device in self.devices], np.int16)[self.owners]

    @cached_property
    def is_own(self) -> np.ndarray:
        """Which unknowns this process owns, (N,)."""
        return self.ranks == jax.process_index()

    def completed(self, x: np.ndarray) -> np.ndarray:
        """`x` (N, ...) with each row as its owner has it. Every process must call this."""
        whole = np.empty_like(x)
        for rank, rows in enumerate(self.processes.gathered(x[self.is_own])):
            whole[self.ranks == rank] = rows
        return whole

    def doubled(self) -> Partition:
        """The partition with two unknowns for each of these: a real and an imaginary part."""
        return Partition(self.devices, self.owners.repeat(2))


def splits(size: int, devices: Devices) -> bool:
    """Whether there are several devices, and enough unknowns for them."""
    return len(devices) > 1 and size >= FEWEST * len(devices)


@dataclass(frozen=True, eq=False)
class SplitMatrix:
    """A matrix whose rows are split among the processes, with as much of SciPy's interface as solvers use.

    Its products take and give whole vectors, on the host. Every process must make the same calls.

    Attributes:
        rows: (N, N), with this process's own rows, those of its overlap, and the constraints'. The others
            are empty.
    """

    rows: sp.csr_array
    partition: Partition
    is_transposed: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.shape

    @cached_property
    def nnz(self) -> int:
        lengths = np.diff(self.rows.indptr)[self.partition.is_own]
        return int(self.partition.processes.joined([lengths.sum(keepdims=True, dtype=int)]).sum())

    @property
    def T(self) -> Self:
        return replace(self, is_transposed=not self.is_transposed)

    def diagonal(self) -> np.ndarray:
        return self._diagonal.copy()

    @cached_property
    def _diagonal(self) -> np.ndarray:
        return self.partition.completed(self.rows.diagonal())

    def __matmul__(self, x: np.ndarray) -> np.ndarray:
        if self.is_transposed:
            return self.partition.processes.total(self.rows.T @ (x.T * self.partition.is_own).T)
        return self.partition.completed(self.rows @ x)

    def __abs__(self) -> Self:
        return replace(self, rows=with_data(self.rows, abs(self.rows.data)))

    def __add__(self, other: Self) -> Self:
        return replace(self, rows=self.rows + other.rows)

    def __mul__(self, factor: complex) -> Self:
        return replace(self, rows=self.rows * factor)


HostMatrix: TypeAlias = sp.csr_array | SplitMatrix


def local_rows(A: HostMatrix) -> sp.csr_array:
    """The matrix with the rows that this process holds."""
    return A.rows if isinstance(A, SplitMatrix) else A


def whole(A: HostMatrix) -> sp.csr_array:
    """The matrix with all its rows, in every process."""
    if not isinstance(A, SplitMatrix):
        return A
    processes = A.partition.processes
    owned = A.rows[A.partition.is_own]
    lengths = processes.joined([np.diff(owned.indptr)])
    columns = processes.joined([owned.indices])
    values = processes.joined([owned.data])
    by_process = sp.csr_array((values, columns, np.r_[0, np.cumsum(lengths)].astype(np.int32)), A.shape)
    return by_process[inverse_order(np.argsort(A.partition.ranks, kind="stable"))]


def are_equal(A: HostMatrix, B: HostMatrix) -> bool:
    differences = (local_rows(A) != local_rows(B)).nnz
    if isinstance(A, SplitMatrix):
        differences = A.partition.processes.largest([differences])
    return not differences
