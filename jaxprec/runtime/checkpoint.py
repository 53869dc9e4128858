"""Checkpoints: a method's `State`, in a folder.

`LATEST` holds the state and is replaced at each save. The state's functions, such as a march's finished
windows, are written once each, to numbered parts that `LATEST` refers to. So are the matrices whose factors'
patterns are in use.
"""

from __future__ import annotations

import logging
from dataclasses import fields
from pathlib import Path
from time import monotonic

import jax
import numpy as np

from jaxprec import files
from jaxprec.core import Iterate, Problem, State
from jaxprec.core.problem import DEFAULTS
from jaxprec.errors import InputError
from jaxprec.functions import FieldFunction, Loader
from jaxprec.linalg.lineage import Base, Lineage
from jaxprec.methods.plan import Plan
from jaxprec.processes import Processes
from jaxprec.solution.report import History
from jaxprec.typing import Arrays, Header, PyTree

VERSION = 5
LATEST = "latest.checkpoint"

Written = dict[int, tuple[FieldFunction, list[int]]]  # by id, each function with its part and its place there

logger = logging.getLogger("jaxprec")


class Checkpoints:
    """With no folder it keeps nothing.

    Attributes:
        defaults: the version of the defaults that the run began with, which it keeps.
        warnings: about saves that failed.
    """

    def __init__(self, folder: Path | None, interval: float) -> None:
        self._folder, self._interval, self._saved_at = folder, interval, monotonic()
        self._stored: tuple[Header, Arrays] | None = None
        self._unsaved: tuple[State, History, dict[str, float], Lineage] | None = None
        self._written: Written = {}
        self.warnings: list[str] = []
        self._parts, self.defaults = 0, DEFAULTS
        if folder is not None:
            folder.mkdir(parents=True, exist_ok=True)  # a folder that cannot be made should fail now
            if (folder / LATEST).exists():
                header, _ = self._stored = files.read_archive(folder / LATEST, "checkpoint", VERSION)
                self.defaults = header["defaults" if "defaults" in header else "version"]

    def resume(self, plan: Plan, problem: Problem, start: Iterate, history: History) -> State:
        """The stored state, or an empty one. The run's clock, tolerances and `history` go on from there."""
        if self._folder is None:
            return State()
        from jaxprec.runtime import fingerprint, migration, patch_runs  # which import Flax and optax
        from jaxprec.solution import storage  # noqa: F401 (which registers every kind of function)

        self._problem, method = problem, plan.method
        seconds = sum(self._stored[0]["seconds"].values()) if self._stored else -1.0
        if np.ptp(Processes.of(problem.context.devices).joined([[seconds]])):
            raise InputError(
                f"The processes see different checkpoints in {self._folder}. They must share that folder."
            )
        with problem.clock.phase("checkpoints"):
            self._fingerprint = fingerprint.of(plan.given, problem)
            self._digests = fingerprint.digests(plan.given, problem)
        if self._stored is None:
            return State()
        header, arrays = self._stored
        logger.info("Resuming from %s, %.0f s into the run", self._folder, sum(header["seconds"].values()))
        if header["version"] < 3:
            state = migration.migrated(self._folder, header, arrays, method, problem, start)
        else:
            expected = self._fingerprint
            if header["version"] < 5:
                expected = fingerprint.of(patch_runs.as_written(method, problem.system), problem)
            what = fingerprint.difference(header["fingerprint"], expected)
            what = what or fingerprint.edited(header.get("digests"), self._digests)
            if what:
                raise migration.refusal(self._folder, what)
            self._parts, loader = (
                header["parts"],
                Loader(self._folder, problem.net, problem.system.interpolant, problem.ansatz),
            )
            with files.understanding(self._folder, "checkpoint"):
                state = self._decode(header["state"], arrays, loader, {})
            if header["version"] < 5:
                state = patch_runs.migrated(patch_runs.with_new_steps(state), method)
            problem.factors.tolerances.update(header["tolerances"])
            problem.factors.applications.update(header.get("applications", {}))
            if "lineage" in header:
                self._restore(problem.factors.lineage, header["lineage"])
        history[:] = map(tuple, header["history"])
        problem.clock.resume(header["seconds"])
        if header["version"] < 3:
            self.keep(state, history)
        return state

    def keep(self, state: State, history: History) -> None:
        """Note how far the run has come, and save that if it is time to."""
        if self._folder is not None:
            factors = self._problem.factors
            self._unsaved = (
                state.snapshot(),
                list(history),
                dict(factors.tolerances),
                factors.lineage.snapshot(),
            )
            if monotonic() - self._saved_at >= self._interval:
                self.save()

    def save(self) -> None:
        """A full disk does not end the run. The last checkpoint stays whole, and later ones are tried."""
        try:
            self._save()
        except OSError as error:
            self._saved_at = monotonic()
            self.warnings[:] = [f"A checkpoint could not be written to {self._folder}: {error}"]
            logger.warning(*self.warnings)

    def _save(self) -> None:
        if self._folder is None or self._unsaved is None or jax.process_index():
            return
        (state, history, tolerances, lineage), clock = self._unsaved, self._problem.clock
        with clock.phase("checkpoints"):
            arrays: Arrays = {}
            used: Written = {}
            header = {"state": self._encode(state, arrays, used), "fingerprint": self._fingerprint}
            header["digests"] = self._digests
            header["lineage"] = self._store(lineage)
            header["applications"] = self._problem.factors.applications
            new = [(k, *function.stored()) for function, (part, k) in used.values() if part == self._parts]
            weights = {f"{k}/{name}": array for k, _, own in new for name, array in own.items()}
            if new:
                _write(
                    self._part(self._parts), {"functions": {k: settings for k, settings, _ in new}}, weights
                )
            header |= {"defaults": self.defaults, "parts": self._parts + 1, "tolerances": tolerances}
            self._parts += 1
            _write(self._folder / LATEST, header | {"seconds": clock.read(), "history": history}, arrays)
            for path in set(self._folder.glob("*.functions")) - {
                self._part(p) for _, (p, _) in used.values()
            }:
                path.unlink()
            for path in set(self._folder.glob("*.matrix")) - set(map(self._base, lineage.bases)):
                path.unlink()
            self._written, self._unsaved, self._saved_at = used, None, monotonic()

    def _store(self, lineage: Lineage) -> Header:
        for name, base in lineage.bases.items():
            if not self._base(name).exists():
                _write(self._base(name), {"kind": base.kind}, base.arrays)
        return {"bases": list(lineage.bases), "parents": lineage.parents}

    def _restore(self, lineage: Lineage, stored: Header) -> None:
        lineage.parents = stored["parents"]
        for name in stored["bases"]:
            header, arrays = files.read_archive(self._base(name), "checkpoint", VERSION)
            lineage.bases[name] = Base.of(header["kind"], arrays)

    def _base(self, name: str) -> Path:
        assert self._folder is not None
        return self._folder / f"{name}.matrix"

    def _part(self, number: int) -> Path:
        assert self._folder is not None
        return self._folder / f"{number}.functions"

    def _encode(self, value: object, arrays: Arrays, used: Written) -> object:
        """JSON in which each object has one key, that says what it stands for."""
        if isinstance(value, FieldFunction):
            entry = self._written.get(id(value), (value, [self._parts, len(used)]))
            return {"function": used.setdefault(id(value), entry)[1]}
        if isinstance(value, np.ndarray | jax.Array):
            arrays[str(id(value))] = np.asarray(value)
            return {"array": str(id(value))}
        if isinstance(value, Iterate):
            stored = {f.name: getattr(value, f.name) for f in fields(value) if f.metadata.get("stored", True)}
            return {"iterate": self._encode(stored, arrays, used)}
        if isinstance(value, dict):
            entries = {key: self._encode(part, arrays, used) for key, part in value.items()}
            return {"state" if isinstance(value, State) else "dict": entries}
        if isinstance(value, list | tuple):
            items = [self._encode(part, arrays, used) for part in value]
            return items if isinstance(value, list) else {"tuple": items}
        if not isinstance(value, int | float | str | np.generic | None):
            raise InputError(f"A method's state cannot hold a {type(value).__name__}. Store its arrays.")
        return value

    def _decode(
        self, value: PyTree, arrays: Arrays, loader: Loader, parts: dict[int, dict[int, FieldFunction]]
    ) -> PyTree:
        if isinstance(value, list):
            return [self._decode(item, arrays, loader, parts) for item in value]
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        if kind == "array":
            return arrays[content]
        if kind == "function":
            part, k = content
            if part not in parts:
                header, weights = files.read_archive(self._part(part), "checkpoint", VERSION)
                parts[part] = {
                    int(j): loader.load(h, files.under(j, weights)) for j, h in header["functions"].items()
                }
            return self._written.setdefault(id(parts[part][k]), (parts[part][k], content))[0]
        if kind in ("state", "dict"):
            entries = {key: self._decode(item, arrays, loader, parts) for key, item in content.items()}
            return State(entries) if kind == "state" else entries
        decoded = self._decode(content, arrays, loader, parts)
        return tuple(decoded) if kind == "tuple" else Iterate(**decoded)


def _write(path: Path, header: Header, arrays: Arrays) -> None:
    with files.writing(path, overwrite=True) as draft:
        files.write_archive(draft, {"format": "checkpoint", "version": VERSION} | header, arrays)
