"""Print the networks' tables of docs/results.md, and draw the README's picture."""

import argparse
from pathlib import Path
from typing import Any

from benchmarks.networks import measures, race
from benchmarks.networks.closed_forms import PROBLEMS
from benchmarks.processes import cold

TABLES: dict[str, list[tuple[Any, ...]]] = {
    "closed-forms": [(measures.closed_form, name, tol) for name in PROBLEMS for tol in (1e-4, 1e-5)],
    "classical": [(measures.classical, name) for name in PROBLEMS],
    "weak": [(measures.weak, drop_tol) for drop_tol in (None, 1e-2)],
    "sizes": [(measures.size, cells, net) for net in ("LocalMLPs", "MLP") for cells in (70, 222)],
    "mlp": [(measures.one_mlp,)],
    "pinn": [(race.last_of_pinn, name, weight) for name in race.OPTIMISERS for weight in (0.1, 0.01, 0.001)],
    "variational": [(measures.variational,)],
    "step": [(measures.step_rate,)],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="+", choices=[*TABLES, "picture"])
    parser.add_argument("--picture", type=Path, default=Path("docs/race.png"), help="where it goes")
    options = parser.parse_args()
    for table in options.tables:
        if table == "picture":
            curves = {name: cold(*run) for name, run in race.RUNS.items()}
            curves[race.CLASSICAL] = [cold(race.preconditioned, k, "Direct")[0] for k in range(1, 5)]
            race.draw(curves, options.picture)
            for name, curve in curves.items():
                print(f"{name}: {curve[-1][1]:.1e} after {curve[-1][0]:.1f} s")
        for function, *arguments in TABLES.get(table, []):
            row = cold(function, *arguments)
            cells = (f"{key} {x:.3g}" if isinstance(x, float) else f"{key} {x}" for key, x in row.items())
            print(table, *arguments, "|", ", ".join(cells), flush=True)


if __name__ == "__main__":
    main()
