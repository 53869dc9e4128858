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
from jaxprec.inverse.decimals import likeliest_decimals, parse_number
from jaxprec.inverse.timestamps import Timestamps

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
    timestamps: Timestamps | None,
) -> np.ndarray:
    """The columns with these headings, (rows, len(points) + len(values)).

    Only `values` may be missing, and are then NaN. With `timestamps`, the last of the `points` is a date or
    a clock time. `Observations.read` describes the other arguments.
    """
    if isinstance(points, str) or isinstance(values, str):
        raise InputError('points and values are lists of headings, like ["x", "y"] and ["temperature"].')
    for option, given in (("delimiter", delimiter), ("decimal", decimal)):
        if given is not None and len(given) != 1:
            raise InputError(f"{option} must be one character, not {given!r}.")
    names = list(dict.fromkeys(name for name in (*points, *values) if name is not None))
    with path.open(encoding=encoding, errors="replace") as file:  # stray bytes in a label do no harm
        lines = file.readlines() or [""]
    header, *rows = _rows_from_header(path, lines, names, delimiter, encoding)
    columns = _column_indices(path, header, names)
    rows = _data_rows(path, header, rows, list(columns.values()))
    rows = _without_summaries(path, rows)
    if not rows:
        raise InputError(f"{path} has no rows of numbers below its headings on line {header.line}.")
    time = points[-1] if timestamps else None
    numeric_cells = [row.cells[columns[name]] for row in rows for name in names if name != time]
    decimals = [decimal] if decimal else likeliest_decimals(numeric_cells)

    def number(row: Row, name: str | None) -> float:
        cell = "" if name is None else row.cells[columns[name]]
        if cell.lower() in MISSING and name not in points:
            return np.nan
        if timestamps and name == time:
            with contextlib.suppress(TypeError, ValueError, OverflowError):
                return timestamps.seconds(cell)
            fault = f": unlike origin=, or {timestamps.complaint}"
        else:
            with contextlib.suppress(ValueError):
                readings = {parse_number(cell, sign) for sign in decimals}
                if len(readings) == 1 and np.isfinite(min(readings)):
                    return readings.pop()
            fault = _why_no_number(cell, decimals, may_be_time=bool(points) and name == points[-1])
        raise InputError(f"Line {row.line} of {path} has {cell!r} for {name!r}{fault}")

    table = np.array([[number(row, name) for name in (*points, *values)] for row in rows])
    if timestamps and timestamps.has_date:
        dates = [row.cells[columns[points[-1]]] for row in rows]
        table[:, len(points) - 1] = timestamps.elapsed(dates, lambda k: f"line {rows[k].line} of {path}")
    elif timestamps:
        _refuse_midnight(path, rows, table[:, len(points) - 1])
    _refuse_unlabelled_sum(path, rows, table)
    return table


def _why_no_number(cell: str, decimals: list[str], may_be_time: bool) -> str:
    """The end of the message about a cell that is not one finite number under all the `decimals`."""
    if THOUSANDS.fullmatch(cell) and len(decimals) > 1:
        return ', whose comma may group thousands or start the decimals. Give decimal="." or decimal=",".'
    reason = f": no number with decimal={decimals[0]!r}."
    if may_be_time and STAMP.search(cell):
        reason += f" For dates and clock times, give the one at which t = 0, such as origin={cell!r}."
    return reason


def _refuse_midnight(path: Path, rows: list[Row], seconds: np.ndarray) -> None:
    """Refuse clock times with no dates if they pass midnight."""
    jumps = np.flatnonzero(np.diff(seconds) < -HALF_A_DAY)
    if len(jumps):
        line = rows[jumps[0] + 1].line
        raise InputError(f"The clock passes midnight on line {line} of {path}. Add the dates.")


def _refuse_unlabelled_sum(path: Path, rows: list[Row], table: np.ndarray) -> None:
    """Refuse a first or last row that is the sum of the others. In a short table that may be chance."""
    if len(table) <= 4:
        return
    for end in (0, -1):
        others = np.nansum(table, axis=0) - table[end]
        is_sum = np.isclose(table[end], others, 1e-3, 0) | np.isnan(table[end])
        if table[end].any() and is_sum.all():
            raise InputError(f"Line {rows[end].line} of {path} is the sum of the other rows. Remove it.")


class _Header(NamedTuple):
    """A row that may be the header."""

    matches: int  # how many of the wanted headings it holds
    start: int  # the index of its first line
    delimiter: str


