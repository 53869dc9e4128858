"""What the processes of `jax.distributed` tell one another between compiled programs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from numpy.typing import ArrayLike

from jaxprec import errors

T = TypeVar("T")

SHORT = 4096  # bytes, which travel together with their count


@dataclass(frozen=True)
class Processes:
    """Those that share a solve: this one alone, or all. Each must make the same calls, in the same order."""

    count: int = 1
    rank: int = 0

    @classmethod
    def of(cls, devices: Sequence[Any]) -> Processes:
        is_alone = all(device.process_index == jax.process_index() for device in devices)
        return cls() if is_alone else cls(jax.process_count(), jax.process_index())

    def gathered(self, array: np.ndarray) -> list[np.ndarray]:
        """Each one's array. They may differ in their first axis."""
        if self.count == 1:
            return [array]
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        length = np.array([len(data)], np.int64).view(np.uint8)
        heads, rows = np.hsplit(_exchanged(np.r_[length, data[:SHORT]], len(length) + SHORT), [len(length)])
        lengths = heads.copy().view(np.int64).ravel()
        if lengths.max() > SHORT:
            rows = _exchanged(data, roomy(int(lengths.max()), bits=1 if lengths.max() < 2**20 else 3))
        parts = (row[:size].copy().view(array.dtype) for row, size in zip(rows, lengths, strict=True))
        return [part.reshape(-1, *array.shape[1:]) for part in parts]

    def joined(self, arrays: Sequence[ArrayLike]) -> np.ndarray:
        """Everyone's arrays, end to end."""
        return np.concatenate(self.gathered(np.concatenate(arrays)))

    def largest(self, rows: ArrayLike) -> np.ndarray:
        """The maximum over everyone's rows."""
        return self.joined([rows]).max(axis=0)

    def total(self, array: np.ndarray) -> np.ndarray:
        """The sum of everyone's."""
        return np.sum(self.gathered(array), axis=0)

    def part(self, count: int) -> range:
        """This one's stretch of so many items."""
        return range(count * self.rank // self.count, count * (self.rank + 1) // self.count)

    def shared(self, function: Callable[[range], list[T]], count: int, like: T) -> list[T]:
        """`function(range(count))`, of which each computes its `part`.

        A result is a pytree of float64 arrays, with the structure and the shapes of `like`.
        """
        if not 1 < self.count <= count:  # each computes all, so that they compile at the same time
            return function(range(count))
        own = function(self.part(count))
        leaves, structure = jax.tree.flatten(like)
        ends = np.cumsum([np.size(leaf) for leaf in leaves])

        def packed(result: T) -> np.ndarray:
            return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(result)], dtype=float)

        def unpacked(row: np.ndarray) -> T:
            parts = zip(np.split(row, ends[:-1]), leaves, strict=True)
            return jax.tree.unflatten(structure, [part.reshape(np.shape(leaf)) for part, leaf in parts])

        return list(map(unpacked, self.joined([np.reshape(list(map(packed, own)), (-1, ends[-1]))])))

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """If the block raises one of our errors anywhere, it does so everywhere. It may exchange nothing."""
        try:
            yield
        except errors.JaxprecError as error:
            self.gathered(np.frombuffer(f"{type(error).__name__}: {error}".encode(), np.uint8))
            raise
        for text in self.gathered(np.zeros(0, np.uint8)):
            failure = errors.described(text.tobytes().decode())
            if failure:
                raise failure


def roomy(size: int, bits: int = 5) -> int:
    """`size`, rounded up to so many leading `bits`, so that similar sizes share a compiled program."""
    step = 1 << max(size.bit_length() - bits, 0)
    return max(size + -size % step, 1)


def everyones(x: jax.Array, axis: str) -> jax.Array:
    """Under `shard_map`, each device's x, stacked. Between CPU processes `all_gather` is far slower."""
    copies = jax.numpy.broadcast_to(x, (jax.lax.axis_size(axis), *x.shape))
    return jax.lax.all_to_all(copies, axis, 0, 0)


def _exchanged(data: np.ndarray, length: int) -> np.ndarray:
    """Each process's bytes, padded to `length`."""
    sharding, exchange = _exchange()
    with jax.ensure_compile_time_eval():
        own = jax.make_array_from_process_local_data(sharding, np.pad(data, (0, length - len(data))))
        return np.asarray(exchange(own).addressable_data(0))


@cache
def _exchange() -> tuple[NamedSharding, Callable[[jax.Array], jax.Array]]:
    """On one device of each process."""
    devices = {device.process_index: device for device in jax.devices()}
    mesh = Mesh(np.array([devices[rank] for rank in sorted(devices)]), ("processes",))
    split = PartitionSpec("processes")
    exchange = jax.shard_map(partial(everyones, axis="processes"), mesh=mesh, in_specs=split, out_specs=split)
    return NamedSharding(mesh, split), jax.jit(exchange)
