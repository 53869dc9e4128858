"""The Solution: a function on the domain, with its values at the unknowns."""

from __future__ import annotations

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from jaxprec.errors import InputError
from jaxprec.nets import Model
from jaxprec.solution import storage
from jaxprec.solution.report import Report
from jaxprec.system import Interpolant, Unknowns


@dataclass(frozen=True, eq=False, repr=False)
class Solution:
    """What `solve` and `load` return. Call it on points.

    Attributes:
        values: (N,) the value of each unknown, in the matrix's order.
        report: why the run stopped, its estimated error, the quality of P, and its times.
    """

    values: np.ndarray
    report: Report
    _unknowns: Unknowns
    _function: Model | Interpolant | None

    @property
    def points(self) -> np.ndarray:
        """(N, d) the coordinates of each unknown."""
        return self._unknowns.points

    @property
    def components(self) -> np.ndarray:
        """(N,) which column of `sol(points)` each unknown is a value of."""
        return self._unknowns.components

    @property
    def fields(self) -> dict[str, int]:
        """The number of components of each field, in the order of the columns."""
        return dict(self._unknowns.fields)

    @property
    def net(self) -> nnx.Module | None:
        """A copy of the trained network, without the scaling. None after a direct solve."""
        return self._function.net if isinstance(self._function, Model) else None

    def __call__(self, points: Any) -> Any:
        """Points (n, d) to values (n, components), or one point (d,) to (components,).

        A network gives a JAX array in the caller's precision, and works under jit, vmap and grad. A direct
        solution interpolates on the host, and gives a NumPy array in float64.
        """
        traced = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(points))
        x, dim = (jnp if traced else np).asarray(points, float), self._unknowns.dim
        if x.ndim not in (1, 2) or x.shape[-1] != dim:
            raise InputError(f"Expected points of shape (n, {dim}), or one of shape ({dim},), not {x.shape}.")
        if isinstance(self._function, Model):
            values = self._function(x.reshape(-1, dim))
        elif self._function is None:
            raise InputError(
                "A direct solution of a bare matrix has no elements to interpolate with. Use .values."
            )
        elif traced or not np.isfinite(x).all():
            raise InputError("A direct solution takes finite points, outside jit, vmap and grad.")
        else:
            values = self._function(self.values, x.reshape(-1, dim))
        return values if x.ndim == 2 else values[0]

    def save(self, path: str | PathLike[str], *, overwrite: bool = False) -> None:
        """Write one file at exactly `path`, atomically.

        Unless `overwrite` is set, a file already there is kept under a numbered name, with a warning.
        """
        storage.write(Path(path), (self.values, self.report, self._unknowns, self._function), overwrite)

    def __repr__(self) -> str:
        return f"Solution of {', '.join(self.fields)} in {self._unknowns.dim}D\n{self.report}"


def load(path: str | PathLike[str], net: nnx.Module | None = None) -> Solution:
    """Read what `Solution.save` wrote. No code from the file runs.

    A solution with the user's own network needs `net`, a module of the same structure, which is not changed.
    """
    return Solution(*storage.read(Path(path), net))
