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

from jaxprec.devices import Devices, default_platform
from jaxprec.errors import DivergenceError, InputError, SingularError
from jaxprec.linalg import cheapest, exact, krylov
from jaxprec.linalg.complete import LU, lu
from jaxprec.linalg.diagonal import Rescaled
from jaxprec.linalg.multigrid import Builder
from jaxprec.linalg.operators import OnHost
from jaxprec.linalg.partition import HostMatrix, SplitMatrix, splits
from jaxprec.linalg.preconditioner import Preconditioner, solve_on_host
from jaxprec.linalg.product import Sparse, sparse
from jaxprec.linalg.schwarz import Schwarz, SetUp

Solve = Callable[[np.ndarray], np.ndarray]
Tally = Callable[[int], None]
"""Is told the number of steps of each iteration that has converged."""

SCHWARZ_ITERATIONS = 400  # after which a Schwarz method is given up
SCHWARZ_PROBE_TOL = 1e-7  # at which a Schwarz method must recover a given solution


@dataclass
class Cycle:
    """An approximate inverse, such as a multigrid cycle, and the Krylov iteration that it preconditions.

    Attributes:
        forward: applies the approximate inverse to a vector (n,).
        backward: applies its transpose.
        allowed: the iterations for one solve, beyond which it is given up.
        taken: the most iterations that a solve has needed.
        trusted: the least tolerance that needs no `probe` first.
        on_device: the same inverse on an accelerator or on several devices, where the iteration then runs.
    """

    forward: Solve
    backward: Solve
    allowed: float = np.inf
    taken: float = 0.0
    trusted: float = 0.0
    on_device: Preconditioner | None = None
    _product: tuple[sp.csr_array, Sparse] | None = None  # the latest matrix, and its copy on the device

    @classmethod
    def of(cls, P: Preconditioner) -> Cycle:
        iterates_on_device = isinstance(P, Schwarz) or default_platform() != "cpu"
        return cls(
            forward=partial(solve_on_host, P),
            backward=lambda b: solve_on_host(P.T, b),
            on_device=P if iterates_on_device else None,
        )

    def solve(
        self, A: sp.csr_array, b: np.ndarray, transposed: bool, tol: float, tally: Tally | None = None
    ) -> np.ndarray:
        """A⁻¹b or A⁻ᵀb. Raises `DivergenceError` if the iteration is too slow, or fails its `probe`."""
        if tol < self.trusted:
            self.probe(A, tol, tally)
            self.trusted = tol
        return self._iterated(A, b, transposed, tol, tally)

    def probe(self, A: sp.csr_array, tol: float, tally: Tally | None = None) -> None:
        """Raise `DivergenceError` unless the iteration recovers a given solution."""
        expected = 1 + np.random.default_rng(0).uniform(size=A.shape[0])
        x = self._iterated(A, A @ expected, False, tol, tally)
        if not abs(x - expected).max() < 1e3 * tol:
            raise DivergenceError("The iteration overlooks some errors.")

    def _iterated(
        self, A: sp.csr_array, b: np.ndarray, transposed: bool, tol: float, tally: Tally | None
    ) -> np.ndarray:
        columns = b.size // len(b)
        inverse = self.backward if transposed else self.forward
        steps = 0

        def count(new_steps: int) -> None:
            nonlocal steps
            steps += new_steps
            if steps > self.allowed * columns:
                raise DivergenceError("The iteration is too slow.")

        def counted_inverse(residual: np.ndarray) -> np.ndarray:
            count(1)
            return inverse(residual)

        iteration = self._device_iteration(A, transposed, count)
        with np.errstate(all="ignore"):
            x = krylov.checked(A.T if transposed else A, counted_inverse, b, tol, iteration)
        self.taken = max(self.taken, steps / columns)
        if tally:
            tally(steps)
        return x

    def _device_iteration(
        self, A: sp.csr_array, transposed: bool, count: Callable[[int], None]
    ) -> krylov.Iteration | None:
        """The iteration whose vectors stay on the devices, or None if the host iterates."""
        if self.on_device is None:
            return None
        P = self.on_device.T if transposed else self.on_device
        if isinstance(P, Schwarz):
            return partial(P.iterated, count)
        if self._product is None or self._product[0] is not A:
            self._product = A, sparse(A)
        product = self._product[1]
        return partial(krylov.on_device, product.T if transposed else product, P, count)


@dataclass
class Inverse:
    """The inverse of one matrix. When a cycle fails, the next of the `alternatives` takes its place."""

    matrix: sp.csr_array
    method: Cycle | LU
    alternatives: Iterator[Cycle | LU]

    @property
    def size(self) -> int:
        """About how many numbers it stores."""
        return 5 * self.matrix.nnz if isinstance(self.method, Cycle) else self.method.nnz

    def solve(
        self, b: np.ndarray, transposed: bool = False, tol: float = 1e-11, tally: Tally | None = None
    ) -> np.ndarray:
        """A⁻¹b or A⁻ᵀb, for b of shape (n,) or (n, k). An iteration stops at the relative error `tol`."""
        while isinstance(self.method, Cycle):
            try:
                return self.method.solve(self.matrix, b, transposed, tol, tally)
            except DivergenceError:
                self.method = next(self.alternatives)
        return self.method.solve(b, transposed)

    def rough(self, b: np.ndarray, transposed: bool = False) -> np.ndarray:
        """About A⁻¹b or A⁻ᵀb: one cycle, or one substitution with no refinement."""
        if isinstance(self.method, Cycle):
            return (self.method.backward if transposed else self.method.forward)(b)
        return self.method.factors.solve(b, transposed)


