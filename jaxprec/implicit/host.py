"""What compiled code asks of the host: to solve with a Jacobian, and to raise an error."""

from __future__ import annotations

import math
import re
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from jaxprec import errors, native
from jaxprec.errors import InputError, JaxprecError
from jaxprec.implicit import callback
from jaxprec.implicit.checks import required
from jaxprec.linalg import cheapest
from jaxprec.linalg.multifrontal import NO_STARTS, Exact
from jaxprec.linalg.solver import Inverse, LinearSolver
from jaxprec.linalg.transforms import applied
from jaxprec.system import System
from jaxprec.typing import Numbers

CACHE_SIZE = 2**25  # the stored numbers beyond which only the latest matrix keeps its inverse


class Host:
    """The linear solves and the run-time checks of one system's compiled code.

    A solve is the native call of `spsolve`, or where factors would be costly, multigrid in a callback. Both
    cache their latest matrices. So an earlier call changes an answer only by rounding, and an adjoint solve
    finds the last factors.
    """

    def __init__(self, system: System, throw: bool = True) -> None:
        assert system.discretisation is not None
        self.dofs = system.dofs
        self.throw = throw
        self._rows, self._columns = np.asarray(system.discretisation.constraints.indices).T.copy()
        self._starts = np.searchsorted(self._rows, np.arange(system.size + 1)).astype(np.int32)
        # The solver and the cache are lists, so that the worker thread can empty them when this object dies.
        self._solvers = [LinearSolver(system.points, system.components, avoids_jax=True)]
        self._cache: list[tuple[np.ndarray, Inverse]] = []  # entries and their inverse, the latest first
        self._capacity = 1  # of the cache: the largest batch of matrices so far
        finalizer = weakref.finalize(self, callback.release, [self._solvers, self._cache])
        finalizer.atexit = False

    def solve(
        self, indices: jax.Array, entries: jax.Array, b: jax.Array, transposed: bool = False
    ) -> jax.Array:
        """A⁻¹b, (N,), for the matrix that stores these `entries`. A batch of b shares one factorisation."""
        if self._is_native:
            inverse = Exact(jnp.asarray(NO_STARTS), indices, entries, len(b), transposed, self.throw)
            return applied(inverse, b[:, None])[:, 0]
        result_type = jax.eval_shape(_bits, b)
        solve = partial(self._solve_on_host, b.dtype, transposed)
        bits = callback.call_on_host(solve, result_type, "expand_dims", _bits(entries), _bits(b))
        return jax.lax.bitcast_convert_type(bits if b.dtype == np.float64 else bits[:, 0], b.dtype)

    def require(
        self, holds: Numbers, x: jax.Array, error: Callable[..., JaxprecError], *details: Numbers
    ) -> jax.Array:
        """`x`, if the condition `holds`. If not, raise `error(*details)`, or without `throw` give NaN."""
        if self.throw:
            holds = required(holds, error, *details)
        return x * jnp.where(holds, 1, np.nan).astype(x.dtype)

    @contextmanager
    def raising(self) -> Iterator[None]:
        """`errors.recovered`, which also names the unknown in whose row a coefficient is not finite."""
        try:
            with errors.recovered():
                yield
        except InputError as error:
            row = re.search(r"NaN or inf in row (\d+)", str(error))
            if row is None:
                raise
            raise self._not_finite(int(row[1])) from None

    @cached_property
    def _is_native(self) -> bool:
        pattern = self._matrix(np.ones(len(self._columns)))
        points = self.dofs.points
        return native.has_routines() and not cheapest.factors_are_costly(pattern, points, is_repeated=True)

    def _matrix(self, entries: np.ndarray) -> sp.csr_array:
        return sp.csr_array((entries, self._columns, self._starts), (len(self.dofs),) * 2)

    def _not_finite(self, row: int) -> InputError:
        where = self.dofs.describe(row)
        return InputError(
            f"A coefficient is NaN or infinite at these args, first in the equation of {where}."
        )

    def _solve_on_host(self, dtype: np.dtype, transposed: bool, *bits: np.ndarray) -> np.ndarray:
        """The callback of `solve`, from the `_bits` of the entries and of b to those of the solution.

        Each `vmap` has given both arrays a leading axis, which has length 1 in an array that it does not map.
        """
        entries, b = (np.asarray(array).view(dtype)[..., 0] for array in bits)
        batch_shape = entries.shape[:-1]
        b = np.broadcast_to(b, np.broadcast_shapes((*batch_shape, 1), b.shape))
        x = np.full(b.shape, np.nan, dtype)
        with np.errstate(all="ignore"):
            self._capacity = max(self._capacity, math.prod(batch_shape))
            for member in np.ndindex(batch_shape):
                # All the right-hand sides that share this member's matrix are solved for together.
                rows = tuple(k if n > 1 else slice(None) for k, n in zip(member, batch_shape, strict=True))
                columns = b[rows].reshape(-1, b.shape[-1]).T.astype(float)
                try:
                    solutions = self._inverse(entries[member]).solve(columns, transposed)
                    x[rows] = solutions.T.reshape(b[rows].shape)
                except JaxprecError:
                    if self.throw:
                        raise
        return x[..., None].view(np.uint32)

    def _inverse(self, entries: np.ndarray) -> Inverse:
        """The inverse of the matrix that stores these `entries`, from the cache if it is there."""
        for cached, inverse in self._cache:
            if cached.dtype == entries.dtype and np.array_equal(cached, entries):
                return inverse
        if not np.isfinite(entries).all():
            raise self._not_finite(self._rows[np.argmin(np.isfinite(entries))])
        sizes = np.cumsum([inverse.size for _, inverse in self._cache])
        retained = min(self._capacity - 1, int(np.searchsorted(sizes, CACHE_SIZE)))
        del self._cache[retained:]  # before factoring, to lower the peak of memory
        A = self._matrix(entries.astype(float))
        self._cache.insert(0, (entries.copy(), self._solvers[0].inverse(A)))
        return self._cache[0][1]


def _bits(x: jax.Array) -> jax.Array:
    """A vector's bits as uint32, (N, 1) or (N, 2), which pass through a callback unchanged.

    A callback may run in a thread that `jax.enable_x64` does not reach, where float64 would be rounded.
    """
    return jax.lax.bitcast_convert_type(x, np.uint32).reshape(len(x), -1)
