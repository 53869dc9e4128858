"""Run DeepXDE and scimba on each case, and set their errors against time beside our tuned recipe's."""

import argparse
import json
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from benchmarks.peers import with_jaxprec
from benchmarks.processes import cold
from jaxprec import problems
from jaxprec.bench import results

NAMES = "poisson2d-c", "burgers1d-c", "ns2d-c"
PEERS = "DeepXDE", "scimba"

History = list[dict[str, float]]


def theirs(peer: str, case: problems.Case, seconds: float, out: Path) -> History:
    """A peer's history. It is run unless `out` has it."""
    package = peer.lower()
    path = out / case.name / f"{package}.json"
    if not path.exists():
        points, values = case.reference()
        history = import_module(f"benchmarks.peers.with_{package}").history(
            case.name, lambda predict: results.errors(predict(points), values)["l2re"], seconds
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"version": 1, package: version(package), "history": history}))
    return json.loads(path.read_bytes())["history"]


def compared(peer: History, runs: list[History]) -> str:
    """Our runs against a peer's best error, which flatters it, as the reference picks that."""
    best = min(entry["l2re"] for entry in peer)
    passed = np.median([next((e["seconds"] for e in run if e["l2re"] <= best), np.inf) for run in runs])
    minute = np.median([[np.inf, *(e["l2re"] for e in run if e["seconds"] <= 60)][-1] for run in runs])
    return (
        f"its best in {peer[-1]['seconds']:.0f} s is {best:.2e}. We pass it after {passed:.1f} s, "
        f"{peer[-1]['seconds'] / passed:.0f} times sooner, "
        f"and after a minute are {best / minute:.3g} times lower."
    )


def draw(axes: Any, label: str, histories: list[History], colour: str) -> None:
    for history in histories:
        seconds, errors = ([entry[key] for entry in history] for key in ("seconds", "l2re"))
        (line,) = axes.loglog(seconds, errors, color=colour)
    line.set_label(label)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="for each peer, on each case")
    parser.add_argument("--seeds", type=int, default=1, help="of our recipe")
    parser.add_argument("--out", type=Path, default=Path("runs"))
    options = parser.parse_args()
    figure = Figure(figsize=(12, 3.5), layout="constrained")
    for name, axes in zip(NAMES, figure.subplots(1, len(NAMES)), strict=True):
        case = problems.cases()[name]
        runs = [cold(with_jaxprec.history, name, seed, options.out) for seed in range(options.seeds)]
        draw(axes, "jaxprec", runs, "C0")
        for k, peer in enumerate(PEERS, start=1):
            history = theirs(peer, case, options.seconds, options.out)
            draw(axes, peer, [history], f"C{k}")
            print(f"{name}, {peer}: {compared(history, runs)}", flush=True)
        axes.set(title=name, xlabel="seconds", ylabel="L2RE", xlim=(1, 1000))
        axes.legend()
    figure.savefig(options.out / "peers.png")


if __name__ == "__main__":
    main()
