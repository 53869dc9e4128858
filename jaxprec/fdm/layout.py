"""How a grid's unknowns are numbered, and which of them `Constraints` takes over."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jaxprec.errors import InputError
from jaxprec.mesh import Grid, Where
from jaxprec.mesh.grid import SIDES
from jaxprec.system import Constraints, Field, Periodic
from jaxprec.system.at import Values


def by_node(values: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """One value for each unknown (N,), in the order of `DofMap.of`, as (nodes, components)."""
    nodes = len(values) // sum(sizes)
    return np.hstack([part.reshape(nodes, -1) for part in np.split(values, nodes * np.cumsum(sizes)[:-1])])


@dataclass(frozen=True, eq=False)
class Layout:
    """Fields on a grid. Its tables have a column or a row for each component, counting over the fields."""

    grid: Grid
    fields: tuple[Field, ...]
    example: Values  # of what `at.args` holds

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(field.size for field in self.fields)

    @cached_property
    def field_of_component(self) -> np.ndarray:
        """The field of each component."""
        return np.repeat(np.arange(len(self.fields)), self.sizes)

    @cached_property
    def numbers(self) -> np.ndarray:
        """The number of each unknown, (nodes, components)."""
        return by_node(
            np.arange(len(self.grid.points) * len(self.field_of_component), dtype=np.int32), self.sizes
        )

    @cached_property
    def wraps(self) -> np.ndarray:
        """Whether each field is periodic along each axis, (fields, d)."""
        opposite: list[set[Where]] = [set(names) for names in SIDES[: self.grid.dim]]
        wraps = np.zeros((len(self.fields), self.grid.dim), bool)
        for k, field in enumerate(self.fields):
            for pair in field.periodic:
                if not Periodic.of(pair).is_plain:
                    raise InputError("Periodic sides with an angle or a factor need a mesh: see fem.strong.")
                if set(pair) not in opposite:
                    raise InputError(
                        f"Field {field.name!r} is periodic between {pair}, but a grid is so only "
                        f"between opposite sides: {list(SIDES[: self.grid.dim])}."
                    )
                wraps[k, opposite.index(set(pair))] = True
        return wraps

    @cached_property
    def images(self) -> np.ndarray:
        """Whether each unknown lies on the high side of a periodic axis, (nodes, components)."""
        is_image = np.zeros(self.numbers.shape, bool)
        for component, axis in np.argwhere(self.wraps[self.field_of_component]):
            is_image[self.grid.nodes(SIDES[axis][1]), component] = True
        return is_image

    def prescribed(self, *, pins: bool) -> np.ndarray:
        """Whether each unknown has a Dirichlet value, or with `pins` a pinned one, (nodes, components)."""
        fields = self.fields if pins else [replace(field, pin=None) for field in self.fields]
        constraints = Constraints.build(fields, [self.grid] * len(fields), lambda: (), self.example)
        return constraints.row_of[self.numbers] == self.numbers.size
