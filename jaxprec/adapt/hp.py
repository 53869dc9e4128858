"""Predicting the degree and the mesh that meet a tolerance, from one round's errors by cell.

A cell's term falls as a power of its size: by the degree where the solution is smooth, and slowly where it is
rough. A singular vertex gets layers instead. `target` is always what the cells' terms should sum to.
"""

import numpy as np

from jaxprec.adapt.cell_errors import CRACK_EXPONENT, CellErrors
from jaxprec.adapt.layout import RATIO, Layout
from jaxprec.adapt.singularities import VertexHistory

TRIAL_LAYERS = 6  # that a vertex gets on suspicion


def degree_for(cells: CellErrors, target: float, ideal: int) -> int:
    """The degree of the next round. `ideal` is the cheapest for the tolerance if the mesh is free."""
    return max(_degree_for_smooth_cells(cells, target, ideal), _degree_for_layers(cells, target))


def layout_for(cells: CellErrors, target: float, gain: float, degree: int) -> tuple[Layout, VertexHistory]:
    """The layout on which the errors at the next `degree` should meet the `target`, and its history.

    The errors of the vertices, and those of the other cells, are each cut by no more than `gain`.
    """
    singularities = cells.singularities
    errors = cells.errors()

    by_degree = (cells.degree / degree) ** (2 * cells.power * cells.exponents())
    at_vertices = singularities.by_vertex(errors) * by_degree
    for_vertices = max(target / 2, float(at_vertices.sum()) / gain)
    significant = int(np.sum(at_vertices > for_vertices / 1000))
    for_each_vertex = for_vertices / max(significant, 1)
    depths = _depths(cells, at_vertices, for_each_vertex)
    halvings = _halvings(cells, at_vertices, for_each_vertex)

    # Where layers along a line have not helped, the error varies along it: bisect, and add no layers.
    is_stagnant = ~singularities.is_isolated & (cells.new_history.exponents < CRACK_EXPONENT / 4)
    depths = np.where(is_stagnant, np.maximum(depths, cells.layout.depths), depths)
    in_cells = errors * (~singularities.is_inner | is_stagnant[singularities.corners].any(axis=1))
    for_cells = max(target - min(at_vertices.sum(), target / 2), in_cells.sum() / gain)
    in_cells = in_cells * cells.rates ** (2 * (degree - cells.degree))
    bisections = _bisections(cells, in_cells, for_cells, degree)

    layout, sources = cells.layout.adapted(depths, bisections, halvings)
    return layout, cells.new_history.inherited(sources)


def _degree_for_smooth_cells(cells: CellErrors, target: float, ideal: int) -> int:
    """The lowest degree that meets half the `target` with no bisection, if that is about `ideal` at most."""
    is_smooth = ~(cells.is_rough | cells.singularities.is_inner)
    if cells.rough_fraction < 0.5 and is_smooth.mean() > 0.8:
        errors = cells.errors()[is_smooth]
        rates = cells.singularities.rates[is_smooth]
        for degree in range(cells.degree, ideal + 2):
            if errors @ rates ** (2 * (degree - cells.degree)) < target / 2:
                return degree
    return max(ideal, cells.degree)


def _degree_for_layers(cells: CellErrors, target: float) -> int:
    """The degree, up to two higher, that the outer layers along a line in the plane need.

    Bisection leaves such layers as thick, so only a degree helps there.
    """
    layout = cells.layout
    singularities = cells.singularities
    is_on_line = (layout.levels > 0) & ~singularities.is_isolated & (layout.base.cell.dim == 2)
    is_outer_layer = is_on_line[singularities.corners].any(axis=1) & ~singularities.is_inner
    is_chosen = is_outer_layer & ~cells.is_rough
    errors = cells.errors()[is_chosen]
    rates = singularities.rates[is_chosen]
    for extra in range(2):
        if errors @ rates ** (2 * extra) < target:
            return cells.degree + extra
    return cells.degree + 2


def _depths(cells: CellErrors, errors: np.ndarray, allowed: float) -> np.ndarray:
    """For each vertex, the depth of the innermost layer that brings its error to what is `allowed`."""
    singularities = cells.singularities
    levels = cells.layout.levels
    with np.errstate(divide="ignore"):
        added = np.ceil(np.log(allowed / errors) / np.log(RATIO) / cells.exponents() / cells.power)
    added = added.clip(-levels)
    # Only an isolated vertex gives up layers that it does not need, and only half of them.
    added = np.where(added < 0, np.ceil(added / 2) * singularities.is_isolated, added.clip(0))
    added = added.clip(max=levels + 2 * TRIAL_LAYERS)
    # Two more layers measure an exponent that is unknown and could matter.
    could_matter = singularities.by_vertex(cells.errors(is_cautious=True)) > allowed
    added = np.where(np.isnan(cells.new_history.exponents) & could_matter, added.clip(2), added)
    wanted = (levels + added).clip(0) * singularities.is_singular
    wanted[singularities.suspects] = TRIAL_LAYERS
    return np.where(wanted > 0, cells.layout.sizes * RATIO**wanted, np.inf)


def _halvings(cells: CellErrors, errors: np.ndarray, allowed: float) -> np.ndarray:
    """For each vertex, how often to halve the cells around it.

    This is for vertices whose errors stand out along a line, as the layers there cannot shrink towards them.
    """
    layout = cells.layout
    is_on_line = cells.singularities.is_singular & ~cells.singularities.is_isolated
    is_highest = errors >= layout.max_around(errors[layout.base.cells].max(axis=1))
    median = np.median(errors[is_on_line]) if is_on_line.any() else np.inf
    stands_out = is_on_line & is_highest & (errors > np.maximum(2 * median, allowed))
    halvings = np.ceil(np.log2(1 + errors / allowed) / (2 * cells.power))
    return halvings.clip(max=5 - layout.base.cell.dim).astype(int) * stands_out


def _bisections(cells: CellErrors, errors: np.ndarray, allowed: float, degree: int) -> np.ndarray:
    """For each of the base's cells, how often to bisect it for the `errors` to sum to what is `allowed`.

    Each new cell gets the same error, which is the cheapest way. That level is lowered until the sum is met.
    """
    base = cells.layout.base
    parents = cells.layout.parents
    dim = base.cell.dim
    sums = np.bincount(parents, errors) + 1e-300
    converges_slowly = cells.is_rough | cells.singularities.weights.any(axis=1)
    is_rough = np.bincount(parents, errors * converges_slowly) > sums / 2
    orders = np.where(is_rough, 2, degree + cells.power - 1.5)
    gains = 2 * orders / dim  # in bits, by one bisection

    corners = base.points[base.cells]
    is_above_rounding = np.ptp(corners, axis=1).max(axis=1) > 1e-9 * abs(corners).max(axis=(1, 2))
    most = (np.where(is_rough, 2, 3) * dim if dim < 3 else 3) * is_above_rounding

    excess = np.log2(sums / allowed)
    lowest = (excess - (1 + gains) * most).max() - 3  # below which the worst cell could not follow
    for level in np.arange(max(lowest, 0), max(lowest, -60) - 0.1, -0.5):
        counts = np.ceil((excess - level) / (1 + gains)).clip(0)
        if np.exp2(excess - gains * counts).sum() <= 1:
            break
    return np.minimum(counts, most).astype(int)
