"""A complex product of triangles, solved by the real kernels."""

import dataclasses
from typing import Self

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxprec.linalg import pairs
from jaxprec.linalg.factored import Factored
from jaxprec.linalg.preconditioner import Measured
from jaxprec.linalg.transforms import operand


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class ComplexFactored(Measured):
    """P = Q diag(`pivots`), where Q has unit triangles, which stay triangles as the real matrix `unit`.

    The transpose of that matrix stands for the conjugate transpose of Q.
    """

    unit: Factored
    pivots: jax.Array
    is_transposed: bool = dataclasses.field(metadata={"static": True})

    def solve(self, b: ArrayLike) -> jax.Array:
        b = operand(b, self.shape[0])
        b = b.astype(complex_type(b.dtype))
        pivots = self.pivots.astype(b.dtype).reshape(-1, *[1] * (b.ndim - 1))
        if self.is_transposed:
            return pairs.joined(self.unit.T.solve(pairs.split((b / pivots).conj()))).conj()
        return pairs.joined(self.unit.solve(pairs.split(b))) / pivots

    @property
    def T(self) -> Self:
        return dataclasses.replace(self, is_transposed=not self.is_transposed)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.pivots), len(self.pivots)

    @property
    def backend(self) -> str:
        return self.unit.backend


def complex_type(dtype: np.dtype) -> np.dtype:
    return np.promote_types(dtype, np.complex64)
