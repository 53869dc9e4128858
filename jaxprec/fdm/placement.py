"""Which equation each unknown's row holds.

Every row starts with the differential equation at its own node. A boundary condition is evaluated at a node
of a side and takes over that node's row; a second condition takes the row of the next node inward. Where
conditions compete for a row, as at corners, a Dirichlet value wins and then the later entry of `on`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import binary_opening

from jaxprec.errors import InputError
from jaxprec.fdm.form import Form
from jaxprec.fdm.layout import Layout
from jaxprec.mesh import Grid, Where
from jaxprec.mesh.grid import SIDES

UNCLAIMED = -1


@dataclass(frozen=True, eq=False)
class Placement:
    """A form, the nodes (n,) at which it is evaluated, and the rows (n, components) it fills; N for none."""

    form: Form
    nodes: np.ndarray
    normals: np.ndarray | None
    rows: np.ndarray


@dataclass(frozen=True, eq=False)
class Side:
    name: str
    axis: int
    nodes: np.ndarray
    inward: int  # what to add to a node's number to step away from the side
    normal: np.ndarray


def place(layout: Layout, equation: Form, on: Sequence[tuple[Where, Sequence[Form]]]) -> list[Placement]:
    """Share the rows out, and refuse too few or too many boundary conditions."""
    sides, orders = list(_sides(layout.grid)), _orders(layout, equation)
    images, dirichlet = layout.images, layout.prescribed(pins=False)
    fixed = layout.prescribed(pins=True)
    room = np.where(layout.wraps[layout.owners], 0, np.maximum(1, (orders + 1) // 2))

    # A claim is one form at one node of one side. `holder` is the claim that has each row.
    claims: list[tuple[Form, Side, int]] = []
    holder = np.full(layout.numbers.shape, UNCLAIMED)
    depth = {side: dirichlet[side.nodes].astype(int) for side in sides}
    for where, forms in reversed(on):
        selected = layout.grid.nodes(where)
        for side in sides:
            covered = _covered(layout.grid, side, selected)
            for form in forms:
                at, component = np.nonzero(
                    covered[:, None] & form.stated & (depth[side] < room[:, side.axis])
                )
                target = side.nodes[at] + depth[side][at, component] * side.inward
                free = (holder[target, component] == UNCLAIMED) & ~(dirichlet | images)[target, component]
                holder[target[free], component[free]] = len(claims) + at[free]
                depth[side][at, component] += 1
                claims += [(form, side, node) for node in side.nodes]

    _check_enough(layout, sides, orders, (holder != UNCLAIMED) | fixed | images)
    for node, component in np.argwhere(fixed & ~dirichlet):
        _make_way_for_pin(node, holder[:, component], [side for _, side, _ in claims], sides)

    rows = np.where((holder == UNCLAIMED) & ~fixed & ~images, layout.numbers, layout.numbers.size)
    nodes = np.flatnonzero((rows < layout.numbers.size).any(axis=1))
    conditions = [_gather(layout, form, claims, holder) for _, forms in on for form in forms]
    return [Placement(equation, nodes, None, rows[nodes]), *conditions]


def _sides(grid: Grid) -> Iterator[Side]:
    for axis in range(grid.dim):
        stride = int(np.prod(grid.shape[axis + 1 :]))
        for name, sign in zip(SIDES[axis], (-1, 1), strict=True):
            yield Side(name, axis, grid.nodes(name), -sign * stride, sign * np.eye(grid.dim)[axis])


def _orders(layout: Layout, equation: Form) -> np.ndarray:
    """The highest derivative of each component along each axis, (components, d); 0 if it is periodic."""
    orders = np.zeros(layout.wraps.shape, int)
    for field, along, _ in equation.terms:
        orders[field] = np.maximum(orders[field], along)
    return np.where(layout.wraps, 0, orders)[layout.owners]


def _covered(grid: Grid, side: Side, selected: np.ndarray) -> np.ndarray:
    """Which of a side's nodes belong to a selected piece of it, and not just to the rim of another side."""
    shape = [1 if axis == side.axis else count for axis, count in enumerate(grid.shape)]
    facet = np.ones(np.minimum(shape, 2))
    return binary_opening(np.isin(side.nodes, selected).reshape(shape), facet).ravel()


def _check_enough(layout: Layout, sides: Sequence[Side], orders: np.ndarray, taken: np.ndarray) -> None:
    """Order k along an axis needs k // 2 conditions on both its sides, and one more somewhere if k is odd."""
    for (component, axis), order in np.ndenumerate(orders):
        pair, field = sides[2 * axis : 2 * axis + 2], layout.fields[layout.owners[component]]
        what = f"Field {field.name!r} has a derivative of order {order} along axis {axis}, so it needs"
        remedy = "Give dirichlet= or periodic= in the Field, or a condition in on=."
        for layer, side in ((layer, side) for layer in range(order // 2) for side in pair):
            if (bare := ~taken[side.nodes + layer * side.inward, component]).any():
                raise InputError(
                    f"{what} {('a condition', 'two conditions')[order // 2 - 1]} on the side {side.name!r}, "
                    f"but has {('none', 'one')[layer]} at {layout.grid.points[side.nodes[bare][0]]}. {remedy}"
                )
        alone = len(orders) == 1  # in a system, a first derivative may need none: think of a pressure
        if order % 2 and alone and not any(taken[s.nodes + order // 2 * s.inward].any() for s in pair):
            raise InputError(f"{what} one more condition, on {pair[0].name!r} or {pair[1].name!r}. {remedy}")


def _make_way_for_pin(node: int, holder: np.ndarray, side_of: Sequence[Side], sides: Sequence[Side]) -> None:
    """Free a pinned node's row in `holder` (nodes,).

    The equation that a pin replaces must follow from the others. That of a corner or an edge does not, since
    no other need involve that node. So it moves inward along its normal and replaces another in its turn.
    """
    claim, holder[node] = holder[node], UNCLAIMED
    for _ in range(sum(node in side.nodes for side in sides) - 1):
        if claim != UNCLAIMED:
            node += side_of[claim].inward
            claim, holder[node] = holder[node], claim


def _gather(
    layout: Layout, form: Form, claims: Sequence[tuple[Form, Side, int]], holder: np.ndarray
) -> Placement:
    """The claims of one form that hold a row."""
    rows = np.full((len(claims), holder.shape[1]), layout.numbers.size, layout.numbers.dtype)
    node, component = np.nonzero(holder != UNCLAIMED)
    rows[holder[node, component], component] = layout.numbers[node, component]
    own = [k for k in np.unique(holder[node, component]) if claims[k][0] is form]
    if not own:
        raise InputError(
            f"{form.label} has no effect: it returns None, or its nodes are periodic or have all the "
            "conditions that the equation's order allows, from dirichlet= or from later entries of on=."
        )
    nodes, normals = np.array([claims[k][2] for k in own]), np.array([claims[k][1].normal for k in own])
    return Placement(form, nodes, normals, rows[own])
