"""Text as editors save it, and back into a file that a library's parser accepts."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.sax.saxutils import escape

import numpy as np
from charset_normalizer import from_bytes

from jaxprec.errors import InputError

ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]


def decode(content: bytes) -> str:
    """The text of `content`, in the likeliest of the `ENCODINGS`."""
    # Columns of numbers look like noise to the library, so no amount of it may rule an encoding out.
    return str(from_bytes(content, cp_isolation=ENCODINGS, threshold=float("inf")).best())


def padded_name(characters: np.ndarray) -> str:
    """A name from an array of a fixed number of characters, which end in zeros or blanks."""
    return decode(characters.tobytes().partition(b"\0")[0]).strip()


def lines(path: Path) -> list[str]:
    """The lines of a file, whatever its encoding and its line ends."""
    return [line.decode() for line in decode(path.read_bytes()).encode().splitlines()]


def writable(name: str) -> str:
    """The `name` itself, if XML can hold it. Otherwise it is refused."""
    if re.search(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]", name):
        raise InputError(f"The name {name!r} has a control character, which the file cannot hold. Rename it.")
    return name


def quoted(name: str) -> str:
    """A name escaped as ASCII for XML, since meshio writes names as they are, in the locale's encoding."""
    return escape(writable(name), {'"': "&quot;"}).encode("ascii", "xmlcharrefreplace").decode()


@contextmanager
def scratch(content: bytes, suffix: str = "") -> Iterator[Path]:
    """A real file that holds `content`, as gmsh and `numpy.fromfile` need."""
    with TemporaryDirectory() as folder:
        path = Path(folder, f"mesh{suffix}")
        path.write_bytes(content)
        yield path
