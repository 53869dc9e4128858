"""`vmap` over many rows: in chunks, which bound the memory, and spread over devices."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec

Devices = tuple[jax.Device, ...]  # type: ignore[name-defined]
Function = Callable[[jax.Array], jax.Array]

CHUNK = 2**13  # rows at once on a CPU, whose cache holds about that many
AT_ONCE = 4  # the chunks below which cutting does not pay


def over_points(function: Function, points: jax.Array, devices: Devices = ()) -> jax.Array:
    """`vmap(function)(points)`. Its gradient evaluates each chunk again, and so keeps one in memory."""
    size = CHUNK * (1 if jax.default_backend() == "cpu" else 64)

    def chunked(x: jax.Array) -> jax.Array:
        if len(x) <= AT_ONCE * size:
            return jax.vmap(function)(x)
        chunks = _padded(x, count := -(-len(x) // size)).reshape(count, -1, *x.shape[1:])
        values = jax.lax.map(jax.checkpoint(jax.vmap(function)), chunks)
        return values.reshape(-1, *values.shape[2:])[: len(x)]

    return spread(chunked, points, devices)


def spread(function: Function, rows: jax.Array, devices: Devices) -> jax.Array:
    """`function(rows)`, which treats each row alone. Each device takes a share, and all get the result."""
    if not devices:
        return function(rows)

    def own(rows: jax.Array) -> jax.Array:
        return jax.lax.all_gather(function(rows), "rows", tiled=True)

    mesh, split = Mesh(np.array(devices), ("rows",)), PartitionSpec("rows")
    sharded = jax.shard_map(own, mesh=mesh, in_specs=split, out_specs=PartitionSpec(), check_vma=False)
    return sharded(_padded(rows, len(devices)))[: len(rows)]


def _padded(rows: jax.Array, multiple: int) -> jax.Array:
    return jnp.pad(rows, [(0, -len(rows) % multiple)] + [(0, 0)] * (rows.ndim - 1), mode="edge")
