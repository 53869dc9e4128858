"""Times the triangular solves against their peers, and writes JSON, a table and a plot."""

import argparse
import json
import os
from pathlib import Path

# Threads that spin on after one contender's turn would slow down the next.
os.environ.setdefault("KMP_BLOCKTIME", "2")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "22")

import jax

from benchmarks.triangular import measure, report
from benchmarks.triangular.factors import CASES


def main() -> None:
    names = [case.name for case in CASES]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.triangular", description=__doc__)
    parser.add_argument(
        "--cases", nargs="+", choices=names, default=names, metavar="CASE", help=", ".join(names)
    )
    parser.add_argument("--columns", nargs="+", type=int, choices=(1, 16, 256), default=(1, 16))
    parser.add_argument("--out", type=Path, help="path without a suffix; runs/triangular-<device> by default")
    parser.add_argument("--resume", action="store_true", help="keep the cases that the JSON file already has")
    parser.add_argument("--huge", action="store_true", help="add 256 columns of 1e6 unknowns, 2 GB an array")
    parser.add_argument("--mkl-as-shipped", action="store_true", help="let MKL check the processor's vendor")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    jax.config.update(
        "jax_cpu_enable_async_dispatch", False
    )  # time the solve, not a hand-over between threads

    out = options.out or Path("runs") / f"triangular-{jax.default_backend()}"
    out.parent.mkdir(parents=True, exist_ok=True)
    path, as_intel = Path(f"{out}.json"), not options.mkl_as_shipped
    resuming = options.resume and path.exists()
    results = (
        json.loads(path.read_text()) if resuming else {"machine": measure.machine(as_intel), "cases": {}}
    )
    for case in CASES:
        if case.name in options.cases and case.name not in results["cases"]:
            print(case.name, flush=True)
            results["cases"][case.name] = measure.case(case, sorted(options.columns), as_intel, options.huge)
            path.write_text(report.as_json(results))
    Path(f"{out}.md").write_text(report.summary(results) + report.details(results))
    report.plot(results, Path(f"{out}.png"))
    print(f"\n{report.summary(results)}Every row is in {out}.md and {path}; the plot is {out}.png")


if __name__ == "__main__":
    main()
