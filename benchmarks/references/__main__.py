"""Rewrite the reference samples that the package ships: `python -m benchmarks.references [case ...]`."""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.references import burgers, closed_forms, exchanger, flows, pixels, poisson, spectral
from jaxprec.problems import multiscale_reference

SHIPPED = Path(__file__).parents[2] / "jaxprec" / "problems" / "references"
VERSION = 1

CASES: dict[str, Callable[[], tuple[np.ndarray, np.ndarray, float]]] = {
    name: case.reference
    for module in (poisson, closed_forms, spectral, burgers, flows, pixels, exchanger)
    for name, case in module.CASES.items()
} | {"poisson2d-ms": lambda: multiscale_reference.reference(*multiscale_reference.stand_in())}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.references", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="case", help=f"default: {', '.join(CASES)}")
    cases = parser.parse_args().cases or list(CASES)
    if unknown := set(cases) - CASES.keys():
        parser.error(f"no case is called {', '.join(unknown)}; choose from {', '.join(CASES)}")
    for case in cases:
        points, values, accuracy = CASES[case]()
        np.savez(SHIPPED / f"{case}.npz", version=VERSION, points=points, values=values, accuracy=accuracy)
        print(f"{case}: the two finest solves differ by {accuracy:.1e}")


if __name__ == "__main__":
    main()
