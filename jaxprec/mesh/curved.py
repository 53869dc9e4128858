"""The map from the reference cell where it is not affine: to curved cells, quadrilaterals and hexahedra."""

import numpy as np

from jaxprec.elements import Lagrange, ReferenceCell, quadrature
from jaxprec.elements.cell import reference_cell
from jaxprec.errors import InputError
from jaxprec.mesh import topology
from jaxprec.mesh.newton import determinant

STRAIGHT = 1e-9  # the bulge, relative to the cell's size, up to which an edge is straight


def jacobians(element: Lagrange, geometry: np.ndarray, xi: np.ndarray) -> np.ndarray:
    """dxᵢ/dξⱼ (m, d, d) in the cells `geometry` (m, nodes, d), each at its own point `xi` (m, d)."""
    offsets = geometry - geometry[:, :1]
    return offsets.swapaxes(1, 2) @ element.tabulate(xi)[1]


def determinants(element: Lagrange, geometry: np.ndarray, xi: np.ndarray) -> np.ndarray:
    """The Jacobian's determinant (m, q) in each of the cells `geometry` at each of the points `xi` (q, d)."""
    chunks = np.array_split(geometry, 1 + len(geometry) * len(xi) // topology.CHUNK)
    return np.concatenate([determinant(_shared_jacobians(element, chunk, xi)).T for chunk in chunks])


def orientations(cell: ReferenceCell, points: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """For each of the straight `cells` (m, v), 1 if it turns as the reference cell does, or else -1."""
    linear = Lagrange(cell, 1)

    def signs(rows: np.ndarray) -> np.ndarray:
        return np.sign(determinant(_shared_jacobians(linear, points[rows], cell.centre)))

    return topology.by_chunks(signs, cells)


def are_flat(cell: ReferenceCell, points: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Whether each of the straight `cells` (m, v) has no volume, up to round-off."""
    linear = Lagrange(cell, 1)

    def is_flat(rows: np.ndarray) -> np.ndarray:
        matrices = _shared_jacobians(linear, points[rows], cell.centre)
        column_lengths = np.sqrt(np.square(matrices).sum(axis=0))
        return abs(determinant(matrices)) <= 1e-13 * column_lengths.prod(axis=0)

    return topology.by_chunks(is_flat, cells)


def are_folded(cell: ReferenceCell, points: np.ndarray, cells: np.ndarray, xi: np.ndarray) -> np.ndarray:
    """Whether the map to each of the straight `cells` (m, v) changes orientation among the points `xi`."""
    linear = Lagrange(cell, 1)

    def is_folded(rows: np.ndarray) -> np.ndarray:
        return _changes_sign(determinant(_shared_jacobians(linear, points[rows], xi)).T)

    return topology.by_chunks(is_folded, cells, points_per_cell=len(xi))


def straight_midpoints(corners: np.ndarray) -> np.ndarray:
    """A mesh's `midpoints` (m, k, d) for the straight cells with these `corners` (m, v, d)."""
    cell = _cell_of(corners)
    with_midpoints = cell.entities[1:2] if cell.is_simplex else cell.entities[1:]
    return np.concatenate([corners[:, entities].mean(axis=2) for entities in with_midpoints], axis=1)


def completed(corners: np.ndarray, given: np.ndarray) -> np.ndarray:
    """All the midpoints of serendipity cells, from the ones `given` on their edges.

    The midpoints of other cells, which have all or none, are returned as they are.
    """
    if not given.size:
        return given
    straight = straight_midpoints(corners)
    if given.shape == straight.shape:
        return given
    cell = _cell_of(corners)
    edges = cell.entities[1]
    bulges = given - straight[:, : given.shape[1]]
    # An edge's bulge moves its own midpoint fully, a face's centre by half, and the cell's by a quarter.
    weights: list[np.ndarray] = []
    for k, entities in enumerate(cell.entities[1:]):
        weights += [np.isin(edges, entity).all(axis=1) / 2**k for entity in entities]
    return straight + np.array(weights) @ bulges


def bent_midpoints(corners: np.ndarray, given: np.ndarray) -> np.ndarray | None:
    """The `given` midpoints with round-off removed from straight edges, or None if nothing is bent.

    Refuses a cell whose map changes orientation.
    """
    if not given.size:
        return None
    cell = _cell_of(corners)
    straight = straight_midpoints(corners)
    sizes = np.ptp(corners, axis=1).max(axis=1, keepdims=True)
    is_bent = abs(given - straight).max(axis=2) > STRAIGHT * sizes
    midpoints = np.where(is_bent[..., None], given, straight)
    element = Lagrange(cell, 2)
    # A cube with two sides on a smooth boundary is flat at the corner between them, and still sound.
    xi = element.nodes if cell.is_simplex else quadrature.on_cell(cell, 5)[0]
    volumes = determinants(element, np.concatenate([corners, midpoints], axis=1), xi)
    is_tangled = is_bent.any(axis=1) & _changes_sign(volumes)
    if is_tangled.any():
        raise InputError(
            f"{is_tangled.sum()} of its curved cells fold over themselves, the first near "
            f"{corners[is_tangled][0].mean(axis=0)}. Refine there, or set Mesh.HighOrderOptimize = 2."
        )
    return midpoints if is_bent.any() else None


def _shared_jacobians(element: Lagrange, geometry: np.ndarray, xi: np.ndarray) -> np.ndarray:
    """The Jacobians at points that all cells share: (d, d, m) at `xi` (d,), or (d, d, q, m) at (q, d).

    With the cells last they are one large matrix product, where `jacobians` takes a small one for each cell.
    """
    nodes = geometry.transpose(2, 1, 0).copy()
    gradients = np.moveaxis(element.tabulate(xi)[1], -1, 0)
    products = gradients.reshape(-1, gradients.shape[-1]) @ (nodes - nodes[:, :1])
    return products.reshape(len(nodes), *gradients.shape[:-1], len(geometry))


def _changes_sign(volumes: np.ndarray) -> np.ndarray:
    """Whether the determinants `volumes` (m, q) change sign in each cell, beyond round-off."""
    return volumes.min(axis=1) * volumes.max(axis=1) < -1e-12 * abs(volumes).max(axis=1) ** 2


def _cell_of(corners: np.ndarray) -> ReferenceCell:
    return reference_cell(corners.shape[2], corners.shape[1])
