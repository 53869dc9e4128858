"""All the rows, each timed in a process that has imported its libraries and run nothing."""

import contextlib
import multiprocessing
import tempfile
from multiprocessing.connection import Connection
from typing import Any

from benchmarks.features import answers, evaluating, refusals, solving, stating, training

ROWS = {
    row.name: row for part in (stating, solving, training, evaluating, answers, refusals) for row in part.ROWS
}
HEADINGS = "Feature", "Cold, ms", "Warm, ms", "Large, ms", "Growth", "Baseline", "Our time over its"


def measure(name: str, pipe: Connection) -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        pipe.send(ROWS[name].measured())


def in_new_process(name: str, limit: float) -> dict[str, Any] | None:
    """The row's times, or None if it failed or took over `limit` seconds."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=measure, args=(name, sender))
    process.start()
    process.join(limit)
    process.kill()
    return receiver.recv() if receiver.poll() else None


def cells(name: str, times: dict[str, Any] | None) -> list[str]:
    if times is None:
        return [name, "Failed, or too slow", "", "", "", ROWS[name].baseline, ""]
    small, *large = times["ours"]
    scaled = [rounded(1e3 * large[0]), rounded(large[0] / small)] if large else ["", ""]
    ratios = ", ".join(
        rounded(ours / theirs) for ours, theirs in zip(times["ours"], times["theirs"], strict=True)
    )
    return [name, rounded(1e3 * times["cold"]), rounded(1e3 * small), *scaled, ROWS[name].baseline, ratios]


def rounded(number: float) -> str:
    return f"{float(f'{number:.2g}'):g}"
