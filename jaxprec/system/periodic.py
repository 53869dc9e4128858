"""Periodic sides on which a field is turned or scaled, as a linear projection of the unknowns."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from numbers import Complex, Real

import numpy as np
import scipy.linalg
import scipy.sparse as sp

from jaxprec.errors import InputError
from jaxprec.mesh import Where, inherit


@dataclass(frozen=True)
class Periodic:
    """Two boundaries on which a field repeats: on the second it is `factor` times what it is on the first.

    Attributes:
        first: a boundary, and
        second: its translate, or with an `angle` its turned copy.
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

    def matched(self, points: np.ndarray, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """The nodes `one` of the first side, in the order of their partners among the `other`."""
        both = np.r_[points[one] @ self.rotation(points.shape[1]).T, points[other]]
        order = inherit.matched(both, *np.split(np.arange(len(both)), [len(one)]))
        if order is None:
            relation = f"turned by {self.angle:g} against" if self.angle else "translates of"
            raise InputError(
                f"The periodic boundaries {self.first!r} ({len(one)} nodes) and {self.second!r} "
                f"({len(other)} nodes) are not {relation} each other. In gmsh, mesh them alike with "
                "`Periodic Curve` or `Periodic Surface`."
            )
        return one[order]

    def rotation(self, dim: int) -> np.ndarray:
        """The matrix (d, d) that turns the first side's directions into the second's."""
        if not self.angle:
            return np.eye(dim)
        if dim < 2:
            raise InputError("Periodic sides can be turned by an angle only in 2D or 3D.")
        return scipy.linalg.block_diag(_multiplication(np.exp(1j * self.angle)), np.eye(dim - 2))

    def matrix(self, size: int, dim: int, are_parts: bool) -> np.ndarray:
        """From a field's `size` unknowns at a node of the first side to those at its partner."""
        components = size // 2 if are_parts else size
        if self.angle and components not in (1, dim):
            raise InputError(
                f"Sides that are turned take a scalar or a vector of {dim} components, not {components}."
            )
        turned = self.rotation(dim) if components == dim else np.eye(components)
        return np.kron(turned, _multiplication(self.factor) if are_parts else np.real(self.factor)).round(15)


def projection(
    originals: np.ndarray, images: np.ndarray, matrix: np.ndarray, is_fixed: np.ndarray
) -> sp.csr_array:
    """T, which sets the unknowns of each image node (k, size) to `matrix` times those of its original.

    A node on the axis is its own image, and keeps the part that `matrix` leaves alone. Fixed unknowns stay.
    """
    if (is_fixed[images].sum(axis=1) > is_fixed[originals].sum(axis=1)).any():
        raise InputError(
            "A Dirichlet value or a pin holds a node on the second of two periodic sides, and not its "
            "partner. Put it on the first side."
        )
    kept = scipy.linalg.null_space(np.r_[matrix - np.eye(len(matrix)), np.zeros((1, len(matrix)))], 1e-9)
    is_on_axis = (originals == images).all(axis=1)
    blocks = np.where(is_on_axis[:, None, None], (kept @ kept.T).round(15), matrix)
    rows, columns = np.broadcast_arrays(images[:, :, None], originals[:, None])
    is_set = ~is_fixed[rows]
    stays = np.ones(len(is_fixed))
    stays[rows[is_set]] = 0
    moved = sp.csr_array((blocks[is_set], (rows[is_set], columns[is_set])), (len(stays),) * 2)
    return moved + sp.diags_array(stays)


def _multiplication(z: complex) -> np.ndarray:
    """The product with z, on a real and an imaginary part."""
    return np.array([[np.real(z), -np.imag(z)], [np.imag(z), np.real(z)]])
