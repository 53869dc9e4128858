"""Columns of numbers from a CSV file, as people and spreadsheets save it."""

import contextlib
import csv
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxprec.errors import InputError
from jaxprec.inverse.logger import Stamps

HALF_A_DAY = 43_200  # seconds
DELIMITERS = ",;\t| "
MISSING = ("", "-", "--", "–", "—", "na", "n/a", "#n/a", "nan", "null", "none")
SUMMARY = re.compile(
    r"((grand |sub-?)?totals?|sum|mean|average|avg|median|min(imum)?|max(imum)?|st\.? ?d(ev)?|count)\W*", re.I
)
COMMENT = re.compile(r"[#%](\s|$)|[#%]+[a-z]{2}|```")  # but not a sensor called #1
DATUM = re.compile(r"#|[-+−.,]*\d(?!/)")  # a number or a spreadsheet's error, but not a unit such as 1/s
STAMP = re.compile(r"\d:\d\d|\d[-/.]\d+[-/.]\d")
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+")


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_columns(
    path: Path,
    points: Sequence[str],
    values: Sequence[str | None],
    delimiter: str | None,
    decimal: str | None,
    encoding: str,
    stamps: Stamps | None = None,
) -> np.ndarray:
    """(rows, len(points) + len(values)). Only `values` may be missing, and are then NaN.

    With `stamps`, the last of the `points` is a date or a clock time.
    """
    if isinstance(points, str) or isinstance(values, str):
        raise InputError('points and values are lists of headings, like ["x", "y"] and ["temperature"].')
    for option, given in (("delimiter", delimiter), ("decimal", decimal)):
        if given is not None and len(given) != 1:
            raise InputError(f"{option} must be one character, not {given!r}.")
    names = list(dict.fromkeys(name for name in (*points, *values) if name is not None))
    with path.open(encoding=encoding, errors="replace") as file:  # stray bytes in a label do no harm
        lines = file.readlines() or [""]
    header, *rows = _table(path, lines, names, delimiter, encoding)
    columns = _columns(path, header, names)
    rows = _without_summaries(path, _data(path, header, rows, list(columns.values())))
    if not rows:
        raise InputError(f"{path} has no rows of numbers below its headings on line {header.line}.")
    stamped = points[-1] if stamps else None
    cells = [row.cells[columns[name]] for row in rows for name in names if name != stamped]
    decimals = [decimal] if decimal else _decimals(cells)
    decimal = decimals[0]

    def number(row: Row, name: str | None) -> float:
        cell = "" if name is None else row.cells[columns[name]]
        if cell.lower() in MISSING and name not in points:
            return np.nan
        if stamps and name == stamped:
            with contextlib.suppress(TypeError, ValueError, OverflowError):
                return stamps.seconds(cell)
            raise InputError(
                f"Line {row.line} of {path} has {cell!r} for {name!r}: unlike origin=, or {stamps.complaint}"
            )
        with contextlib.suppress(ValueError):
            readings = {_number(cell, own) for own in decimals}
            if len(readings) == 1 and np.isfinite(min(readings)):
                return readings.pop()
        if THOUSANDS.fullmatch(cell) and len(decimals) > 1:
            raise InputError(
                f"Line {row.line} of {path} has {cell!r} for {name!r}, whose comma may group thousands or "
                'start the decimals. Give decimal="." or decimal=",".'
            )
        is_stamp = points and name == points[-1] and STAMP.search(cell)
        hint = f" For dates and clock times, give the one at which t = 0, such as origin={cell!r}."
        raise InputError(
            f"Line {row.line} of {path} has {cell!r} for {name!r}: no number with decimal={decimal!r}."
            + hint * bool(is_stamp)
        )

    table = np.array([[number(row, name) for name in (*points, *values)] for row in rows])
    if stamps and stamps.has_date:
        written = [row.cells[columns[points[-1]]] for row in rows]
        table[:, len(points) - 1] = stamps.elapsed(written, lambda k: f"line {rows[k].line} of {path}")
    elif stamps:
        for k in np.flatnonzero(np.diff(table[:, len(points) - 1]) < -HALF_A_DAY):
            raise InputError(
                f"The clock passes midnight on line {rows[k + 1].line} of {path}. Add the dates."
            )
    for end in (0, -1) if len(table) > 4 else ():
        others = np.nansum(table, axis=0) - table[end]
        if table[end].any() and (np.isclose(table[end], others, 1e-3, 0) | np.isnan(table[end])).all():
            raise InputError(f"Line {rows[end].line} of {path} is the sum of the other rows. Remove it.")
    return table


