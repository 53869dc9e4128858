"""Random points in the part of a mesh or a grid that lies in a box.

Half are drawn by volume and half by cell, so that they miss no layer that the cells resolve.
"""

import numpy as np

from jaxprec.mesh import curved
from jaxprec.mesh.grid import Grid
from jaxprec.mesh.mesh import Mesh

MOST_TRIES = 30  # for each point that is asked for, in a box that holds little of its cells
PILOT_TRIES = 100  # that estimate the fraction of points which fall inside the box


class CellSampler:
    """Draws points in a mesh's cells.

    Attributes:
        sizes: each cell's volume (m,), in units of the reference cell's.
    """

    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh
        self._lows = mesh.geometry.min(axis=1).T.copy()
        self._highs = mesh.geometry.max(axis=1).T.copy()
        centre = mesh.reference_cell.centre[None]
        self.sizes = abs(curved.determinants(mesh.element, mesh.geometry, centre))[:, 0]

    def __call__(
        self, low: np.ndarray, high: np.ndarray, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """About `count` points between the corners `low` and `high`, or none if no cell reaches there.

        Returns:
            The points (n, d), their cells (n,), their reference coordinates (n, d), and the volumes (n,) that
            make a sum over them an unbiased integral, in units of the reference cell's.
        """
        mesh = self._mesh
        near = np.flatnonzero(((self._lows < high[:, None]) & (self._highs > low[:, None])).all(axis=0))
        if not len(near):
            return np.zeros((0, mesh.dim)), near, np.zeros((0, mesh.dim)), np.zeros(0)
        probabilities = _probabilities(self.sizes[near])

        def draw(tries: int) -> tuple[np.ndarray, ...]:
            """The points that fall inside the box, their cells among `near`, and their `xi`."""
            chosen = systematic(probabilities, (tries,), rng)
            xi = self._reference_points(tries, rng)
            points = (mesh.element.tabulate(xi)[0][:, None] @ mesh.geometry[near[chosen]])[:, 0]
            inside = ((low < points) & (points < high)).all(axis=1)
            return points[inside], chosen[inside], xi[inside]

        hits = len(draw(PILOT_TRIES)[0])
        tries = int(count * min(MOST_TRIES, PILOT_TRIES / max(hits, 1)))
        points, chosen, xi = draw(tries)
        determinants = np.linalg.det(curved.jacobians(mesh.element, mesh.geometry[near[chosen]], xi))
        return points, near[chosen], xi, abs(determinants) / (probabilities[chosen] * tries)

    def _reference_points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        cell = self._mesh.reference_cell
        if cell.is_simplex:
            return rng.dirichlet(np.ones(cell.dim + 1), count)[:, 1:]
        return rng.random((count, cell.dim))


def grid_points(
    grid: Grid, low: np.ndarray, high: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """`count` points (n, d) between two corners and their volumes (n,), or none if the grid is elsewhere."""
    columns = []
    volumes = np.full(count, 1 / count)
    for axis, first, last in zip(grid.axes, low, high, strict=True):
        edges = np.unique(axis.clip(first, last))
        if len(edges) < 2:
            return np.zeros((0, grid.dim)), np.zeros(0)
        sizes = np.diff(edges)
        probabilities = _probabilities(sizes)
        cells = rng.permutation(systematic(probabilities, (count,), rng))
        columns.append(edges[cells] + sizes[cells] * rng.random(count))
        volumes *= (sizes / probabilities)[cells]
    return np.stack(columns, axis=1), volumes


def systematic(probabilities: np.ndarray, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Systematic samples along the last axis, which hold each index as often as expected, to within one."""
    quantiles = (rng.random((*shape[:-1], 1)) + np.arange(shape[-1])) / shape[-1]
    return np.searchsorted(np.cumsum(probabilities)[:-1], quantiles, side="right")


def _probabilities(sizes: np.ndarray) -> np.ndarray:
    """The probability of drawing each cell: half in proportion to its size, and half the same for all."""
    return (sizes / sizes.sum() + 1 / len(sizes)) / 2
