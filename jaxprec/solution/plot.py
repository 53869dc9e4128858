"""Pictures of a solution and of its training."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from jaxprec.elements import Lagrange, simplex, subdivision
from jaxprec.errors import InputError
from jaxprec.mesh import Mesh, topology
from jaxprec.solution.contents import Contents
from jaxprec.solution.report import Report

DETAIL = 20_000  # triangles in a picture, at least


def labels(fields: Mapping[str, int]) -> list[str]:
    """A name for each component, in which Matplotlib finds no formula."""
    names = {name.replace("$", r"\$"): size for name, size in fields.items()}
    return [name if size == 1 else f"{name}[{k}]" for name, size in names.items() for k in range(size)]


def fields(solution: Contents, at: Sequence[float] | None) -> Figure:
    """The figure of `Solution.plot`."""
    if solution.interpolant is None:
        raise InputError("The solution of a bare matrix has no mesh to draw on. Plot .values at .points.")
    mesh = solution.interpolant.mesh
    times = solution.times
    if mesh.dim == 1 and times is None:
        return _lines(solution, mesh)
    views = _views(mesh, times, at)
    samples = [_sampled(solution, corners.reshape(-1, corners.shape[-1])) for corners in views.values()]
    names = samples[0][0]
    tables = [table for _, table in samples]
    figure, grid = plt.subplots(
        len(names),
        len(views),
        figsize=(1 + 3.8 * len(views), 3.4 * len(names)),
        squeeze=False,
        layout="constrained",
    )
    for k, (name, row) in enumerate(zip(names, grid, strict=True)):
        low = min(table[:, k].min() for table in tables)
        high = max(table[:, k].max() for table in tables)
        for axes, (title, corners), table in zip(row, views.items(), tables, strict=True):
            x, y = corners.reshape(len(table), -1).T[:2]
            triangles = np.arange(len(x)).reshape(-1, 3)
            picture = axes.tripcolor(x, y, triangles, table[:, k], shading="gouraud", vmin=low, vmax=high)
            axes.set(title=name + title, xlabel="x", ylabel="t" if mesh.dim == 1 else "y")
            axes.set(xmargin=0, ymargin=0)
            axes.set_aspect("equal" if mesh.dim > 1 and 0.1 < np.ptp(x) / np.ptp(y) < 10 else "auto")
        figure.colorbar(picture, ax=row, shrink=0.85)
    return figure


def errors(solution: Contents) -> Figure:
    """The figure of `Solution.plot_error`."""
    by_cell = solution.errors_by_cell
    mesh = solution.interpolant.mesh if solution.interpolant else None
    if by_cell is None or mesh is None or len(by_cell) != len(mesh.cells):
        raise InputError("Only a solution that Auto has found with no network has an error for each cell.")
    figure, axes = plt.subplots(figsize=(5, 4), layout="constrained")
    corners = mesh.points[mesh.cells]
    cell = mesh.reference_cell
    by_cell = by_cell.clip(by_cell.max() * 1e-6 + 1e-300)
    axes.set(title=f"{len(mesh.cells)} cells", xlabel="x")
    if mesh.dim == 1:
        axes.hlines(by_cell, *corners[..., 0].T)
        axes.plot(corners.mean(axis=1), by_cell, ".")
        axes.set(ylabel="error", yscale="log")
        return figure
    if mesh.dim == 3:  # its outer facets, seen from above one corner
        cells, sides = topology.find(mesh.cells, cell.facets, topology.outer_facets(cell, mesh.cells))[0].T
        view = np.array([[1, -1, 0], [1, 1, 2], [-1, -1, 1]]) / np.sqrt([[2], [6], [3]])
        facets = corners[cells[:, None], cell.facets[sides]] @ view.T
        order = facets[..., 2].mean(axis=1).argsort()
        corners = facets[order, :, :2]
        by_cell = by_cell[cells[order]]
        axes.set_axis_off()
    picture = PolyCollection(list(corners), array=by_cell, norm="log", edgecolors="k", linewidths=0.2)
    axes.add_collection(picture)
    axes.set(ylabel="y", aspect="equal")
    axes.autoscale(tight=True)
    figure.colorbar(picture, ax=axes, shrink=0.85, label="error")
    return figure


def convergence(report: Report) -> Figure:
    """The figure of `Solution.plot_convergence`."""
    if not report.history:
        raise InputError("The run took no steps, so it has no history to plot.")
    figure, axes = plt.subplots(figsize=(5, 3.4), layout="constrained")
    _, seconds, residuals = np.transpose(report.history)
    axes.plot(seconds, residuals, marker=".")
    axes.set(xlabel="seconds", ylabel="‖P⁻¹F(u)‖ / ‖u‖", yscale="log" if residuals.any() else "linear")
    return figure


def _sampled(solution: Contents, points: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The name of each component to draw, and their values (n, components)."""
    shown = solution.by_name(points)
    return labels({name: values.shape[1] for name, values in shown.items()}), np.hstack(list(shown.values()))


