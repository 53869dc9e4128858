"""An element with no continuity and no slope: a value at each point of a quadrature rule."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import jax
import numpy as np

from jaxprec.elements import quadrature
from jaxprec.elements.cell import ReferenceCell
from jaxprec.typing import Numbers


@jax.tree_util.register_static
@dataclass(frozen=True)
class Nearest:
    """The `Element` whose value at a point is that of the nearest node.

    Attributes:
        cell: the reference cell.
        rule: the degree of the quadrature whose points are the nodes. With 0 it is a constant in the cell.
    """

    degree: ClassVar[int] = 0
    cell: ReferenceCell
    rule: int = 0

    @cached_property
    def nodes(self) -> np.ndarray:
        return quadrature.on_cell(self.cell, self.rule)[0]

    @property
    def entity_dofs(self) -> list[np.ndarray]:
        on_boundary = [np.zeros((len(entities), 0), int) for entities in self.cell.entities[:-1]]
        return [*on_boundary, np.arange(len(self.nodes))[None]]

    def tabulate(self, xi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = np.asarray(self(xi))
        return values, np.zeros((*values.shape, self.cell.dim))

    def __call__(self, xi: Numbers) -> Numbers:
        """From points (..., d) to the basis's values (..., nodes), in NumPy or JAX."""
        distances = ((xi[..., None, :] - self.nodes.copy()) ** 2).sum(axis=-1)
        return (distances.argmin(axis=-1)[..., None] == np.arange(len(self.nodes))).astype(xi.dtype)
