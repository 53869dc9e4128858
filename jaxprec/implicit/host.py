"""What compiled code asks of the host: to solve with a Jacobian, and to raise an error."""

from __future__ import annotations

import atexit
import math
import os
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from multiprocessing.pool import ThreadPool

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax.experimental.buffer_callback import buffer_callback

from jaxprec.errors import InputError, JaxprecError
from jaxprec.linalg.solver import Inverse, LinearSolver
from jaxprec.system import System
from jaxprec.typing import Numbers, PyTree

KEPT = 2**25  # stored numbers, beyond which only the latest matrix keeps its factors


class Host:
    """Factors each matrix that it is sent, unless it has just seen the very same one.

    So an earlier call changes an answer only by rounding, and an adjoint solve finds the last factors.
    Nothing here calls JAX from inside a callback, which could wait for ever. SciPy frees SuperLU's memory
    only in the thread that took it, so one lasting thread makes all the factors, and drops them.
    """

    def __init__(self, system: System, throw: bool = True) -> None:
        assert system.discretisation is not None
        self.dofs, self.throw = system.dofs, throw
        self._rows, self._columns = np.asarray(system.discretisation.constraints.indices).T.copy()
        self._starts = np.searchsorted(self._rows, np.arange(system.size + 1)).astype(np.int32)
        self._solvers = [LinearSolver(system.points, system.components, avoids_jax=True)]
        self._kept: list[tuple[np.ndarray, Inverse]] = []  # the latest first
        self._room = 1
        weakref.finalize(self, _drop, [self._solvers, self._kept]).atexit = False
        self._failure: JaxprecError | None = None

    def solve(self, entries: jax.Array, b: jax.Array, transposed: bool = False) -> jax.Array:
        """A⁻¹b, (N,), for the matrix that stores these `entries`. A batch of b shares one factorisation."""
        answer = jax.eval_shape(_bits, b)
        solve = partial(self._solve, b.dtype, transposed)
        bits = _called(solve, answer, "expand_dims", _bits(entries), _bits(b))
        return jax.lax.bitcast_convert_type(bits if b.dtype == np.float64 else bits[:, 0], b.dtype)

    def require(
        self, holds: Numbers, x: jax.Array, error: Callable[..., JaxprecError], *details: Numbers
    ) -> jax.Array:
        """`x` if the condition `holds`. Otherwise `error(*details)`, or without `throw` NaN."""

        def check(holds: np.ndarray, *details: np.ndarray) -> np.ndarray:
            if not (holds := np.asarray(holds)).all():
                self._fail(error(*(np.asarray(own)[~holds][0] for own in details)))
            return holds

        if self.throw:
            given = jax.lax.stop_gradient((holds, *map(jnp.asarray, details)))
            holds = _called(check, jax.ShapeDtypeStruct((), bool), "broadcast_all", *given)
        return x * jnp.where(holds, 1, np.nan).astype(x.dtype)

    @contextmanager
    def raising(self) -> Iterator[None]:
        """Outside `jit`, raise our own error in place of the runtime's account of it."""
        self._failure = None
        try:
            yield
        except (jax.errors.JaxRuntimeError, ValueError):
            if self._failure is None:
                raise
            raise self._failure from None

    def _solve(self, dtype: np.dtype, transposed: bool, *bits: np.ndarray) -> np.ndarray:
        """Each `vmap` has given both arrays a leading axis, of length 1 in one that it does not map."""
        entries, b = (np.asarray(own).view(dtype)[..., 0] for own in bits)
        members = entries.shape[:-1]
        b = np.broadcast_to(b, np.broadcast_shapes((*members, 1), b.shape))
        x = np.full(b.shape, np.nan, dtype)
        with np.errstate(all="ignore"):
            self._room = max(self._room, math.prod(members))
            for member in np.ndindex(members):
                rows = tuple(k if n > 1 else slice(None) for k, n in zip(member, members, strict=True))
                try:
                    inverse, columns = self._inverse(entries[member]), b[rows].reshape(-1, b.shape[-1]).T
                    x[rows] = inverse.solve(columns.astype(float), transposed).T.reshape(b[rows].shape)
                except JaxprecError as error:
                    self._fail(error)
        return x[..., None].view(np.uint32)

    def _inverse(self, entries: np.ndarray) -> Inverse:
        for kept, inverse in self._kept:
            if kept.dtype == entries.dtype and np.array_equal(kept, entries):
                return inverse
        if len(bad := np.flatnonzero(~np.isfinite(entries))):
            where = self.dofs.describe(self._rows[bad[0]])
            raise InputError(
                f"A coefficient is NaN or infinite at these args, first in the equation of {where}."
            )
        sizes = np.cumsum([inverse.size for _, inverse in self._kept])
        del self._kept[min(self._room - 1, int(np.searchsorted(sizes, KEPT))) :]  # first, to lower the peak
        A = sp.csr_array((entries.astype(float), self._columns, self._starts), (len(self.dofs),) * 2)
        self._kept.insert(0, (entries.copy(), self._solvers[0].inverse(A)))
        return self._kept[0][1]

    def _fail(self, error: JaxprecError) -> None:
        if self.throw:
            self._failure = error
            raise error


def _called(
    function: Callable[..., np.ndarray], result: PyTree, vmap_method: str, *operands: PyTree
) -> jax.Array:
    """`function` of the operands, in the lasting thread.

    On a CPU it reads XLA's own buffers, and an error comes back as that of any foreign function.
    `pure_callback` would copy them with the threads that are running it, and can then wait for ever.
    """

    def on_host(*arrays: PyTree) -> np.ndarray:
        return _worker(os.getpid()).apply(function, [np.asarray(array).copy() for array in arrays])

    def in_place(context: object, out: PyTree, *buffers: PyTree) -> None:
        np.asarray(out)[...] = on_host(*buffers)

    if jax.default_backend() == "cpu":
        return buffer_callback(in_place, result, vmap_method=vmap_method)(*operands)
    return jax.pure_callback(on_host, result, *operands, vmap_method=vmap_method)


@cache
def _worker(process: int) -> ThreadPool:
    """A fork has lost its parent's."""
    pool = ThreadPool(1)
    atexit.register(pool.close)
    return pool


def _drop(holders: list[list]) -> None:
    with suppress(ValueError):  # the interpreter is closing
        _worker(os.getpid()).map_async(list.clear, holders)


def _bits(x: jax.Array) -> jax.Array:
    """A callback may run in a thread that `jax.enable_x64` does not reach, where float64 would be rounded."""
    return jax.lax.bitcast_convert_type(x, np.uint32).reshape(len(x), -1)