@dataclass
class LinearSolver:
    """Inverts the successive matrices of one problem, and reuses a multigrid cycle while that still works.

    Attributes:
        points: (n, d) where each unknown sits.
        components: (n,) which component each unknown is a value of.
        avoids_jax: for use inside a callback, where JAX must not be called.
        slowdown: an earlier matrix's multigrid cycle serves until it takes this many times its iterations.
        contrast: the ratio within a component's diagonal, above which a cycle must first pass a probe.
        devices: among which each solve is split, if there are several.
        preconditioner: the latest one that was made, for a report.
    """

    points: np.ndarray
    components: np.ndarray
    avoids_jax: bool = False
    slowdown: float = 2.5
    contrast: float = 1e4
    devices: Devices = ()
    preconditioner: Preconditioner | None = None
    _has_passed_probe: bool = False  # whether a Schwarz method has shown a matrix to have no null vector
    _latest: tuple[Cycle, sp.csr_array] | None = None  # the latest multigrid cycle, and its matrix

    def inverse(self, A: sp.csr_array, cycle: Cycle | None = None) -> Inverse:
        """The inverse of A. A `cycle` that the caller has is tried first."""
        methods = (self._with_trust(method, A) for method in self._methods(A, cycle))
        return Inverse(A, next(methods), methods)

    def _methods(self, A: sp.csr_array, given: Cycle | None) -> Iterator[Cycle | LU]:
        """The ways to solve with A, cheapest first. Each is made only when the one before has failed."""
        if given:
            yield given
        is_split = splits(A.shape[0], self.devices)
        yield from self._schwarz_cycles(A) if is_split else self._multigrid_cycles(A)
        self._latest = self.preconditioner = None
        yield lu(A)

    def _with_trust(self, method: Cycle | LU, A: sp.csr_array) -> Cycle | LU:
        """The `method`, which if it is a cycle has been told whether to probe A before it solves."""
        if isinstance(method, Cycle):
            method.trusted = np.inf if self._needs_probe(A) else 0.0
        return method

    def _needs_probe(self, A: HostMatrix) -> bool:
        """Whether A has so high a contrast that an iteration may miss an error, and could be factored.

        A stiff body in a far softer one can drift, and leave no residual that rounding does not hide.
        """
        diagonal = abs(A.diagonal())
        is_free = (diagonal != 0) & (diagonal != 1)
        parts = (diagonal[is_free & (self.components == k)] for k in range(self.components.max() + 1))
        has_contrast = any(len(part) and part.max() > self.contrast * part.min() for part in parts)
        return has_contrast and (isinstance(A, SplitMatrix) or not cheapest.cannot_factor(A))

    def _multigrid_cycles(self, A: sp.csr_array) -> Iterator[Cycle]:
        """The cycle of an earlier matrix that is like A, and then A's own if that is cheaper than factors."""
        if self._latest and _are_alike(self._latest[1], A):
            yield self._rescaled(*self._latest, A)
        self._latest = None
        cycle = self._new_multigrid_cycle(A)
        if cycle:
            self._latest = cycle, A
            yield cycle

    def _schwarz_cycles(self, A: HostMatrix) -> Iterator[Cycle]:
        """Each Schwarz method that can be set up for A.

        A null vector of A may show in no subdomain, so the first matrix is probed.
        """
        for set_up in SetUp.candidates(A, self.points, self.components, self.devices):
            try:
                P = set_up.built()
                cycle = replace(Cycle.of(P), allowed=SCHWARZ_ITERATIONS)
                if not self._has_passed_probe:
                    cycle.probe(A, SCHWARZ_PROBE_TOL)
            except (InputError, SingularError, DivergenceError):
                continue
            self.preconditioner = P
            self._has_passed_probe = True
            yield cycle

    def _new_multigrid_cycle(self, A: sp.csr_array) -> Cycle | None:
        if not self.avoids_jax:
            P = self.preconditioner = cheapest.multigrid_if_cheaper(A, self.points, self.components)
            return None if P is None else Cycle.of(P)
        if cheapest.factors_are_costly(A, self.points):
            with suppress(*cheapest.MULTIGRID_FAILURES):
                cycle: Any = Builder(OnHost()).whole(exact.factorable(A), self.points, self.components)
                return Cycle(cycle.forward.apply, cycle.backward.apply)
        return None

    def _rescaled(self, cycle: Cycle, old: sp.csr_array, new: sp.csr_array) -> Cycle:
        """An `old` matrix's cycle, scaled to the diagonal of a `new` one."""
        with np.errstate(all="ignore"):
            scale = np.sqrt(abs(old.diagonal() / new.diagonal()))
        scale[~np.isfinite(scale)] = 1
        return replace(
            cycle,
            forward=lambda b: scale * cycle.forward(scale * b),
            backward=lambda b: scale * cycle.backward(scale * b),
            on_device=cycle.on_device and Rescaled(cycle.on_device, jnp.asarray(scale)),
            allowed=self.slowdown * max(cycle.taken, 10),
        )


def _are_alike(A: sp.csr_array, B: sp.csr_array) -> bool:
    """Whether no strong coupling has all but vanished or appeared. An iteration could overlook that."""
    if not np.array_equal(A.indptr, B.indptr):
        return False
    old, new = _coupling_strengths(A), _coupling_strengths(B)
    larger = np.maximum(old, new)
    return not ((larger > 0.02) & (np.minimum(old, new) < 1e-4 * larger)).any()


def _coupling_strengths(A: sp.csr_array) -> np.ndarray:
    """The size of each stored entry, relative to its row's diagonal."""
    return abs(A.data) / (abs(A.diagonal()) + 1e-300).repeat(np.diff(A.indptr))
