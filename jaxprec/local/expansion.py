"""A family's function: a few fields of local networks, with coefficients that depend on the parameters."""

from __future__ import annotations

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from flax import nnx

from jaxprec import files
from jaxprec.functions import FieldFunction, Loader
from jaxprec.local.function import LocalFunction
from jaxprec.nets import chebyshev
from jaxprec.typing import Arrays, Header, Numbers


@dataclass(frozen=True, eq=False)
class Expansion(FieldFunction):
    """u(x; μ) = Σ_r c_r(μ) φ_r(x).

    Attributes:
        modes: with a level for each φ_r, all on the same patches.
        degrees: (M, p) of the products of Chebyshev polynomials in μ.
        coefficients: (M, R) from those to c.
    """

    kind = "expansion"
    modes: LocalFunction
    degrees: np.ndarray
    coefficients: np.ndarray

    @property
    def size(self) -> int:
        return self.modes.size + self.coefficients.size

    @property
    def net(self) -> nnx.Module:
        return self.modes.net

    def __call__(self, points: Numbers, shift: Numbers | float = 0.0) -> Numbers:
        """The parameters are the last coordinates."""
        dim, shift = self.modes.mesh.dim, jnp.broadcast_to(shift, points.shape[1])
        c = self._factors((points[:, dim:] + shift[dim:]).T)
        return (self.modes.every_level(points[:, :dim], shift[:dim]) * c[..., None]).sum(axis=1)

    def at_parameters(self, points: Numbers, parameters: Numbers, shift: Numbers) -> Numbers:
        return self.modes.mixed(points, shift, self._factors(parameters[:, None])[0])

    def to_arrays(self) -> tuple[Header, Arrays]:
        header, arrays = self.modes.to_arrays()
        return header, files.prefixed("modes", arrays) | {
            "degrees": self.degrees,
            "coefficients": self.coefficients,
        }

    @classmethod
    def from_arrays(cls, header: Header, arrays: Arrays, loader: Loader) -> Expansion:
        modes = LocalFunction.from_arrays(header, files.under("modes", arrays), loader)
        return cls(modes, arrays["degrees"], arrays["coefficients"])

    def _factors(self, parameters: Numbers) -> Numbers:
        """From (p, n) to (n, R). The copy is as JAX remembers an array's precision."""
        return (
            chebyshev.features(parameters, self.degrees)[..., None] * self.coefficients[:, None].copy()
        ).sum(0)
