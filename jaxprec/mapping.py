"""`vmap` over many rows: in chunks, which bound the memory, and spread over devices."""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial, reduce
from itertools import chain, cycle
from operator import add, itemgetter, mul
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from jaxprec.errors import InputError
from jaxprec.tracing import calls_lapack
from jaxprec.typing import Numbers

T = TypeVar("T")
Devices = tuple[jax.Device, ...]  # type: ignore[name-defined]
Function = Callable[[jax.Array], jax.Array]

CHUNK = 2**13  # rows at once on a CPU, whose cache holds about that many
UNCUT_CHUNKS = 4  # rows that fill no more chunks than this are mapped at once, as cutting would not pay

# On a CPU, jaxlib splits a large batch of factorisations among its threads and blocks until they are done.
# Two such calls side by side on two cores wait for each other for ever. This many small ones are not split.
LAPACK_BATCH = 64


def default_platform() -> str:
    """Where JAX puts new arrays: "cpu", "gpu" or "tpu"."""
    default = jax.config.jax_default_device  # type: ignore[attr-defined]
    return getattr(default, "platform", default) or jax.default_backend()


def checked_devices(devices: object) -> Devices:
    """A user's `devices=` as a tuple. The devices must belong to this process alone, or span all of them."""
    if not (
        isinstance(devices, Sequence)
        and all(isinstance(d, jax.Device) for d in devices)
        and len(set(devices)) == len(devices)
    ):
        raise InputError(
            f"devices must be a list of distinct JAX devices, such as jax.devices(), not {devices!r}."
        )
    ranks = {d.process_index for d in devices}
    if not (ranks <= {jax.process_index()} or len(ranks) == jax.process_count()):
        raise InputError("devices must be of this process alone, or of all the processes.")
    return tuple(devices)


def cpu_scope() -> AbstractContextManager[object]:
    """A scope in which the CPU is JAX's default device, unless JAX_PLATFORMS leaves it out.

    It is for work that goes back and forth to NumPy, which an accelerator's compiler and copies only slow.
    """
    if default_platform() != "cpu":
        with suppress(RuntimeError):
            return jax.default_device(jax.local_devices(backend="cpu")[0])
    return nullcontext()


def over_points(function: Function, points: Numbers, devices: Devices = ()) -> jax.Array:
    """`vmap(function)(points)`. Its gradient evaluates each chunk again, and so keeps one in memory."""
    size = CHUNK * (1 if default_platform() == "cpu" else 64)

    def chunked(x: jax.Array) -> jax.Array:
        if len(x) <= UNCUT_CHUNKS * size:
            return jax.vmap(function)(x)
        count = math.ceil(len(x) / size)
        chunks = _padded(x, count).reshape(count, -1, *x.shape[1:])
        values = jax.lax.map(jax.checkpoint(jax.vmap(function)), chunks)
        return values.reshape(-1, *values.shape[2:])[: len(x)]

    return sharded(chunked, points, devices)


def pointwise(function: Callable[..., T], *rows: Any) -> T:
    """`vmap(function)(*rows)` for a user's function, which may call LAPACK."""
    if default_platform() == "cpu" and calls_lapack(function, *jax.tree.map(_row_type, rows)):
        return jax.lax.map(lambda row: function(*row), rows, batch_size=LAPACK_BATCH)
    return jax.vmap(function)(*rows)


