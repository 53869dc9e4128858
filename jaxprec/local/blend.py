"""Coefficients on patches, on the host: fitting them, choosing their patches, combining them."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass
from functools import cached_property, partial
from itertools import chain
from typing import TypeVar, cast

import numpy as np

from jaxprec.local.basis import Features
from jaxprec.local.function import LocalFunction
from jaxprec.local.patches import CellPatches, Cover, Patch, Style
from jaxprec.nets.local import Heads
from jaxprec.processes import Processes

T = TypeVar("T")
Support = Patch | CellPatches
Weights = dict[Support, np.ndarray]
"""The function Σ window · (features @ coefficients), with those (K, components of the patch's field)."""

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

    @property
    def processes(self) -> Processes:
        return self.covers[0].processes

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
        """Each patch's least-squares fit, apart from the others."""
        parts, patches = self._on_both_sides(values), list(patches)
        if self.processes.count == 1:
            return {patch: patch.fitted(parts[patch.field][patch.nodes]) for patch in patches}

        def fitted(patch: Support) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
            return patch.fitted(parts[patch.field][patch.nodes]), astuple(patch.features) if isinstance(
                patch, Patch
            ) else ()

        found = ChainMap(
            *self.processes.each(lambda: {k: fitted(p) for k, p in enumerate(patches) if p.is_own})
        )
        for k, patch in enumerate(patches):
            vars(patch).setdefault("features", found[k][1] and Features(*found[k][1]))
        return {patch: found[k][0] for k, patch in enumerate(patches)}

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
        patches = [
            cast(Support, self.covers[b.field].patch(kinds[b], b.vertices, Style(b.style))) for b in heads
        ]
        for patch, basis in zip(patches, heads, strict=True):
            vars(patch).setdefault("features", Features(basis.centre, basis.axes, basis.degrees))
        return dict(zip(patches, heads.values(), strict=True))

    def at_nodes(self, function: Weights) -> tuple[np.ndarray, list[np.ndarray | None]]:
        """The values, and by how much each field exceeds them at each node of its cover, if that is cut.

        On an interface the value is the mean of the two sides'.
        """
        sides = [np.zeros((len(cover.node_of), n)) for cover, n in zip(self.covers, self.sizes, strict=True)]
        for patch, weights in function.items():
            if patch.is_own:
                sides[patch.field][patch.nodes] += patch.shares[:, None] * patch.at_nodes(weights)
        sides = list(map(self.processes.sum, sides))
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
            errors = _of_each(cover.roots(style), partial(_misfit, values=part))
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
        squares, fit, failed = zip(
            *(best(child, *_errors(child, values)) for child in patch.children), strict=True
        )
        is_better = sum(squares) < kept[0] / 2 or misfit > FAILED * error
        return (sum(squares), list(chain(*fit)), list(chain(*failed))) if is_better else kept

    def chosen(root: Patch) -> list[list[np.ndarray]]:
        return [[patch.vertices for patch in own] for own in best(root, *errors[root])[1:]]

    cover, errors = (
        largest[0].cover,
        dict(zip(largest, _of_each(largest, partial(_errors, values=values)), strict=True)),
    )
    pieces, counts, squares = zip(
        *((p.piece, len(p.vertices), e**2) for p, (_, e) in errors.items()), strict=True
    )
    typical = np.sqrt(np.bincount(pieces, np.multiply(counts, squares)) / np.bincount(pieces, counts))
    fit, failed = (list(chain(*parts)) for parts in zip(*_of_each(largest, chosen), strict=True))
    patches: list[Support] = [cover.patch(Patch, vertices, largest[0].style) for vertices in fit]
    return [*patches, cover.patch(CellPatches, np.concatenate(failed))] if failed else patches


def _errors(patch: Patch, values: np.ndarray) -> tuple[float, float]:
    return (np.inf, 0.0) if patch.is_rough else _misfit(patch, values)


def _misfit(patch: Patch, values: np.ndarray) -> tuple[float, float]:
    return patch.errors(values[patch.nodes])


def _of_each(roots: list[Patch], function: Callable[[Patch], T]) -> list[T]:
    """Each process takes its own, which are a run of them."""
    return list(
        chain(*roots[0].cover.processes.each(lambda: [function(root) for root in roots if root.is_own]))
    )
