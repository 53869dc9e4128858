"""Tables of results: for the terminal, and as HTML, Markdown and CSV files."""

import base64
import csv
import html
import io
import re
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from jaxprec import files
from jaxprec.bench import plots, results
from jaxprec.bench.results import Result
from jaxprec.problems.published import INCOMPARABLE, METRICS, PUBLISHED

Table = list[list[str]]  # the first row is the heading

NOTE = (
    "Errors are means ± deviations over the seeds, against our converged references. The paper's figures "
    "were scored on PINNacle's files, which have errors of their own; 'on PINNacle' is our score on those. "
    "'Classical' is the case's recipe with no network; beside the paper's and the quick recipe it is a "
    "direct solve of their own system, and for an inverse problem the regularised adjoint method. In 'times "
    "below', the reference's own error is added to the score. "
    "Times include assembly and compilation."
)
HEADLINE = "Each recipe's L2RE and seconds"
SUMMARY = "Times below the paper's error, on the cases that compare"
FIRST = "paper", "pinn", "tuned", "classical"  # the order of the headline's columns
STYLE = """
body { font: 15px system-ui, sans-serif; max-width: 92em; margin: 2em auto; padding: 0 1em; color: #222 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; display: block; overflow-x: auto }
th, td { padding: .25em .8em; border-bottom: 1px solid #ddd; text-align: left; white-space: nowrap }
img { max-width: 100%; display: block }
"""


def text(found: Sequence[Result]) -> str:
    return "\n\n".join(aligned(table) for table in tables(found).values()) + "\n"


def aligned(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)


def tables(found: Sequence[Result]) -> dict[str, Table]:
    groups = _groups(found)
    titles = {metric: f"{metric.upper()} (the paper's Table {5 + k})" for k, metric in enumerate(METRICS)}
    rows = {title: [_errors(runs, metric) for runs in groups] for metric, title in titles.items()}
    rows["Inverse problems (the paper's Table 3)"] = [
        _inverse(runs) for runs in groups if "l2re_a" in runs[0]
    ]
    rows["Cost"] = list(map(_cost, groups))
    whole = [runs for runs in groups if "shortened" not in runs[0]["recipe"]]
    labels = sorted({runs[0]["recipe"] for runs in whole} | {"classical"}, key=_rank)
    by_case = [list(own) for _, own in groupby(whole, lambda runs: _names(runs[0])["case"])]
    rows[HEADLINE] = [_headline(own, labels) for own in by_case]
    rows[SUMMARY] = [row for label in labels if (row := _gains(label, whole))]
    return {title: _table(listed) for title, listed in rows.items() if listed}


def write(found: Sequence[Result], out: Path) -> list[Path]:
    """The report's three files, which are made from the results and so may be replaced."""
    paths = [out / f"report.{suffix}" for suffix in ("html", "md", "csv")]
    rows, sheet = list(map(_record, found)), io.StringIO()
    writer = csv.DictWriter(sheet, list(dict.fromkeys(key for row in rows for key in row)))
    writer.writeheader()
    writer.writerows(rows)
    contents = _page(found, out), markdown("jaxprec benchmarks", NOTE, tables(found)), sheet.getvalue()
    for path, content in zip(paths, contents, strict=True):
        with files.writing(path, overwrite=True) as draft:
            draft.write_text(content, encoding="utf-8", newline="")
    return paths


def _groups(found: Sequence[Result]) -> list[list[Result]]:
    """The seeds of each case and recipe, in the paper's order."""
    groups: dict[tuple[str, str, bool], list[Result]] = {}
    for run in found:
        groups.setdefault((run["case"], run["recipe"], run["stand_in"]), []).append(run)
    rank = {case: k for k, case in enumerate(PUBLISHED)}
    return [
        groups[key]
        for key in sorted(groups, key=lambda key: (rank.get(key[0], len(rank)), *key[::2], key[1]))
    ]


def _names(run: Result) -> dict[str, str]:
    return {"case": run["case"] + " (stand-in)" * run["stand_in"], "recipe": run["recipe"]}


def _errors(runs: list[Result], metric: str) -> dict[str, str]:
    published = {} if runs[0]["stand_in"] else PUBLISHED.get(runs[0]["case"], {})
    theirs = [run["pinnacle"] for run in runs if "pinnacle" in run]
    row = _names(runs[0]) | {metric.upper(): _summary(runs, metric), "on PINNacle": _summary(theirs, metric)}
    entry = published.get(metric)
    row["paper"] = f"{entry.paper:.2e}" if entry else ""
    row["best baseline"] = f"{entry.baseline:.2e} {entry.baseline_name}" if entry else ""
    if metric == "l2re":
        if (accuracy := runs[0].get("reference_accuracy", 0)) > np.mean([run[metric] for run in runs]):
            row["L2RE"] = f"below {accuracy:.1e}"
        row |= {
            "classical": _summary(runs if "l2re_a" in runs[0] else runs[:1], "direct_l2re"),
            "worst field": _summary(runs, "worst_field"),
            "its estimate": _summary(runs, "estimate"),
            "velocity": _summary(runs, "l2re_velocity"),
        }
    return row


def _rank(label: str) -> tuple[int, str]:
    return (*FIRST, label).index(label), label


def _headline(groups: list[list[Result]], labels: list[str]) -> dict[str, str]:
    """One case's row, from the seeds of each of its recipes."""
    by_label, first = {runs[0]["recipe"]: runs for runs in groups}, groups[0]
    row = {"case": _names(first[0])["case"], "published": _errors(first, "l2re")["paper"]}
    for label in labels:
        row[label] = _error_and_time(by_label[label]) if label in by_label else ""
    if not row["classical"]:
        row["classical"] = _error_and_time(by_label.get("tuned", first), prefix="direct_")
    tuned = by_label.get("tuned", [])
    theirs = [run["pinnacle"] for run in tuned if "pinnacle" in run]
    gain = _gain(tuned) if tuned else None
    row["tuned, times below"] = f"{gain:.0f}" if gain else ""
    row["tuned, on PINNacle"] = f"{_mean(theirs, 'l2re'):.1e}" if theirs else ""
    return row


