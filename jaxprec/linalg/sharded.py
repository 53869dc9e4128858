"""Plans that differ from device to device, for one program under `shard_map`.

A device holds a vector's entries at its own unknowns, and then zeros, up to a length that is the same on all.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxprec.devices import Devices
from jaxprec.linalg.arrays import on_device
from jaxprec.linalg.factors import Plan
from jaxprec.linalg.operators import Operator
from jaxprec.linalg.partition import Partition
from jaxprec.processes import Processes, all_gathered, padded_size

T = TypeVar("T")

AXIS = "subdomains"
SPLIT = PartitionSpec(AXIS)  # an array of which each device has a part
SAME = PartitionSpec()  # an array that every device has whole


def per_device(function: Callable[..., T], devices: Devices, takes: Any, gives: Any) -> Callable[..., T]:
    """`function` of each device's shards. `takes` and `gives` say which arrays are SPLIT or the SAME."""
    return jax.shard_map(function, mesh=_mesh(devices), in_specs=takes, out_specs=gives, check_vma=False)


def total(x: jax.Array) -> jax.Array:
    """The sum of a small array over the devices."""
    return all_gathered(x, AXIS).sum(axis=0)


def stacked(trees: Sequence[T], partition: Partition) -> T:
    """One pytree of sharded arrays, from one for each of this process's devices.

    The trees have one structure. Arrays that differ in shape are padded with zeros, which all plans allow.
    """
    structure = jax.tree.structure(trees[0])
    leaves_by_device = [jax.tree.leaves(tree) for tree in trees]
    lengths = [[n for leaf in leaves for n in leaf.shape] for leaves in leaves_by_device]
    largest_lengths = iter(partition.processes.largest(lengths).tolist())
    sharding = NamedSharding(_mesh(partition.devices), SPLIT)
    placed: dict[tuple[int, int, tuple[int, ...]], jax.Array] = {}  # several plans may share an array

    def shard(leaf: Any, shape: tuple[int, ...], k: int) -> jax.Array:
        key = id(leaf), k, shape
        if key not in placed:
            padding = [(0, n) for n in np.subtract(shape, leaf.shape)]
            padded = leaf if leaf.shape == shape else np.pad(leaf, padding)
            placed[key] = jax.device_put(padded, partition.devices[k])
        return placed[key]

    arrays = []
    for parts in zip(*leaves_by_device, strict=True):
        shape = tuple(next(largest_lengths) for _ in parts[0].shape)
        shards = [shard(part, shape, k) for part, k in zip(parts, partition.local, strict=True)]
        whole_shape = len(partition.devices) * shape[0], *shape[1:]
        arrays.append(jax.make_array_from_single_device_arrays(whole_shape, sharding, shards))
    return jax.tree.unflatten(structure, arrays)


def _mesh(devices: Devices) -> Mesh:
    return Mesh(np.array(devices), (AXIS,))


@dataclasses.dataclass(frozen=True)
class Halo:
    """Where each device finds the entries that it needs of others: after its own, in a row for each sender.

    Attributes:
        partition: which device owns each unknown.
        needs: (m, 2) sorted pairs of a device's place and a foreign unknown that it reads.
        length: the room for a device's own entries.
        width: the room for the entries from one sender.
    """

    partition: Partition
    needs: np.ndarray
    length: int
    width: int

    @classmethod
    def of(cls, partition: Partition, subdomains: Sequence[np.ndarray]) -> Halo:
        """The halo for `subdomains`: the sorted unknowns that each of this process's devices reads."""
        owners = partition.owners
        local_needs = []
        for k, unknowns in zip(partition.local, subdomains, strict=True):
            foreign = unknowns[owners[unknowns] != k]
            local_needs.append(np.c_[np.full(len(foreign), k), foreign])
        needs = partition.processes.joined(local_needs)
        receivers, senders = needs[:, 0], owners[needs[:, 1]]
        width = np.bincount(len(partition.devices) * receivers + senders).max(initial=1)
        return cls(partition, needs, int(np.bincount(owners).max()), padded_size(int(width)))

    @property
    def size(self) -> int:
        """The length of a device's vector with its halo."""
        return self.length + len(self.partition.devices) * self.width

    def places(self, unknowns: np.ndarray, k: int) -> np.ndarray:
        """Where each of the sorted `unknowns` that device k reads lies in its vector with the halo."""
        owners = self.partition.owners[unknowns]
        places = np.empty(len(unknowns), np.int32)
        for owner in np.unique(owners).tolist():
            first = 0 if owner == k else self.length + owner * self.width
            places[owners == owner] = first + np.arange(np.count_nonzero(owners == owner))
        return places

    def exchange(self, k: int) -> Operator:
        """The map on device k from its own entries to its vector with the halo."""
        owned = np.flatnonzero(self.partition.owners == k)
        receivers, unknowns = self.needs[self.partition.owners[self.needs[:, 1]] == k].T
        sent = np.zeros((len(self.partition.devices), self.width), np.uint32)
        for receiver in np.unique(receivers).tolist():
            row = np.searchsorted(owned, unknowns[receivers == receiver])
            sent[receiver, : len(row)] = row
        placed = on_device(sent)
        return Operator(_Send(placed), _SendBack(placed))