def parallel_map(function: Callable[..., T], jobs: Sequence[Callable[[], Any]], devices: Devices) -> list[T]:
    """Call a compiled `function` for all the jobs in parallel, and return the results as NumPy arrays.

    A job runs on the host, and returns the arguments of one call.

    An accelerator takes its share of the jobs as one batch, under `vmap`. A CPU takes them one by one on
    each core, where they stay in its cache, and cannot block each other in LAPACK.
    """
    local_devices = [device for device in devices if device.process_index == jax.process_index()]
    local_devices = local_devices or jax.local_devices(backend=default_platform())[:1]
    if not jobs:
        return []
    is_cpu = local_devices[0].platform == "cpu"
    workers = max(len(local_devices), cores()) if is_cpu else len(local_devices)
    batch_count = len(jobs) if is_cpu else min(len(jobs), workers)
    batches = np.array_split(np.arange(len(jobs)), batch_count)
    # A new thread does not inherit the caller's settings.
    x64 = jax.config.values["jax_enable_x64"]
    precision = jax.config.values["jax_default_matmul_precision"]

    def run(batch: np.ndarray, device: jax.Device) -> list[T]:  # type: ignore[name-defined]
        with jax.enable_x64(x64), jax.default_matmul_precision(precision), jax.default_device(device):
            arguments = [jobs[k]() for k in batch]
            return [jax.device_get(function(*arguments[0]))] if is_cpu else batched(function, arguments)

    with ThreadPoolExecutor(workers) as pool:
        return list(chain.from_iterable(pool.map(run, batches, cycle(local_devices))))


def cores() -> int:
    """The number of CPU cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def batched(function: Callable[..., T], arguments: Sequence[Any]) -> list[T]:
    """`function` of each of the `arguments`, under `vmap`. Padding to a power of 4 spares compilations."""
    size = 4 ** math.ceil(math.log(len(arguments), 4))
    padded = [*arguments, *arguments[:1] * (size - len(arguments))]
    stacked = jax.tree.map(lambda *parts: np.stack(parts), *padded)
    results = jax.device_get(jax.vmap(function)(*stacked))
    return [jax.tree.map(itemgetter(k), results) for k in range(len(arguments))]


@partial(jax.jit, inline=True)  # so that it is traced once for each shape
def with_cofactors(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The determinant and its gradient, by Laplace's expansion: batched LAPACK calls are far slower."""
    size = matrix.shape[-1]
    entries = [[matrix[..., i, j] for j in range(size)] for i in range(size)]

    def minor(rows: list[int], columns: list[int]) -> Any:
        if len(rows) < 2:
            return entries[rows[0]][columns[0]] if rows else jnp.ones_like(entries[0][0])
        return reduce(add, (entries[rows[0]][j] * cofactor(rows, columns, rows[0], j) for j in columns))

    def cofactor(rows: list[int], columns: list[int], i: int, j: int) -> Any:
        rest = minor([k for k in rows if k != i], [k for k in columns if k != j])
        return -rest if (rows.index(i) + columns.index(j)) % 2 else rest

    every = list(range(size))
    cofactors = [[cofactor(every, every, i, j) for j in every] for i in every]
    determinant = reduce(add, map(mul, entries[0], cofactors[0]))
    return determinant, jnp.stack([jnp.stack(row, -1) for row in cofactors], -2)


def _row_type(rows: jax.Array) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(rows.shape[1:], jnp.result_type(rows))


def sharded(function: Callable[[jax.Array], T], rows: Numbers, devices: Devices) -> T:
    """`function(rows)`, which treats each row alone. Each device takes a share, and all get the result."""
    if not devices:
        return function(jnp.asarray(rows))

    def local(rows: jax.Array) -> T:
        return jax.lax.all_gather(function(rows), "rows", tiled=True)

    mesh = Mesh(np.array(devices), ("rows",))
    split = PartitionSpec("rows")
    mapped = jax.shard_map(local, mesh=mesh, in_specs=split, out_specs=PartitionSpec(), check_vma=False)
    return jax.tree.map(lambda padded: padded[: len(rows)], mapped(_padded(rows, len(devices))))


def _padded(rows: Numbers, multiple: int) -> jax.Array:
    """The rows, with the last one repeated until `multiple` divides their number."""
    return jnp.pad(rows, [(0, -len(rows) % multiple)] + [(0, 0)] * (rows.ndim - 1), mode="edge")
