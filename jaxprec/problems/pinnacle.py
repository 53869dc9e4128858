"""Reading PINNacle's data files (Hao et al. 2023), which the package does not ship."""

import re
from pathlib import Path

import numpy as np

from jaxprec.errors import InputError
from jaxprec.problems.case import Sample


def table(path: Path) -> tuple[np.ndarray, str]:
    """The numbers of a text file, and its header: the lines that start with %."""
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    header = "\n".join(line for line in lines if line.lstrip().startswith("%"))
    rows = [line for line in lines if line.strip() and not line.lstrip().startswith("%")]
    if not rows:
        raise InputError(f"{path} holds no numbers.")
    try:
        numbers = np.loadtxt(rows, ndmin=2)
    except ValueError as error:
        raise InputError(
            f"{path} is not a UTF-8 table of numbers with spaces between them: {error}"
        ) from error
    if not np.isfinite(numbers).all():
        row = np.argwhere(~np.isfinite(numbers))[0, 0] + 1
        raise InputError(f"{path} has a value that is not finite in row {row}.")
    stated = re.search(r"Nodes:\s*(\d+)", header)
    if stated and int(stated[1]) != len(numbers):
        raise InputError(f"{path} has {len(numbers)} rows, but its header says {stated[1]}. Is it cut short?")
    return numbers, header


def reference(path: Path, dim: int, components: int) -> Sample:
    """A reference solution. `dim` counts time too.

    A row holds a point and its values. If the header names times, as in "u @ t=0.1", a row holds a place and
    then its values at each time in turn.
    """
    numbers, header = table(path)
    times = np.array(re.findall(r"@\s*t=([-+.\deE]+)", header), float)[::components]
    expected = dim - 1 + len(times) * components if len(times) else dim + components
    if numbers.shape[1] != expected:
        raise InputError(
            f"{path} has {numbers.shape[1]} columns, but this case and its header need {expected}."
        )
    if not len(times):
        return numbers[:, :dim], numbers[:, dim:]
    points = np.c_[np.repeat(numbers[:, : dim - 1], len(times), axis=0), np.tile(times, len(numbers))]
    return points, numbers[:, dim - 1 :].reshape(-1, components)
