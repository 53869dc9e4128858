"""Which equation each unknown's row holds.

Every row starts with the differential equation at its own node. A boundary condition is evaluated at a node
of a side and takes over that node's row; a second condition takes the row of the next node inward. Where
conditions compete for a row, as at corners, a Dirichlet value wins and then the later entry of `on`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

import jax
import numpy as np
from scipy.ndimage import binary_opening

from jaxprec.errors import InputError
from jaxprec.fdm.form import Form
from jaxprec.fdm.layout import Layout
from jaxprec.mesh import Grid, Where
from jaxprec.mesh.grid import SIDES

UNCLAIMED = -1


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Placement:
    """A form, the nodes (n,) at which it is evaluated, and the rows (n, components) it fills; N for none."""

    form: Form = field(metadata={"static": True})
    nodes: np.ndarray
    normals: np.ndarray | None
    rows: np.ndarray


@dataclass(frozen=True, eq=False)
class Side:
    """One of the 2 d sides of a grid."""

    name: str
    axis: int
    nodes: np.ndarray
    inward: int  # what to add to a node's number to step away from the side
    normal: np.ndarray


class Claim(NamedTuple):
    """A boundary condition at one node of one side, which may take over a row of each component."""

    form: Form
    side: Side
    node: int


def place(layout: Layout, equation: Form, on: Sequence[tuple[Where, Sequence[Form]]]) -> list[Placement]:
    """Share the rows out among the equation and its conditions, and refuse too few or too many of those."""
    sides = list(_sides(layout.grid))
    orders = _orders(layout, equation)
    is_image = layout.images
    is_dirichlet = layout.prescribed(pins=False)
    is_fixed = layout.prescribed(pins=True)
    claims, claim_of = _claims(layout, on, sides, orders, is_dirichlet)

    _check_enough(layout, sides, orders, (claim_of != UNCLAIMED) | is_fixed | is_image)
    for node, component in np.argwhere(is_fixed & ~is_dirichlet):
        _make_way_for_pin(node, claim_of[:, component], claims, sides)

    rows = np.where((claim_of == UNCLAIMED) & ~is_fixed & ~is_image, layout.numbers, layout.numbers.size)
    nodes = np.flatnonzero((rows < layout.numbers.size).any(axis=1))
    conditions = [_placement(layout, form, claims, claim_of) for _, forms in on for form in forms]
    return [Placement(equation, nodes, None, rows[nodes]), *conditions]


def _claims(
    layout: Layout,
    on: Sequence[tuple[Where, Sequence[Form]]],
    sides: Sequence[Side],
    orders: np.ndarray,
    is_dirichlet: np.ndarray,
) -> tuple[list[Claim], np.ndarray]:
    """All the conditions' claims, and the index of the one that has each row, (nodes, components)."""
    is_constrained = is_dirichlet | layout.images
    # How many conditions a side allows, by component and axis, and how many each of its nodes has so far.
    allowed = np.where(layout.wraps[layout.field_of_component], 0, np.maximum(1, (orders + 1) // 2))
    depth = {side: is_dirichlet[side.nodes].astype(int) for side in sides}
    claims: list[Claim] = []
    claim_of = np.full(layout.numbers.shape, UNCLAIMED)
    for where, forms in reversed(on):
        selected = layout.grid.nodes(where)
        for side in sides:
            is_covered = _covered(layout.grid, side, selected)
            for form in forms:
                has_room = depth[side] < allowed[:, side.axis]
                index, component = np.nonzero(is_covered[:, None] & form.stated & has_room)
                target = side.nodes[index] + depth[side][index, component] * side.inward
                is_free = (claim_of[target, component] == UNCLAIMED) & ~is_constrained[target, component]
                claim_of[target[is_free], component[is_free]] = len(claims) + index[is_free]
                depth[side][index, component] += 1
                claims += [Claim(form, side, node) for node in side.nodes]
    return claims, claim_of


def _sides(grid: Grid) -> Iterator[Side]:
    for axis in range(grid.dim):
        stride = int(np.prod(grid.shape[axis + 1 :]))
        for name, sign in zip(SIDES[axis], (-1, 1), strict=True):
            yield Side(name, axis, grid.nodes(name), -sign * stride, sign * np.eye(grid.dim)[axis])


def _orders(layout: Layout, equation: Form) -> np.ndarray:
    """The highest derivative of each component along each axis, (components, d); 0 if it is periodic."""
    orders = np.zeros(layout.wraps.shape, int)
    for k, along, _ in equation.terms:
        orders[k] = np.maximum(orders[k], along)
    return np.where(layout.wraps, 0, orders)[layout.field_of_component]


def _covered(grid: Grid, side: Side, selected: np.ndarray) -> np.ndarray:
    """Which of a side's nodes belong to a selected piece of it, and not just to the rim of another side."""
    shape = [1 if axis == side.axis else count for axis, count in enumerate(grid.shape)]
    facet = np.ones(np.minimum(shape, 2))
    return binary_opening(np.isin(side.nodes, selected).reshape(shape), facet).ravel()


def _check_enough(layout: Layout, sides: Sequence[Side], orders: np.ndarray, is_taken: np.ndarray) -> None:
    """Order k along an axis needs k // 2 conditions on both its sides, and one more somewhere if k is odd.

    `is_taken` (nodes, components) marks the rows that a condition or a constraint has.
    """
    remedy = "Give dirichlet= or periodic= in the Field, or a condition in on=."
    for (component, axis), order in np.ndenumerate(orders):
        low, high = sides[2 * axis : 2 * axis + 2]
        name = layout.fields[layout.field_of_component[component]].name
        needs = f"Field {name!r} has a derivative of order {order} along axis {axis}, so it needs"
        per_side = order // 2
        for layer, side in product(range(per_side), (low, high)):
            is_lacking = ~is_taken[side.nodes + layer * side.inward, component]
            if is_lacking.any():
                wanted = "a condition" if per_side == 1 else "two conditions"
                present = "one" if layer else "none"
                point = layout.grid.points[side.nodes[is_lacking][0]]
                raise InputError(
                    f"{needs} {wanted} on the side {side.name!r}, but has {present} at {point}. {remedy}"
                )
        is_scalar = len(orders) == 1  # in a system, a first derivative may need none: think of a pressure
        if order % 2 and is_scalar:
            has_more = any(is_taken[side.nodes + per_side * side.inward].any() for side in (low, high))
            if not has_more:
                raise InputError(f"{needs} one more condition, on {low.name!r} or {high.name!r}. {remedy}")


def _make_way_for_pin(
    node: int, claim_of: np.ndarray, claims: Sequence[Claim], sides: Sequence[Side]
) -> None:
    """Free a pinned node's row, in one component's `claim_of` (nodes,).

    The equation that a pin replaces must follow from the others. That of a corner or an edge does not, since
    no other need involve that node. So it moves inward along its normal and replaces another in its turn.
    """
    displaced = claim_of[node]
    claim_of[node] = UNCLAIMED
    for _ in range(sum(node in side.nodes for side in sides) - 1):
        if displaced != UNCLAIMED:
            node += claims[displaced].side.inward
            displaced, claim_of[node] = claim_of[node], displaced


def _placement(layout: Layout, form: Form, claims: Sequence[Claim], claim_of: np.ndarray) -> Placement:
    """A condition's placement, from those of its claims that have a row."""
    rows = np.full((len(claims), claim_of.shape[1]), layout.numbers.size, layout.numbers.dtype)
    node, component = np.nonzero(claim_of != UNCLAIMED)
    rows[claim_of[node, component], component] = layout.numbers[node, component]
    granted = [k for k in np.unique(claim_of[node, component]) if claims[k].form is form]
    if not granted:
        raise InputError(
            f"{form.label} has no effect: it returns None, or its nodes are periodic or have all the "
            "conditions that the equation's order allows, from dirichlet= or from later entries of on=."
        )
    nodes = np.array([claims[k].node for k in granted])
    normals = np.array([claims[k].side.normal for k in granted])
    return Placement(form, nodes, normals, rows[granted])