def _error_and_time(runs: list[Result], prefix: str = "") -> str:
    """A headline's cell. An error below the reference's own counts as that."""
    error, accuracy = _mean(runs, f"{prefix}l2re"), runs[0].get("reference_accuracy", 0)
    shown = f"below {accuracy:.1e}" if error < accuracy else f"{error:.1e}"
    return f"{shown}, {_mean(runs, f'{prefix}seconds'):.0f} s"


def _gain(runs: list[Result]) -> float | None:
    """The paper's error over an upper bound of ours, or None if the two do not compare."""
    run = runs[0]
    if run["stand_in"] or run["case"] in INCOMPARABLE or run["case"] not in PUBLISHED or "l2re_a" in run:
        return None
    return PUBLISHED[run["case"]]["l2re"].paper / (_mean(runs, "l2re") + run.get("reference_accuracy", 0))


def _gains(label: str, groups: list[list[Result]]) -> dict[str, str] | None:
    """One recipe's row of the summary."""
    gains = [gain for runs in groups if runs[0]["recipe"] == label and (gain := _gain(runs))]
    if not gains:
        return None
    figures = {"median": np.median(gains), "geometric mean": geometric_mean(gains), "least": min(gains)}
    return {"recipe": label, "cases": str(len(gains))} | {name: f"{x:.3g}" for name, x in figures.items()}


def _mean(runs: Sequence[Result], key: str) -> float:
    return float(np.mean([run[key] for run in runs]))


def _inverse(runs: list[Result]) -> dict[str, str]:
    keys = {"u": "l2re_u", "a": "l2re_a", "both": "l2re", "a, regularised adjoint": "direct_l2re_a"}
    keys["a, plain adjoint"] = "unregularised_l2re_a"
    return _names(runs[0]) | {name: _summary(runs, key) for name, key in keys.items()}


def _cost(runs: list[Result]) -> dict[str, str]:
    run = runs[0]
    return _names(run) | {
        "seeds": str(len(runs)),
        "seconds": f"{np.mean([run['seconds'] for run in runs]):.0f}",
        "classical seconds": f"{np.mean([run['direct_seconds'] for run in runs]):.1f}",
        "unknowns": str(run["unknowns"]),
        "time steps": str(run.get("time_steps") or ""),
        "parameters": str(run["parameters"]),
        "drop tol": "" if run["drop_tol"] is None else f"{run['drop_tol']:.0e}",
        "P's error": "" if run["preconditioner_error"] is None else f"{run['preconditioner_error']:.0e}",
        "backend": run["backend"],
        "note": "diverged" * any(run["stopped"] == "diverged" for run in runs),
    }


def _summary(runs: Sequence[Result], key: str) -> str:
    values = [run[key] for run in runs if run.get(key) is not None]
    deviation = f" ± {np.std(values, ddof=1):.0e}" if values[1:] else ""
    return f"{np.mean(values):.2e}{deviation}" if values else ""


def _table(rows: list[dict[str, str]]) -> Table:
    """Without the columns that are empty throughout."""
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    return [columns, *([row[name] or "-" for name in columns] for row in rows)]


def _record(run: Result) -> Result:
    """One run's numbers and names, flat. A spreadsheet finds no formula in them."""
    flat = run | {f"pinnacle_{key}": value for key, value in run.get("pinnacle", {}).items()}
    for metric, entry in ({} if run["stand_in"] else PUBLISHED.get(run["case"], {})).items():
        flat |= {f"paper_{metric}": entry.paper, f"baseline_{metric}": entry.baseline}
    return {
        key: re.sub(r"^(?=[=+\-@\t\r])", "'", value) if isinstance(value, str) else value
        for key, value in flat.items()
        if not isinstance(value, dict | list)
    }


def markdown(name: str, note: str, titled: dict[str, Table]) -> str:
    def line(cells: list[str]) -> str:
        escaped = (re.sub(r"([\\|`*_<>\[\]])", r"\\\1", " ".join(cell.split())) for cell in cells)
        return "| " + " | ".join(escaped) + " |"

    parts = [f"# {name}", note]
    for title, (heading, *rows) in titled.items():
        parts += [f"## {title}", "\n".join([line(heading), "|---" * len(heading) + "|", *map(line, rows)])]
    return "\n\n".join(parts) + "\n"


def _page(found: Sequence[Result], out: Path) -> str:
    def line(tag: str, cells: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    parts = ['<!doctype html><html lang="en"><meta charset="utf-8"><title>jaxprec benchmarks</title>']
    parts += [f"<style>{STYLE}</style><h1>jaxprec benchmarks</h1><p>{html.escape(NOTE)}</p>"]
    for title, (heading, *rows) in tables(found).items():
        parts += [f"<h2>{html.escape(title)}</h2><table>", line("th", heading)]
        parts += [*(line("td", row) for row in rows), "</table>"]
    for run, *_ in _groups(found):
        parts.append(f"<h2>{html.escape(', '.join(_names(run).values()))}</h2>")
        place = results.folder(out, run["case"], run["recipe"], run["seed"])
        for path in filter(Path.exists, (place / name for name in plots.NAMES)):
            picture = base64.b64encode(path.read_bytes()).decode()
            parts.append(f'<img alt="{path.stem}" src="data:image/png;base64,{picture}">')
    return "\n".join(parts) + "\n"
