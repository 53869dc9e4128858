"""The examples with default settings, beside their direct solutions: `python -m benchmarks.examples`.

Each solve has a fresh process. Its time is the report's, from the start of assembly.
"""

import argparse
import runpy
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import jaxprec as jp

NAMES = ("plate", "elasticity", "cylinder", "reaction_diffusion", "membrane")


def solve(name: str, method: jp.Direct | None) -> jp.Report:
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))
    return jp.solve(
        example["system"], jp.March(example["times"], method) if "times" in example else method
    ).report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES)
    print(
        "| Example | Unknowns | Degree | Estimated error | Distance from Direct | s | Direct, s |\n"
        + "|---" * 7
        + "|"
    )
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name in parser.parse_args().names:
            ours, direct = pool.map(solve, [name, name], [None, jp.Direct()])
            errors = ours.error, ours.distance
            cells = [
                name,
                ours.unknowns,
                max((getattr(ours, "degrees", None) or {"": "-"}).values()),
                *("-" if e is None else f"{e:.1e}" for e in errors),
            ]
            cells += [f"{sum(report.seconds.values()):.1f}" for report in (ours, direct)]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
