"""`Auto(tol)` on the adaptive benchmarks: its true error, its estimate, and its time beside NGSolve's.

A warm solve starts again from the coarse mesh, and keeps nothing but compiled code.
"""

import argparse
from pathlib import Path
from time import perf_counter

import jax
import matplotlib.pyplot as plt
import numpy as np

import jaxprec as jp
from benchmarks.accuracy.__main__ import true_error
from benchmarks.accuracy.adaptive import MORE, NIST, OWN, Problem

HEADINGS = (
    "Problem | tol | Degree | Unknowns | Error | Estimate / error | Cold, s | Warm, s "
    "| NGSolve's order | Its s | Ratio"
)


def timed(problem: Problem, tol: float) -> tuple[jp.Solution, float]:
    start = perf_counter()
    solution = jp.solve(problem.system(), jp.Auto(tol))
    return solution, perf_counter() - start


def draw(ours: list[tuple[float, float]], theirs: list[tuple[float, float]], path: Path) -> None:
    """Error against time. A line joins the two runs of one problem and tolerance."""
    figure, axes = plt.subplots(figsize=(7, 4.4), layout="constrained")
    for pair in zip(ours, theirs, strict=True):
        axes.loglog(*np.transpose(pair), color="lightgrey", linewidth=0.8)
    axes.loglog(*np.transpose(ours), "o", label="jaxprec, warm")
    axes.loglog(*np.transpose(theirs), "s", label="NGSolve, at its best order")
    axes.set(xlabel="seconds on two CPU cores", ylabel="relative L2 error")
    axes.legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the problems' names; by default all")
    parser.add_argument("--alone", action="store_true", help="without NGSolve")
    parser.add_argument("--picture", type=Path, help="where to draw error against time")
    options = parser.parse_args()
    if not options.alone:
        from benchmarks.accuracy import peer
    jax.config.update("jax_enable_x64", True)
    print(f"| {HEADINGS} |\n" + "|---" * 11 + "|")
    ours, theirs = [], []
    for name, problem in (NIST | MORE | OWN).items():
        for tol in problem.tolerances if any(part in name for part in options.names or [""]) else ():
            cold = timed(problem, tol)[1]
            solution, warm = timed(problem, tol)
            report, error = solution.report, true_error(problem.exact, solution)
            seconds, their_error, order = (np.nan, np.nan, 0) if options.alone else peer.best(problem, tol)
            ours.append((warm, error))
            theirs.append((seconds, their_error))
            print(
                f"| {name} | {tol:.0e} | {report.degrees['u']} | {report.parameters} | {error:.1e} "
                f"| {report.error / error:.2f} | {cold:.2f} | {warm:.3f} | {order} | {seconds:.3f} "
                f"| {warm / seconds:.2f} |",
                flush=True,
            )
    ratios = np.array(ours)[:, 0] / np.array(theirs)[:, 0]
    ratios = ratios[ratios > 0]
    if len(ratios):
        print(f"The geometric mean of the ratios, where both finish: {np.exp(np.log(ratios).mean()):.2f}")
    if options.picture:
        draw(ours, theirs, options.picture)


if __name__ == "__main__":
    main()
