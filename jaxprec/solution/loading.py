"""Reading a stored solution."""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from jaxprec.solution.complex_valued import presented
from jaxprec.solution.solution import Solution
from jaxprec.typing import Ansatz

if TYPE_CHECKING:
    from flax import nnx


def load(
    path: str | PathLike[str], net: nnx.Module | None = None, *, ansatz: Ansatz | None = None
) -> Solution:
    """Read what `Solution.save` wrote. No code from the file runs.

    A solution with the user's own network needs `net`, a module of the same structure, which is not changed.

    Args:
        path: the file.
        net: the user's own network, if the solution has one.
        ansatz: the function that `solve` was given as `ansatz=`, if any.

    Returns:
        The solution, with its mesh and its report.

    Example:
        >>> sol = jp.load("run")
    """
    from jaxprec.solution import storage  # which imports Flax

    return presented(storage.read(Solution, Path(path), net, ansatz))
