"""Chooses a backend and lays the triangles out for it."""

import dataclasses
import functools
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from jaxprec import native
from jaxprec.errors import BackendError, InputError
from jaxprec.linalg.arrays import capacity, on_device, padded

NAMES = ("auto", "cpu", "xla")


def choose(name: str) -> str:
    if name not in NAMES:
        raise InputError(f"backend must be one of {', '.join(NAMES)}, not {name!r}")
    if name == "cpu":
        native.library(name)
    return _automatic() if name == "auto" else name


@functools.cache
def _automatic() -> str:
    try:
        native.library("cpu")
    except BackendError as error:
        warnings.warn(f"{error}; using the XLA backend", stacklevel=2)
        return "xla"
    return "cpu" if jax.default_backend() == "cpu" else "xla"


def compressed(A: sp.csr_array, dtype: np.dtype) -> tuple[jax.Array, ...]:
    size = capacity(A.nnz)
    arrays = (
        A.indptr.astype(np.int32),
        padded(A.indices.astype(np.int32), size),
        padded(A.data, size).astype(dtype),
    )
    return tuple(map(on_device, arrays))


def run_rows(backend: str, rows: tuple[jax.Array, ...], x: jax.Array, mode: int) -> jax.Array:
    start, column, value = rows
    value = jnp.asarray(value, x.dtype)
    if backend == "cpu":
        call = jax.ffi.ffi_call("jaxprec_rows", jax.ShapeDtypeStruct(x.shape, x.dtype))
        return call(start, column, value, x, mode=np.int64(mode))
    if mode == 0:
        row = jnp.searchsorted(start, jnp.arange(len(column)), side="right") - 1
        return jax.ops.segment_sum(value[:, None] * x[column], row, len(x))

    def update(step: jax.Array, x: jax.Array) -> jax.Array:
        i = step if mode > 0 else len(x) - 1 - step
        return x.at[i].set(
            jax.lax.fori_loop(
                start[i], start[i + 1], lambda e, s: s + value[e] * x[column[e]], jnp.zeros_like(x[0])
            )
        )

    return jax.lax.fori_loop(0, len(x), update, x)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Sweeps:
    triangles: tuple[tuple[jax.Array, ...], ...]
    gather: jax.Array
    scatter: jax.Array
    directions: tuple[int, ...] = dataclasses.field(metadata={"static": True})
    backend: str = dataclasses.field(metadata={"static": True})

    @property
    def n(self) -> int:
        return len(self.gather)

    def solve(self, b: jax.Array) -> jax.Array:
        x = b[self.gather]
        for rows, direction in zip(self.triangles, self.directions, strict=True):
            x = run_rows(self.backend, rows, x, direction)
        return x[self.scatter]


def prepare(
    backend: str, triangles: list[Any], rows: np.ndarray, columns: np.ndarray, dtype: np.dtype
) -> tuple[Sweeps, Sweeps]:
    def sweeps(triangles: list[Any], rows: np.ndarray, columns: np.ndarray) -> Sweeps:
        parts, directions = [], []
        for position, T in enumerate(triangles):
            inverse = sp.diags_array(1 / T.diagonal())
            parts.append(
                compressed(sp.csr_array(inverse - inverse @ (T - sp.diags_array(T.diagonal()))), dtype)
            )
            directions.append(-1 if position or sp.triu(T, 1).nnz else 1)
        order = [on_device(p.astype(np.int32)) for p in (rows, np.argsort(columns))]
        return Sweeps(tuple(parts), order[0], order[1], tuple(directions), backend)

    return sweeps(triangles, rows, columns), sweeps([T.T.tocsr() for T in triangles[::-1]], columns, rows)
