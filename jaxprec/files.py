"""Writing files so that a kill or a power cut leaves none half written and no result is lost."""

import json
import math
import os
import secrets
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from io import BytesIO
from itertools import count
from pathlib import Path
from typing import TypeVar

import numpy as np

from jaxprec import memory
from jaxprec.errors import InputError, JaxprecError
from jaxprec.typing import Arrays, Header, Numbers

Item = TypeVar("Item")

MAX_COMPRESSION = 1032  # the highest ratio that a zip file's deflate can reach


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
            numbered = (path.with_stem(f"{path.stem}-{k}") for k in count(1))
            kept = next(candidate for candidate in numbered if not candidate.exists())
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
    with suppress(OSError):  # Windows and some network file systems cannot flush a folder
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_archive(path: Path, header: Header, arrays: Mapping[str, Numbers]) -> None:
    """Write a NumPy .npz archive of plain arrays, with a JSON header that has a "format" and a "version"."""
    header_text = json.dumps(header, default=np.generic.item)
    with path.open("wb") as file:
        np.savez_compressed(file, header=header_text, allow_pickle=False, **arrays)


def read_archive(path: Path, kind: str, version: int) -> tuple[Header, Arrays]:
    """Read what `write_archive` wrote. Its format must be `kind`, in this `version` or an earlier one."""
    with path.open("rb") as file, parsing(path, kind), zipfile.ZipFile(file) as archive:
        arrays = {
            entry.filename.removesuffix(".npy"): _read_array(archive, entry) for entry in archive.infolist()
        }
        header = json.loads(str(arrays.pop("header")))
        stored_kind = header["format"]
        stored_version = header["version"]
    if stored_kind != kind:
        raise InputError(f"{path} is a jaxprec {stored_kind}, not a {kind}.")
    if stored_version not in range(1, version + 1):
        raise InputError(
            f"{path} has format version {stored_version}, and this jaxprec reads up to {version}. Upgrade it."
        )
    return header, arrays


@contextmanager
def parsing(path: Path, kind: str) -> Iterator[None]:
    """A scope for parsing a file, in which any unexpected error is reported as damage to the file."""
    try:
        yield
    except (JaxprecError, ImportError):
        raise
    except Exception as error:
        raise InputError(f"{path} is not a jaxprec {kind}, or is damaged: {error!r}") from error


def _read_array(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> np.ndarray:
    """One array of an archive. Its checksum and its size are checked before its shape is allocated."""
    size = min(entry.file_size, MAX_COMPRESSION * entry.compress_size)
    memory.require(size, f"Reading {archive.filename}", "")
    content = BytesIO(archive.read(entry))
    if np.lib.format.read_magic(content) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(content)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(content)
    if math.prod(shape) * dtype.itemsize > entry.file_size:
        raise ValueError(f"{entry.filename} is too short for the shape {shape}")
    content.seek(0)
    return np.lib.format.read_array(content, allow_pickle=False)


def prefixed(folder: str, arrays: Mapping[str, Item]) -> dict[str, Item]:
    """The arrays under the names "folder/name", so that several sets can share one archive."""
    return {f"{folder}/{name}": array for name, array in arrays.items()}


def unprefixed(folder: str, arrays: Mapping[str, Item]) -> dict[str, Item]:
    """The arrays whose names start with "folder/", without that prefix: the inverse of `prefixed`."""
    prefix = f"{folder}/"
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
