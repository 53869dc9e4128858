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
    own: np.ndarray  # the support's facets
    shares: np.ndarray  # (nodes of the field,)


def support(system: System, spaces: list[Space], where: PyTree) -> tuple[np.ndarray, list[Seam]]:
    """Each unknown's share in the reaction of `where`, (N,), and the seams.

    A node that is held along facets is shared out among those. One that a point, an edge or a region holds
    belongs to that alone.
    """
    assert system.discretisation is not None
    constraints, fields = system.discretisation.constraints, system.discretisation.forms[0].fields
    mesh, prescribed, shares, seams = spaces[0].mesh, iter(constraints.prescribed), [], []
    is_pin = isinstance(where, tuple | list | np.ndarray | float)
    if is_pin and np.asarray(where).dtype.kind not in "fiu":
        raise InputError(f"A reaction is of one part, or of the point of a pin, not of {where!r}.")
    asked, start = NONE if is_pin else _facets(mesh, where), 0
    keys = [name for field in fields for name in field.dirichlet]
    is_key = not is_pin and where in keys
    for k, (field, space) in enumerate(zip(fields, spaces, strict=True)):
        conditions = [
            (name, next(prescribed).unknowns) for name in [*field.dirichlet, *[None] * len(field.pins)]
        ]
        shares.append(np.zeros((len(space.points), field.size)))
        nodes = _pinned(field.pins, conditions, where, start, field.size) if is_pin else space.nodes(where)
        for component, own in enumerate(shares[-1].T):
            facets, is_apart = [NONE], np.zeros(len(own), bool)
            for name, unknowns in conditions:
                won = (unknowns[unknowns[:, component] < system.size, component] - start) // field.size
                its = NONE if name is None else _facets(mesh, name)
                is_apart[won] = not len(its)
                own[won] = name == where if is_key else np.isin(won, nodes)
                if len(won) or (unknowns == system.size).all():
                    facets.append(its)
            if len(asked):
                seams += _shared_out(
                    Seam(k, component, np.unique(np.hstack(facets)), asked, own), space, is_apart
                )
        start += shares[-1].size
    if not (total := np.concatenate([part.ravel() for part in shares])).any():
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
    nodes, size = space.cell_nodes[cells[:, None], _facet_nodes(space)[sides]], len(held.shares)
    own, every = (
        np.bincount(n.ravel(), minlength=size) for n in (nodes[np.isin(held.facets, held.own)], nodes)
    )
    np.divide(own, every, where=(every > 0) & ~is_apart, out=held.shares)
    is_near = (held.shares[nodes] % 1 != 0).any(axis=1)
    return [replace(held, facets=held.facets[is_near])] if is_near.any() else []


def _facets(mesh: Mesh, where: Where) -> np.ndarray:
    count = len(mesh.reference_cell.facets)
    parts = [cells * count + sides for cells, sides in cells_and_facets(mesh, where) if sides is not None]
    return np.concatenate([NONE, *parts])


def _facet_nodes(space: Space) -> np.ndarray:
    """The element's nodes on each facet, (facets, nodes)."""
    heights = space.element.cell.heights(space.element.nodes)
    return np.stack([np.flatnonzero(abs(own) < 1e-10) for own in heights.T])


def _pinned(pins: list[PyTree], conditions: list[PyTree], point: PyTree, start: int, size: int) -> np.ndarray:
    """The node of the pin that was given at this point, if any. The field's unknowns begin at `start`."""
    pairs = zip(pins[::-1], conditions[::-1], strict=False)
    found = [own.min() for (given, _), (_, own) in pairs if np.array_equal(np.ravel(given), np.ravel(point))]
    return (np.array(found, int) - start) // size
