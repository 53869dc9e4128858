"""The examples with default settings, beside their direct solutions: `python -m benchmarks.examples`."""

import argparse
import runpy
from pathlib import Path

import jax
import numpy as np

import jaxprec as jp

NAMES = ("plate", "elasticity", "cylinder", "reaction_diffusion", "membrane", "scikit_fem")


def solve(name: str, method: jp.Direct | None) -> jp.Solution:
    jax.clear_caches()
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))
    return jp.solve(example["system"], jp.March(example["times"], method) if "times" in example else method)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES)
    for name in parser.parse_args().names:
        ours, direct = solve(name, None), solve(name, jp.Direct())
        distance = np.linalg.norm(ours.values - direct.values) / np.linalg.norm(direct.values)
        seconds, direct_seconds = (sum(solution.report.seconds.values()) for solution in (ours, direct))
        print(
            f"{name}: {ours.report.unknowns} unknowns, distance {distance:.1e} "
            f"(estimated {ours.report.residual:.1e}), {seconds:.0f} s (direct {direct_seconds:.1f} s)",
            flush=True,
        )


if __name__ == "__main__":
    main()
