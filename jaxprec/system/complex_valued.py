"""A complex system: a view of the real one in which each unknown is a real and an imaginary part."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.sparse import BCOO
from numpy.typing import ArrayLike

from jaxprec import linalg
from jaxprec.errors import InputError
from jaxprec.mesh import Where
from jaxprec.system.args import Arg
from jaxprec.system.source import Source
from jaxprec.system.system import System
from jaxprec.typing import PyTree

T = TypeVar("T")


def joined(parts: PyTree, axis: int = -1) -> PyTree:
    """The complex numbers whose real and imaginary parts alternate along `axis`."""
    leading = (slice(None),) * (axis % parts.ndim)
    return parts[(*leading, np.s_[::2])] + 1j * parts[(*leading, np.s_[1::2])]


def recast(kind: type[T], given: Any) -> T:
    """An instance of the dataclass `kind`, with the fields of the dataclass `given`."""
    return kind(**{f.name: getattr(given, f.name) for f in fields(given)})


class ComplexSystem(System):
    """What `fem.system` returns for a complex problem. `solve` works on its `parts`."""

    @cached_property
    def parts(self) -> System:
        """The real system of twice the unknowns."""
        return recast(System, self)

    @property
    def size(self) -> int:
        return self.parts.size // 2

    @cached_property
    def matrix(self) -> BCOO:
        # The column of an unknown's real part holds the real and imaginary parts of its complex column.
        columns = linalg.to_scipy(self.parts.matrix)[:, ::2]
        with jax.enable_x64(True):
            return BCOO.from_scipy_sparse(joined(columns, 0))

    @property
    def rhs(self) -> np.ndarray:
        return joined(self.parts.rhs)

    @property
    def points(self) -> np.ndarray:
        return self.parts.points[::2]

    @property
    def components(self) -> np.ndarray:
        return self.parts.components[::2] // 2

    def at(self, /, **args: Arg) -> System:
        return recast(ComplexSystem, self.parts.at(**args))

    def residual(self, u: ArrayLike) -> jax.Array:
        with _precision_of(u):
            return self.jacobian(u) @ jnp.asarray(u, complex) - jnp.asarray(self.rhs)

    def jacobian(self, u: ArrayLike) -> BCOO:
        if np.shape(u) != (self.size,):
            raise InputError(f"u has shape {np.shape(u)}, but the system has ({self.size},) unknowns.")
        with jax.ensure_compile_time_eval():
            matrix = self.matrix
        with _precision_of(u):
            return BCOO((jnp.asarray(np.asarray(matrix.data)), matrix.indices), shape=matrix.shape)

    def reaction(self, solution: Source, where: Where) -> np.ndarray:
        return self.parts.reaction(solution, where)

    def __repr__(self) -> str:
        return super().__repr__().replace("(", "(complex, ", 1)


@dataclass(frozen=True, eq=False)
class Paired(Source):
    """A solution with each component split into a real and an imaginary part, to start a complex system."""

    source: Source

    @property
    def fields(self) -> dict[str, int]:
        return {name: 2 * size for name, size in self.source.fields.items()}

    @property
    def has_rate(self) -> bool:
        return self.source.has_rate

    def final(self, name: str, points: np.ndarray, is_rate: bool) -> np.ndarray:
        return np.ascontiguousarray(self.source.final(name, points, is_rate), complex).view(float)

    def __call__(self, points: PyTree) -> PyTree:
        values = self.source(points)
        return jnp.stack([values.real, values.imag], axis=-1).reshape(*values.shape[:-1], -1)

    def reaction_in(self, system: PyTree, where: Where) -> np.ndarray:
        return self.source.reaction_in(system, where)

    def matching(self, name: str, size: int, what: str, by_name: bool) -> str:
        return Source.matching(self.source, name, size // 2, what, by_name)


def _precision_of(u: ArrayLike) -> Any:
    """A context that enables 64 bits if `u` has them."""
    return jax.enable_x64(True) if getattr(u, "dtype", None) in (np.float64, np.complex128) else nullcontext()
