"""Regularisation by a Gaussian prior, whose strength, and the noise, are those that make the data likeliest.

That is the evidence of MacKay (1992), for the linearised problem. It needs nothing but the observations.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import block_diag, qr, solve_triangular
from scipy.optimize import minimize

from jaxprec.inverse.sought import Function, Number, Sought

WIDE = 10.0  # the prior's deviation for a number, and for a field's level, in units of its guess
EXACT = 1e-3  # the same for a field's miss of its known values
START, BOUNDS = [-1.0, -0.7], [(-7.0, 2.0), (-3.0, 0.7)]  # of the logarithms of a field's size and length


@dataclass(frozen=True)
class Rows:
    """`count` equations M w ≈ y, reduced to the triangle of [M y]."""

    triangle: np.ndarray
    count: int

    @classmethod
    def of(cls, matrix: np.ndarray, target: np.ndarray) -> Rows:
        return cls(_triangle(np.c_[matrix, target]), len(target))

    def miss(self, weights: np.ndarray) -> np.ndarray:
        return self.triangle @ np.append(weights, -1)


@dataclass(frozen=True)
class Prior:
    """Each weight is normal, with a deviation that falls with the frequency of the feature it multiplies."""

    frequencies: list[np.ndarray]  # for each unknown; NaN where the deviation is WIDE
    known: Rows  # in units of EXACT
    shapes: np.ndarray  # (fields, 2) as in START
    noise: np.ndarray  # for each group of observations

    @classmethod
    def of(cls, found: Sought, points: np.ndarray, noise: np.ndarray) -> Prior:
        """`points` are where features are measured, in the problem's own units."""
        frequencies, matrices, targets = zip(
            *(_features(unknown, points) for unknown in found.values()), strict=True
        )
        known = Rows.of(block_diag(*matrices) / EXACT, np.concatenate(targets) / EXACT)
        return cls(list(frequencies), known, np.tile(START, (sum(len(f) > 1 for f in frequencies), 1)), noise)

    @property
    def deviations(self) -> np.ndarray:
        shapes, parts = iter(np.exp(self.shapes)), []
        for frequencies in self.frequencies:
            size, length = next(shapes) if len(frequencies) > 1 else (1, 1)
            spectrum = (1 + (length * frequencies) ** 2 / 16) ** -8.0
            parts.append(np.nan_to_num(size * np.sqrt(spectrum / (np.nansum(spectrum) or 1)), nan=WIDE))
        return np.concatenate(parts)

    def penalty(self, weights: np.ndarray) -> float:
        return float(np.sum((weights / self.deviations) ** 2) + np.sum(self.known.miss(weights) ** 2))

    def posterior(self, data: list[Rows]) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest weights, and the root R of their precision RᵀR."""
        triangle = self._joined(self._joined(), data)
        root = triangle[:-1, :-1]
        return self.deviations * solve_triangular(root, triangle[:-1, -1]), root / self.deviations

    def tuned(self, data: list[Rows], least_noise: np.ndarray | None) -> Prior:
        """The shapes, and the noise unless `least_noise` is None, that explain the data best."""
        free = np.log(self.noise[: 0 if least_noise is None else None])
        bounds = BOUNDS * len(self.shapes) + [
            (np.log(low), None) for low in (least_noise if len(free) else ())
        ]  # type: ignore[union-attr]

        def at(x: np.ndarray) -> Prior:
            shapes, noise = np.split(x, [self.shapes.size])
            return replace(
                self, shapes=shapes.reshape(-1, 2), noise=np.exp(noise) if len(free) else self.noise
            )

        if not bounds:
            return self
        start, options = np.append(self.shapes, free), {"eps": 1e-4, "maxfun": 200, "gtol": 1e-2}
        return at(
            minimize(
                lambda x: at(x)._surprise(data), start, method="L-BFGS-B", bounds=bounds, options=options
            ).x
        )

    def _surprise(self, data: list[Rows]) -> float:
        """−log p(data | known values), and the miss of those, which a prior that is too stiff leaves."""
        before = self._joined()
        after = self._joined(before, data)
        weights = self.deviations * solve_triangular(after[:-1, :-1], after[:-1, -1])
        volume = np.log(abs(np.diag(after) / np.diag(before + np.eye(len(before)) * 1e-300))[:-1]).sum()
        squares = after[-1, -1] ** 2 - before[-1, -1] ** 2 + np.sum(self.known.miss(weights) ** 2)
        return float(squares / 2 + volume + np.log(self.noise) @ [rows.count for rows in data])

    def _joined(self, before: np.ndarray | None = None, data: list[Rows] | None = None) -> np.ndarray:
        """The triangle of the prior and the known values, or of those and the data, in whitened weights."""
        scale = np.append(self.deviations, 1)
        if before is None or data is None:
            return _triangle(
                np.r_[self.known.triangle * scale, np.diag(np.append(np.ones(len(scale) - 1), 0))]
            )
        rows = [own.triangle * scale / noise for own, noise in zip(data, self.noise, strict=True)]
        return _triangle(np.concatenate([before, *rows]))


def _triangle(matrix: np.ndarray) -> np.ndarray:
    return qr(matrix, mode="r")[0][: matrix.shape[1]] if len(matrix) else matrix


def _features(unknown: Number | Function, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each feature's frequency, the root of ‖Δφ‖ / ‖φ‖, and the equations for the known values."""
    if isinstance(unknown, Number):
        return np.full(1, np.nan), np.zeros((0, 1)), np.zeros(0)
    inputs = unknown.value.model.inputs
    scaled = inputs.undo(points[:, : len(inputs.offset)])
    values, bends, at_known = map(partial(np.asarray, dtype=float), _measure(unknown, scaled))
    frequencies = np.sqrt(np.linalg.norm(bends, axis=0) / (np.linalg.norm(values, axis=0) + 1e-300))
    return np.where(np.ptp(values, axis=0) > 0, frequencies, np.nan), at_known, np.asarray(unknown.known)


@jax.jit
def _measure(unknown: Function, points: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    def features(x: jax.Array) -> jax.Array:
        return jax.grad(lambda weights: unknown.holding(weights).raw(x))(unknown.weights)

    hessians = jax.vmap(jax.jacfwd(jax.jacfwd(features)))(points)
    return (
        jax.vmap(features)(points),
        jnp.trace(hessians, axis1=2, axis2=3),
        jax.vmap(features)(unknown.points),
    )
