"""The syntax of Abaqus input files: keyword lines, their parameters and their data lines."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jaxprec.errors import InputError
from jaxprec.mesh.formats import text

# The words that a mesh needs. Abaqus lets them be cut short.
KEYWORDS = (
    *("NODE", "ELEMENT", "NSET", "ELSET", "SURFACE", "SYSTEM", "INCLUDE"),
    *("PART", "ENDPART", "INSTANCE", "ENDINSTANCE"),
)
FLAGS = ("GENERATE", "INTERNAL", "UNSORTED", "CROP")
PARAMETERS = (*FLAGS, "NSET", "ELSET", "TYPE", "NAME", "PART", "INSTANCE", "INPUT", "SYSTEM", "COMBINE")


@dataclass(frozen=True)
class Keyword:
    """One option block.

    Attributes:
        name: in capitals, in full and without blanks, as are the keys of `parameters`.
        parameters: their values as written, with any quotation marks.
        place: its line and file, for messages.
        rows: the fields of each data line, without the empty ones at its end.
    """

    name: str
    parameters: dict[str, str]
    place: str
    rows: list[list[str]] = field(default_factory=list)


def read(path: Path) -> list[Keyword]:
    """The option blocks of a file and of the files that it includes."""
    blocks = [Keyword("", {}, "")]
    for item in _items(path, ()):
        if isinstance(item, Keyword):
            blocks.append(item)
        else:
            blocks[-1].rows.append(item)
    return blocks[1:]


def key(label: str) -> str:
    """A label as Abaqus compares it: case never counts, and blanks only within quotation marks."""
    return (label.replace('"', "") if '"' in label else "".join(label.split())).upper()


def split(line: str, separator: str) -> list[str]:
    """The fields of a line. A separator within quotation marks belongs to its field."""
    words = (
        re.split(rf'[{separator}](?=(?:[^"]*"[^"]*")*[^"]*$)', line) if '"' in line else line.split(separator)
    )
    return [word.strip() for word in words]


def in_full(word: str, known: Sequence[str], least: int = 1) -> str:
    """The one of the `known` words that begins with `word`, or else `word`, in capitals."""
    word = key(word)
    matches = [full for full in known if full.startswith(word) and len(word) >= least]
    return matches[0] if len(matches) == 1 else word


def real(word: str) -> float:
    """A number as Fortran reads it: blanks mean nothing, an empty field is 0, and the exponent may be a D."""
    return float(re.sub(r"(?<=[\d.])D?(?=[+-])|D", "E", key(word)) or 0)


def _items(path: Path, parents: tuple[Path, ...]) -> Iterator[Keyword | list[str]]:
    """Keywords and data lines. An included file may hold either, so it is spliced in line by line."""
    lines = [
        (n, line) for n, line in enumerate(map(str.strip, text.lines(path)), 1) if line[:2] not in ("", "**")
    ]
    lines.reverse()
    while lines:
        number, line = lines.pop()
        if line[0] != "*":
            yield split(line.rstrip(", \t"), ",")
            continue
        while line.endswith(",") and lines and _continues(lines[-1][1]):
            line += lines.pop()[1]
        name, *pairs = split(line[1:], ",")
        given = {in_full(k, PARAMETERS): v.strip() for k, _, v in (pair.partition("=") for pair in pairs)}
        keyword = Keyword(in_full(name, KEYWORDS, least=4), given, f"line {number} of {path.name}")
        if keyword.name != "INCLUDE":
            yield keyword
        if keyword.name == "INCLUDE" or (keyword.name in KEYWORDS and "INPUT" in given):
            chain, wanted = (*parents, path.resolve()), given.get("INPUT", "").strip('"').replace("\\", "/")
            # Abaqus looks from the job's folder, and other programs from that of the including file.
            found = [file for file in (chain[0].parent / wanted, path.parent / wanted) if file.is_file()]
            if not found or found[0].resolve() in chain:
                cause = "includes itself" if found else "is missing"
                raise InputError(f"Its *{keyword.name} at {keyword.place} reads {wanted!r}, which {cause}.")
            yield from _items(found[0], chain)


def _continues(line: str) -> bool:
    """Whether a line holds more parameters. Some programs put a comma before the data lines too."""
    return line[0] != "*" and ("=" in line or in_full(line.partition(",")[0], FLAGS, least=3) in FLAGS)