class _Collective:
    """A plan that communicates between the devices."""

    backend: ClassVar[str] = "dense"  # it is the same for all backends

    @property
    def n(self) -> int:
        raise NotImplementedError("a collective takes vectors of any length")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Send(_Collective):
    """The halo exchange: it appends to a device's entries those that it receives."""

    sent: jax.Array  # (devices, width) the places of the entries that go to each

    def apply(self, b: jax.Array) -> jax.Array:
        received = jax.lax.all_to_all(b[self.sent.ravel()], AXIS, 0, 0, tiled=True)
        return jnp.concatenate([b, received])


@jax.tree_util.register_dataclass
class _SendBack(_Send):
    """The transpose of `_Send`: it adds each entry of the halo to its owner's."""

    def apply(self, b: jax.Array) -> jax.Array:
        owned, halo = jnp.split(b, [len(b) - self.sent.size])
        return owned.at[self.sent.ravel()].add(jax.lax.all_to_all(halo, AXIS, 0, 0, tiled=True))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Total(_Collective):
    def apply(self, b: jax.Array) -> jax.Array:
        return total(b)


TOTAL = Operator(_Total(), _Total())


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ShardedPlan:
    """A plan whose arrays are split among the devices. `apply` takes and gives whole vectors."""

    plan: Plan
    matrix: Plan  # the matrix that `plan` roughly inverts
    unknowns: jax.Array  # those that each device owns, padded with n
    n: int = dataclasses.field(metadata={"static": True})
    devices: Devices = dataclasses.field(metadata={"static": True})
    backend: str = dataclasses.field(metadata={"static": True})

    def apply(self, b: jax.Array) -> jax.Array:
        def local(plan: Plan, unknowns: jax.Array, b: jax.Array) -> jax.Array:
            x = plan.apply(b.at[unknowns].get(mode="fill", fill_value=0))
            return jax.lax.psum(jnp.zeros_like(b).at[unknowns].set(x, mode="drop"), AXIS)

        return per_device(local, self.devices, (SPLIT, SPLIT, SAME), SAME)(self.plan, self.unknowns, b)

    def split(self, b: np.ndarray) -> jax.Array:
        """A vector (n,) of the host's, with each device's entries on that device."""
        padded = np.append(b, 0)
        shards = [
            jax.device_put(padded[np.asarray(shard.data)], shard.device)
            for shard in self.unknowns.addressable_shards
        ]
        return jax.make_array_from_single_device_arrays(self.unknowns.shape, self.unknowns.sharding, shards)

    def joined(self, x: jax.Array) -> np.ndarray:
        """The inverse of `split`."""
        processes = Processes.of(self.devices)
        unknowns = processes.joined([shard.data for shard in self.unknowns.addressable_shards])
        entries = processes.joined([shard.data for shard in x.addressable_shards])
        whole = np.empty(self.n + 1)
        whole[unknowns] = entries
        return whole[:-1]
