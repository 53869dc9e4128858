"""Regularisation by a Gaussian prior, whose strength, and the noise, are those that make the data likeliest.

That is the evidence of MacKay (1992), for the linearised problem. It needs nothing but the observations.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import block_diag, qr, solve_triangular
from scipy.optimize import minimize
from scipy.special import softmax
from scipy.stats import qmc

from jaxprec.inverse.parameters import Function, Number, Parameters
from jaxprec.typing import Numbers

WIDE = 10.0  # the least deviation of the prior for a number, and for a field's level, in units of its guess
EXACT = 1e-3  # the same for a field's residual at its known values
SHAPES = np.array([(-6, 2), (-2.3, 1.1), (0, 2)])  # the bounds of a field's shape: see `deviations`
PEAK = 4.0  # the unit of the frequency at which a spectrum peaks
STARTS = 48  # shapes to try before a local search, as the evidence has several peaks
TAIL = 8.0  # the power by which a spectrum falls off. Error bars allow for any from 1 to this
PLAUSIBLE = 256  # priors, over which they are averaged


@dataclass(frozen=True)
class Rows:
    """`count` equations M w ≈ y, reduced to the triangle of [M y]."""

    triangle: np.ndarray
    count: int

    @classmethod
    def of(cls, matrix: np.ndarray, target: np.ndarray) -> Rows:
        return cls(_triangle(np.c_[matrix, target]), len(target))

    def residual(self, weights: np.ndarray) -> np.ndarray:
        return self.triangle @ np.append(weights, -1)


@dataclass(frozen=True)
class Prior:
    """Each weight is normal, with a deviation that depends on the frequency of the feature it multiplies."""

    frequencies: list[np.ndarray]  # for each unknown; NaN where the deviation is one of the `widths`
    known: Rows  # in units of EXACT
    shapes: np.ndarray  # (fields, 3)
    noise: np.ndarray  # for each group of observations
    widths: np.ndarray  # for each weight
    tail: float = TAIL

    @classmethod
    def of(cls, parameters: Parameters, points: np.ndarray, noise: np.ndarray) -> Prior:
        """`points` are where features are measured, in the problem's own units."""
        frequencies, matrices, targets = zip(
            *(_features(unknown, points) for unknown in parameters.values()), strict=True
        )
        known = Rows.of(block_diag(*matrices) / EXACT, np.concatenate(targets) / EXACT)
        return cls(
            list(frequencies),
            known,
            np.tile([-1.0, -0.7, 0], (sum(len(f) > 1 for f in frequencies), 1)),
            noise,
            np.full(sum(map(len, frequencies)), WIDE),
        )

    @cached_property
    def deviations(self) -> np.ndarray:
        """A field's spectrum has one peak. Its shape is the logarithms of its size, and of the length over
        which it is correlated, and then the peak's place."""
        shapes, parts = iter(self.shapes), []
        for frequencies in self.frequencies:
            size, length, peak = next(shapes) if len(frequencies) > 1 else (0, 0, 0)
            spectrum = (
                1 + (np.exp(length) * (frequencies - PEAK * peak)) ** 2 / (2 * self.tail)
            ) ** -self.tail
            parts.append(np.exp(size) * np.sqrt(spectrum / (np.nansum(spectrum) or 1)))
        return np.where(np.isnan(joined := np.concatenate(parts)), self.widths, joined)

    def widened(self, data: list[Rows], chosen: np.ndarray) -> Prior:
        """Each chosen weight is free to explain all the data alone, however far that is from its guess."""
        sizes = np.linalg.norm(
            np.concatenate([rows.triangle / noise for rows, noise in zip(data, self.noise, strict=True)]),
            axis=0,
        )
        needed = np.divide(sizes[-1], sizes[:-1], out=np.zeros(len(chosen)), where=chosen)
        return replace(self, widths=np.maximum(self.widths, WIDE * needed))

    def penalty(self, weights: np.ndarray) -> float:
        return float(np.sum((weights / self.deviations) ** 2) + np.sum(self.known.residual(weights) ** 2))

    def start(self) -> np.ndarray:
        """The likeliest weights before any data: the guesses, bent smoothly to the known values."""
        return replace(self, noise=np.zeros(0)).posterior([])[0]

    def posterior(self, data: list[Rows]) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest weights, and the root R of their precision RᵀR."""
        _, after, weights = self._updated(data)
        return weights, after[:-1, :-1] / self.deviations

    def spread(self, data: list[Rows], weights: np.ndarray) -> np.ndarray:
        """A root of the true weights' second moment about these, over all priors, each by its evidence.

        The likeliest prior alone is too sure of itself: the data cannot tell what a field's finest waves are.
        """
        priors, samples = (
            [self],
            qmc.Halton(self.shapes.size + 1, rng=0).random(PLAUSIBLE * bool(self.shapes.size)),
        )
        for tail, *shapes in samples:
            priors.append(
                replace(self, shapes=qmc.scale(np.reshape(shapes, (-1, 3)), *SHAPES.T), tail=TAIL**tail)
            )
        shares, rows = softmax([-prior.negative_log_evidence(data) for prior in priors]), []
        for k in np.flatnonzero(shares > 1e-3 * shares.max()):
            mean, root = priors[k].posterior(data)
            rows.append(np.sqrt(shares[k]) * np.c_[np.linalg.inv(root), mean - weights].T)
        return _triangle(np.concatenate(rows)).T

    def tuned(self, data: list[Rows], least_noise: np.ndarray) -> Prior:
        """The shapes and the noise that explain the data best. Without a `least_noise` the noise stays."""

        def at(x: np.ndarray) -> Prior:
            shapes, noise = np.split(x, [self.shapes.size])
            return replace(
                self, shapes=shapes.reshape(-1, 3), noise=np.exp(noise) if len(noise) else self.noise
            )

        def cost(x: np.ndarray) -> float:
            return at(x).negative_log_evidence(data)

        noise = np.log(self.noise[: len(least_noise)])
        bounds = [*np.tile(SHAPES, (len(self.shapes), 1)), *((np.log(least), None) for least in least_noise)]
        others = qmc.scale(qmc.Halton(3, rng=0).random(STARTS), *SHAPES.T) if len(self.shapes) else []
        starts = [np.append(shapes, noise) for shapes in (self.shapes, *np.tile(others, len(self.shapes)))]
        if not bounds:
            return self
        options = {"eps": 1e-4, "maxfun": 30 * len(bounds), "ftol": 1e-7}
        return at(minimize(cost, min(starts, key=cost), method="L-BFGS-B", bounds=bounds, options=options).x)

    def negative_log_evidence(self, data: list[Rows]) -> float:
        """−log p(data | known values), and the residual of those, which a prior that is too stiff leaves."""
        before, after, weights = self._updated(data)
        volume = np.log(abs(np.diag(after)[:-1] / np.diag(before)[:-1])).sum()
        squares = after[-1, -1] ** 2 - before[-1, -1] ** 2 + np.sum(self.known.residual(weights) ** 2)
        return float(squares / 2 + volume + np.log(self.noise) @ [rows.count for rows in data])

    def _updated(self, data: list[Rows]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The triangles before and after the data, in units of the deviations, and the likeliest weights."""
        scale, size = np.append(self.deviations, 1), len(self.deviations)
        before = _triangle(np.r_[self.known.triangle * scale, np.diag(np.append(np.ones(size), 0))])
        rows = [own.triangle * scale / noise for own, noise in zip(data, self.noise, strict=True)]
        after = _triangle(np.concatenate([before, *rows]))
        return before, after, self.deviations * solve_triangular(after[:-1, :-1], after[:-1, -1])


