"""A preconditioner that a backend's plans apply, such as a product of sparse triangles."""

import dataclasses
from typing import Self

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxprec.errors import InputError
from jaxprec.linalg.arrays import on_device
from jaxprec.linalg.factors import Plan
from jaxprec.linalg.matrices import is_traced
from jaxprec.linalg.preconditioner import Measured
from jaxprec.linalg.transforms import constant, operand


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Factored(Measured):
    """P, as the plans of P⁻¹ (`forward`) and of its transpose (`backward`)."""

    forward: Plan
    backward: Plan

    def solve(self, b: ArrayLike) -> jax.Array:
        return constant(self.forward, self.backward, operand(b, self.shape[0]))

    @property
    def T(self) -> Self:
        return dataclasses.replace(self, forward=self.backward, backward=self.forward)

    @property
    def shape(self) -> tuple[int, int]:
        return self.forward.n, self.forward.n

    @property
    def backend(self) -> str:
        return self.forward.backend


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Updatable(Factored):
    """A `Factored` that knows whether it is the transpose of what was set up, as its `update` must.

    Attributes:
        orientation: whether it is that transpose, and the opposite. They are arrays, which `T` swaps, so
            that P and its transpose share compiled code.
    """

    orientation: tuple[jax.Array, jax.Array]

    @property
    def T(self) -> Self:
        return dataclasses.replace(super().T, orientation=self.orientation[::-1])

    def _is_transposed(self) -> bool:
        if is_traced(self):
            raise InputError("update runs on the host: call it outside jit, vmap and grad, and pass P in")
        return bool(np.asarray(self.orientation[0]))


def untransposed() -> tuple[jax.Array, jax.Array]:
    """The `orientation` of a preconditioner that has just been set up."""
    return on_device((np.array(False), np.array(True)))