def _lines(solution: Contents, mesh: Mesh) -> Figure:
    x = np.union1d(mesh.points, np.linspace(mesh.points.min(), mesh.points.max(), 500))
    names, table = _sampled(solution, x[:, None])
    figure, grid = plt.subplots(len(names), figsize=(5, 3 * len(names)), squeeze=False, layout="constrained")
    for (axes,), name, values in zip(grid, names, table.T, strict=True):
        axes.plot(x, values)
        axes.set(xlabel="x", ylabel=name)
    return figure


def _views(mesh: Mesh, times: np.ndarray | None, at: Sequence[float] | None) -> dict[str, np.ndarray]:
    """Each picture's title, and the points at the corners of its triangles, (m, 3, d)."""
    if mesh.dim == 1 and times is not None:
        mesh = mesh.extrude(np.linspace(times[0], times[-1], min(len(times), 101)))
        times = None
    if mesh.dim == 2 and times is None:
        return {"": _refined(mesh.element, mesh.geometry)}
    low, high = mesh.points[:, -1].min(), mesh.points[:, -1].max()
    if times is None:
        heights = low + (high - low) * np.array([0.2, 0.5, 0.8]) if at is None else np.atleast_1d(at)
        return {f", slice at {z:g}": _slice(mesh, z) for z in heights}
    corners = _refined(mesh.element, mesh.geometry) if mesh.dim == 2 else _slice(mesh, (low + high) / 2)
    shown = times[np.linspace(0, len(times) - 1, 4)[1:].astype(int)] if at is None else np.atleast_1d(at)
    return {f", t = {t:g}": np.insert(corners, mesh.dim, t, axis=-1) for t in shown}


def _refined(element: Lagrange, geometry: np.ndarray) -> np.ndarray:
    """Straight or curved surface cells, as enough triangles."""
    along_edge = int(np.ceil(np.sqrt(DETAIL / len(geometry))))
    basis, _ = element.tabulate(subdivision.simplices(element.cell, along_edge))
    return np.einsum("rcn,mnd->mrcd", basis, geometry).reshape(-1, 3, geometry.shape[-1])


def _slice(mesh: Mesh, height: float) -> np.ndarray:
    """Enough triangles on the plane across the last axis, where it cuts the cells' tetrahedra."""
    corners = mesh.points[mesh.cells]
    cell = mesh.reference_cell
    is_cut = (corners[..., -1].min(axis=1) <= height) & (corners[..., -1].max(axis=1) >= height)
    vertices = Lagrange(cell, 1).tabulate(subdivision.simplices(cell, 1))[0].argmax(axis=-1)
    corners = corners[is_cut][:, vertices].reshape(-1, 4, 3)
    corners = np.take_along_axis(corners, np.argsort(corners[..., -1:], axis=1), axis=1)
    is_at_bottom = height <= mesh.points[:, -1].min()
    is_below = corners[..., -1] <= height if is_at_bottom else corners[..., -1] < height
    below = is_below.sum(axis=1)
    cuts = [  # how many corners lie below, and the three edges that one triangle joins
        (1, [(0, 1), (0, 2), (0, 3)]),
        (2, [(0, 2), (0, 3), (1, 3)]),
        (2, [(0, 2), (1, 3), (1, 2)]),
        (3, [(0, 3), (1, 3), (2, 3)]),
    ]
    a, b = np.concatenate([corners[below == count][:, edges] for count, edges in cuts]).transpose(2, 0, 1, 3)
    if not len(a):
        raise InputError(f"The slice at {height:g} misses the mesh.")
    crossings = a + (height - a[..., -1:]) / (b - a)[..., -1:] * (b - a)
    return _refined(Lagrange(simplex(2), 1), crossings)
