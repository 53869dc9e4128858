"""What every preconditioner offers."""

import abc
import dataclasses
from typing import Self

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxprec.errors import InputError
from jaxprec.linalg.arrays import on_device
from jaxprec.linalg.matrices import MatrixLike, is_traced


class Preconditioner(abc.ABC):
    """A matrix P that is cheap to solve with. It is a pytree: pass it to `jit` as an argument.

    A subclass needs `solve`, `T` and `shape`, and `jax.tree_util.register_dataclass`.

    Example:
        >>> P = jp.ilu(A)
        >>> x = jax.jit(lambda P, b: P.solve(b))(P, b)
    """

    @abc.abstractmethod
    def solve(self, b: ArrayLike) -> jax.Array:
        """P⁻¹b for b of shape (n,) or (n, k), in b's precision."""

    @property
    @abc.abstractmethod
    def T(self) -> Self:
        """The transpose, sharing this object's arrays."""

    @property
    @abc.abstractmethod
    def shape(self) -> tuple[int, int]:
        """(n, n)."""

    def update(self, A: MatrixLike) -> "Preconditioner":
        """The same kind of preconditioner for a new matrix, reusing what it can. This one is unchanged."""
        raise InputError(f"{type(self).__name__} has no update. Build a new one for the new matrix.")

    def _require_shape(self, n: int) -> None:
        if (n, n) != self.shape:
            raise InputError(
                f"update needs a matrix of the preconditioner's shape {self.shape}, not {(n, n)}"
            )

    @property
    def backend(self) -> str:
        """What runs the solve: "cpu", "cuda", "xla" or "dense"."""
        return "xla"

    @property
    def nnz(self) -> int:
        """The number of entries of P, or of its factors. Like `drop_tol` and `error`, read outside `jit`."""
        return int(self._statistic(0) or 0)

    @property
    def drop_tol(self) -> float | None:
        """The drop tolerance of an incomplete factorisation made here, else None."""
        return self._statistic(1)

    @property
    def error(self) -> float | None:
        """‖P⁻¹Ax − x‖ / ‖x‖, measured at set-up on a smooth x; None if A was not known."""
        return self._statistic(2)

    def _statistic(self, index: int) -> float | None:
        return None


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Measured(Preconditioner):
    """A preconditioner that carries the statistics of its set-up."""

    statistics: jax.Array  # see `pack_statistics`

    def _statistic(self, index: int) -> float | None:
        value = float(np.asarray(self.statistics).view(np.float64)[index])
        return None if np.isnan(value) else value

    def __repr__(self) -> str:
        if not isinstance(self.statistics, jax.Array | np.ndarray) or is_traced(self.statistics):
            return f"{type(self).__name__}(traced)"
        parts = [f"shape={self.shape}", f"nnz={self.nnz}"]
        figures = {"drop_tol": self.drop_tol, "error": self.error}
        parts += [f"{name}={value:.2g}" for name, value in figures.items() if value is not None]
        return f"{type(self).__name__}({', '.join(parts)}, backend={self.backend!r})"


def pack_statistics(nnz: int, drop_tol: float | None = None, error: float | None = None) -> jax.Array:
    """A preconditioner's `statistics`, as the bits of three float64 numbers.

    As static fields they would make every factorisation compile anew, and as floats JAX would round them.
    """
    return on_device(np.array([nnz, drop_tol, error], np.float64).view(np.uint32))


def solve_on_host(P: Preconditioner, b: np.ndarray) -> np.ndarray:
    """P⁻¹b, from and to NumPy."""
    return np.array(_solve(P, b))


@jax.jit
def _solve(P: Preconditioner, b: jax.Array) -> jax.Array:
    return P.solve(b)