def _table(path: Path, lines: list[str], names: list[str], delimiter: str | None, encoding: str) -> list[Row]:
    """The rows from the header on. It is the first that holds all the names, or else the most."""
    declared = re.findall(r'^"?sep=(.)', lines[0])  # Excel's
    found, first, chosen = -1, 0, ","
    for candidate in delimiter or (*declared, *DELIMITERS):
        reader, start = csv.reader(lines, delimiter=candidate, skipinitialspace=True), 0
        with contextlib.suppress(csv.Error):  # under another delimiter a quote may never close
            for cells in reader:
                headings = set(map(_folded, cells))
                if (count := sum(_folded(name) in headings for name in names)) > found:
                    found, first, chosen = count, start, candidate
                if found == len(names):
                    break
                start = reader.line_num
    if found < len(names) and {"\0", "\ufffd"} & set(lines[first]):
        raise InputError(f"{path} is not CSV in the encoding {encoding}; see encoding=.")
    reader = csv.reader(
        (line.strip(" \n") + "\n" for line in lines[first:]),
        delimiter=chosen,
        skipinitialspace=True,
        strict=True,
    )
    try:
        rows = [Row(first + reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"Line {first + reader.line_num} of {path} has a stray quote: {error}.") from error
    if not (rows := [row for row in rows if any(row.cells)]):
        raise InputError(f"{path} is empty.")
    if chosen == " " and rows[0].cells[0] in ("#", "%"):  # as numpy.savetxt writes it
        del rows[0].cells[0]
    return rows


def _folded(heading: str) -> str:
    return " ".join(heading.lstrip("#% ").casefold().split())


def _columns(path: Path, header: Row, names: list[str]) -> dict[str, int]:
    """Each name's column. Letter case decides only where it must, as between t and T."""
    columns = {}
    for name in names:
        alike = [k for k, cell in enumerate(header.cells) if _folded(cell) == _folded(name)]
        exact = [k for k in alike if header.cells[k].lstrip("#% ") == name.lstrip("#% ")]
        rivals = sum(_folded(other) == _folded(name) for other in names) > 1
        if len(fitting := exact if exact or rivals else alike) != 1:
            hint = "" if header.cells[1:] else " If another character separates them, give delimiter=."
            raise InputError(f"{path} needs one column called {name!r}, and has {header.cells}.{hint}")
        columns[name] = fitting[0]
    return columns


def _data(path: Path, header: Row, rows: list[Row], columns: list[int]) -> list[Row]:
    """Without comments, repeated headers, and the units and notes above and below the numbers."""
    width = len(header.cells)

    def has_data(row: Row) -> bool:
        if len(row.cells) <= max(columns):
            return bool(row.cells[0][:1].isdigit() or re.search(r"\d[,;\t| ]+[-+.]?\d", ",".join(row.cells)))
        return any(DATUM.match(row.cells[column]) for column in columns)

    rows = [
        row
        for row in rows
        if row.cells != header.cells
        and not (COMMENT.match(row.cells[0]) and (len(row.cells) != width or not has_data(row)))
        and (len(row.cells) != width or any(row.cells[column] for column in columns))
    ]
    data = [k for k, row in enumerate(rows) if has_data(row)]
    rows = rows[data[0] : data[-1] + 1] if data else []
    for line, cells in rows:
        if any(cells[width:]) or any(header.cells[len(cells) :]):
            raise InputError(f"Line {line} of {path} has {len(cells)} cells, and its heading {width}.")
    return rows


def _without_summaries(path: Path, rows: list[Row]) -> list[Row]:
    """A summary is a last row with a label such as Total or Mean, which no row above it has."""
    while rows and (labels := set(filter(SUMMARY.fullmatch, rows[-1].cells))):
        if any(labels.intersection(row.cells) for row in rows[:-1]):
            break
        warnings.warn(
            f"Line {rows.pop().line} of {path} is a summary, {min(labels)!r}: skipped.", stacklevel=4
        )
    return rows


def _decimals(cells: list[str]) -> list[str]:
    """The decimal signs with which the most cells are numbers. A point counts if no cell has a comma."""

    def count(decimal: str) -> int:
        found = 0
        for cell in cells:
            with contextlib.suppress(ValueError):
                found += not np.isnan(_number(cell, decimal))
        return found

    if not any("," in cell for cell in cells):
        return ["."]
    counts = {decimal: count(decimal) for decimal in ".,"}
    return [decimal for decimal, own in counts.items() if own == max(counts.values())]


def _number(cell: str, decimal: str) -> float:
    """Thousands may be grouped by the other sign, by spaces or by apostrophes. It raises ValueError."""
    marks = "[" + ".,'’ \u00a0\u2009\u202f".replace(decimal, "") + "]"
    if re.fullmatch(rf"[-+−]?[1-9]\d{{0,2}}({marks})\d{{3}}(\1\d{{3}})*({re.escape(decimal)}\d*)?", cell):
        cell = re.sub(marks, "", cell)
    return float(cell.translate({ord("."): "?", ord("_"): "?", ord("−"): "-", ord(decimal): "."}))
