"""Mesh files of every format, as their nodes, elements and groups."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np

from jaxprec.errors import InputError
from jaxprec.mesh.formats import abaqus, exodus, med, msh, nastran, others, su2, xdmf
from jaxprec.mesh.groups import Contents, tagged
from jaxprec.mesh.names import listing

READERS: dict[str, Callable[[Path], Contents]] = {
    ".msh": msh.load,
    ".unv": msh.translate,
    ".inp": abaqus.load,
    ".med": med.load,
    ".su2": su2.load,
    **dict.fromkeys([".xdmf", ".xmf"], xdmf.load),
    **dict.fromkeys([".bdf", ".nas", ".fem"], nastran.load),
    **dict.fromkeys([".e", ".exo", ".ex2", ".g", ".gen"], exodus.load),
}

SIGNATURES: list[tuple[bytes, str, list[str]]] = [
    (rb"\$MeshFormat", "gmsh's", [".msh"]),
    (rb"<VTKFile[^>]*UnstructuredGrid", "VTK's XML", [".vtu"]),
    (rb"^# vtk DataFile", "VTK's legacy", [".vtk"]),
    (rb"<Xdmf", "the XDMF", [".xdmf", ".xmf"]),
    (rb"MeshVersionFormatted", "Medit's", [".mesh"]),
    (rb"(?m)^NDIME\s*=", "SU2's", [".su2"]),
    (rb"(?im)^\*(heading|node)\b", "Abaqus's", [".inp"]),
    (rb"(?m)^BEGIN BULK", "Nastran's", [".bdf", ".nas", ".fem"]),
    (rb"^MFEM ", "MFEM's", []),
    (rb"^\s*\((0|1|2) [\"23]", "Fluent's", []),
    (rb"^version https://git-lfs", "Git LFS's pointer", []),
]


@contextmanager
def reading(path: str | PathLike[str]) -> Iterator[Path]:
    """Yield the path of a file that exists and is not empty. Errors inside the block are given its name."""
    start = f"Cannot read the mesh {str(path)!r}."
    try:
        if not Path(path).stat().st_size:
            raise InputError("The file is empty.")
        yield Path(path)
    except InputError as error:
        raise InputError(f"{start} {error}") from error.__cause__
    except (IndexError, OverflowError, np.linalg.LinAlgError) as error:  # numbers that fit no mesh
        raise InputError(f"{start} It is damaged ({error!r}).") from error
    except ModuleNotFoundError as error:
        message = f"{start} It needs {error.name}: pip install {error.name}"
        raise ModuleNotFoundError(message, name=error.name) from error


def load(path: Path, tags: str | None) -> Contents:
    """Read a file in the format of its suffix. `tags` is as in `Mesh.read`.

    Raises:
        OSError: if the file cannot be opened.
        InputError: if it cannot be understood.
    """
    if path.suffix.lower() == ".geo":
        raise InputError(
            "It is a script, which can run programs. If you trust it, mesh it with Mesh.from_geo."
        )
    try:
        raw = READERS.get(path.suffix.lower(), others.load)(path)
    except (ImportError, FileNotFoundError, PermissionError, IsADirectoryError):
        raise
    except (Exception, SystemExit) as error:  # the parsers raise anything
        _check_suffix(path)
        if isinstance(error, InputError):
            raise
        cause = f"{type(error).__name__}: {str(error)[:200]}"
        raise InputError(f"It is damaged, or not in a format that can be read ({cause}).") from error
    if not raw.blocks:
        _check_suffix(path)
    possible_tags = [key for key, arrays in raw.cell_data.items() if all(map(_can_tag, arrays))]
    unread_tags = tuple(key for key in possible_tags if key not in (tags, *others.USUAL_TAGS))
    raw = replace(raw, unread_tags=unread_tags)
    return raw if tags is None else _retagged(raw, tags)


def _check_suffix(path: Path) -> None:
    """Refuse a file that could not be read with its true format, if it has the signature of another."""
    with path.open("rb") as file:
        start = file.read(2**12)
    for pattern, name, suffixes in SIGNATURES:
        if re.search(pattern, start) and path.suffix.lower() not in suffixes:
            remedy = "Convert it to one that can be read, such as .vtu."
            if suffixes:
                remedy = f"Name it *{suffixes[0]}."
            raise InputError(f"It is in {name} format, whatever its suffix says. {remedy}")


def _can_tag(values: np.ndarray | None) -> bool:
    """Whether a block's cell data, if it has any, is one whole number or NaN for each element."""
    if values is None:
        return True
    return np.size(values) == len(values) and np.array_equal(values, np.round(values), equal_nan=True)


def _retagged(raw: Contents, tags: str) -> Contents:
    """The contents with groups from the cell data `tags`, which replace the numbers in their dimensions."""
    if not raw.cell_data:
        raise InputError(f"It has no cell data, so leave out tags={tags!r}.")
    if tags not in raw.cell_data:
        raise InputError(f"It has no cell data {tags!r}, only {listing(raw.cell_data)}.")
    new = tagged(raw.blocks, raw.cell_data[tags], least=0)
    dims = {group.dim for group in new}
    kept = []
    for group in raw.groups:
        if group.dim not in dims:
            kept.append(group)
        elif group.name != str(group.number):
            kept.append(replace(group, number=None))
    return replace(raw, groups=kept + new)
