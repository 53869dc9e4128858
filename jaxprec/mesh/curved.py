"""The map from the reference cell where it is not affine: to curved cells, quadrilaterals and hexahedra."""

import numpy as np

from jaxprec.elements import Lagrange, ReferenceCell, quadrature
from jaxprec.elements.cell import reference_cell
from jaxprec.errors import InputError

STRAIGHT = 1e-9  # the bulge, relative to the cell's size, up to which an edge is straight
ITERATIONS = 24  # of Newton's method, which is slow only at a corner of 180 degrees


def jacobians(element: Lagrange, geometry: np.ndarray, xi: np.ndarray) -> np.ndarray:
    """dxᵢ/dξⱼ (m, d, d) in the cells `geometry` (m, nodes, d), at one point `xi` (d,) or one each (m, d)."""
    offsets, slopes = (geometry - geometry[:, :1]).swapaxes(1, 2), element.tabulate(xi)[1]
    return np.tensordot(offsets, slopes, 1) if slopes.ndim == 2 else offsets @ slopes  # one product is faster


def determinants(element: Lagrange, geometry: np.ndarray, xi: np.ndarray) -> np.ndarray:
    """Those of the `jacobians` in each cell at each of the points `xi` (q, d), (m, q)."""
    parts = np.array_split(geometry, 1 + len(geometry) * len(xi) // 2**14)  # that stay in the cache
    return np.concatenate([determinant(spans(element, part, xi)).T for part in parts])


def spans(element: Lagrange, geometry: np.ndarray, xi: np.ndarray) -> np.ndarray:
    """The `jacobians` with the cells last: (d, d, m) at `xi` (d,), or (d, d, q, m) at points (q, d)."""
    nodes = geometry.transpose(2, 1, 0).copy()
    slopes = np.moveaxis(element.tabulate(xi)[1], -1, 0)
    products = slopes.reshape(-1, slopes.shape[-1]) @ (nodes - nodes[:, :1])
    return products.reshape(len(nodes), *slopes.shape[:-1], len(geometry))


def determinant(matrices: np.ndarray) -> np.ndarray:
    """Of (d, d, ...). It is written out, since LAPACK is slow on many small matrices."""
    if len(matrices) == 3:
        (a, b, c), (d, e, f), (g, h, i) = matrices
        return a * (e * i - f * h) + b * (f * g - d * i) + c * (d * h - e * g)
    if len(matrices) == 2:
        (a, b), (c, d) = matrices
        return a * d - b * c
    return matrices[0, 0]


def folded(volumes: np.ndarray) -> np.ndarray:
    """Whether the `determinants` change sign in each cell, beyond round-off."""
    return volumes.min(axis=1) * volumes.max(axis=1) < -1e-12 * abs(volumes).max(axis=1) ** 2


def straight_midpoints(corners: np.ndarray) -> np.ndarray:
    """A mesh's `midpoints` (m, k, d) for the straight cells with these `corners` (m, v, d)."""
    return np.concatenate([corners[:, e].mean(axis=2) for e in _with_midpoints(_cell(corners))], axis=1)


def completed(corners: np.ndarray, given: np.ndarray) -> np.ndarray:
    """All the midpoints of serendipity cells, from those `given` on their edges. Others are kept."""
    cell, midpoints = _cell(corners), straight_midpoints(corners) if given.size else given
    if given.shape == midpoints.shape:
        return given
    bulges, edges = given - midpoints[:, : given.shape[1]], cell.entities[1]
    shares = [np.isin(edges, e).all(axis=1) / 2**k for k, es in enumerate(cell.entities[1:]) for e in es]
    return midpoints + np.array(shares) @ bulges


def bent_midpoints(corners: np.ndarray, given: np.ndarray) -> np.ndarray | None:
    """The `given` midpoints with round-off removed from straight edges, or None if nothing is bent.

    Refuses a cell whose map changes orientation.
    """
    if not given.size:
        return None
    straight, cell = straight_midpoints(corners), _cell(corners)
    bent = abs(given - straight).max(axis=2) > STRAIGHT * np.ptp(corners, axis=1).max(axis=1, keepdims=True)
    midpoints, element = np.where(bent[..., None], given, straight), Lagrange(cell, 2)
    # A cube with two sides on a smooth boundary is flat at the corner between them, and still sound.
    xi = element.nodes if cell.is_simplex else quadrature.on_cell(cell, 5)[0]
    volumes = determinants(element, np.concatenate([corners, midpoints], axis=1), xi)
    if (tangled := bent.any(axis=1) & folded(volumes)).any():
        raise InputError(
            f"{tangled.sum()} of its curved cells fold over themselves, the first near "
            f"{corners[tangled][0].mean(axis=0)}. Refine there, or set Mesh.HighOrderOptimize = 2."
        )
    return midpoints if bent.any() else None


class Inverse:
    """From points to their reference coordinates in the cells `geometry` (m, nodes, d).

    Attributes:
        centres: the image of the reference cell's, (m, d).
        matrices: dξ/dx there, transposed, (m, d, d).
        slack: a bound on the height by which that affine map misplaces a point of the cell, (m,).
    """

    def __init__(self, element: Lagrange, geometry: np.ndarray) -> None:
        self._element, self._geometry, cell = element, geometry, element.cell
        offsets = geometry - geometry[:, :1]
        self._middles = element.tabulate(cell.centre)[0] @ offsets
        self.centres = geometry[:, 0] + self._middles
        self.matrices = np.linalg.inv(jacobians(element, geometry, cell.centre)).swapaxes(1, 2)
        self.slack = np.zeros(len(geometry))
        if len(element.nodes) > cell.dim + 1:
            misses = (offsets - self._middles[:, None]) @ self.matrices + cell.centre - element.nodes
            self.slack = 2 * abs(misses).sum(axis=2).max(axis=1)

    def __call__(self, cells: np.ndarray, points: np.ndarray, reach: float) -> tuple[np.ndarray, np.ndarray]:
        """The coordinates (n, d) of `points` in `cells` (n,), and their least height above a facet (n,).

        Below a height of -`reach`, both are rough.
        """
        cell, offsets = self._element.cell, points - self._geometry[cells, 0] - self._middles[cells]
        xi = cell.centre + np.einsum("pi,pij->pj", offsets, self.matrices[cells])
        depths, slack = cell.heights(xi).min(axis=1), self.slack[cells]
        if len(near := np.flatnonzero((slack > 1e-13) & (depths + slack >= -reach))):
            roots, found = self._newton(self._geometry[cells[near]] - points[near, None], xi[near])
            xi[near[found]] = roots[found]
            depths[near] = np.where(found, cell.heights(roots).min(axis=1), np.minimum(depths[near], -1))
        return xi, depths

    def _newton(self, offsets: np.ndarray, xi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the cells `offsets` (n, nodes, d) reach the origin, from the guess `xi`, and if they do."""
        xi, sizes = xi.clip(0, 1), abs(offsets).max(axis=(1, 2))
        misses, active = np.zeros(len(xi)), np.arange(len(xi))
        for _ in range(ITERATIONS):
            (values, gradients), own = self._element.tabulate(xi[active]), offsets[active].swapaxes(1, 2)
            residuals, slopes = own @ values[..., None], own @ gradients
            misses[active] = abs(residuals).max(axis=(1, 2)) / sizes[active]
            goes_on = (misses[active] > 2e-15) & (np.linalg.det(slopes) != 0)
            if not len(active := active[goes_on]):
                break
            moved = (xi[active] - np.linalg.solve(slopes[goes_on], residuals[goes_on])[..., 0]).clip(-1, 2)
            is_stuck = ((moved == xi[active]) & (abs(moved - 0.5) == 1.5)).any(axis=1)
            xi[active], active = moved, active[~is_stuck]
        return xi, misses < 1e-9


def _cell(corners: np.ndarray) -> ReferenceCell:
    return reference_cell(corners.shape[2], corners.shape[1])


def _with_midpoints(cell: ReferenceCell) -> tuple[np.ndarray, ...]:
    """The entities that hold a node of degree 2."""
    return cell.entities[1:2] if cell.is_simplex else cell.entities[1:]
