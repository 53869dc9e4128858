"""Checkpoints.

A run is a sequence of descents, and all that lies between them is determined by their results. So the journal
keeps the final weights of each, and the optimiser's state in the one under way. A run resumes by starting
again, and taking each descent's result from the journal: it repeats assembly and factoring, but no training.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from time import monotonic
from typing import Any

import jax
import numpy as np

from jaxprec import files
from jaxprec.errors import InputError
from jaxprec.methods.clock import Clock
from jaxprec.nets import Scaling

VERSION = 2  # it differs from 1 in the default method that it replays: see `solver._default`
LATEST = "latest.checkpoint"

logger = logging.getLogger("jaxprec")


@dataclass(frozen=True)
class Entry:
    """One descent, as far as it has come."""

    settings: str = ""
    marks: tuple[float, ...] = ()  # a few numbers about its start, by which to tell it from another
    step: int = 0
    stopped: Any = "running"
    best: float = 1e300  # the loss when it last made progress,
    best_step: int = 0  # and the step
    leaves: list[Any] = field(
        default_factory=list
    )  # of the optimiser's carry; once stopped, the weights alone


class Journal:
    """With no folder it keeps nothing.

    The folder's one file that changes, `LATEST`, names the parts that hold the earlier descents.
    """

    def __init__(self, clock: Clock, folder: Path | None = None, interval: float = 0.0) -> None:
        self.clock, self.folder, self.interval = clock, folder, interval
        self.version = VERSION  # a run keeps the one it began with
        self.history: list[tuple[int, float, float]] = []
        self._final = 0  # how much of the history a resumed run would not record again
        self._stored: list[Entry] = []  # those still to be replayed, the next one last
        self._unsaved: dict[int, Entry] = {}
        self._opened, self._parts, self._saved_at = 0, 0, monotonic()
        if folder is not None and (folder / LATEST).exists():
            self._load(folder)

    @property
    def is_replaying(self) -> bool:
        return bool(self._stored)

    def open(self, settings: Callable[[], str], misfit: np.ndarray, outputs: Scaling) -> Entry:
        """The next descent's entry: the stored one if there is any, and otherwise a new one."""
        if self.folder is None:
            return Entry()
        probes = np.random.default_rng(0).standard_normal((3, misfit.size)) / (1 + np.linalg.norm(misfit))
        factor = np.asarray(outputs.factor) + 1e-300
        with np.errstate(over="ignore"):
            marks = np.r_[
                probes @ misfit.ravel(), np.log(factor), np.arcsinh(np.asarray(outputs.offset) / factor)
            ]
        entry = Entry(settings(), tuple(marks.tolist()))
        self._opened += 1
        if not self._stored:
            return entry
        stored = self._stored[-1]
        is_alike = len(stored.marks) == len(marks) and np.allclose(stored.marks, marks, rtol=0, atol=1e-4)
        if stored.settings != entry.settings or not is_alike:
            what = "method" if stored.settings != entry.settings else "system, network or seed"
            raise InputError(
                f"The checkpoint in {self.folder} belongs to a run with another {what}. Name another "
                "folder, or delete this one to start afresh."
            )
        if len(self._stored) == 1:
            self.clock.resume(self._seconds)
            self._unsaved[self._opened] = stored
        return self._stored.pop()

    def keep(self, entry: Entry) -> None:
        """Note how far the open descent has come."""
        if self.folder is not None:
            self._unsaved[self._opened], self._final = entry, len(self.history)
            if monotonic() - self._saved_at >= self.interval:
                self.save()

    def save(self) -> None:
        if self.folder is None or not self._unsaved or jax.process_index():
            return
        with self.clock.phase("checkpoints"):
            *earlier, (number, last) = self._unsaved.items()
            if earlier:
                _write(self.folder / f"{self._parts}.checkpoint", [entry for _, entry in earlier], {})
            parts = self._parts + bool(earlier)
            _write(
                self.folder / LATEST,
                [last],
                {
                    "version": self.version,
                    "parts": parts,
                    "seconds": self.clock.read(),
                    "history": self.history[: self._final],
                },
            )
            self._parts, self._unsaved, self._saved_at = parts, {number: last}, monotonic()

    def _load(self, folder: Path) -> None:
        header, last = _read(folder / LATEST)
        self.version, self._parts, self._seconds = header["version"], header["parts"], header["seconds"]
        self.history = list(map(tuple, header["history"]))
        self._final = len(self.history)
        earlier = [entry for k in range(self._parts) for entry in _read(folder / f"{k}.checkpoint")[1]]
        self._stored = [*earlier, *last][::-1]
        logger.info("Resuming from %s, %.0f s into the run", folder, sum(self._seconds.values()))


def _write(path: Path, entries: list[Entry], facts: dict[str, Any]) -> None:
    listed = [vars(entry) | {"leaves": len(entry.leaves)} for entry in entries]
    arrays = {f"{k}/{j}": leaf for k, entry in enumerate(entries) for j, leaf in enumerate(entry.leaves)}
    with files.writing(path, overwrite=True) as draft:
        files.write_archive(
            draft, {"format": "checkpoint", "version": VERSION, "entries": listed} | facts, arrays
        )


def _read(path: Path) -> tuple[dict[str, Any], list[Entry]]:
    header, arrays = files.read_archive(path, "checkpoint", VERSION)
    return header, [
        replace(Entry(**entry), leaves=[arrays[f"{k}/{j}"] for j in range(entry["leaves"])])
        for k, entry in enumerate(header["entries"])
    ]
