"""Run DeepXDE on each case, and set its error against time beside that of our tuned recipe."""

import argparse
import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jaxprec import problems
from jaxprec.bench import results
from jaxprec.bench.run import Job

NAMES = ("poisson2d-c", "burgers1d-c", "ns2d-c")


def theirs(case: problems.Case, seconds: float, out: Path) -> list[dict[str, float]]:
    """DeepXDE's history. It is run unless `out` has it."""
    if not (path := out / case.name / "deepxde.json").exists():
        from benchmarks.peers import cases, train

        points, values = case.reference()
        history = train.train(
            cases.CASES[case.name], lambda predict: results.errors(predict(points), values)["l2re"], seconds
        )
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"version": 1, "deepxde": cases.dde.__version__, "history": history}))
    return json.loads(path.read_bytes())["history"]


def ours(case: problems.Case, out: Path, seed: int) -> list[dict[str, float]]:
    """A march has no error on the whole domain until its end."""
    history = Job(case, "tuned", 1.0, None, out).result(seed, force=False)["history"]
    return history[-1:] if hasattr(case.tuned.method, "times") else history


def compare(name: str, peer: list[dict[str, float]], runs: list[list[dict[str, float]]], axes: Any) -> str:
    best = min(entry["l2re"] for entry in peer)
    times = [next((e["seconds"] for e in run if e["l2re"] <= best), np.inf) for run in runs]
    for label, colour, history in [("DeepXDE", "C1", peer), *(("jaxprec", "C0", run) for run in runs)]:
        axes.loglog(*([e[key] for e in history] for key in ("seconds", "l2re")), f".-{colour}", label=label)
    axes.set(title=name, xlabel="seconds", ylabel="L2RE", xlim=(1, 1000))
    axes.legend(axes.lines[:2], ["DeepXDE", "jaxprec"])
    ratio = peer[-1]["seconds"] / np.median(times)
    return (
        f"{name}: DeepXDE's best in {peer[-1]['seconds']:.0f} s is {best:.2e}. Our seeds pass it after "
        f"{', '.join(f'{t:.1f}' for t in times)} s: {ratio:.0f} times sooner."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="for DeepXDE, on each case")
    parser.add_argument("--seeds", type=int, default=1, help="of our recipe")
    parser.add_argument("--out", type=Path, default=Path("runs"))
    options, figure = parser.parse_args(), Figure(figsize=(12, 3.5), layout="constrained")
    for name, axes in zip(NAMES, figure.subplots(1, len(NAMES)), strict=True):
        case = problems.cases()[name]
        runs = list(map(partial(ours, case, options.out), range(options.seeds)))
        print(compare(name, theirs(case, options.seconds, options.out), runs, axes), flush=True)
    figure.savefig(options.out / "peers.png")


if __name__ == "__main__":
    main()
