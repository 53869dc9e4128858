"""Terms on facets that have a cell on each side: which facets those are, and what a form sees there."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.elements.cell import oriented_facets
from jaxprec.errors import InputError
from jaxprec.fem.field import Field
from jaxprec.fem.integrand import Jet
from jaxprec.fem.space import Selections, Space
from jaxprec.mesh import Mesh, topology
from jaxprec.system import At, Periodic


@dataclass(frozen=True)
class Traces:
    """A field or a test function on both sides of a facet, whose normal points from `plus` to `minus`.

    Attributes:
        plus: the jet in the cell that the normal leaves.
        minus: the jet in the cell that the normal enters.
    """

    plus: Jet
    minus: Jet
    _field: Field
    _at: At

    @property
    def jump(self) -> jax.Array:
        """The value on the plus side less that on the minus side."""
        return self.plus.val - self.minus.val

    @property
    def avg(self) -> jax.Array:
        """The mean of the two values."""
        return (self.plus.val + self.minus.val) / 2

    @property
    def grad_jump(self) -> jax.Array:
        """The gradient on the plus side less that on the minus side."""
        return self.plus.grad - self.minus.grad

    @property
    def grad_avg(self) -> jax.Array:
        """The mean of the two gradients."""
        return (self.plus.grad + self.minus.grad) / 2

    @property
    def val(self) -> jax.Array:
        """The value of a continuous field. At the edge of its region, that from the inside."""
        if self._field.support.sharing == "none":
            raise InputError(
                f"Between two cells, the discontinuous field {self._field.name!r} has no one value. Use its "
                "jump, avg, plus.val or minus.val."
            )
        return self.inner.val

    @property
    def inner(self) -> Jet:
        """The jet on the plus side, unless that is outside the field's region."""
        if self._field.on is None:
            return self.plus
        is_inside = self._at.plus.inside(self._field.on)
        return jax.tree.map(lambda plus, minus: jnp.where(is_inside, plus, minus), self.plus, self.minus)

    def __getattr__(self, name: str) -> Any:
        kind = InputError if name in ("grad", "hess", "laplacian", "dt", "dtt") else AttributeError
        raise kind(
            f"Between two cells a field has jump, avg, grad_jump, grad_avg, plus and minus, and no {name}."
        )


def paired(form: Callable[..., Any], fields: Field | Sequence[Field]) -> Callable[..., Any]:
    """A form of `Traces` as a form of jets: those of all the fields on the plus side, and then the minus."""

    def traces(jets: Sequence[Jet], at: At) -> Traces | tuple[Traces, ...]:
        if isinstance(fields, Field):
            return Traces(jets[0], jets[1], fields, at)
        return tuple(Traces(jets[k], jets[k + len(fields)], field, at) for k, field in enumerate(fields))

    return lambda u, v, at: form(traces(u, at), traces(v, at), at)


def from_inside(form: Callable[..., Any]) -> Callable[..., Any]:
    """An ordinary form as a form of `Traces`, which sees each field from inside its region."""
    return lambda u, v, at: form(*jax.tree.map(lambda traces: traces.inner, (u, v)), at.plus)


@dataclass(frozen=True)
class Between:
    """Some facets with two cells each, on a mesh or on any refinement of it.

    Attributes:
        part: an interface, or a region whose inner facets are meant. `...` stands for all inner facets.
        excluded: the parts that are left out.
        periodic: the sides whose facets are joined in pairs, and count as inner ones.
    """

    part: Any
    excluded: tuple[Any, ...] = ()
    periodic: tuple[Periodic, ...] = ()

    def cells_and_sides(self, mesh: Mesh, selections: Selections | None) -> tuple[np.ndarray, np.ndarray]:
        """The cells (k, 2) on the plus and the minus side, and the facet's number (k, 2) in each.

        The numbers are among the `oriented_facets`, so that both cells list the vertices in the same order.
        """
        cell = mesh.reference_cell
        vertices = mesh.cells[:, cell.facets]
        partners = _partners(vertices)
        vertices = vertices.reshape(len(partners), -1)
        for sides in self.periodic:
            _join(mesh, sides, selections, partners, vertices)

        plus = _selected(mesh, self.part, partners)
        for part in self.excluded:
            left_out = _selected(mesh, part, partners)
            plus = np.setdiff1d(plus, np.r_[left_out, partners[left_out]])
        cells, sides = np.divmod(np.c_[plus, partners[plus]], len(cell.facets))

        in_minus = (vertices[plus, :, None] == mesh.cells[cells[:, 1], None]).argmax(axis=-1)
        digits = len(cell.vertices) ** np.arange(cell.facets.shape[1])  # which make a vertex list one integer
        sides[:, 1] = ((in_minus @ digits)[:, None] == oriented_facets(cell) @ digits).argmax(axis=1)
        return cells, sides


def _partners(vertices: np.ndarray) -> np.ndarray:
    """For each facet of each cell, the same facet in the neighbouring cell, or -1 on the boundary.

    `vertices` is (m, facets of a cell, vertices of a facet), and facets are indexed flat in the first two.
    """
    numbers = topology.number(vertices).ravel()
    order = np.argsort(numbers, kind="stable")
    first = np.flatnonzero(np.diff(numbers[order]) == 0)
    partners = np.full(len(numbers), -1)
    partners[order[first]] = order[first + 1]
    partners[order[first + 1]] = order[first]
    return partners


def _selected(mesh: Mesh, part: Any, partners: np.ndarray) -> np.ndarray:
    """The facets of a part that have a partner, each by its flat index in the plus cell."""
    per_cell = len(mesh.reference_cell.facets)
    region = np.arange(len(mesh.cells)) if part is ... else mesh.region(part)
    if region is None:
        cells, sides = mesh.facets(part)
        facets = cells * per_cell + sides
        return facets[partners[facets] >= 0]
    inner = np.flatnonzero(partners > np.arange(len(partners)))
    adjacent_cells = np.c_[inner, partners[inner]] // per_cell
    return inner[np.isin(adjacent_cells, region).all(axis=1)]


def _join(
    mesh: Mesh, sides: Periodic, selections: Selections | None, partners: np.ndarray, vertices: np.ndarray
) -> None:
    """In place, make the facets of periodic sides each other's `partners`, with the partners' `vertices`."""
    cell = mesh.reference_cell
    space = Space(mesh, 1, selections)
    second = space.nodes(sides.second)
    first = sides.matched(space.unmoved, space.nodes(sides.first), second)
    for where, nodes, opposite in (sides.first, first, second), (sides.second, second, first):
        image = np.zeros(len(mesh.points), int)
        image[nodes] = opposite
        facets = np.ravel_multi_index(mesh.facets(where), (len(mesh.cells), len(cell.facets)))
        vertices[facets] = image[vertices[facets]]
        cells_and_sides = topology.find(mesh.cells, cell.facets, vertices[facets])[0]
        if (cells_and_sides < 0).any():
            raise InputError(f"The facets of the periodic sides {tuple(sides)} do not match.")
        partners[facets] = cells_and_sides @ [len(cell.facets), 1]
