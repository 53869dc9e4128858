"""Checkpoints: a method's `State`, in a folder.

`LATEST` holds the state and is replaced at each save. The state's functions, such as a march's finished
windows, are written once each, to numbered parts that `LATEST` refers to. So are the matrices whose factors'
patterns are in use.
"""

from __future__ import annotations

import logging
from pathlib import Path
from time import monotonic
from typing import NamedTuple

import jax
import numpy as np

from jaxprec import files
from jaxprec.core import Iterate, Problem, State
from jaxprec.core.problem import DEFAULTS
from jaxprec.errors import InputError
from jaxprec.functions import FieldFunction, Loader
from jaxprec.linalg.lineage import Base, PatternHistory
from jaxprec.methods.plan import Plan
from jaxprec.processes import Processes
from jaxprec.runtime.encoding import Decoder, Encoder, FunctionsById
from jaxprec.solution.report import History
from jaxprec.typing import Arrays, Header

VERSION = 5
LATEST = "latest.checkpoint"

logger = logging.getLogger("jaxprec")


class _Snapshot(NamedTuple):
    """A run as it was at one yield, which the method's further work does not change."""

    state: State
    history: History
    tolerances: dict[str, float]
    lineage: PatternHistory


class Checkpoints:
    """Saves a run to a `folder` every `interval` seconds, and resumes it. With no folder nothing is saved.

    Attributes:
        defaults: the version of the defaults that the run began with, and keeps when it resumes.
        warnings: about saves that failed.
    """

    def __init__(self, folder: Path | None, interval: float) -> None:
        self.defaults = DEFAULTS
        self.warnings: list[str] = []
        self._folder = folder
        self._interval = interval
        self._saved_at = monotonic()
        self._stored: tuple[Header, Arrays] | None = None
        self._unsaved: _Snapshot | None = None
        self._written: FunctionsById = {}
        self._next_part = 0
        if folder is None:
            return
        folder.mkdir(parents=True, exist_ok=True)  # a folder that cannot be made should fail now
        if (folder / LATEST).exists():
            self._stored = _read(folder / LATEST)
            header = self._stored[0]
            self.defaults = header["defaults" if "defaults" in header else "version"]

    def resume(self, plan: Plan, problem: Problem, start: Iterate, history: History) -> State:
        """The stored state, or an empty one. The run's clock, tolerances and `history` go on from there."""
        if self._folder is None:
            return State()
        from jaxprec.runtime import fingerprint, formats_1_and_2  # which import Flax and optax
        from jaxprec.solution import storage  # noqa: F401 (which registers every kind of function)

        self._problem = problem
        self._require_shared_folder()
        with problem.clock.phase("checkpoints"):
            self._fingerprint = fingerprint.of(plan.given, problem)
            self._digests = fingerprint.digests(plan.given, problem)
        if self._stored is None:
            return State()
        header, arrays = self._stored
        logger.info("Resuming from %s, %.0f s into the run", self._folder, sum(header["seconds"].values()))
        has_only_weights = header["version"] < 3
        if has_only_weights:
            state = formats_1_and_2.migrated(self._folder, header, arrays, plan.method, problem, start)
        else:
            state = self._read_state(plan, header, arrays)
            self._restore_factors(header)
        history[:] = map(tuple, header["history"])
        problem.clock.resume(header["seconds"])
        if has_only_weights:
            self.keep(state, history)
        return state

    def keep(self, state: State, history: History) -> None:
        """Note how far the run has come, and save that if the interval has passed."""
        if self._folder is None:
            return
        factors = self._problem.factors
        self._unsaved = _Snapshot(
            state.snapshot(), list(history), dict(factors.tolerances), factors.lineage.snapshot()
        )
        if monotonic() - self._saved_at >= self._interval:
            self.save()

    def save(self) -> None:
        """Write what was kept last. If that fails, as on a full disk, the run goes on with a warning."""
        if self._folder is None or self._unsaved is None or jax.process_index():
            return
        try:
            with self._problem.clock.phase("checkpoints"):
                self._write_snapshot(self._unsaved)
            self._unsaved = None
        except OSError as error:
            self.warnings[:] = [f"A checkpoint could not be written to {self._folder}: {error}"]
            logger.warning(*self.warnings)
        self._saved_at = monotonic()

    def _require_shared_folder(self) -> None:
        seconds = sum(self._stored[0]["seconds"].values()) if self._stored else -1.0
        if np.ptp(Processes.of(self._problem.context.devices).joined([[seconds]])):
            raise InputError(
                f"The processes see different checkpoints in {self._folder}. They must share that folder."
            )

    def _read_state(self, plan: Plan, header: Header, arrays: Arrays) -> State:
        """The state in a checkpoint of format 3 or later, or an error if it is another run's."""
        from jaxprec.runtime import fingerprint, formats_3_and_4  # which import Flax and optax

        assert self._folder is not None
        problem = self._problem
        is_older = header["version"] < 5
        expected = self._fingerprint
        if is_older:
            expected = fingerprint.of(formats_3_and_4.as_written(plan.method, problem.system), problem)
        difference = fingerprint.difference(header["fingerprint"], expected)
        difference = difference or fingerprint.digest_difference(header.get("digests"), self._digests)
        if difference:
            raise fingerprint.refusal(self._folder, difference)

        self._next_part = header["parts"]
        loader = Loader(self._folder, problem.net, problem.system.interpolant, problem.ansatz)
        decoder = Decoder(arrays, lambda part: self._read_part(part, loader))
        with files.parsing(self._folder, "checkpoint"):
            state = decoder.decode(header["state"])
        self._written = decoder.functions
        return formats_3_and_4.migrated(state, plan.method) if is_older else state

    def _read_part(self, part: int, loader: Loader) -> dict[int, FieldFunction]:
        header, arrays = _read(self._part_path(part))
        return {
            int(number): loader.load(settings, files.unprefixed(number, arrays))
            for number, settings in header["functions"].items()
        }

    def _restore_factors(self, header: Header) -> None:
        """Let the run make the same factors as it would have made unbroken."""
        factors = self._problem.factors
        factors.tolerances.update(header["tolerances"])
        factors.applications.update(header.get("applications", {}))
        if "lineage" not in header:
            return
        factors.lineage.parents = header["lineage"]["parents"]
        for name in header["lineage"]["bases"]:
            matrix_header, arrays = _read(self._matrix_path(name))
            factors.lineage.bases[name] = Base.of(matrix_header["kind"], arrays)

    def _write_snapshot(self, snapshot: _Snapshot) -> None:
        """`LATEST` is replaced after the files that it refers to, so a checkpoint is whole at all times."""
        assert self._folder is not None
        lineage = snapshot.lineage
        encoder = Encoder(self._written, self._next_part)
        state = encoder.encode(snapshot.state)
        self._write_new_matrices(lineage)
        self._write_new_functions(encoder.functions)
        self._next_part += 1
        header = {
            "state": state,
            "fingerprint": self._fingerprint,
            "digests": self._digests,
            "lineage": {"bases": list(lineage.bases), "parents": lineage.parents},
            "applications": self._problem.factors.applications,
            "defaults": self.defaults,
            "parts": self._next_part,
            "tolerances": snapshot.tolerances,
            "seconds": self._problem.clock.read(),
            "history": snapshot.history,
        }
        _write(self._folder / LATEST, header, encoder.arrays)
        self._remove_unused("*.functions", {self._part_path(f.part) for f in encoder.functions.values()})
        self._remove_unused("*.matrix", {self._matrix_path(name) for name in lineage.bases})
        self._written = encoder.functions

    def _write_new_matrices(self, lineage: PatternHistory) -> None:
        for name, base in lineage.bases.items():
            path = self._matrix_path(name)
            if not path.exists():
                _write(path, {"kind": base.kind}, base.arrays)

    def _write_new_functions(self, functions: FunctionsById) -> None:
        settings: dict[int, Header] = {}
        weights: Arrays = {}
        for function, part, number in functions.values():
            if part == self._next_part:
                settings[number], arrays = function.stored()
                weights |= {f"{number}/{name}": array for name, array in arrays.items()}
        if settings:
            _write(self._part_path(self._next_part), {"functions": settings}, weights)

    def _remove_unused(self, pattern: str, used: set[Path]) -> None:
        assert self._folder is not None
        for path in set(self._folder.glob(pattern)) - used:
            path.unlink()

    def _matrix_path(self, name: str) -> Path:
        assert self._folder is not None
        return self._folder / f"{name}.matrix"

    def _part_path(self, number: int) -> Path:
        assert self._folder is not None
        return self._folder / f"{number}.functions"


def _read(path: Path) -> tuple[Header, Arrays]:
    return files.read_archive(path, "checkpoint", VERSION)


def _write(path: Path, header: Header, arrays: Arrays) -> None:
    with files.writing(path, overwrite=True) as draft:
        files.write_archive(draft, {"format": "checkpoint", "version": VERSION} | header, arrays)
