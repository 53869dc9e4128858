"""A family's function: a few fields, with coefficients that depend on the parameters."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec import files
from jaxprec.errors import InputError
from jaxprec.functions import Levels, Loader, OnMesh, Places, Raised, shifted
from jaxprec.functions.nodal import gathered
from jaxprec.linalg.matrices import is_traced
from jaxprec.mesh import Mesh, curved
from jaxprec.parametric.leja import Polynomial
from jaxprec.parametric.shape import Shape, moved_to
from jaxprec.system.at import Values
from jaxprec.typing import Arrays, Header, Numbers, PyTree

REACH = 0.05  # in [-1, 1]: the distance over which a check's error fades from the estimate by a factor of e
COST_OF_A_POINT = 200  # the terms of a dense product that take as long as one mode at one point


@dataclass(frozen=True, eq=False)
class Estimate:
    """The logarithm of each field's error: a smooth `trend`, raised near any check that exceeds it.

    Attributes:
        checks: the coordinates μ of the members that were checked, (n, p).
        logarithms: of those members' errors, (n, fields).
        measured: from a member's args to its own errors, for as long as the family's system is at hand.
    """

    trend: Polynomial
    checks: np.ndarray
    logarithms: np.ndarray
    measured: Callable[[Values], np.ndarray | None] | None = None

    def __call__(self, mu: Numbers) -> Numbers:
        xp: PyTree = jnp if is_traced(mu) else np
        near = self.logarithms - abs(mu - self.checks).max(axis=1, keepdims=True) / REACH
        return xp.vstack([self.trend(mu), near]).max(axis=0)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"measured": None}


@dataclass(frozen=True, eq=False)
class Expansion(Levels):
    """u_k(x; μ) = Σ_r c_kr(μ) φ_r(x), at each time level k. It has values once a member is chosen.

    Attributes:
        modes: a function with a level for each φ_r.
        factors: from μ to c, (levels, R).
        errors: from μ to the logarithm of each field's estimated error.
        shape: from μ to the mesh, if the parameters move it. The modes then move with its cells.
        mu: the member's μ, in [-1, 1]^p.
    """

    kind = "expansion"
    modes: OnMesh
    factors: Polynomial
    errors: Estimate | None = None
    shape: Shape | None = None
    mu: Numbers | None = None

    @property
    def levels(self) -> int:  # type: ignore[override]
        return self.factors.coefficients.shape[1]

    @property
    def size(self) -> int:
        return self.modes.size + self.factors.coefficients.size

    @cached_property
    def mesh(self) -> Mesh:
        """The member's mesh."""
        return self.shape.mesh(np.asarray(self._mu)) if self.shape else self.modes.mesh

    def level(self, k: int) -> Expansion:
        return replace(self, factors=replace(self.factors, coefficients=self.factors.coefficients[:, [k]]))

    def at_levels(self, points: Numbers, levels: Numbers, shift: Numbers | float) -> Numbers:
        if isinstance(self.modes, Raised) and self._sums_modes_first(points, shift):
            return self._member_at(self.modes, points, levels, shift)
        every = np.tile(np.arange(self.modes.levels), (len(points), 1))
        if self.shape is None:
            modes = self.modes.at_levels(points, every, shift)
        elif is_traced((points, self._mu)):
            modes = self.modes.at_levels(self.shape.pulled_back(points + shift, self._mu), every, 0.0)
        else:
            modes = shifted(self._jets_of_modes(np.asarray(points, float)), shift)
        factors = jnp.asarray(self.factors(self._mu))
        if self.levels == 1:
            return jnp.einsum("nrc,lr->nlc", modes, factors, precision="highest")
        return jnp.einsum("nrc,nlr->nlc", modes, factors[levels], precision="highest")

    def jets(self, points: np.ndarray, levels: np.ndarray, places: Places | None = None) -> np.ndarray:
        factors = self._factors_on_host[levels]
        return np.einsum("lr,nrcj->nlcj", factors, self._jets_of_modes(points, places), optimize=True)

    def at_dofs(self, points: np.ndarray, node: np.ndarray, component: np.ndarray) -> np.ndarray:
        if self.shape is None:
            return self._factors_on_host @ self.modes.at_dofs(points, node, component)
        return self._factors_on_host @ self._jets_of_modes(points)[node, :, component, 0].T

    def to_arrays(self) -> tuple[Header, Arrays]:
        header, arrays = self.modes.stored()
        arrays = files.prefixed("modes", arrays) | files.prefixed("factors", vars(self.factors))
        if self.errors:
            arrays |= {"checks": self.errors.checks, "logarithms": self.errors.logarithms}
            arrays |= files.prefixed("errors", vars(self.errors.trend))
        if self.shape:
            arrays["mesh"] = self.modes.mesh.geometry
            arrays |= files.prefixed("nodes", vars(self.shape.nodes))
        return {"modes": header}, arrays

    @classmethod
    def from_arrays(cls, header: Header, arrays: Arrays, loader: Loader) -> Expansion:
        # In format 3 the header is that of the modes, which are polynomial patches.
        modes = loader.load(
            header.get("modes", header | {"kind": "local"}), files.unprefixed("modes", arrays)
        )
        assert isinstance(modes, OnMesh)
        factors, errors, nodes = (files.unprefixed(name, arrays) for name in ("factors", "errors", "nodes"))
        shape = None
        if nodes:
            modes = modes.on(moved_to(modes.mesh, arrays["mesh"]))
            shape = Shape(modes.mesh, Polynomial(**nodes))
        estimate = None
        if errors:
            trend = Polynomial(**errors)
            checks = arrays.get("checks", np.zeros((0, trend.degrees.shape[1])))
            estimate = Estimate(trend, checks, arrays.get("logarithms", trend.coefficients[:0]))
        return cls(modes, Polynomial(**factors), estimate, shape)

    @property
    def _mu(self) -> Numbers:
        if self.mu is None:
            raise InputError("This is a family. Choose a member, as in sol.at(name=value).")
        return self.mu

    @property
    def _factors_on_host(self) -> np.ndarray:
        """The member's factors c, (levels, R), in NumPy."""
        if is_traced(self._mu):
            raise InputError("This runs on the host, and takes a family's member outside jit, vmap and grad.")
        return np.asarray(self.factors(self._mu))

    def _sums_modes_first(self, points: Numbers, shift: Numbers | float) -> bool:
        """Whether the member's nodal values cost less than all the modes at the points.

        At constant points the modes are constants too, and compiled code is left with one product.
        """
        is_searched = is_traced(points) or (self.shape is not None and is_traced(self._mu))
        if not is_searched and is_traced((self._mu, shift)):
            return False
        return self.levels * self.modes.size <= COST_OF_A_POINT * len(points) * self.modes.levels

    def _member_at(
        self, modes: Raised, points: Numbers, levels: Numbers, shift: Numbers | float
    ) -> jax.Array:
        """`at_levels`, by summing the modes into the member's nodal values and evaluating those."""
        if is_traced((points, self._mu)):
            values = jnp.matmul(self.factors(self._mu), modes.values.view(), precision="highest")
            nodes = self.shape.geometry(self._mu) if self.shape else None
            return gathered(values, levels, modes.final.traced_stencils(points + shift, nodes)[0])
        member = replace(modes, values=self._factors_on_host @ modes.values)
        if self.shape is None:
            return member.at_levels(points, levels, shift)
        places = self.shape.places(np.asarray(points), np.asarray(self._mu))
        at_points = member.at_places(self.shape.unmoved(places), np.asarray(levels), places)
        at_points[~np.isfinite(points).all(axis=1)] = np.nan
        return jnp.asarray(at_points)

    def _jets_of_modes(self, points: np.ndarray, places: Places | None = None) -> np.ndarray:
        """The modes' values and gradients, (n, R, components, 1 + d), at points of the member's mesh."""
        every = np.arange(self.modes.levels)
        if self.shape is None:
            return self.modes.jets(points, every, places)
        mu = np.asarray(self._mu)
        mesh = self.modes.mesh
        places = places or self.shape.places(points, mu)
        jets = self.modes.jets(self.shape.unmoved(places), every, places)
        before, after = (
            curved.jacobians(mesh.element, np.asarray(geometry)[places.cells], places.xi)
            for geometry in (mesh.geometry, self.shape.geometry(mu))
        )
        jets[..., 1:] = jets[..., 1:] @ (before @ np.linalg.inv(after))[:, None]
        jets[~np.isfinite(points).all(axis=1)] = np.nan
        return jets
