"""What the assembler asks of a finite element."""

from typing import Protocol

import numpy as np

from jaxprec.elements.cell import ReferenceCell


class Element(Protocol):
    """A scalar nodal element: basis function i is 1 at node i and 0 at the other nodes.

    Cells share the nodes on a common vertex, edge or face, so the nodes of an entity must lie symmetrically
    in it. Give an element to a field as `fem.Field("u", element=...)`.

    Attributes:
        cell: its reference cell.
        degree: the highest polynomial degree in its basis, which sets the default quadrature.
        nodes: the reference coordinates of its nodes, (n, d).
        entity_dofs: for each dimension from 0 to d, the nodes inside each of `cell.entities` of that
            dimension, (entities, nodes in each).
    """

    @property
    def cell(self) -> ReferenceCell: ...

    @property
    def degree(self) -> int: ...

    @property
    def nodes(self) -> np.ndarray: ...

    @property
    def entity_dofs(self) -> list[np.ndarray]: ...

    def __hash__(self) -> int:
        """An element must be hashable, since the tables of its basis are cached."""

    def tabulate(self, xi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The basis at the reference points `xi` (..., d).

        Returns:
            The values (..., n), and the gradients (..., n, d) in the reference coordinates.
        """
