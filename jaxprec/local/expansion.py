"""A family's function: a few fields on patches, with coefficients that depend on the parameters."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import jax.numpy as jnp
import numpy as np
from flax import nnx

from jaxprec import files
from jaxprec.errors import InputError
from jaxprec.functions import FieldFunction, Loader, Places, moved
from jaxprec.linalg.matrices import is_traced
from jaxprec.local.function import LocalFunction
from jaxprec.local.leja import Polynomial
from jaxprec.local.shape import Shape, moved_to
from jaxprec.mesh import Mesh, curved
from jaxprec.mesh.locate import nearest
from jaxprec.typing import Arrays, Header, Numbers


@dataclass(frozen=True, eq=False)
class Expansion(FieldFunction):
    """u_k(x; μ) = Σ_r c_kr(μ) φ_r(x), at each time level k. It has values once a member is chosen.

    Attributes:
        modes: with a level for each φ_r, all on the same patches.
        factors: gives c, (levels, R).
        errors: gives the logarithm of each field's estimated error.
        shape: if the parameters move the mesh. The modes then move with its cells.
        place: the member's μ, in [-1, 1]^p.
    """

    kind = "expansion"
    modes: LocalFunction
    factors: Polynomial
    errors: Polynomial | None = None
    shape: Shape | None = None
    place: Numbers | None = None

    @property
    def levels(self) -> int:  # type: ignore[override]
        return self.factors.coefficients.shape[1]

    @property
    def size(self) -> int:
        return self.modes.size + self.factors.coefficients.size

    @property
    def net(self) -> nnx.Module:
        return self.modes.net

    @cached_property
    def mesh(self) -> Mesh:
        """The member's."""
        return self.shape.mesh(np.asarray(self._place)) if self.shape else self.modes.mesh

    def level(self, k: int) -> Expansion:
        return replace(self, factors=replace(self.factors, coefficients=self.factors.coefficients[:, [k]]))

    def __call__(self, points: Numbers, shift: Numbers | float = 0.0) -> Numbers:
        if self.shape and not is_traced((points, self._place)):
            return moved(self.jets(np.asarray(points, float), np.array([self.levels - 1]))[:, 0], shift)
        return self.modes.mixed(*self._pulled_back(points, shift), self.factors(self._place)[-1])

    def between(self, points: Numbers, step: Numbers, share: Numbers, shift: Numbers) -> Numbers:
        if is_traced((points, self._place)):
            modes = self.modes.every_level(*self._pulled_back(points, shift))
        elif self.shape:
            modes = moved(
                self._jets(self.modes, np.asarray(points, float), np.arange(self.modes.levels)), shift
            )
        else:
            return self._member.between(points, step, share, shift)
        factors = jnp.asarray(self.factors(self._place))
        own = factors[step] + share[:, None] * (factors[step + 1] - factors[step])
        return (modes * own[..., None]).sum(axis=1)

    def jets(self, points: np.ndarray, levels: np.ndarray, places: Places | None = None) -> np.ndarray:
        return self._jets(self._member, points, levels, places)

    def at_dofs(self, points: np.ndarray, node: np.ndarray, component: np.ndarray) -> np.ndarray:
        modes = self._jets(self.modes, points, np.arange(self.modes.levels))[node, :, component, 0]
        return np.asarray(self.factors(self._place)) @ modes.T

    def to_arrays(self) -> tuple[Header, Arrays]:
        header, arrays = self.modes.to_arrays()
        arrays = files.prefixed("modes", arrays) | ({"mesh": self.modes.mesh.geometry} if self.shape else {})
        parts = {
            "factors": self.factors,
            "errors": self.errors,
            "nodes": self.shape.nodes if self.shape else None,
        }
        for name, polynomial in parts.items():
            arrays |= files.prefixed(name, vars(polynomial) if polynomial else {})
        return header, arrays

    @classmethod
    def from_arrays(cls, header: Header, arrays: Arrays, loader: Loader) -> Expansion:
        modes = LocalFunction.from_arrays(header, files.under("modes", arrays), loader)
        factors, errors, nodes = (files.under(name, arrays) for name in ("factors", "errors", "nodes"))
        modes = replace(modes, mesh=moved_to(modes.mesh, arrays["mesh"])) if nodes else modes
        shape = Shape(modes.mesh, Polynomial(**nodes)) if nodes else None
        return cls(modes, Polynomial(**factors), Polynomial(**errors) if errors else None, shape)

    @property
    def _place(self) -> Numbers:
        if self.place is None:
            raise InputError("This is a family. Choose a member, as in sol.at(name=value).")
        return self.place

    @cached_property
    def _member(self) -> LocalFunction:
        """On the modes' mesh."""
        if is_traced(self._place):
            raise InputError("This runs on the host, and takes a family's member outside jit, vmap and grad.")
        return self.modes.combined(np.asarray(self.factors(self._place)))

    def _pulled_back(self, points: Numbers, shift: Numbers | float) -> tuple[Numbers, Numbers]:
        if self.shape is None:
            return points, np.zeros(points.shape[1]) + shift
        return self.shape.pulled_back(points + shift, self._place), np.zeros(points.shape[1])

    def _jets(
        self, function: LocalFunction, points: np.ndarray, levels: np.ndarray, places: Places | None = None
    ) -> np.ndarray:
        """Those of a function on the modes' mesh, at points of the member's."""
        if self.shape is None:
            return function.jets(points, levels, places)
        (cells, xi), element = places or nearest(self.mesh, np.nan_to_num(points)), self.mesh.element
        reference, own = function.mesh.geometry[cells], self.mesh.geometry[cells]
        jets = function.jets(
            np.einsum("pn,pni->pi", element.tabulate(xi)[0], reference), levels, Places(cells, xi)
        )
        back = curved.jacobians(element, reference, xi) @ np.linalg.inv(curved.jacobians(element, own, xi))
        jets[..., 1:] = jets[..., 1:] @ back[:, None]
        jets[~np.isfinite(points).all(axis=1)] = np.nan
        return jets
