"""From each cell's part in the change between two degrees to the error that the higher degree leaves.

The model: from degree to degree, a cell's error falls by a constant factor. The error at a singular vertex
falls as a power of its resolution, depth / degree², and two rounds measure the exponent.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from jaxprec.adapt.layout import RATIO, Layout
from jaxprec.adapt.singularities import Singularities, VertexHistory, smooth_rate

CRACK_EXPONENT = 1.0  # of the resolution, in the error at a crack's tip. It is expected until one is measured
LEAST_EXPONENT = 0.06  # that is believed of an isolated vertex, and that a cautious estimate expects


@dataclass(frozen=True, eq=False)
class CellErrors:
    """One round's error indicators.

    Attributes:
        singularities: of the round's solution, with its layout, its degree and its cells' rates.
        changes: each cell's signed term in the change from the degree before, raised to `power`.
        power: 2 if the terms sum to the square of a norm, and 1 if they sum to a goal.
        data_rates: the factor by which a degree cuts each cell's quadrature error. Rough data make it large.
        history: of the vertices, before this round.
        rough_factor: by which the errors of rough cells have proved larger than they seemed.
    """

    singularities: Singularities
    changes: np.ndarray
    power: int
    data_rates: np.ndarray
    history: VertexHistory
    rough_factor: float = 1.0

    @property
    def layout(self) -> Layout:
        return self.singularities.layout

    @property
    def degree(self) -> int:
        return self.singularities.degree

    def errors(self, is_cautious: bool = False) -> np.ndarray:
        """Each cell's term in the square of the higher degree's error, or in a goal's error at the lower."""
        tails = self.tails(is_cautious)
        return self.magnitudes * (tails**2 if self.power == 2 else 1 + tails)

    def tails(self, is_cautious: bool = False) -> np.ndarray:
        """For each cell, the error that is left over the last change. Caution expects the worst exponents."""
        rates = self.rates ** (2 / self.power)
        tails = rates / (1 - rates) * np.where(self.is_rough, self.rough_factor, 1)
        if self.power == 2:  # a quick fall is often luck, which the next degree does not repeat
            tails = np.maximum(tails, 0.7 * np.sqrt(rates))

        exponents = self.exponents(LEAST_EXPONENT if is_cautious else CRACK_EXPONENT)
        if is_cautious:  # a strong singularity's error first falls like 1/log, and shows twice its exponent
            is_strong = self.new_history.exponents < CRACK_EXPONENT / 2
            exponents = np.where(is_strong, exponents / 2, exponents)
        gains = (self.degree / (self.degree - 1)) ** (2 * exponents)
        singularities = self.singularities
        inner_tails = (singularities.weights / (gains - 1)[singularities.corners]).sum(axis=1)
        return np.where(singularities.is_inner, inner_tails, tails)

    def exponents(self, default: float = CRACK_EXPONENT) -> np.ndarray:
        """Each vertex's measured exponent or else the `default`, clipped to what is believed."""
        is_point = self.singularities.is_isolated & (self.layout.base.cell.dim < 3)
        least = np.where(is_point, LEAST_EXPONENT, CRACK_EXPONENT / 2)
        return np.nan_to_num(self.new_history.exponents, nan=default).clip(least, self.degree)

    @cached_property
    def magnitudes(self) -> np.ndarray:
        """The sizes of the `changes`. The terms of thin cells cancel, so they are scaled to their sum.

        A sum is over the inner cells within one of the base's, or over the others there.
        """
        groups = 2 * self.layout.parents + self.singularities.is_inner
        magnitudes = abs(self.changes)
        cancellation = abs(np.bincount(groups, self.changes)) / (np.bincount(groups, magnitudes) + 1e-300)
        return magnitudes * cancellation[groups]

    @cached_property
    def rates(self) -> np.ndarray:
        """The factor by which a degree cuts each cell's error. At least the second order is assumed."""
        return self._slower_rates.clip(max=((self.degree - 1) / self.degree) ** 2)

    @cached_property
    def is_rough(self) -> np.ndarray:
        """For each cell, whether its solution or its data converge slowly with the degree."""
        return self._slower_rates > smooth_rate(self.degree)

    @property
    def rough_fraction(self) -> float:
        """The fraction of the error that lies in rough cells away from the singular vertices."""
        errors = self.errors()
        return float(errors[self.is_rough & ~self.singularities.is_inner].sum() / (errors.sum() or 1))

    @cached_property
    def new_history(self) -> VertexHistory:
        """The vertices' history with this round's errors, and with the exponents that they show."""
        old = self.history
        layout = self.layout
        singularities = self.singularities
        log_sizes = np.log(layout.sizes)
        with np.errstate(all="ignore"):
            log_errors = np.log(singularities.by_vertex(self.magnitudes)) / self.power
            log_errors = np.where(singularities.is_singular, log_errors, np.nan)
            log_errors -= np.log(np.log(self.degree / (self.degree - 1)))  # for the same step in resolution
            log_resolutions = np.log(layout.sizes * RATIO**layout.levels / self.degree**2)
            exponents = (log_errors - old.log_errors) / (log_resolutions - old.log_resolutions)
        # Along a line, smaller cells change the error for other reasons than the depth.
        is_comparable = singularities.is_isolated | (abs(log_sizes - old.log_sizes) < 0.3)
        is_measured = is_comparable & (log_resolutions < old.log_resolutions - 1) & np.isfinite(exponents)
        exponents = np.where(is_measured, exponents, old.exponents)
        return VertexHistory(exponents, log_errors, log_resolutions, log_sizes)

    @property
    def _slower_rates(self) -> np.ndarray:
        return np.maximum(self.singularities.rates, self.data_rates)