def _find_header(lines: list[str], names: list[str], delimiters: Sequence[str]) -> _Header:
    """The first row that holds all the `names`, or else the most, under any of the `delimiters`."""
    best = _Header(-1, 0, ",")
    for delimiter in delimiters:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        start = 0
        with contextlib.suppress(csv.Error):  # under the wrong delimiter a quote may never close
            for cells in reader:
                headings = set(map(_folded, cells))
                matches = sum(_folded(name) in headings for name in names)
                if matches > best.matches:
                    best = _Header(matches, start, delimiter)
                if matches == len(names):
                    return best
                start = reader.line_num
    return best


def _rows_from_header(
    path: Path, lines: list[str], names: list[str], delimiter: str | None, encoding: str
) -> list[Row]:
    """The header and the rows below it, without those that are empty."""
    declared = re.findall(r'^"?sep=(.)', lines[0])  # as Excel writes it
    matches, first, delimiter = _find_header(lines, names, delimiter or (*declared, *DELIMITERS))
    if matches < len(names) and {"\0", "\ufffd"} & set(lines[first]):
        raise InputError(f"{path} is not CSV in the encoding {encoding}; see encoding=.")
    reader = csv.reader(
        (line.strip(" \n") + "\n" for line in lines[first:]),
        delimiter=delimiter,
        skipinitialspace=True,
        strict=True,
    )
    try:
        rows = [Row(first + reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"Line {first + reader.line_num} of {path} has a stray quote: {error}.") from error
    rows = [row for row in rows if any(row.cells)]
    if not rows:
        raise InputError(f"{path} is empty.")
    if delimiter == " " and rows[0].cells[0] in ("#", "%"):  # as numpy.savetxt writes it
        del rows[0].cells[0]
    return rows


def _folded(heading: str) -> str:
    """A heading without a comment sign, letter case or spare spaces, for comparing it."""
    return " ".join(heading.lstrip("#% ").casefold().split())


def _column_indices(path: Path, header: Row, names: list[str]) -> dict[str, int]:
    """Each name's column. Letter case decides only where it must, as between t and T."""
    columns = {}
    for name in names:
        alike = [k for k, cell in enumerate(header.cells) if _folded(cell) == _folded(name)]
        exact = [k for k in alike if header.cells[k].lstrip("#% ") == name.lstrip("#% ")]
        needs_case = sum(_folded(other) == _folded(name) for other in names) > 1
        fitting = exact if exact or needs_case else alike
        if len(fitting) != 1:
            hint = "" if header.cells[1:] else " If another character separates them, give delimiter=."
            raise InputError(f"{path} needs one column called {name!r}, and has {header.cells}.{hint}")
        columns[name] = fitting[0]
    return columns


def _data_rows(path: Path, header: Row, rows: list[Row], columns: list[int]) -> list[Row]:
    """The rows without comments, repeated headers, and the units and notes above and below the numbers."""
    width = len(header.cells)

    def has_data(row: Row) -> bool:
        if len(row.cells) <= max(columns):
            return bool(row.cells[0][:1].isdigit() or re.search(r"\d[,;\t| ]+[-+.]?\d", ",".join(row.cells)))
        return any(DATUM.match(row.cells[column]) for column in columns)

    def is_skipped(row: Row) -> bool:
        is_full = len(row.cells) == width
        is_comment = bool(COMMENT.match(row.cells[0])) and not (is_full and has_data(row))
        is_blank = is_full and not any(row.cells[column] for column in columns)
        return row.cells == header.cells or is_comment or is_blank

    rows = [row for row in rows if not is_skipped(row)]
    with_data = [k for k, row in enumerate(rows) if has_data(row)]
    rows = rows[with_data[0] : with_data[-1] + 1] if with_data else []
    for line, cells in rows:
        if any(cells[width:]) or any(header.cells[len(cells) :]):
            raise InputError(f"Line {line} of {path} has {len(cells)} cells, and its heading {width}.")
    return rows


def _without_summaries(path: Path, rows: list[Row]) -> list[Row]:
    """The rows without any last ones that have a label such as Total or Mean, which no row above has."""
    while rows:
        labels = set(filter(SUMMARY.fullmatch, rows[-1].cells))
        if not labels or any(labels.intersection(row.cells) for row in rows[:-1]):
            break
        summary = rows.pop()
        warnings.warn(f"Line {summary.line} of {path} is a summary, {min(labels)!r}: skipped.", stacklevel=4)
    return rows
