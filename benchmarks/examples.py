"""The examples with default settings, beside their direct solutions: `python -m benchmarks.examples`.

Each solve has a fresh process. Its time is the report's, from the start of assembly.
"""

import argparse
import runpy
from pathlib import Path

import jaxprec as jp
from benchmarks.processes import cold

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
    for name in parser.parse_args().names:
        ours = cold(solve, name, None)
        direct = cold(solve, name, jp.Direct())
        degree = max(ours.degrees.values()) if ours.degrees else "-"
        errors = ["-" if error is None else f"{error:.1e}" for error in (ours.error, ours.distance)]
        seconds = [f"{sum(report.seconds.values()):.1f}" for report in (ours, direct)]
        print("|", " | ".join(map(str, [name, ours.unknowns, degree, *errors, *seconds])), "|", flush=True)


if __name__ == "__main__":
    main()
