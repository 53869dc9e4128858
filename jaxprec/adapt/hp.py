"""From the errors by cell to an estimate, and to the mesh and the degree that should meet a tolerance.

The model: a cell's term falls as a power of its size, by the degree where the solution is smooth, and
slowly where it is rough. The term of a singular vertex falls as a power of depth / degree², which two
rounds measure.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxprec.adapt.layout import RATIO, Layout

ROUGH = 5.0  # the order of convergence in the degree, below which a cell counts as rough
CRACK = 1.0  # the power of the resolution in a crack's error, which is expected until one is measured
WEAKEST = 0.06  # the least that is believed of a point, and that caution expects
CONTRAST = 30  # of the highest degree's mean square, between the cells at a singular vertex and the next
TRIAL = 6  # the layers that a vertex gets on suspicion


@dataclass(frozen=True)
class History:
    """What the rounds so far have shown of each vertex of a layout's base. NaN stands for nothing.

    Attributes:
        powers: of the resolution, in the vertex's error.
        errors: the logarithm of its last change, and
        resolutions: that of depth / degree² then, and
        sizes: that of the cells around it.
    """

    powers: np.ndarray
    errors: np.ndarray
    resolutions: np.ndarray
    sizes: np.ndarray

    @classmethod
    def empty(cls, size: int) -> History:
        return cls(*np.full((4, size), np.nan))

    def taken(self, sources: np.ndarray) -> History:
        """For the vertices of the next layout, which may be new."""
        arrays = self.powers, self.errors, self.resolutions, self.sizes
        return History(*(np.append(own, np.nan)[sources.clip(max=len(own))] for own in arrays))


@dataclass(frozen=True, eq=False)
class Terms:
    """One round's errors by cell.

    Attributes:
        layout: of the round.
        degree: the highest of its solution.
        changes: each cell's term in the change from the degree before, raised to the
        power: 2 for a norm, and 1 for a goal.
        surpluses: the mean square of what the highest degree adds in each cell.
        rates: the factor by which a degree cuts each cell's error.
        data_rates: the same for the error of the quadrature, which rough data make slow.
        history: before this round.
        suspects: vertices that are taken for singular, whatever their cells show.
        is_isotropic: whether layers may only shrink towards points, as the form reads the cell's size.
        doubt: the factor by which the errors of rough cells have proved larger than they seemed.
    """

    layout: Layout
    degree: int
    changes: np.ndarray
    power: int
    surpluses: np.ndarray
    rates: np.ndarray
    data_rates: np.ndarray
    history: History
    suspects: np.ndarray
    is_isotropic: bool
    doubt: float = 1.0

    def tails(self, is_cautious: bool = False) -> np.ndarray:
        """For each cell, the error that is left, over the last change. Caution expects the worst."""
        rates = self._rates ** (2 / self.power)
        tails = rates / (1 - rates) * np.where(self._is_rough, self.doubt, 1)
        if self.power == 2:  # a quick fall is often luck, which the next degree does not repeat
            tails = np.maximum(tails, 0.7 * np.sqrt(rates))
        powers = self._powers(WEAKEST if is_cautious else CRACK)
        if is_cautious:  # a strong singularity's error first falls like 1/log, and shows twice its power
            powers = np.where(self.measured.powers < CRACK / 2, powers / 2, powers)
        gains = (self.degree / (self.degree - 1)) ** (2 * powers)
        return np.where(self._is_inner, (self._shares / (gains - 1)[self._corners]).sum(axis=1), tails)

    def errors(self, is_cautious: bool = False) -> np.ndarray:
        """Each cell's term in the square of the higher degree's error, or in a goal's error at the lower."""
        tails = self.tails(is_cautious)
        return self.sizes * (tails**2 if self.power == 2 else 1 + tails)

    @cached_property
    def sizes(self) -> np.ndarray:
        """Those of the `changes`. The terms of thin cells cancel, so they count as their group's sum."""
        groups = 2 * self.layout.graded[1] + self._is_inner
        sizes = abs(self.changes)
        return (
            sizes * (abs(np.bincount(groups, self.changes)) / (np.bincount(groups, sizes) + 1e-300))[groups]
        )

    @property
    def rough_share(self) -> float:
        errors = self.errors()
        return float(errors[self._is_rough & ~self._is_inner].sum() / (errors.sum() or 1))

    @cached_property
    def measured(self) -> History:
        """With this round's errors, and the powers that they show."""
        old, layout = self.history, self.layout
        with np.errstate(all="ignore"):
            errors = np.where(self._is_singular, np.log(self._by_vertex(self.sizes)) / self.power, np.nan)
            errors -= np.log(np.log(self.degree / (self.degree - 1)))  # for the same step in resolution
            resolutions = np.log(layout.sizes * RATIO**layout.levels / self.degree**2)
            powers = (errors - old.errors) / (resolutions - old.resolutions)
        # Along a line, smaller cells change the error for other reasons than the depth.
        is_comparable = self._is_alone | (abs(np.log(layout.sizes) - old.sizes) < 0.3)
        is_new = is_comparable & (resolutions < old.resolutions - 1) & np.isfinite(powers)
        return History(np.where(is_new, powers, old.powers), errors, resolutions, np.log(layout.sizes))

    def degree_for(self, total: float, most: int) -> int:
        """The lowest degree at which the smooth cells' errors sum to below `total`, or about `most`."""
        is_smooth = ~(self._is_rough | self._is_inner)
        errors, rates = self.errors()[is_smooth], self.rates[is_smooth]
        degrees = range(self.degree, most + 2) if self.rough_share < 0.5 and is_smooth.mean() > 0.8 else ()
        enough = (q for q in degrees if errors @ rates ** (2 * (q - self.degree)) < total / 2)
        return max(next(enough, max(most, self.degree)), self._degree_in_layers(total))

    def _degree_in_layers(self, total: float) -> int:
        """Along a line in the plane, bisection leaves the layers as thick, so only a degree helps there."""
        on_line = (self.layout.levels > 0) & ~self._is_alone & (self.layout.base.cell.dim == 2)
        is_between = on_line[self._corners].any(axis=1) & ~(self._is_inner | self._is_rough)
        errors, rates = self.errors()[is_between], self.rates[is_between]
        extras = (k for k in range(3) if errors @ rates ** (2 * k) < total)
        return self.degree + next(extras, 2)

    def refined(self, total: float, gain: float, degree: int) -> tuple[Layout, History]:
        """The layout on which the errors at another `degree` should sum to `total`, and its history.

        The errors of the vertices, and those of the other cells, are each cut by no more than `gain`.
        """
        errors = self.errors()
        at_vertices = self._by_vertex(errors) * (self.degree / degree) ** (
            2 * self.power * self._powers(CRACK)
        )
        allowed = max(total / 2, float(at_vertices.sum()) / gain)
        allowed /= max(int(np.sum(at_vertices > allowed / 1000)), 1)
        # Where layers along a line have not helped, the error varies along it, and most at its corners.
        is_stubborn = ~self._is_alone & (self.measured.powers < CRACK / 4)
        depths = self._depths(at_vertices, allowed)
        depths = np.where(is_stubborn, np.maximum(depths, self.layout.depths), depths)
        halvings = self._halvings(at_vertices, allowed)
        in_cells = errors * (~self._is_inner | is_stubborn[self._corners].any(axis=1))
        allowed = max(total - min(at_vertices.sum(), total / 2), in_cells.sum() / gain)
        counts = self._bisections(in_cells * self._rates ** (2 * (degree - self.degree)), allowed, degree)
        layout, sources = self.layout.changed(depths, counts, halvings)
        return layout, self.measured.taken(sources)

    def _depths(self, errors: np.ndarray, allowed: float) -> np.ndarray:
        """Those of the layers that bring each vertex's error to what is `allowed`."""
        levels = self.layout.levels
        with np.errstate(divide="ignore"):
            more = np.ceil(np.log(allowed / errors) / np.log(RATIO) / self._powers(CRACK) / self.power)
        more = more.clip(-levels)
        more = np.where(more < 0, np.ceil(more / 2) * self._is_alone, more.clip(0)).clip(
            max=levels + 2 * TRIAL
        )
        is_doubtful = np.isnan(self.measured.powers) & (
            self._by_vertex(self.errors(is_cautious=True)) > allowed
        )
        wanted = (levels + np.where(is_doubtful, more.clip(2), more)).clip(0) * self._is_singular
        wanted[self.suspects] = TRIAL
        return np.where(wanted > 0, self.layout.sizes * RATIO**wanted, np.inf)

    def _halvings(self, errors: np.ndarray, allowed: float) -> np.ndarray:
        """For the vertices whose errors stand out along a line, as layers cannot shrink towards them."""
        layout, on_line = self.layout, self._is_singular & ~self._is_alone
        is_highest = errors >= -layout.least(-errors[layout.base.cells].max(axis=1))
        usual = np.median(errors[on_line]) if on_line.any() else np.inf
        halvings = (
            np.ceil(np.log2(1 + errors / allowed) / (2 * self.power))
            .clip(max=5 - layout.base.cell.dim)
            .astype(int)
        )
        return halvings * (on_line & is_highest & (errors > np.maximum(2 * usual, allowed)))

    def _bisections(self, errors: np.ndarray, allowed: float, degree: int) -> np.ndarray:
        """For each of the base's cells. Each new cell gets the same error, which is the cheapest way."""
        base, rows = self.layout.base, self.layout.graded[1]
        sums = np.bincount(rows, errors) + 1e-300
        is_rough = np.bincount(rows, errors * (self._is_rough | self._shares.any(axis=1))) > sums / 2
        gains = (
            2 * np.where(is_rough, 2, degree + self.power - 1.5) / base.cell.dim
        )  # in bits, by one bisection
        corners = base.points[base.cells]
        has_room = np.ptp(corners, axis=1).max(axis=1) > 1e-9 * abs(corners).max(axis=(1, 2))
        most = (np.where(is_rough, 2, 3) * base.cell.dim if base.cell.dim < 3 else 3) * has_room
        excess = np.log2(sums / allowed)
        lowest = (excess - (1 + gains) * most).max() - 3  # below which the worst cell could not follow
        for level in np.arange(max(lowest, 0), max(lowest, -60) - 0.1, -0.5):
            counts = np.ceil((excess - level) / (1 + gains)).clip(0)
            if np.exp2(excess - gains * counts).sum() <= 1:
                break
        return np.minimum(counts, most).astype(int)

    def _powers(self, unknown: float) -> np.ndarray:
        """Each vertex's, within what is believed."""
        least = np.where(self._is_alone & (self.layout.base.cell.dim < 3), WEAKEST, CRACK / 2)
        return np.nan_to_num(self.measured.powers, nan=unknown).clip(least, self.degree)

    @cached_property
    def _rates(self) -> np.ndarray:
        return np.maximum(self.rates, self.data_rates).clip(max=((self.degree - 1) / self.degree) ** 2)

    @cached_property
    def _is_rough(self) -> np.ndarray:
        return np.maximum(self.rates, self.data_rates) > ((self.degree - 1) / self.degree) ** ROUGH

    @cached_property
    def _is_singular(self) -> np.ndarray:
        """Vertices that have layers, and those whose cells are all rough and stand out from the next ones.

        Inside the domain, several such side by side are a feature that bisection resolves.
        """
        layout, cells, rows = self.layout, self.layout.base.cells, self.layout.graded[1]
        has_layers = layout.levels > 0
        scores = layout.least(np.bincount(rows, self.surpluses))
        is_smooth = self.rates < ((self.degree - 1) / self.degree) ** ROUGH
        is_found = layout.around(np.bincount(rows, is_smooth)) == 0
        is_found &= CONTRAST * scores > -layout.least(-scores[cells].max(axis=1))
        is_found &= scores > CONTRAST * layout.least(scores[cells].min(axis=1))
        is_found &= ~layout.is_overshadowed(is_found | has_layers)
        is_alone = layout.around((is_found | has_layers)[cells].sum(axis=1) - 1) == 0
        if self.is_isotropic:
            is_found &= is_alone
        elif is_found.any():
            is_found &= is_alone | layout.is_on_ridge
            if layout.base.cell.dim == 3:  # a re-entrant edge is singular from end to end
                is_near = (is_found & layout.is_on_ridge)[cells].any(axis=1)
                is_found |= layout.is_on_ridge & (layout.around(is_near) > 0)
        is_found[self.suspects] = True
        return is_found | has_layers

    @cached_property
    def _is_alone(self) -> np.ndarray:
        """Whether each vertex has no singular neighbour."""
        return self.layout.around(self._is_singular[self.layout.base.cells].sum(axis=1) > 1) == 0

    @cached_property
    def _corners(self) -> np.ndarray:
        """For each cell, the vertices of the base's that it lies in."""
        return self.layout.base.cells[self.layout.graded[1]]

    @cached_property
    def _shares(self) -> np.ndarray:
        """Of each cell, those that go to each of its `_corners`: equal among the singular ones."""
        is_singular = self._is_singular[self._corners]
        return is_singular / is_singular.sum(axis=1, keepdims=True).clip(1)

    @cached_property
    def _is_inner(self) -> np.ndarray:
        """The cells at a singular vertex, and where it has several layers those next to them."""
        is_singular = self._is_singular[self._corners]
        levels = np.where(is_singular, self.layout.levels[self._corners], 10**6).min(axis=1)
        return (self.layout.graded[2] >= levels - (levels > 1)) & ~is_singular.all(axis=1)

    def _by_vertex(self, terms: np.ndarray) -> np.ndarray:
        """The inner cells' terms, summed for each singular vertex."""
        shares = self._shares * (terms * self._is_inner)[:, None]
        return np.bincount(self._corners.ravel(), shares.ravel(), len(self.layout.depths))