def _triangle(matrix: np.ndarray) -> np.ndarray:
    return qr(matrix, mode="r")[0][: matrix.shape[1]] if len(matrix) else matrix


def _features(unknown: Number | Function, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each feature's frequency, the root of ‖Δφ‖ / ‖φ‖, and the equations for the known values."""
    if isinstance(unknown, Number):
        return np.full(1, np.nan), np.zeros((0, 1)), np.zeros(0)
    inputs = unknown.value.model.inputs
    scaled = inputs.undo(points[:, : len(inputs.offset)])
    values, curvatures, at_known = map(partial(np.asarray, dtype=float), _measure(unknown, scaled))
    frequencies = np.sqrt(np.linalg.norm(curvatures, axis=0) / (np.linalg.norm(values, axis=0) + 1e-300))
    return np.where(np.ptp(values, axis=0) > 0, frequencies, np.nan), at_known, np.asarray(unknown.known)


@jax.jit
def _measure(unknown: Function, points: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    def features(x: Numbers) -> jax.Array:
        return jax.grad(lambda weights: unknown.with_weights(weights).raw(x))(unknown.weights)

    hessians = jax.vmap(jax.jacfwd(jax.jacfwd(features)))(points)
    return (
        jax.vmap(features)(points),
        jnp.trace(hessians, axis1=2, axis2=3),
        jax.vmap(features)(unknown.points),
    )
