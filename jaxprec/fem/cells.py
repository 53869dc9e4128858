"""The cells of an integral: their numbers, their unknowns and their coordinates."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from jaxprec.lazy import Lazy
from jaxprec.mesh import Mesh
from jaxprec.typing import Numbers


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Cells:
    """What differs from one cell of an integral to the next, stacked along the first axis.

    Attributes:
        number: the cell's, in the mesh.
        unknowns: (local,) the cell's, followed by those of any `minus`, which has None here.
        coordinates: the `origin` and the `offsets`.
        side: which facet or vertex of the cell the integral is over; 0 if it is over the whole cell.
        minus: in a term between cells, the cell on the minus side.
    """

    number: Any
    unknowns: Any
    coordinates: Lazy[tuple[Any, Any]]
    side: Any
    minus: Cells | None = None

    @classmethod
    def of(cls, mesh: Mesh, unknowns: np.ndarray, cells: Any, sides: np.ndarray | None) -> Cells:
        """Some `cells` (k,) of a mesh, or pairs of cells (k, 2). `unknowns` has a row for every cell."""
        if sides is not None and sides.ndim == 2:
            plus = cls.of(mesh, unknowns, cells[:, 0], sides[:, 0])
            minus = cls.of(mesh, unknowns, cells[:, 1], sides[:, 1])
            joint_unknowns = np.c_[plus.unknowns, minus.unknowns]
            return replace(plus, unknowns=joint_unknowns, minus=replace(minus, unknowns=None))
        numbers = np.arange(len(unknowns), dtype=np.int32)[cells]
        sides = np.zeros(len(numbers), np.int32) if sides is None else sides.astype(np.int32)
        return cls(numbers, unknowns[cells], Lazy(partial(_coordinates, mesh, cells)), sides)

    def chosen(self, mesh: Mesh, is_chosen: np.ndarray) -> Cells:
        """The cells that `is_chosen` marks. The coordinates of the rest are never computed."""
        numbers = self.number[is_chosen]
        unknowns = None if self.unknowns is None else self.unknowns[is_chosen]
        minus = self.minus and self.minus.chosen(mesh, is_chosen)
        return Cells(
            numbers, unknowns, Lazy(partial(_coordinates, mesh, numbers)), self.side[is_chosen], minus
        )

    def moved(self, nodes: Numbers) -> Cells:
        """The cells, in a mesh that has moved to `nodes` (m, nodes, d). Straight ones take only vertices."""
        x = nodes[self.number, : self.offsets.shape[1]]
        minus = self.minus and self.minus.moved(nodes)
        return replace(self, coordinates=Lazy.of((x[:, 0], x - x[:, :1])), minus=minus)

    @property
    def origin(self) -> Any:
        """The first vertex, (d,)."""
        return self.coordinates.value[0]

    @property
    def offsets(self) -> Any:
        """The nodes (nodes, d) relative to the origin, so that float32 resolves small, distant cells."""
        return self.coordinates.value[1]

    @property
    def both(self) -> list[Cells]:
        """`[plus, minus]` in a term between cells, and otherwise `[self]`."""
        return [self, self.minus] if self.minus else [self]


def _coordinates(mesh: Mesh, cells: Any) -> tuple[np.ndarray, np.ndarray]:
    nodes = mesh.geometry_of(cells)
    origins = nodes[:, 0].copy()
    nodes -= origins[:, None]
    return origins, nodes
