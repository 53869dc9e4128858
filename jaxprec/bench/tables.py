"""The tables of a report, from the results of its runs."""

from collections.abc import Sequence
from itertools import groupby
from statistics import geometric_mean

import numpy as np

from jaxprec.bench.results import Result
from jaxprec.problems.published import INCOMPARABLE, METRICS, PUBLISHED, Published
from jaxprec.studies.study import Table

Seeds = list[Result]
"""The runs of one case by one recipe."""

Cells = dict[str, str]
"""A table's row, by the headings of its columns."""

HEADLINE = "Each recipe's L2RE and seconds"
SUMMARY = "Times below the paper's error, on the cases that compare"
RECIPE_ORDER = "paper", "pinn", "tuned", "classical"  # of the headline's first columns


def tables(results: Sequence[Result]) -> dict[str, Table]:
    """Every table that has any rows, by its title."""
    groups = grouped(results)
    rows: dict[str, list[Cells]] = {}
    for number, metric in enumerate(METRICS, start=5):
        title = f"{metric.upper()} (the paper's Table {number})"
        rows[title] = [_error_row(runs, metric) for runs in groups]
    inverse = [runs for runs in groups if _is_inverse(runs[0])]
    rows["Inverse problems (the paper's Table 3)"] = list(map(_inverse_row, inverse))
    rows["Cost"] = list(map(_cost_row, groups))
    unshortened = [runs for runs in groups if "shortened" not in runs[0]["recipe"]]
    labels = sorted({runs[0]["recipe"] for runs in unshortened} | {"classical"}, key=_recipe_rank)
    by_case = groupby(unshortened, lambda runs: case_label(runs[0]))
    rows[HEADLINE] = [_headline_row(list(recipes), labels) for _, recipes in by_case]
    summary = [_summary_row(label, unshortened) for label in labels]
    rows[SUMMARY] = [row for row in summary if row]
    return {title: _table(listed) for title, listed in rows.items() if listed}


def grouped(results: Sequence[Result]) -> list[Seeds]:
    """The seeds of each case and recipe. The paper's cases come first, in its order."""
    groups: dict[tuple[int, str, bool, str], Seeds] = {}
    ranks = {case: k for k, case in enumerate(PUBLISHED)}
    for run in results:
        key = ranks.get(run["case"], len(ranks)), run["case"], run["stand_in"], run["recipe"]
        groups.setdefault(key, []).append(run)
    return [groups[key] for key in sorted(groups)]


def case_label(run: Result) -> str:
    return run["case"] + " (stand-in)" * run["stand_in"]


def published_for(run: Result) -> dict[str, Published]:
    """The paper's figures for a run's case, by metric. With a stand-in coefficient there are none."""
    return {} if run["stand_in"] else PUBLISHED.get(run["case"], {})


def _error_row(runs: Seeds, metric: str) -> Cells:
    first = runs[0]
    published = published_for(first).get(metric)
    row = _label_cells(first) | {
        metric.upper(): _mean_and_deviation(runs, metric),
        "on PINNacle": _mean_and_deviation(_pinnacle_scores(runs), metric),
        "paper": f"{published.paper:.2e}" if published else "",
        "best baseline": f"{published.baseline:.2e} {published.baseline_name}" if published else "",
    }
    if metric == "l2re":
        accuracy = first.get("reference_accuracy", 0)
        if accuracy > _mean(runs, metric):
            row["L2RE"] = f"below {accuracy:.1e}"
        # Only an inverse case's classical error depends on the seed, which draws the noise.
        row["classical"] = _mean_and_deviation(runs if _is_inverse(first) else [first], "direct_l2re")
        row["worst field"] = _mean_and_deviation(runs, "worst_field")
        row["its estimate"] = _mean_and_deviation(runs, "estimate")
        row["velocity"] = _mean_and_deviation(runs, "l2re_velocity")
    return row


def _inverse_row(runs: Seeds) -> Cells:
    keys = {
        "u": "l2re_u",
        "a": "l2re_a",
        "both": "l2re",
        "a, regularised adjoint": "direct_l2re_a",
        "a, plain adjoint": "unregularised_l2re_a",
    }
    return _label_cells(runs[0]) | {name: _mean_and_deviation(runs, key) for name, key in keys.items()}


