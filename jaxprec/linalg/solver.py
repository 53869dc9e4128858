"""The one policy for exact linear solves: iterate where a cheap preconditioner is at hand, or else factor."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from jaxprec.errors import DivergenceError, InputError, SingularError
from jaxprec.linalg import backends, cheapest, exact, krylov
from jaxprec.linalg.arrays import precision
from jaxprec.linalg.coarse import Hats
from jaxprec.linalg.complete import LU, lu
from jaxprec.linalg.diagonal import Rescaled
from jaxprec.linalg.multigrid import Builder
from jaxprec.linalg.operators import Deferring, OnHost
from jaxprec.linalg.partition import HostMatrix, SplitMatrix, splits
from jaxprec.linalg.preconditioner import Preconditioner, solve_on_host
from jaxprec.linalg.product import Sparse, sparse
from jaxprec.linalg.schwarz import Schwarz, SetUp, partition_of, suits_multigrid
from jaxprec.mapping import Devices, default_platform

Solve = Callable[[np.ndarray], np.ndarray]

SPLIT_ITERATIONS = 400  # after which a Schwarz method is given up
PROBE = 1e-7  # the tolerance at which it must recover a given solution


@dataclass
class Cycle:
    """A rough inverse, to iterate with.

    Attributes:
        forward: applies it to (n,), and
        backward: its transpose.
        allowed: the iterations for one solve, beyond which it is given up.
        taken: the most that a solve has needed, and
        total: those of all.
        trusted: the least tolerance at which it is known to be blind to no error.
        resident: the same on an accelerator or on several devices, where the iteration then runs.
    """

    forward: Solve
    backward: Solve
    allowed: float = np.inf
    taken: float = 0.0
    trusted: float = 0.0
    resident: Preconditioner | None = None
    total: int = 0
    _product: tuple[sp.csr_array, Sparse] | None = None  # the latest matrix, on the device

    @classmethod
    def of(cls, P: Preconditioner) -> Cycle:
        resident = None if default_platform() == "cpu" and not isinstance(P, Schwarz) else P
        return cls(partial(solve_on_host, P), lambda b: solve_on_host(P.T, b), resident=resident)

    def solve(self, A: sp.csr_array, b: np.ndarray, transposed: bool, tol: float) -> np.ndarray:
        """It raises `DivergenceError` if it is too slow, or fails to recover a given solution."""
        if tol < self.trusted:
            self.probe(A, tol)
            self.trusted = tol
        return self._iterated(A, b, transposed, tol)

    def probe(self, A: sp.csr_array, tol: float) -> None:
        """Raise `DivergenceError` unless it recovers a given solution."""
        given = 1 + np.random.default_rng(0).uniform(size=A.shape[0])
        if not abs(self._iterated(A, A @ given, False, tol) - given).max() < 1e3 * tol:
            raise DivergenceError("The iteration overlooks some errors.")

    def _iterated(self, A: sp.csr_array, b: np.ndarray, transposed: bool, tol: float) -> np.ndarray:
        columns = b.size // len(b)
        count = 0

        def spend(steps: int) -> None:
            nonlocal count
            count += steps
            if count > self.allowed * columns:
                raise DivergenceError("The iteration is too slow.")

        def counted(residual: np.ndarray) -> np.ndarray:
            spend(1)
            return (self.backward if transposed else self.forward)(residual)

        iterate = None
        if isinstance(self.resident, Schwarz):
            iterate = partial((self.resident.T if transposed else self.resident).iterated, spend)
        elif self.resident:
            if not (self._product and self._product[0] is A):
                self._product = A, sparse(A)
            S, P = self._product[1], self.resident
            iterate = partial(krylov.on_device, S.T if transposed else S, P.T if transposed else P, spend)
        with np.errstate(all="ignore"):
            x = krylov.checked(A.T if transposed else A, counted, b, tol, iterate)
        self.taken = max(self.taken, count / columns)
        self.total += count
        return x


@dataclass
class Inverse:
    """The inverse of one matrix. When a cycle fails, the next of the `alternatives` takes its place."""

    matrix: sp.csr_array
    method: Cycle | LU
    alternatives: Iterator[Cycle | LU]
    iterations: int = 0  # of all its solves

    @property
    def size(self) -> int:
        """About how many numbers it stores."""
        return 5 * self.matrix.nnz if isinstance(self.method, Cycle) else self.method.nnz

    def solve(self, b: np.ndarray, transposed: bool = False, tol: float = 1e-11) -> np.ndarray:
        """For b of shape (n,) or (n, k). An iteration stops at the relative error `tol`."""
        while isinstance(self.method, Cycle):
            cycle, before = self.method, self.method.total
            try:
                return cycle.solve(self.matrix, b, transposed, tol)
            except DivergenceError:
                self.method = next(self.alternatives)
            finally:
                self.iterations += cycle.total - before
        return self.method.solve(b, transposed)

    def rough(self, b: np.ndarray, transposed: bool = False) -> np.ndarray:
        """One cycle, or one substitution."""
        if isinstance(self.method, Cycle):
            return (self.method.backward if transposed else self.method.forward)(b)
        return self.method.factors.solve(b, transposed)


@dataclass
class LinearSolver:
    """Inverts the successive matrices of one problem, each with what is left of the last.

    Attributes:
        points: (n, d) where each unknown sits, and
        components: (n,) what it is a value of.
        avoids_jax: for use inside a callback, where JAX must not be called.
        slowdown: an earlier matrix's multigrid cycle serves until it takes this many times its iterations.
        contrast: on a component's diagonal, above which a cycle must first recover a given solution.
        devices: among which it splits each solve, if there are several.
        preconditioner: the latest that it has made, for a report.
    """

    points: np.ndarray
    components: np.ndarray
    avoids_jax: bool = False
    slowdown: float = 2.5
    contrast: float = 1e4
    devices: Devices = ()
    preconditioner: Preconditioner | None = None
    _is_regular: bool = False
    _latest: tuple[Cycle, sp.csr_array] | None = None

    def inverse(self, A: sp.csr_array, cycle: Cycle | None = None) -> Inverse:
        """A `cycle` that the caller has is tried first."""
        methods = (self._doubted(method, A) for method in self._methods(A, cycle))
        return Inverse(A, next(methods), methods)

    def _doubted(self, method: Cycle | LU, A: sp.csr_array) -> Cycle | LU:
        """A stiff body in a far softer one can drift, and leave no residual that rounding does not hide."""
        if isinstance(method, Cycle):
            diagonal = abs(A.diagonal())
            is_free = (diagonal != 0) & (diagonal != 1)
            parts = (diagonal[is_free & (self.components == k)] for k in range(self.components.max() + 1))
            has_contrast = any(len(part) and part.max() > self.contrast * part.min() for part in parts)
            can_factor = isinstance(A, SplitMatrix) or not (has_contrast and cheapest.cannot_factor(A))
            method.trusted = np.inf if has_contrast and can_factor else 0.0
        return method

    def _methods(self, A: sp.csr_array, given: Cycle | None) -> Iterator[Cycle | LU]:
        if given:
            yield given
        yield from self._split_cycles(A) if splits(A.shape[0], self.devices) else self._cycles(A)
        self._latest = self.preconditioner = None
        yield lu(A)

    def _cycles(self, A: sp.csr_array) -> Iterator[Cycle]:
        if self._latest and _are_alike(self._latest[1], A):
            yield self._borrowed(*self._latest, A)
        self._latest = None
        cycle = self._cycle(A)
        if cycle:
            self._latest = cycle, A
            yield cycle

    def _split_cycles(self, A: HostMatrix) -> Iterator[Cycle]:
        """The Schwarz method with multigrid in its subdomains, if that suits, and then with factors.

        No subdomain may see a null vector, so the first matrix is probed.
        """
        partition, hats = partition_of(A, self.points, self.devices), Hats.over(self.points, self.components)
        planner = Deferring(backends.name_of("auto"), precision())
        for is_multigrid in [True, False] if suits_multigrid(A, self.devices) else [False]:
            try:
                P = SetUp(A, partition, hats, is_multigrid, planner).built()
                cycle = replace(Cycle.of(P), allowed=SPLIT_ITERATIONS)
                if not self._is_regular:
                    cycle.probe(A, PROBE)
            except (InputError, SingularError, DivergenceError):
                continue
            self.preconditioner, self._is_regular = P, True
            yield cycle

    def _cycle(self, A: sp.csr_array) -> Cycle | None:
        if not self.avoids_jax:
            P = self.preconditioner = cheapest.multigrid_if_cheaper(A, self.points, self.components)
            return None if P is None else Cycle.of(P)
        if cheapest.factors_are_costly(A, self.points.shape[1]):
            with suppress(*cheapest.UNSUITED):
                cycle: Any = Builder(OnHost()).whole(exact.factorable(A), self.points, self.components)
                return Cycle(cycle.forward.apply, cycle.backward.apply)
        return None

    def _borrowed(self, cycle: Cycle, old: sp.csr_array, new: sp.csr_array) -> Cycle:
        """An `old` matrix's cycle, scaled to the diagonal of a `new` one."""
        with np.errstate(all="ignore"):
            scale = np.sqrt(abs(old.diagonal() / new.diagonal()))
        scale[~np.isfinite(scale)] = 1
        return replace(
            cycle,
            forward=lambda b: scale * cycle.forward(scale * b),
            backward=lambda b: scale * cycle.backward(scale * b),
            resident=cycle.resident and Rescaled(cycle.resident, jnp.asarray(scale)),
            allowed=self.slowdown * max(cycle.taken, 10),
        )


def _are_alike(A: sp.csr_array, B: sp.csr_array) -> bool:
    """Whether no strong coupling has all but vanished or appeared. An iteration could overlook that."""
    if not np.array_equal(A.indptr, B.indptr):
        return False
    old, new = (abs(M.data) / (abs(M.diagonal()) + 1e-300).repeat(np.diff(M.indptr)) for M in (A, B))
    larger = np.maximum(old, new)
    return not ((larger > 0.02) & (np.minimum(old, new) < 1e-4 * larger)).any()
