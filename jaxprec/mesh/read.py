"""From a mesh file to a Mesh."""

from os import PathLike
from pathlib import Path

from jaxprec.errors import InputError
from jaxprec.mesh import formats
from jaxprec.mesh.convert import convert
from jaxprec.mesh.mesh import Mesh


def read(path: str | PathLike[str], *, merge: bool = False) -> Mesh:
    try:
        return convert(formats.load(Path(path), None), merge)
    except InputError as error:
        raise InputError(f"Cannot read the mesh {str(path)!r}. {error}") from error.__cause__
