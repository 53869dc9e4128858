"""Weights on patches, as the host works with them: fitting them, choosing their patches, combining them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import cast

import numpy as np

from jaxprec.local.function import LocalFunction
from jaxprec.local.patches import CellPatches, Cover, Patch, Style
from jaxprec.nets.local import Heads

Support = Patch | CellPatches
Weights = dict[Support, np.ndarray]
"""The function Σ window · (features @ weights), with weights (K, components of the patch's field)."""

FAILED = 0.4  # of the elements' error: a smallest patch that misses by more would do worse than they
RESTLESS = 1e-3  # of the elements' error: a larger misfit may be a mode that is growing
NEGLIGIBLE = 0.3  # of the elements' typical error, which counts as their error wherever that is smaller


def combined(factors: Iterable[float], functions: Iterable[Weights]) -> Weights:
    """A linear combination. It is exact, whichever patches each function has."""
    total: Weights = {}
    for factor, function in zip(factors, functions, strict=True):
        for patch, weights in function.items() if factor else ():
            total[patch] = total.get(patch, 0) + factor * weights
    return total


@dataclass(frozen=True, eq=False)
class Covers:
    """The patches of all a system's fields. `values` are of its unknowns, (N,)."""

    covers: Sequence[Cover]
    sizes: Sequence[int]  # the components of each field

    def largest(self, style: Style) -> list[Support]:
        if style == Style.CELLS:
            return [cover.patch(CellPatches, np.arange(len(cover.vertices))) for cover in self.covers]
        return [patch for cover in self.covers for patch in cover.roots(style)]

    def by_field(self, values: np.ndarray) -> list[np.ndarray]:
        """Each field's values, (nodes, components)."""
        return [
            part.reshape(-1, n) for part, n in zip(np.split(values, self._ends), self.sizes, strict=False)
        ]

    def fit(self, patches: Iterable[Support], values: np.ndarray) -> Weights:
        """Each local network's least-squares fit, apart from the others."""
        parts = self._on_both_sides(values)
        return {patch: patch.fitted(parts[patch.field][patch.nodes]) for patch in patches}

    def fit_each(self, patches: Iterable[Support], levels: np.ndarray) -> list[Weights]:
        """`fit` for each of some levels (n, N)."""
        wide, values = self.side_by_side(levels)
        parts = {p: w.reshape(len(w), len(levels), -1) for p, w in wide.fit(patches, values).items()}
        return [{patch: weights[:, k] for patch, weights in parts.items()} for k in range(len(levels))]

    def side_by_side(self, levels: np.ndarray) -> tuple["Covers", np.ndarray]:
        """Levels (n, N) as one function, whose fields have n times as many components."""
        fields = zip(*map(self.by_field, levels), strict=True)
        wide = Covers(self.covers, [size * len(levels) for size in self.sizes])
        return wide, np.concatenate([np.hstack(field).ravel() for field in fields])

    def function(self, weights: Weights) -> LocalFunction:
        """As a solution holds it."""
        elements = [cover.space.element for cover in self.covers]
        return LocalFunction(self.covers[0].space.mesh, elements, [{p.stored: w for p, w in weights.items()}])

    def weights(self, heads: Heads) -> Weights:
        """The inverse of `function`, for one level."""
        kinds = {basis: CellPatches if basis.style == Style.CELLS else Patch for basis in heads}
        return {
            cast(Support, self.covers[b.field].patch(kinds[b], b.vertices, Style(b.style))): head
            for b, head in heads.items()
        }

    def at_nodes(self, function: Weights) -> tuple[np.ndarray, list[np.ndarray | None]]:
        """The values, and by how much each field exceeds them at each node of its cover, if that is cut.

        On an interface the value is the mean of the two sides'.
        """
        sides = [np.zeros((len(cover.node_of), n)) for cover, n in zip(self.covers, self.sizes, strict=True)]
        for patch, weights in function.items():
            sides[patch.field][patch.nodes] += patch.shares[:, None] * patch.at_nodes(weights)
        means, jumps = list(sides), list[np.ndarray | None]([None] * len(sides))
        for k, cover in enumerate(self.covers):
            if cover.is_cut:
                sums = np.stack([np.bincount(cover.node_of, column) for column in sides[k].T], axis=1)
                means[k] = sums / np.bincount(cover.node_of)[:, None]
                jumps[k] = sides[k] - means[k][cover.node_of]
        return np.concatenate([mean.ravel() for mean in means]), jumps

    def adapted(
        self, values: np.ndarray, share: float, floors: np.ndarray, style: Style = Style.STANDARD
    ) -> list[Support]:
        """The largest patches that fit `values` to a `share` of the error that the elements make there.

        A misfit below a field's entry of `floors` always passes.
        """
        if style == Style.CELLS:
            return self.largest(style)
        parts = zip(self.covers, self._on_both_sides(values), floors, strict=True)
        return [
            patch
            for cover, part, floor in parts
            for patch in _adapted(cover.roots(style), part, share, floor)
        ]

    def for_waves(self, values: np.ndarray, floors: np.ndarray, style: Style) -> Style:
        """`style`, for as long as its patches fit a wave closely. A misfit is the first sign of growth."""
        if style >= Style.CELLS:
            return style
        for cover, part, floor in zip(self.covers, self._on_both_sides(values), floors, strict=True):
            errors = [patch.errors(part[patch.nodes]) for patch in cover.roots(style)]
            misfit, error = np.sqrt(np.mean(np.square(errors), axis=0))
            if misfit > max(RESTLESS * error, floor):
                return Style.WAVES
        return style

    @cached_property
    def _ends(self) -> np.ndarray:
        return np.cumsum([len(c.space.points) * n for c, n in zip(self.covers, self.sizes, strict=True)])

    def _on_both_sides(self, values: np.ndarray) -> list[np.ndarray]:
        return [part[cover.node_of] for cover, part in zip(self.covers, self.by_field(values), strict=True)]


def _adapted(largest: list[Patch], values: np.ndarray, share: float, floor: float) -> list[Support]:
    def errors(patch: Patch) -> tuple[float, float]:
        return (np.inf, 0.0) if patch.is_rough else patch.errors(values[patch.nodes])

    def best(patch: Patch, misfit: float, error: float) -> tuple[float, list[Patch], list[Patch]]:
        """The sum of the squared misfits under `patch`, the patches that fit there, and those that fail."""
        error, kept = (
            max(error, NEGLIGIBLE * typical[patch.piece]),
            (patch.mass * misfit**2, [patch], list[Patch]()),
        )
        if misfit <= max(floor, share * error):
            return kept
        if not patch.children:
            return kept if misfit <= FAILED * error else (patch.mass * (FAILED * error) ** 2, [], [patch])
        squares, fit, failed = zip(*(best(child, *errors(child)) for child in patch.children), strict=True)
        is_better = sum(squares) < kept[0] / 2 or misfit > FAILED * error
        return (sum(squares), list(chain(*fit)), list(chain(*failed))) if is_better else kept

    roots = [(patch, *errors(patch)) for patch in largest]
    pieces, counts, squares = zip(*((p.piece, len(p.vertices), e**2) for p, _, e in roots), strict=True)
    typical = np.sqrt(np.bincount(pieces, np.multiply(counts, squares)) / np.bincount(pieces, counts))
    fit, failed = (list(chain(*parts)) for parts in zip(*(best(*root)[1:] for root in roots), strict=True))
    return (
        [*fit, largest[0].cover.patch(CellPatches, np.concatenate([p.vertices for p in failed]))]
        if failed
        else fit
    )
