"""`vmap` over many rows: in chunks, which bound the memory, and spread over devices."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, cycle
from operator import itemgetter
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_batching import custom_vmap
from jax.custom_derivatives import SymbolicZero
from jax.sharding import Mesh, PartitionSpec

from jaxprec.devices import Devices, cores, default_platform
from jaxprec.tracing import calls_lapack
from jaxprec.typing import Numbers

T = TypeVar("T")
Function = Callable[[jax.Array], jax.Array]

CHUNK = 2**13  # rows at once on a CPU, whose cache holds about that many
UNCUT_CHUNKS = 4  # rows that fill no more chunks than this are mapped at once, as cutting would not pay
SORTED = 2**16  # rows that are sorted into groups at once
TILE = 2**7  # the most rows of one group at once

# On a CPU, jaxlib splits a large batch of factorisations among its threads and blocks until they are done.
# Two such calls side by side on two cores wait for each other for ever. This many small ones are not split.
LAPACK_BATCH = 64


def over_points(function: Function, points: Numbers, devices: Devices = ()) -> jax.Array:
    """`vmap(function)(points)`. Its gradient evaluates each chunk again, and so keeps one in memory."""
    return sharded(partial(in_chunks, jax.vmap(function)), points, devices)


def in_chunks(function: Callable[..., jax.Array], *arrays: Numbers, size: int | None = None) -> jax.Array:
    """`function(*arrays)`, which treats each row alone, on `size` rows at once, or what a cache holds."""
    size = size or CHUNK * (1 if default_platform() == "cpu" else 64)
    rows = len(arrays[0])
    if rows <= UNCUT_CHUNKS * size:
        return function(*arrays)
    count = math.ceil(rows / size)
    chunks = [_padded(array, count).reshape(count, -1, *array.shape[1:]) for array in arrays]
    values = jax.lax.map(jax.checkpoint(lambda chunk: function(*chunk)), chunks)
    return values.reshape(-1, *values.shape[2:])[:rows]


def in_groups(
    function: Callable[..., Numbers], groups: jax.Array, count: int, *arrays: jax.Array
) -> jax.Array:
    """`vmap(function)(groups, *arrays)`, for rows that each belong to one of `count` groups.

    The rows are sorted into tiles of one group, so what `function` looks up by the group is not copied for
    each row. The last tile of a group is padded, which at most doubles the work.
    """
    return in_chunks(partial(_in_tiles, function, count), groups, *arrays, size=SORTED)


def _in_tiles(
    function: Callable[..., Numbers], count: int, groups: jax.Array, *arrays: jax.Array
) -> jax.Array:
    """`in_groups` for one chunk. Row by row if the groups are tiny, or the sort keys would overflow."""
    rows = len(groups)
    size = min(rows // count, TILE)
    if size < 2 or count * rows > np.iinfo(np.int32).max:
        return jax.lax.map(jax.checkpoint(lambda row: function(*row)), (groups, *arrays))
    index = jnp.arange(rows)
    sorted_groups, order = divmod(jnp.sort(groups * rows + index), rows)  # four times as fast as argsort
    padding = -jnp.bincount(groups, length=count) % size
    padding_before = jnp.cumsum(padding) - padding
    slots = index.at[order].set(index + padding_before[sorted_groups])
    tiles = jnp.zeros((rows // size + count) * size, int).at[slots].set(index).reshape(-1, size)

    @jax.checkpoint
    def on_tile(group_and_rows: tuple[jax.Array, ...]) -> Numbers:
        group, *tile = group_and_rows
        return jax.vmap(partial(function, group))(*tile)

    values = jax.lax.map(on_tile, (groups[tiles[:, 0]], *(array[tiles] for array in arrays)))
    return values.reshape(-1, *values.shape[2:])[slots]


def rowwise(function: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """Make `vmap` pass a batch to `function(shared, *arrays)` as more rows of one call.

    The function must treat each row of the arrays alone. `shared` is a pytree that serves all the rows.
    Derivatives are batched in the ordinary way, because `custom_vmap` has no reverse mode.
    """
    merging = custom_vmap(function)

    @merging.def_vmap
    def on_batch(size: int, is_batched: list[Any], shared: Any, *arrays: jax.Array) -> tuple[jax.Array, bool]:
        axes = jax.tree.map(lambda has_batch: 0 if has_batch else None, tuple(is_batched))
        if any(jax.tree.leaves(is_batched[0])):
            return jax.vmap(function, axes)(shared, *arrays), True
        batches = jax.vmap(lambda *arrays: arrays, axes[1:])(*arrays)  # each with the batch's axis
        values = rowwise(function)(shared, *(jax.lax.collapse(batch, 0, 2) for batch in batches))
        return values.reshape(batches[0].shape[:2] + values.shape[1:]), True

    differentiable = jax.custom_jvp(merging)
    differentiable.defjvp(partial(_sparing_jvp, function), symbolic_zeros=True)
    return differentiable


def _sparing_jvp(function: Callable[..., T], primals: Any, tangents: Any) -> tuple[T, T]:
    """`jax.jvp`, which spends nothing on the leaves whose tangents are symbolic zeros."""
    leaves, structure = jax.tree.flatten(primals)
    dots = {k: dot for k, dot in enumerate(jax.tree.leaves(tangents)) if not isinstance(dot, SymbolicZero)}

    def of_varying(varying: dict[int, jax.Array]) -> T:
        merged = [varying.get(k, leaf) for k, leaf in enumerate(leaves)]
        return function(*jax.tree.unflatten(structure, merged))

    return jax.jvp(of_varying, [{k: leaves[k] for k in dots}], [dots])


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


def batched(function: Callable[..., T], arguments: Sequence[Any]) -> list[T]:
    """`function` of each of the `arguments`, under `vmap`. Padding to a power of 4 spares compilations."""
    size = 4 ** math.ceil(math.log(len(arguments), 4))
    padded = [*arguments, *arguments[:1] * (size - len(arguments))]
    stacked = jax.tree.map(lambda *parts: np.stack(parts), *padded)
    results = jax.device_get(jax.vmap(function)(*stacked))
    return [jax.tree.map(itemgetter(k), results) for k in range(len(arguments))]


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
