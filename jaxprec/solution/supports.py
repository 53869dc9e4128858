"""Which of a system's constrained unknowns belong to one support."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from jaxprec.errors import InputError
from jaxprec.fem.space import Space, cells_and_facets
from jaxprec.mesh import Mesh, Where
from jaxprec.system import System
from jaxprec.typing import PyTree

NONE = np.zeros(0, int)


@dataclass(frozen=True)
class Seam:
    """The held facets around the nodes that a support shares with others, for one component.

    The support's reaction is Σ sᵢ Fᵢ + ∫ t (χ − s) over them, with the traction t, the nodes' shares s and
    χ = 1 on its own facets. So it is as accurate as t, and the reactions of all supports still add up.
    """

    field: int
    component: int  # within the field
    facets: np.ndarray  # numbered by their cell and their side
    support_facets: np.ndarray  # all the support's own, numbered alike
    shares: np.ndarray  # (nodes of the field,)


def support(system: System, spaces: list[Space], where: PyTree) -> tuple[np.ndarray, list[Seam]]:
    """Each unknown's share in the reaction of `where`, (N,), and the seams.

    A node that is held along facets is shared out among those. One that a point, an edge or a region holds
    belongs to that alone.
    """
    assert system.discretisation is not None
    constraints = system.discretisation.constraints
    fields = system.discretisation.forms[0].fields
    mesh = spaces[0].mesh
    is_pin = isinstance(where, tuple | list | np.ndarray | float)
    if is_pin and np.asarray(where).dtype.kind not in "fiu":
        raise InputError(f"A reaction is of one part, or of the point of a pin, not of {where!r}.")
    support_facets = NONE if is_pin else _facets(mesh, where)
    keys = [name for field in fields for name in field.dirichlet]
    is_key = not is_pin and where in keys

    prescribed = iter(constraints.prescribed)
    by_field = []
    seams = []
    start = 0  # the field's first unknown
    for k, (field, space) in enumerate(zip(fields, spaces, strict=True)):
        parts = [*field.dirichlet, *[None] * len(field.pins)]
        conditions = [(name, next(prescribed).unknowns) for name in parts]
        if is_pin:
            nodes = _pinned(field.pins, conditions, where, start, field.size)
        else:
            nodes = space.nodes_in(mesh.entities(where))
        field_shares = np.zeros((len(space.points), field.size))
        for component, shares in enumerate(field_shares.T):
            held_facets = [NONE]
            is_apart = np.zeros(len(shares), bool)  # whether a node is held by a part that has no facets
            for name, unknowns in conditions:
                held = unknowns[:, component]
                held_nodes = (held[held < system.size] - start) // field.size
                facets = NONE if name is None else _facets(mesh, name)
                is_apart[held_nodes] = not len(facets)
                shares[held_nodes] = name == where if is_key else np.isin(held_nodes, nodes)
                if len(held_nodes) or (unknowns == system.size).all():
                    held_facets.append(facets)
            if len(support_facets):
                seam = Seam(k, component, np.unique(np.hstack(held_facets)), support_facets, shares)
                seams += _shared_out(seam, space, is_apart)
        by_field.append(field_shares.ravel())
        start += field_shares.size

    total = np.concatenate(by_field)
    if not total.any():
        names = list(dict.fromkeys(name for name in keys if not callable(name)))
        raise InputError(
            f"{where!r} has no Dirichlet value of its own, and so no reaction. The named parts that have one "
            f"are {names}. For the force on any other, use sol.integrate."
        )
    total[constraints.images] = total[constraints.originals]
    return total, seams


def _shared_out(held: Seam, space: Space, is_apart: np.ndarray) -> list[Seam]:
    """Set the shares of the nodes on all the `held` facets, and keep the facets next to a shared one."""
    cells, sides = np.divmod(held.facets, len(space.element.cell.facets))
    nodes = space.cell_nodes[cells[:, None], _facet_nodes(space)[sides]]
    is_in_support = np.isin(held.facets, held.support_facets)
    in_support = np.bincount(nodes[is_in_support].ravel(), minlength=len(held.shares))
    in_all = np.bincount(nodes.ravel(), minlength=len(held.shares))
    np.divide(in_support, in_all, where=(in_all > 0) & ~is_apart, out=held.shares)
    is_near = (held.shares[nodes] % 1 != 0).any(axis=1)
    return [replace(held, facets=held.facets[is_near])] if is_near.any() else []


def _facets(mesh: Mesh, where: Where) -> np.ndarray:
    """The facets of a part, numbered by their cell and their side. A point, an edge or a region has none."""
    count = len(mesh.reference_cell.facets)
    parts = [cells * count + sides for cells, sides in cells_and_facets(mesh, where) if sides is not None]
    return np.concatenate([NONE, *parts])


def _facet_nodes(space: Space) -> np.ndarray:
    """The element's nodes on each facet, (facets, nodes)."""
    heights = space.element.cell.heights(space.element.nodes)
    return np.stack([np.flatnonzero(abs(column) < 1e-10) for column in heights.T])


def _pinned(pins: list[PyTree], conditions: list[PyTree], point: PyTree, start: int, size: int) -> np.ndarray:
    """The node of the pin that was given at this point, if any. The field's unknowns begin at `start`."""
    of_pins = conditions[len(conditions) - len(pins) :]
    firsts = [
        unknowns.min()
        for (given, _), (_, unknowns) in zip(pins, of_pins, strict=True)
        if np.array_equal(np.ravel(given), np.ravel(point))
    ]
    return (np.array(firsts, int) - start) // size
