"""The syntax of Abaqus input files: keyword lines, their parameters and their data lines."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from jaxprec.errors import InputError
from jaxprec.mesh.formats import text

# The words that a mesh needs. Abaqus lets them be cut short.
KEYWORDS = (
    *("NODE", "ELEMENT", "NSET", "ELSET", "SURFACE", "SYSTEM", "INCLUDE"),
    *("PART", "ENDPART", "INSTANCE", "ENDINSTANCE"),
)
FLAGS = ("GENERATE", "INTERNAL", "UNSORTED", "CROP")
PARAMETERS = (*FLAGS, "NSET", "ELSET", "TYPE", "NAME", "PART", "INSTANCE", "INPUT", "SYSTEM", "COMBINE")

Entry = TypeVar("Entry")
Row = tuple[str, ...]
"""The fields of a line. The garbage collector would scan a large file's rows often, if they were lists."""


@dataclass(frozen=True)
class Keyword:
    """One option block.

    Attributes:
        name: in capitals, in full and without blanks, as are the keys of `parameters`.
        parameters: the value of each parameter as written, with any quotation marks.
        place: its line and file, for messages.
        rows: the fields of each data line, without the empty ones at its end.
    """

    name: str
    parameters: dict[str, str]
    place: str
    rows: list[Row] = field(default_factory=list)


def read(path: Path) -> list[Keyword]:
    """The option blocks of a file and of the files that it includes."""
    blocks = [Keyword("", {}, "")]
    for item in _items(path, ()):
        if isinstance(item, Keyword):
            blocks.append(item)
        else:
            blocks[-1].rows.append(item)
    return blocks[1:]


def real(word: str) -> float:
    """A number as Fortran reads it: blanks mean nothing, an empty field is 0, and the exponent may be a D."""
    try:
        return float(word)
    except ValueError:
        return float(re.sub(r"(?<=[\d.])D?(?=[+-])|D", "E", key(word)) or 0)


def key(label: str) -> str:
    """A label as Abaqus compares it: case never counts, and blanks only within quotation marks."""
    return (label.replace('"', "") if '"' in label else "".join(label.split())).upper()


def look_up(table: dict[str, Entry], label: str, what: str) -> Entry:
    """The entry under a label's `key`. An error calls the entry `what`."""
    if key(label) not in table:
        raise InputError(f"It refers to {what} {label}, which it does not define.")
    return table[key(label)]


def split(line: str, separator: str) -> Row:
    """The fields of a line. A separator within quotation marks belongs to its field."""
    if '"' in line:
        words = re.split(rf'[{separator}](?=(?:[^"]*"[^"]*")*[^"]*$)', line)
    else:
        words = line.split(separator)
    return tuple(map(str.strip, words))


def in_full(word: str, known: Sequence[str], least: int = 1) -> str:
    """The one `known` word that `word` abbreviates in `least` or more letters, or else its own `key`."""
    word = key(word)
    matches = [full for full in known if full.startswith(word) and len(word) >= least]
    return matches[0] if len(matches) == 1 else word


@contextmanager
def explaining(keyword: Keyword) -> Iterator[None]:
    """Give an error the line of the keyword that caused it."""
    where = f"*{keyword.name} at {keyword.place}"
    try:
        yield
    except InputError as error:
        raise InputError(f"{error} See its {where}.") from None
    except KeyError as error:
        raise InputError(f"Its {where} lacks the parameter {error.args[0]}.") from None
    except (ValueError, IndexError) as error:
        raise InputError(f"The data of its {where} are not the numbers that it takes ({error}).") from None


def _items(path: Path, parents: tuple[Path, ...]) -> Iterator[Keyword | Row]:
    """Keywords and data lines. An included file may hold either, so it is spliced in line by line."""
    numbered = enumerate(map(str.strip, text.lines(path)), 1)
    lines = [(number, line) for number, line in numbered if line[:2] not in ("", "**")]
    lines.reverse()
    while lines:
        number, line = lines.pop()
        if line[0] != "*":
            yield split(line.rstrip(", \t"), ",")
            continue
        while line.endswith(",") and lines and _continues(lines[-1][1]):
            line += lines.pop()[1]
        keyword = _keyword(line, f"line {number} of {path.name}")
        if keyword.name != "INCLUDE":
            yield keyword
        if keyword.name == "INCLUDE" or (keyword.name in KEYWORDS and "INPUT" in keyword.parameters):
            chain = (*parents, path.resolve())
            yield from _items(_included_file(keyword, path, chain), chain)


def _continues(line: str) -> bool:
    """Whether a line holds more parameters. Some programs put a comma before the data lines too."""
    return line[0] != "*" and ("=" in line or in_full(line.partition(",")[0], FLAGS, least=3) in FLAGS)


def _keyword(line: str, place: str) -> Keyword:
    """The option block that a keyword line begins, as yet without data."""
    name, *pairs = split(line[1:], ",")
    parameters = {}
    for pair in pairs:
        parameter, _, value = pair.partition("=")
        parameters[in_full(parameter, PARAMETERS)] = value.strip()
    return Keyword(in_full(name, KEYWORDS, least=4), parameters, place)


def _included_file(keyword: Keyword, path: Path, chain: tuple[Path, ...]) -> Path:
    """The INPUT of a keyword in the file `path`. `chain` holds the files being read, from the job's on."""
    wanted = keyword.parameters.get("INPUT", "").strip('"').replace("\\", "/")
    # Abaqus looks from the job's folder, and other programs from that of the including file.
    files = [file for file in (chain[0].parent / wanted, path.parent / wanted) if file.is_file()]
    if not files or files[0].resolve() in chain:
        cause = "includes itself" if files else "is missing"
        raise InputError(f"Its *{keyword.name} at {keyword.place} reads {wanted!r}, which {cause}.")
    return files[0]
