"""Numbering an element's nodes across a mesh."""

import numpy as np

from jaxprec.elements import Element, Lagrange
from jaxprec.mesh import topology


def cell_nodes(cells: np.ndarray, element: Element) -> np.ndarray:
    """The nodes of `cells` (m, v), as (m, nodes): the vertices, then those inside edges, faces and cells."""
    if np.array_equal(element.nodes, element.cell.vertices) and element.entity_dofs[0].size:
        return cells
    vertex_weights = Lagrange(element.cell, 1).tabulate(element.nodes)[0]
    nodes = np.empty((len(cells), len(element.nodes)), int)
    count = 0
    for entities, dofs in zip(element.cell.entities, element.entity_dofs, strict=True):
        if not dofs.size:
            continue
        if entities.shape[1] == 1:
            nodes[:, dofs[:, 0]] = cells
            count = cells.max() + 1
            continue
        # Cells agree on the order of an entity's nodes by weighing its vertices by their numbers.
        vertices = cells[:, entities]
        weights = vertex_weights[dofs[..., None], entities[:, None]]
        keys = np.einsum("mev,env->men", np.pi ** topology.ranks(vertices), weights)
        numbers = topology.number(vertices)[..., None] * dofs.shape[1] + topology.ranks(keys)
        nodes[:, dofs] = count + numbers
        count += numbers.max() + 1
    return nodes
