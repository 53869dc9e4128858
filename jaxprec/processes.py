"""The processes of `jax.distributed` that share a solve, and what they tell each other from the host.

All get the same bits from each exchange. So all take the same decisions, and stop together.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxprec.mapping import Devices

T = TypeVar("T")

SHORT = 2**16  # bytes, that go in one exchange together with their length


@dataclass(frozen=True)
class Processes:
    """`devices` has one of each, or none if this process is alone."""

    devices: Devices = ()

    @classmethod
    def of(cls, devices: Devices) -> Processes:
        first = {device.process_index: device for device in reversed(devices)}
        return cls(tuple(first[k] for k in sorted(first)) if len(first) > 1 else ())

    @property
    def count(self) -> int:
        return len(self.devices) or 1

    @property
    def rank(self) -> int:
        return [d.process_index for d in self.devices].index(jax.process_index()) if self.devices else 0

    def each(self, function: Callable[[], T]) -> list[T]:
        """What it returns in each process. If it raises an error in one, all raise that."""
        if not self.devices:
            return [function()]
        try:
            own: T | Exception = function()
        except Exception as error:
            own = error
        message = np.frombuffer(pickle.dumps(own), np.uint8)
        rows = self._gathered(np.r_[np.array([len(message)]).view(np.uint8), message[: SHORT - 8]], SHORT)
        if (
            longest := rows[:, :8].copy().view(int).max()
        ) > SHORT - 8:  # a few sizes, so as to compile seldom
            step = 2 ** (int(longest).bit_length() - 2)
            rows = np.hstack([rows, self._gathered(message[SHORT - 8 :], step * (1 + longest // step))])
        results = [pickle.loads(row[8:].data) for row in rows]
        if errors := [result for result in results if isinstance(result, Exception)]:
            raise errors[0]
        return results

    def sum(self, own: T) -> T:
        first, *others = self.each(lambda: own)
        return sum(others, first)  # type: ignore[no-any-return, call-overload]

    def _gathered(self, message: np.ndarray, size: int) -> np.ndarray:
        split, gather = _exchange(self.devices)
        try:
            rows = jax.make_array_from_process_local_data(
                split, np.pad(message, (0, size - len(message)))[None]
            )
            return np.asarray(gather(rows).addressable_data(0))
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            raise ConnectionError(
                f"Another process of this solve has ended, or cannot be reached: {error}. Start all again "
                "with the same checkpoint= to resume."
            ) from error


@cache
def _exchange(devices: Devices) -> tuple[NamedSharding, Callable[[jax.Array], jax.Array]]:
    mesh = Mesh(np.array(devices), ("processes",))
    split, whole = (NamedSharding(mesh, PartitionSpec(*names)) for names in (["processes"], []))
    return split, jax.jit(lambda rows: rows, out_shardings=whole)
