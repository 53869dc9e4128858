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

SHORT = 4096  # bytes. A message up to this long travels together with its length, in one exchange


@dataclass(frozen=True)
class Processes:
    """The processes that share a solve, either this one alone or all, and their collective operations.

    Each process must make the same calls, in the same order.

    Attributes:
        count: how many they are.
        rank: this process's place among them.
    """

    count: int = 1
    rank: int = 0

    @classmethod
    def of(cls, devices: Sequence[Any]) -> Processes:
        is_alone = all(device.process_index == jax.process_index() for device in devices)
        return cls() if is_alone else cls(jax.process_count(), jax.process_index())

    def gathered(self, array: np.ndarray) -> list[np.ndarray]:
        """Each process's `array`, by rank. The arrays may differ in the length of their first axis."""
        if self.count == 1:
            return [array]
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        header = np.array([len(data)], np.int64).view(np.uint8)
        messages = _exchanged(np.r_[header, data[:SHORT]], len(header) + SHORT)
        headers, rows = np.hsplit(messages, [len(header)])
        lengths = headers.copy().view(np.int64).ravel()
        longest = int(lengths.max())
        if longest > SHORT:
            rows = _exchanged(data, padded_size(longest, bits=1 if longest < 2**20 else 3))
        parts = (row[:size].copy().view(array.dtype) for row, size in zip(rows, lengths, strict=True))
        return [part.reshape(-1, *array.shape[1:]) for part in parts]

    def joined(self, arrays: Sequence[ArrayLike]) -> np.ndarray:
        """The `arrays` of all the processes, end to end."""
        return np.concatenate(self.gathered(np.concatenate(arrays)))

    def largest(self, rows: ArrayLike) -> np.ndarray:
        """The maximum over the `rows` of all the processes."""
        return self.joined([rows]).max(axis=0)

    def total(self, array: np.ndarray) -> np.ndarray:
        """The sum of `array` over the processes."""
        return np.sum(self.gathered(array), axis=0)

    def part(self, count: int) -> range:
        """The numbers of the items that fall to this process, out of `count`."""
        return range(count * self.rank // self.count, count * (self.rank + 1) // self.count)

    def shared(self, function: Callable[[range], list[T]], count: int, like: T) -> list[T]:
        """`function(range(count))`, of which each process computes its `part`.

        A result is a pytree of float64 arrays, with the structure and the shapes of `like`.
        """
        if not 1 < self.count <= count:  # each computes all, so that they compile at the same time
            return function(range(count))
        results = function(self.part(count))
        leaves, structure = jax.tree.flatten(like)
        ends = np.cumsum([np.size(leaf) for leaf in leaves])

        def packed(result: T) -> np.ndarray:
            return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(result)], dtype=float)

        def unpacked(row: np.ndarray) -> T:
            parts = zip(np.split(row, ends[:-1]), leaves, strict=True)
            return jax.tree.unflatten(structure, [part.reshape(np.shape(leaf)) for part, leaf in parts])

        rows = np.reshape([packed(result) for result in results], (-1, ends[-1]))
        return [unpacked(row) for row in self.joined([rows])]

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """If the block raises one of our errors in any process, raise it in all. It must not communicate."""
        try:
            yield
        except errors.JaxprecError as error:
            self.gathered(np.frombuffer(f"{type(error).__name__}: {error}".encode(), np.uint8))
            raise
        for text in self.gathered(np.zeros(0, np.uint8)):
            failure = errors.parse_error(text.tobytes().decode())
            if failure:
                raise failure


def padded_size(size: int, bits: int = 5) -> int:
    """`size`, rounded up to so many leading `bits`, so that similar sizes share a compiled program."""
    step = 1 << max(size.bit_length() - bits, 0)
    return max(size + -size % step, 1)


def all_gathered(x: jax.Array, axis: str) -> jax.Array:
    """Under `shard_map`, each device's x, stacked. Between CPU processes `all_gather` is far slower."""
    copies = jax.numpy.broadcast_to(x, (jax.lax.axis_size(axis), *x.shape))
    return jax.lax.all_to_all(copies, axis, 0, 0)


def _exchanged(data: np.ndarray, length: int) -> np.ndarray:
    """Each process's bytes, padded to `length`."""
    sharding, exchange = _exchange()
    with jax.ensure_compile_time_eval():
        sent = jax.make_array_from_process_local_data(sharding, np.pad(data, (0, length - len(data))))
        return np.asarray(exchange(sent).addressable_data(0))


@cache
def _exchange() -> tuple[NamedSharding, Callable[[jax.Array], jax.Array]]:
    """The sharding and the compiled all-gather of `_exchanged`, on one device of each process."""
    devices = {device.process_index: device for device in jax.devices()}
    mesh = Mesh(np.array([devices[rank] for rank in sorted(devices)]), ("processes",))
    split = PartitionSpec("processes")
    gather = partial(all_gathered, axis="processes")
    exchange = jax.shard_map(gather, mesh=mesh, in_specs=split, out_specs=split)
    return NamedSharding(mesh, split), jax.jit(exchange)
