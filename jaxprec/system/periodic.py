"""A pair of periodic sides: matching their nodes, and how a field turns or scales between them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from numbers import Complex, Real

import numpy as np
import scipy.linalg

from jaxprec.errors import InputError
from jaxprec.mesh import Where, inherit


@dataclass(frozen=True)
class Periodic:
    """Two boundaries on which a field repeats: on the second it is `factor` times what it is on the first.

    Attributes:
        first: a boundary.
        second: a translate of the first, or with an `angle` its turned copy.
        factor: -1 for antiperiodic sides, or a complex phase for a Bloch wave.
        angle: from the first to the second, in radians, anticlockwise in the plane of x and y. A field with
            as many components as space has turns with the side.

    Example:
        >>> sector = Periodic("bottom", "left", angle=np.pi / 2)
    """

    first: Where
    second: Where
    _: KW_ONLY
    factor: complex = 1.0
    angle: float = 0.0

    def __post_init__(self) -> None:
        are_numbers = isinstance(self.factor, Complex) and isinstance(self.angle, Real)
        if not (are_numbers and self.factor and np.isfinite([self.factor, self.angle]).all()):
            raise InputError(
                f"Periodic needs a finite factor other than 0, and a real angle, not {self.factor!r} and "
                f"{self.angle!r}."
            )

    @classmethod
    def of(cls, sides: Periodic | tuple[Where, Where]) -> Periodic:
        return sides if isinstance(sides, Periodic) else cls(*sides)

    def __iter__(self) -> Iterator[Where]:
        return iter((self.first, self.second))

    @property
    def is_plain(self) -> bool:
        """Whether the field is simply the same on both sides."""
        return self.factor == 1 and not self.angle

    def matched(self, points: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The nodes on the `first` side, in the order of their partners on the `second`."""
        turned = points[first] @ self.rotation(points.shape[1]).T
        both = np.r_[turned, points[second]]
        order = inherit.matched(both, np.arange(len(first)), np.arange(len(first), len(both)))
        if order is None:
            relation = f"turned by {self.angle:g} against" if self.angle else "translates of"
            raise InputError(
                f"The periodic boundaries {self.first!r} ({len(first)} nodes) and {self.second!r} "
                f"({len(second)} nodes) are not {relation} each other. In gmsh, mesh them alike with "
                "`Periodic Curve` or `Periodic Surface`."
            )
        return first[order]

    def rotation(self, dim: int) -> np.ndarray:
        """The matrix (d, d) that turns the first side's directions into the second's."""
        if not self.angle:
            return np.eye(dim)
        if dim < 2:
            raise InputError("Periodic sides can be turned by an angle only in 2D or 3D.")
        return scipy.linalg.block_diag(_multiplication(np.exp(1j * self.angle)), np.eye(dim - 2))

    def matrix(self, size: int, dim: int, are_parts: bool) -> np.ndarray:
        """The matrix from a field's `size` unknowns at a node of the first side to those at its partner."""
        components = size // 2 if are_parts else size
        if self.angle and components not in (1, dim):
            raise InputError(
                f"Sides that are turned take a scalar or a vector of {dim} components, not {components}."
            )
        rotation = self.rotation(dim) if components == dim else np.eye(components)
        scaling = _multiplication(self.factor) if are_parts else np.real(self.factor)
        return np.kron(rotation, scaling).round(15)


def _multiplication(z: complex) -> np.ndarray:
    """The matrix (2, 2) that multiplies a real and an imaginary part by z."""
    return np.array([[np.real(z), -np.imag(z)], [np.imag(z), np.real(z)]])
