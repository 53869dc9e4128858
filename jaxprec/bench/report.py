"""A report on some runs: as text for the terminal, and as HTML, Markdown and CSV files."""

import base64
import csv
import html
import io
import re
from collections.abc import Sequence
from pathlib import Path

from jaxprec import files
from jaxprec.bench import plots, results
from jaxprec.bench.results import Result
from jaxprec.bench.tables import case_label, grouped, published_for, tables
from jaxprec.studies.study import Table

NOTE = (
    "Errors are means ± deviations over the seeds, against our converged references. The paper's figures "
    "were scored on PINNacle's files, which have errors of their own; 'on PINNacle' is our score on those. "
    "'Classical' is the case's recipe with no network; beside the paper's and the quick recipe it is a "
    "direct solve of their own system, and for an inverse problem the regularised adjoint method. In 'times "
    "below', the reference's own error is added to the score. "
    "Times include assembly and compilation."
)
STYLE = """
body { font: 15px system-ui, sans-serif; max-width: 92em; margin: 2em auto; padding: 0 1em; color: #222 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; display: block; overflow-x: auto }
th, td { padding: .25em .8em; border-bottom: 1px solid #ddd; text-align: left; white-space: nowrap }
img { max-width: 100%; display: block }
"""


def text(runs: Sequence[Result]) -> str:
    """All the tables, for the terminal."""
    return "\n\n".join(aligned(table) for table in tables(runs).values()) + "\n"


def aligned(table: Table) -> str:
    """A table as plain text, with its columns padded."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)


def write(runs: Sequence[Result], out: Path) -> list[Path]:
    """Write the report's three files. They are made from the results, and so may replace older ones."""
    contents = {
        out / "report.html": _html(runs, out),
        out / "report.md": markdown("jaxprec benchmarks", NOTE, tables(runs)),
        out / "report.csv": _csv(runs),
    }
    for path, content in contents.items():
        with files.writing(path, overwrite=True) as draft:
            draft.write_text(content, encoding="utf-8", newline="")
    return list(contents)


def markdown(name: str, note: str, titled: dict[str, Table]) -> str:
    """A page called `name`, with a `note` and then each table under its title."""

    def line(cells: list[str]) -> str:
        escaped = (re.sub(r"([\\|`*_<>\[\]])", r"\\\1", " ".join(cell.split())) for cell in cells)
        return "| " + " | ".join(escaped) + " |"

    parts = [f"# {name}", note]
    for title, (heading, *rows) in titled.items():
        parts += [f"## {title}", "\n".join([line(heading), "|---" * len(heading) + "|", *map(line, rows)])]
    return "\n\n".join(parts) + "\n"


def _csv(runs: Sequence[Result]) -> str:
    """A spreadsheet with a row for each run, and a column for every key that any run has."""
    records = list(map(_record, runs))
    columns = dict.fromkeys(key for record in records for key in record)
    sheet = io.StringIO()
    writer = csv.DictWriter(sheet, list(columns))
    writer.writeheader()
    writer.writerows(records)
    return sheet.getvalue()


def _record(run: Result) -> Result:
    """One run's numbers and names, flat. Text is escaped, so that a spreadsheet finds no formula in it."""
    flat = run | {f"pinnacle_{key}": value for key, value in run.get("pinnacle", {}).items()}
    for metric, entry in published_for(run).items():
        flat |= {f"paper_{metric}": entry.paper, f"baseline_{metric}": entry.baseline}
    return {
        key: re.sub(r"^(?=[=+\-@\t\r])", "'", value) if isinstance(value, str) else value
        for key, value in flat.items()
        if not isinstance(value, dict | list)
    }


def _html(runs: Sequence[Result], out: Path) -> str:
    """A page with the tables, and the pictures of each recipe's first seed inside it."""

    def line(tag: str, cells: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    parts = ['<!doctype html><html lang="en"><meta charset="utf-8"><title>jaxprec benchmarks</title>']
    parts += [f"<style>{STYLE}</style><h1>jaxprec benchmarks</h1><p>{html.escape(NOTE)}</p>"]
    for title, (heading, *rows) in tables(runs).items():
        parts += [f"<h2>{html.escape(title)}</h2><table>", line("th", heading)]
        parts += [*(line("td", row) for row in rows), "</table>"]
    for run, *_ in grouped(runs):
        caption = f"{case_label(run)}, {run['recipe']}"
        parts.append(f"<h2>{html.escape(caption)}</h2>")
        place = results.folder(out, run["case"], run["recipe"], run["seed"])
        for path in filter(Path.exists, (place / name for name in plots.NAMES)):
            picture = base64.b64encode(path.read_bytes()).decode()
            parts.append(f'<img alt="{path.stem}" src="data:image/png;base64,{picture}">')
    return "\n".join(parts) + "\n"
