"""Finding the vertices at which a solution is singular, and what the rounds have shown of their errors."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxprec.adapt.layout import Layout

SMOOTH_ORDER = 5.0  # of convergence in the degree, below which a cell counts as rough
CONTRAST = 30  # of the highest degree's mean square, between the cells at a singular vertex and the next


def smooth_rate(degree: int) -> float:
    """The factor by which this degree must cut a cell's error for the cell to count as smooth."""
    return ((degree - 1) / degree) ** SMOOTH_ORDER


@dataclass(frozen=True)
class VertexHistory:
    """What the rounds so far have shown of each vertex of a layout's base. NaN stands for unknown.

    A vertex's resolution is the depth of its innermost layer over the square of the degree.

    Attributes:
        exponents: the power of the resolution by which the vertex's error falls.
        log_errors: the logarithm of the solution's change at the vertex in the last round.
        log_resolutions: the logarithm of its resolution in that round.
        log_sizes: the logarithm of the size of the cells around it in that round.
    """

    exponents: np.ndarray
    log_errors: np.ndarray
    log_resolutions: np.ndarray
    log_sizes: np.ndarray

    @classmethod
    def empty(cls, layout: Layout) -> VertexHistory:
        return cls(*np.full((4, len(layout.depths)), np.nan))

    def inherited(self, sources: np.ndarray) -> VertexHistory:
        """The history of the next layout, whose vertices take after their `sources`. New ones have none."""
        rows = sources.clip(max=len(self.exponents))
        arrays = self.exponents, self.log_errors, self.log_resolutions, self.log_sizes
        return VertexHistory(*(np.append(array, np.nan)[rows] for array in arrays))


@dataclass(frozen=True, eq=False)
class Singularities:
    """The singular vertices of a layout's base, and the cells whose errors are put down to them.

    Attributes:
        layout: of the round.
        degree: the highest degree of the round's solution.
        surpluses: the mean square of what the highest degree adds in each cell.
        rates: the factor by which a degree cuts each cell's error.
        suspects: vertices that are taken for singular, whatever their cells show.
        is_isotropic: whether layers may only shrink towards points, as the form reads the cell's size.
    """

    layout: Layout
    degree: int
    surpluses: np.ndarray
    rates: np.ndarray
    suspects: np.ndarray
    is_isotropic: bool

    @cached_property
    def is_singular(self) -> np.ndarray:
        """For each vertex, whether it has layers, is a suspect, or stands out from its neighbours.

        Inside the domain, several that stand out side by side are a feature that bisection resolves.
        """
        layout = self.layout
        cells = layout.base.cells
        has_layers = layout.levels > 0
        is_new = self._stands_out()
        is_new &= ~layout.is_covered_by(is_new | has_layers)
        is_isolated = layout.sum_around((is_new | has_layers)[cells].sum(axis=1) - 1) == 0
        if self.is_isotropic:
            is_new &= is_isolated
        elif is_new.any():
            is_new &= is_isolated | layout.is_on_ridge
            if layout.base.cell.dim == 3:  # a re-entrant edge is singular from end to end
                touches_ridge = (is_new & layout.is_on_ridge)[cells].any(axis=1)
                is_new |= layout.is_on_ridge & (layout.sum_around(touches_ridge) > 0)
        is_new[self.suspects] = True
        return is_new | has_layers

    @cached_property
    def is_isolated(self) -> np.ndarray:
        """For each vertex, whether no cell around it has two singular vertices."""
        has_several = self.is_singular[self.layout.base.cells].sum(axis=1) > 1
        return self.layout.sum_around(has_several) == 0

    @cached_property
    def corners(self) -> np.ndarray:
        """For each cell, the vertices of the base's cell that it lies in."""
        return self.layout.base.cells[self.layout.parents]

    @cached_property
    def weights(self) -> np.ndarray:
        """The fractions of each cell's error that go to its `corners`: equal among the singular ones."""
        is_singular = self.is_singular[self.corners]
        return is_singular / is_singular.sum(axis=1, keepdims=True).clip(1)

    @cached_property
    def is_inner(self) -> np.ndarray:
        """For each cell, whether it is in a singular vertex's innermost layer, or of several in the next."""
        is_singular = self.is_singular[self.corners]
        levels = np.where(is_singular, self.layout.levels[self.corners], 10**6).min(axis=1)
        first_inner = levels - (levels > 1)
        return (self.layout.layers >= first_inner) & ~is_singular.all(axis=1)

    def by_vertex(self, terms: np.ndarray) -> np.ndarray:
        """For each singular vertex, the sum of the `terms` of its inner cells."""
        parts = self.weights * (terms * self.is_inner)[:, None]
        return np.bincount(self.corners.ravel(), parts.ravel(), len(self.layout.depths))

    def _stands_out(self) -> np.ndarray:
        """For each vertex, whether its cells are all rough and have far larger surpluses than the next."""
        layout = self.layout
        cells = layout.base.cells
        is_smooth = self.rates < smooth_rate(self.degree)
        is_all_rough = layout.sum_around(np.bincount(layout.parents, is_smooth)) == 0
        scores = layout.min_around(np.bincount(layout.parents, self.surpluses))
        is_near_highest = CONTRAST * scores > layout.max_around(scores[cells].max(axis=1))
        is_far_above_lowest = scores > CONTRAST * layout.min_around(scores[cells].min(axis=1))
        return is_all_rough & is_near_highest & is_far_above_lowest
