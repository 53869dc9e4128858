"""The map from the reference cell at quadrature points: weights, normals and the chain rule from ξ to x."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property, partial, reduce
from operator import add
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.fem.integrand import Z
from jaxprec.mesh.newton import determinant
from jaxprec.typing import Numbers

matmul = partial(jnp.matmul, precision="highest")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Points:
    """Quadrature points, and the geometry there. Each array may have axes over the points in front.

    Attributes:
        x: (d,) the point.
        derivatives: (width - 1, d) those of x in ξ: the Jacobian J, then any second ones that a form needs.
        reference_weight: the point's weight in the reference cell's rule.
        reference_normal: (d,) that of the reference facet, as long as Nanson's formula needs, or None.
        is_sum: whether the rule is a plain sum of values, as at vertices.
        minus: between two cells, the same points in the cell on the minus side.
    """

    x: Any
    derivatives: Any
    reference_weight: Any
    reference_normal: Any
    is_sum: bool = field(metadata={"static": True})
    minus: Points | None = None

    @property
    def volume(self) -> jax.Array:
        """|det J|."""
        determinant, _ = self._determinant_and_cofactors
        return jnp.abs(determinant)

    @cached_property
    def inverse(self) -> jax.Array:
        """∂ξ_j / ∂x_i at [i, j]."""
        determinant, cofactors = self._determinant_and_cofactors
        return cofactors.mT / determinant[..., None, None]

    @cached_property
    def weight(self) -> jax.Array:
        """The point's weight in the integral."""
        if self.is_sum:
            return self.reference_weight
        cell_weight = self.reference_weight * self.volume
        return cell_weight * (1 if self.reference_normal is None else self._scaled_normal_length)

    @property
    def normal(self) -> jax.Array | None:
        """The unit normal (d,) on a facet, and None elsewhere."""
        if self.reference_normal is None:
            return None
        return self._scaled_normal / self._scaled_normal_length[..., None]

    def pushed(self, z: Numbers) -> jax.Array:
        """The push-forward of z, (..., width, columns): its derivatives in ξ become those in x."""
        return _dot(self._chain_rule, z)

    def pulled(self, flux: Numbers) -> jax.Array:
        """The pull-back of a flux, which is the transpose of `pushed`, times the weights."""
        return self.weight[..., None, None] * _dot(self._chain_rule.mT, flux)

    def all_pushed(self, z: Z) -> list[jax.Array]:
        """The push-forward of each field's z."""
        return [self._of_field(k, len(z)).pushed(field_z) for k, field_z in enumerate(z)]

    def all_pulled(self, flux: Z) -> list[jax.Array]:
        """The pull-back of each field's flux, times the weights."""
        return [self._of_field(k, len(flux)).pulled(field_flux) for k, field_flux in enumerate(flux)]

    def _of_field(self, k: int, count: int) -> Points:
        """The points of field k of `count`. Between two cells, the second half are on the minus side."""
        return self.minus if self.minus and 2 * k >= count else self

    @cached_property
    def _determinant_and_cofactors(self) -> tuple[jax.Array, jax.Array]:
        return _with_cofactors(self.derivatives[..., : self.x.shape[-1], :])

    @cached_property
    def _scaled_normal(self) -> jax.Array:
        """J⁻ᵀ times the reference normal. Its length times |det J| is the area element (Nanson)."""
        return _dot(self.inverse, self.reference_normal[..., None])[..., 0]

    @cached_property
    def _scaled_normal_length(self) -> jax.Array:
        return jnp.sqrt((self._scaled_normal**2).sum(axis=-1))

    @cached_property
    def _chain_rule(self) -> jax.Array:
        """The matrix (width, width) of `pushed`, as a sum of padded blocks, which fuses, unlike a stack."""
        dim = self.x.shape[-1]
        inverse = self.inverse
        first_order = np.diag(np.eye(1 + dim)[0]) + _padded(inverse, (1, 0), (1, 0))
        if self.derivatives.shape[-2] == dim:
            return first_order
        # A Hessian in x comes from the Hessian in ξ and, where the map is curved, from the gradient in ξ.
        outer = inverse[..., :, None, :, None] * inverse[..., None, :, None, :]
        from_hessian = outer.reshape(*inverse.shape[:-2], dim**2, -1)
        from_gradient = -_dot(from_hessian, _dot(self.derivatives[..., dim:, :], inverse))
        second_order = _padded(from_gradient, (1 + dim, 0), (1, dim**2))
        second_order += _padded(from_hessian, (1 + dim, 0), (1 + dim, 0))
        return _padded(first_order, (0, dim**2), (0, dim**2)) + second_order


def _dot(a: Numbers, b: Numbers) -> jax.Array:
    """`a @ b` for tiny matrices. A short sum is written out, so that it fuses with its neighbours."""
    if a.shape[-1] > 4:
        return matmul(a, b)
    return reduce(add, (jnp.multiply(a[..., k : k + 1], b[..., k : k + 1, :]) for k in range(a.shape[-1])))


def _padded(matrices: jax.Array, rows: tuple[int, int], columns: tuple[int, int]) -> jax.Array:
    """The matrices with so many rows and columns of zeros before and after them."""
    widths = [(0, 0, 0)] * (matrices.ndim - 2) + [(*rows, 0), (*columns, 0)]
    return jax.lax.pad(matrices, np.zeros((), matrices.dtype), widths)


@partial(jax.jit, inline=True)  # so that it is traced once for each shape
def _with_cofactors(matrix: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The determinants of (..., d, d), and their gradients."""
    every = range(matrix.shape[-1])
    rows = [[matrix[..., i, j] for j in every] for i in every]

    def cofactor(i: int, j: int) -> jax.Array:
        minor = [row[:j] + row[j + 1 :] for row in rows[:i] + rows[i + 1 :]]
        return (-1) ** (i + j) * determinant(minor) if minor else jnp.ones_like(rows[0][0])

    return determinant(rows), jnp.stack([jnp.stack([cofactor(i, j) for j in every], -1) for i in every], -2)
