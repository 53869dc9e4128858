"""The devices and the cores that the work runs on."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress

import jax

from jaxprec.errors import InputError

Devices = tuple[jax.Device, ...]  # type: ignore[name-defined]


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


def cores() -> int:
    """The number of CPU cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