def _cost_row(runs: Seeds) -> Cells:
    first = runs[0]
    return _label_cells(first) | {
        "seeds": str(len(runs)),
        "seconds": f"{_mean(runs, 'seconds'):.0f}",
        "classical seconds": f"{_mean(runs, 'direct_seconds'):.1f}",
        "unknowns": str(first["unknowns"]),
        "time steps": str(first.get("time_steps") or ""),
        "parameters": str(first["parameters"]),
        "drop tol": "" if first["drop_tol"] is None else f"{first['drop_tol']:.0e}",
        "P's error": "" if first["preconditioner_error"] is None else f"{first['preconditioner_error']:.0e}",
        "backend": first["backend"],
        "note": "diverged" if any(run["stopped"] == "diverged" for run in runs) else "",
    }


def _headline_row(recipes: list[Seeds], labels: list[str]) -> Cells:
    """One case's row, from the seeds of each of its recipes."""
    by_label = {runs[0]["recipe"]: runs for runs in recipes}
    first = recipes[0]
    row = {"case": case_label(first[0]), "published": _error_row(first, "l2re")["paper"]}
    for label in labels:
        row[label] = _error_and_time(by_label[label]) if label in by_label else ""
    if not row["classical"]:
        row["classical"] = _error_and_time(by_label.get("tuned", first), prefix="direct_")
    tuned = by_label.get("tuned", [])
    gain = _gain(tuned) if tuned else None
    row["tuned, times below"] = f"{gain:.0f}" if gain else ""
    on_pinnacle = _pinnacle_scores(tuned)
    row["tuned, on PINNacle"] = f"{_mean(on_pinnacle, 'l2re'):.1e}" if on_pinnacle else ""
    return row


def _summary_row(label: str, groups: list[Seeds]) -> Cells | None:
    """One recipe's gains over the paper, or None if none of its cases compares."""
    by_case = [_gain(runs) for runs in groups if runs[0]["recipe"] == label]
    gains = [gain for gain in by_case if gain]
    if not gains:
        return None
    figures = {"median": np.median(gains), "geometric mean": geometric_mean(gains), "least": min(gains)}
    return {"recipe": label, "cases": str(len(gains))} | {name: f"{x:.3g}" for name, x in figures.items()}


def _gain(runs: Seeds) -> float | None:
    """The paper's error over an upper bound of ours, or None if the two do not compare."""
    first = runs[0]
    published = published_for(first)
    if not published or first["case"] in INCOMPARABLE or _is_inverse(first):
        return None
    return published["l2re"].paper / (_mean(runs, "l2re") + first.get("reference_accuracy", 0))


def _error_and_time(runs: Seeds, prefix: str = "") -> str:
    """A headline's cell. An error below the reference's own is shown as below that."""
    error = _mean(runs, f"{prefix}l2re")
    accuracy = runs[0].get("reference_accuracy", 0)
    shown = f"below {accuracy:.1e}" if error < accuracy else f"{error:.1e}"
    return f"{shown}, {_mean(runs, f'{prefix}seconds'):.0f} s"


def _label_cells(run: Result) -> Cells:
    return {"case": case_label(run), "recipe": run["recipe"]}


def _recipe_rank(label: str) -> tuple[int, str]:
    """A key that sorts by `RECIPE_ORDER`, and any other recipes by name after those."""
    return (*RECIPE_ORDER, label).index(label), label


def _is_inverse(run: Result) -> bool:
    return "l2re_a" in run


def _pinnacle_scores(runs: Seeds) -> list[Result]:
    return [run["pinnacle"] for run in runs if "pinnacle" in run]


def _mean(runs: Sequence[Result], key: str) -> float:
    return float(np.mean([run[key] for run in runs]))


def _mean_and_deviation(runs: Sequence[Result], key: str) -> str:
    """A cell for the runs that have this `key`. It is empty if none has."""
    values = [run[key] for run in runs if run.get(key) is not None]
    if not values:
        return ""
    deviation = f" ± {np.std(values, ddof=1):.0e}" if len(values) > 1 else ""
    return f"{np.mean(values):.2e}{deviation}"


def _table(rows: list[Cells]) -> Table:
    """The rows under their headings, without the columns that are empty throughout."""
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    table = [columns]
    for row in rows:
        table.append([row[name] or "-" for name in columns])
    return table
