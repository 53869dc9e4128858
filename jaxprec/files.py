"""Writing files so that a kill or a power cut leaves none half written and no result is lost."""

import json
import math
import os
import secrets
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from io import BytesIO
from itertools import count
from pathlib import Path
from typing import TypeVar

import numpy as np

from jaxprec import memory
from jaxprec.errors import InputError, JaxprecError
from jaxprec.typing import Arrays, Header, Numbers

Item = TypeVar("Item")


@contextmanager
def writing(path: Path, overwrite: bool) -> Iterator[Path]:
    """A draft to write, which then becomes `path`. Unless `overwrite`, a file there is kept, renamed."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name[:50]}.{secrets.token_hex(4)}.partial")  # each writer has its own
    try:
        yield draft
        flush(draft)
        if path.exists() and not overwrite:
            kept = next(p for k in count(1) if not (p := path.with_stem(f"{path.stem}-{k}")).exists())
            path.rename(kept)
            warnings.warn(f"{path} existed and is kept as {kept}.", stacklevel=5)
        draft.replace(path)
        flush(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def flush(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    if not path.is_dir():
        with path.open("rb+") as file:
            os.fsync(file.fileno())
        return
    with suppress(OSError), ExitStack() as stack:  # Windows and some network file systems cannot
        stack.callback(os.close, descriptor := os.open(path, os.O_RDONLY))
        os.fsync(descriptor)


def write_archive(path: Path, header: Header, arrays: Mapping[str, Numbers]) -> None:
    """A NumPy .npz archive of plain arrays, and a JSON header that holds its "format" and "version"."""
    with path.open("wb") as file:
        np.savez_compressed(
            file, header=json.dumps(header, default=np.generic.item), allow_pickle=False, **arrays
        )


def read_archive(path: Path, kind: str, version: int) -> tuple[Header, Arrays]:
    with path.open("rb") as file, understanding(path, kind), zipfile.ZipFile(file) as archive:
        arrays = {entry.filename.removesuffix(".npy"): _array(archive, entry) for entry in archive.infolist()}
        header = json.loads(str(arrays.pop("header")))
        found = header["format"], header["version"]
    if found[0] != kind:
        raise InputError(f"{path} is a jaxprec {found[0]}, not a {kind}.")
    if found[1] not in range(1, version + 1):
        raise InputError(
            f"{path} has format version {found[1]}, and this jaxprec reads up to {version}. Upgrade it."
        )
    return header, arrays


@contextmanager
def understanding(path: Path, kind: str) -> Iterator[None]:
    """Whatever goes wrong in making sense of a file is the file's fault."""
    try:
        yield
    except (JaxprecError, ImportError):
        raise
    except Exception as error:
        raise InputError(f"{path} is not a jaxprec {kind}, or is damaged: {error!r}") from error


def _array(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> np.ndarray:
    """Its bytes pass their checksum before any memory is taken for the shape that they claim."""
    memory.require(min(entry.file_size, 1032 * entry.compress_size), f"Reading {archive.filename}", "")
    content = BytesIO(archive.read(entry))
    is_first = np.lib.format.read_magic(content) == (1, 0)
    shape, _, dtype = (
        np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
    )(content)
    if math.prod(shape) * dtype.itemsize > entry.file_size:
        raise ValueError(f"{entry.filename} is too short for the shape {shape}")
    content.seek(0)
    return np.lib.format.read_array(content, allow_pickle=False)


def prefixed(folder: str, arrays: Mapping[str, Item]) -> dict[str, Item]:
    return {f"{folder}/{name}": array for name, array in arrays.items()}


def under(folder: str, arrays: Mapping[str, Item]) -> dict[str, Item]:
    """The inverse of `prefixed`."""
    return {key.removeprefix(f"{folder}/"): a for key, a in arrays.items() if key.startswith(f"{folder}/")}
