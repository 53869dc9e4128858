"""Numbers as different countries write them: with a decimal point or comma, and with grouped thousands."""

import contextlib
import math
import re

GROUP_MARKS = (
    ".,'’ \u00a0\u2009\u202f"  # between thousands: either sign, apostrophes, and spaces of all widths
)


def parse_number(cell: str, decimal: str) -> float:
    """The number in a cell, for this `decimal` sign. Raises ValueError if there is none."""
    marks = "[" + GROUP_MARKS.replace(decimal, "") + "]"
    grouped = rf"[-+−]?[1-9]\d{{0,2}}({marks})\d{{3}}(\1\d{{3}})*({re.escape(decimal)}\d*)?"
    if re.fullmatch(grouped, cell):
        cell = re.sub(marks, "", cell)
    # `float` must refuse an underscore, and a point that is not the decimal sign.
    return float(cell.translate({ord("."): "?", ord("_"): "?", ord("−"): "-", ord(decimal): "."}))


def likeliest_decimals(cells: list[str]) -> list[str]:
    """The decimal sign with which the most cells are numbers, or both signs if they tie.

    If no cell has a comma, the sign is the point.
    """
    if not any("," in cell for cell in cells):
        return ["."]
    counts = {decimal: sum(_is_number(cell, decimal) for cell in cells) for decimal in ".,"}
    return [decimal for decimal, count in counts.items() if count == max(counts.values())]


def _is_number(cell: str, decimal: str) -> bool:
    with contextlib.suppress(ValueError):
        return not math.isnan(parse_number(cell, decimal))
    return False
