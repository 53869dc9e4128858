"""Tables of results: for the terminal, and as HTML, Markdown and CSV files."""

import base64
import csv
import html
import io
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxprec import files
from jaxprec.bench import plots, results
from jaxprec.bench.results import Result
from jaxprec.problems.published import INCOMPARABLE, METRICS, PUBLISHED

Table = list[list[str]]  # the first row is the heading

NOTE = (
    "Errors are means ± deviations over the seeds, against our converged references. The paper's figures "
    "were scored on PINNacle's files, which have errors of their own; 'on PINNacle' is our score on those. "
    "'Direct' is a classical solve of the same discrete system, or the regularised adjoint method. "
    "'Paper's grid' is that for the paper's recipe. An error below the reference's own counts as that. "
    "Times include assembly and compilation."
)
HEADLINE = "The tuned recipes against the paper"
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
    rows[HEADLINE] = [_headline(runs, found) for runs in groups if _is_tuned_forward(runs[0])]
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
    return [groups[key] for key in sorted(groups, key=lambda key: (rank.get(key[0], len(rank)), key))]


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
            "direct": _summary(runs if "l2re_a" in runs[0] else runs[:1], "direct_l2re"),
            "velocity": _summary(runs, "l2re_velocity"),
        }
    return row


def _is_tuned_forward(run: Result) -> bool:
    return run["recipe"] == "tuned" and run["case"] in PUBLISHED and "l2re_a" not in run


def _headline(runs: list[Result], found: Sequence[Result]) -> dict[str, str]:
    """A shortened recipe keeps its grid, so any run of the paper's gives the direct solve on it."""
    name, errors, cost = _names(runs[0])["case"], _errors(runs, "l2re"), _cost(runs)
    papers = [run for run in found if _names(run)["case"] == name and run["recipe"].startswith("paper")]
    paper = PUBLISHED[runs[0]["case"]]["l2re"].paper
    compares = not runs[0]["stand_in"] and name not in INCOMPARABLE

    def gain(scored: list[Result]) -> str:
        return f"{paper / _counted(scored):.1f}" if scored and compares else ""

    shown = (
        "case",
        "seeds",
        "unknowns",
        "time steps",
        "parameters",
        "L2RE",
        "seconds",
        "direct",
        "direct seconds",
    )
    return {
        **{key: (errors | cost)[key] for key in shown},
        "reference": _summary(runs[:1], "reference_accuracy"),
        "paper's grid": _summary(papers[:1], "direct_l2re"),
        "on PINNacle": errors["on PINNacle"].partition(" ±")[0],
        "paper": errors["paper"],
        "times better on PINNacle": gain([run["pinnacle"] for run in runs if "pinnacle" in run]),
        "times better on ours": gain(runs) or "not comparable",
    }


def _counted(runs: list[Result]) -> float:
    """The mean error, but no less than the reference's own."""
    return max(float(np.mean([run["l2re"] for run in runs])), runs[0].get("reference_accuracy", 0))


def _inverse(runs: list[Result]) -> dict[str, str]:
    keys = {"u": "l2re_u", "a": "l2re_a", "both": "l2re", "a, regularised adjoint": "direct_l2re_a"}
    keys["a, plain adjoint"] = "unregularised_l2re_a"
    return _names(runs[0]) | {name: _summary(runs, key) for name, key in keys.items()}


def _cost(runs: list[Result]) -> dict[str, str]:
    run = runs[0]
    return _names(run) | {
        "seeds": str(len(runs)),
        "seconds": f"{np.mean([run['seconds'] for run in runs]):.0f}",
        "direct seconds": f"{np.mean([run['direct_seconds'] for run in runs]):.1f}",
        "unknowns": str(run["unknowns"]),
        "time steps": str(run.get("time_steps") or ""),
        "parameters": str(run["parameters"]),
        "drop tol": "" if run["drop_tol"] is None else f"{run['drop_tol']:.0e}",
        "P's error": "" if run["preconditioner_error"] is None else f"{run['preconditioner_error']:.0e}",
        "backend": run["backend"],
        "note": "diverged" * any(run["stopped"] == "diverged" for run in runs),
    }


def _summary(runs: Sequence[Result], key: str) -> str:
    values = [run[key] for run in runs if key in run]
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
