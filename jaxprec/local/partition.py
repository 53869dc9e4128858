"""Dividing a mesh's vertices into connected groups of about equal size."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

FRAGMENT = 0.25  # of the wanted size: a smaller piece that a cut leaves goes to the other side


def partition(points: np.ndarray, graph: sp.csr_array, size: float) -> list[np.ndarray]:
    """Groups of about `size` vertices, by recursive bisection.

    Counting vertices makes the groups follow the mesh's density. Each is connected in `graph`, so none
    reaches across a slit, from fin to fin or over an interface.
    """
    edges = np.array(sp.triu(graph, 1).nonzero())
    return _groups(points, edges, _pieces(len(points), edges), size)


def _groups(points: np.ndarray, edges: np.ndarray, piece: np.ndarray, size: float) -> list[np.ndarray]:
    """Those of each `piece`, given the edges (2, e) between the points."""
    order, counts = np.argsort(piece, kind="stable"), np.bincount(piece)
    place, inner = order.argsort(), edges[:, piece[edges[0]] == piece[edges[1]]]
    inner = place[inner[:, np.argsort(piece[inner[0]], kind="stable")]]
    ends = np.cumsum(np.bincount(piece[order[inner[0]]], minlength=len(counts)))
    groups = []
    for own, joined in zip(
        np.split(order, np.cumsum(counts)[:-1]), np.split(inner, ends, axis=1), strict=False
    ):
        if (parts := round(len(own) / size)) <= 1:
            groups.append(own)
        else:
            x, joined = points[own], joined - place[own[0]]
            halves = _bisection(x, joined, len(own) * (parts // 2) // parts, FRAGMENT * size)
            groups += [own[group] for group in _groups(x, joined, halves, size)]
    return groups


def _bisection(points: np.ndarray, edges: np.ndarray, count: int, least: float) -> np.ndarray:
    """The pieces left by the plane that parts `count` vertices from the rest and cuts the fewest edges."""
    x = points - points.mean(axis=0)
    x /= abs(x).max()
    normals = [*np.eye(x.shape[1]), np.linalg.eigh(x.T @ x)[1][:, -1]]
    sides = [_lowest(np.round(x @ normal, 7), x, count) for normal in normals]
    side = min(sides, key=lambda side: np.count_nonzero(np.not_equal(*side[edges])))
    piece = _pieces(len(x), edges[:, np.equal(*side[edges])])
    for which in (True, False):
        moved = side ^ ((np.bincount(piece)[piece] < least) & (side == which))
        if (moved != side).any() and 0 < moved.sum() < len(moved):
            side, piece = moved, _pieces(len(x), edges[:, np.equal(*moved[edges])])
    return piece


def _lowest(heights: np.ndarray, x: np.ndarray, count: int) -> np.ndarray:
    """Marks `count` points, without sorting all. The coordinates decide between those of equal height."""
    level = np.partition(heights, count)[count]
    is_low, tied = heights < level, np.flatnonzero(heights == level)
    is_low[tied[np.lexsort(x[tied].T)[: count - is_low.sum()]]] = True
    return is_low


def _pieces(count: int, edges: np.ndarray) -> np.ndarray:
    graph = sp.csr_array((np.ones(edges.shape[1]), tuple(edges)), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1])
