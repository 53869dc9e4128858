"""Regularisation by a Gaussian prior, whose strength, and the noise, are those that make the data likeliest.

That is the evidence of MacKay (1992), for the linearised problem. It needs nothing but the observations.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import block_diag, qr, solve_triangular
from scipy.optimize import minimize
from scipy.special import softmax
from scipy.stats import qmc

from jaxprec.inverse.parameters import FittedField, FittedNumber, Parameters
from jaxprec.typing import Numbers

MIN_WIDTH = 10.0  # the least prior deviation of a number, and of a field's level, in units of its guess
KNOWN_DEVIATION = 1e-3  # of a field from its known values, in the same units
SHAPE_BOUNDS = np.array([(-6, 2), (-2.3, 1.1), (0, 2)])  # of each of the three numbers in `Prior.shapes`
PEAK_UNIT = 4.0  # of the frequency at which a spectrum peaks
TRIAL_SHAPES = 48  # to try before a local search, as the evidence has several peaks
TAIL = 8.0  # the power by which a spectrum falls off. Error bars allow for any from 1 to this
SAMPLED_PRIORS = 256  # over which the error bars are averaged


@dataclass(frozen=True)
class Rows:
    """`count` least-squares equations M w ≈ y, reduced to the triangle of the QR factorisation of [M y]."""

    triangle: np.ndarray
    count: int

    @classmethod
    def of(cls, matrix: np.ndarray, target: np.ndarray) -> Rows:
        return cls(_triangle(np.c_[matrix, target]), len(target))

    def residual(self, weights: np.ndarray) -> np.ndarray:
        return self.triangle @ np.append(weights, -1)


@dataclass(frozen=True)
class Prior:
    """Each weight is normal, with a deviation that depends on the frequency of the feature it multiplies.

    The `data` that its methods take are the linearised observations, with `Rows` for each measured component.

    Attributes:
        frequencies: of each unknown's features. NaN marks a number or a constant feature.
        known: the equations for the fields' known values, over `KNOWN_DEVIATION`.
        shapes: of each field's spectrum, (fields, 3): the logarithm of its size, the logarithm of its
            correlation length, and the frequency of its one peak.
        noise: the standard deviation of each measured component's noise.
        widths: for each weight, the deviation that it has if its frequency is NaN.
        tail: the power by which the spectra fall off.
    """

    frequencies: list[np.ndarray]
    known: Rows
    shapes: np.ndarray
    noise: np.ndarray
    widths: np.ndarray
    tail: float = TAIL

    @classmethod
    def of(cls, parameters: Parameters, points: np.ndarray, noise: np.ndarray) -> Prior:
        """A first prior. The features' frequencies are measured at `points`, in the problem's own units."""
        features = [_features(unknown, points) for unknown in parameters.values()]
        frequencies, matrices, targets = zip(*features, strict=True)
        fields = sum(len(f) > 1 for f in frequencies)
        return cls(
            frequencies=list(frequencies),
            known=Rows.of(block_diag(*matrices) / KNOWN_DEVIATION, np.concatenate(targets) / KNOWN_DEVIATION),
            shapes=np.tile([-1.0, -0.7, 0], (fields, 1)),
            noise=noise,
            widths=np.full(sum(map(len, frequencies)), MIN_WIDTH),
        )

    @cached_property
    def deviations(self) -> np.ndarray:
        """The standard deviation of each weight."""
        shapes = iter(self.shapes)
        parts = []
        for frequencies in self.frequencies:
            log_size, log_length, peak = next(shapes) if len(frequencies) > 1 else (0, 0, 0)
            distances = np.exp(log_length) * (frequencies - PEAK_UNIT * peak)
            spectrum = (1 + distances**2 / (2 * self.tail)) ** -self.tail
            parts.append(np.exp(log_size) * np.sqrt(spectrum / (np.nansum(spectrum) or 1)))
        by_spectrum = np.concatenate(parts)
        return np.where(np.isnan(by_spectrum), self.widths, by_spectrum)

    def widened(self, data: list[Rows], chosen: np.ndarray) -> Prior:
        """A prior so wide that each `chosen` weight could explain the data alone, far from its guess."""
        whitened = [rows.triangle / noise for rows, noise in zip(data, self.noise, strict=True)]
        column_norms = np.linalg.norm(np.concatenate(whitened), axis=0)
        needed = np.divide(column_norms[-1], column_norms[:-1], out=np.zeros(len(chosen)), where=chosen)
        return replace(self, widths=np.maximum(self.widths, MIN_WIDTH * needed))

    def penalty(self, weights: np.ndarray) -> float:
        """Twice the negative logarithm of the weights' prior probability, with the known values' misfit."""
        return float(np.sum((weights / self.deviations) ** 2) + np.sum(self.known.residual(weights) ** 2))

    def before_data(self) -> tuple[np.ndarray, np.ndarray]:
        """The `posterior` for no data. Its weights give the guesses, bent smoothly to the known values."""
        return replace(self, noise=np.zeros(0)).posterior([])

    def posterior(self, data: list[Rows]) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest weights, and the root R of their precision RᵀR."""
        _, after, weights = self._updated(data)
        return weights, after[:-1, :-1] / self.deviations

    def averaged_root(self, data: list[Rows], weights: np.ndarray) -> np.ndarray:
        """A root of the true weights' second moment about `weights`, averaged over priors by their evidence.

        The likeliest prior alone is too sure of itself: the data cannot tell what a field's finest waves are.
        """
        priors = [self]
        for sample in qmc.Halton(self.shapes.size + 1, rng=0).random(SAMPLED_PRIORS):
            shapes = qmc.scale(sample[1:].reshape(-1, 3), *SHAPE_BOUNDS.T)
            priors.append(replace(self, shapes=shapes, tail=TAIL ** sample[0]))
        probabilities = softmax([-prior.negative_log_evidence(data) for prior in priors])
        rows = []
        for k in np.flatnonzero(probabilities > 1e-3 * probabilities.max()):
            mean, precision_root = priors[k].posterior(data)
            root = np.c_[np.linalg.inv(precision_root), mean - weights]
            rows.append(np.sqrt(probabilities[k]) * root.T)
        return _triangle(np.concatenate(rows)).T

    def tuned(self, data: list[Rows], least_noise: np.ndarray) -> Prior:
        """The prior whose shapes and noise explain the data best. An empty `least_noise` holds the noise."""

        def at(x: np.ndarray) -> Prior:
            shapes, log_noise = np.split(x, [self.shapes.size])
            noise = np.exp(log_noise) if len(log_noise) else self.noise
            return replace(self, shapes=shapes.reshape(-1, 3), noise=noise)

        def cost(x: np.ndarray) -> float:
            return at(x).negative_log_evidence(data)

        fields = len(self.shapes)
        bounds = [*np.tile(SHAPE_BOUNDS, (fields, 1)), *((np.log(least), None) for least in least_noise)]
        if not bounds:
            return self
        trial_shapes = [self.shapes]
        if fields:
            samples = qmc.scale(qmc.Halton(3, rng=0).random(TRIAL_SHAPES), *SHAPE_BOUNDS.T)
            trial_shapes.extend(np.tile(samples, fields))  # with the same shape for all the fields
        log_noise = np.log(self.noise[: len(least_noise)])
        start = min((np.append(shapes, log_noise) for shapes in trial_shapes), key=cost)
        options = {"eps": 1e-4, "maxfun": 30 * len(bounds), "ftol": 1e-7}
        return at(minimize(cost, start, method="L-BFGS-B", bounds=bounds, options=options).x)

    def negative_log_evidence(self, data: list[Rows]) -> float:
        """−log p(data | known values), plus the misfit of the known values that too stiff a prior leaves."""
        before, after, weights = self._updated(data)
        volume = np.log(abs(np.diag(after)[:-1] / np.diag(before)[:-1])).sum()
        squares = after[-1, -1] ** 2 - before[-1, -1] ** 2 + np.sum(self.known.residual(weights) ** 2)
        return float(squares / 2 + volume + np.log(self.noise) @ [rows.count for rows in data])

    def _updated(self, data: list[Rows]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The triangles before and after the data, in units of the deviations, and the likeliest weights."""
        scale = np.append(self.deviations, 1)
        standard_normal = np.diag(np.append(np.ones(len(self.deviations)), 0))
        before = _triangle(np.r_[self.known.triangle * scale, standard_normal])
        whitened = [rows.triangle * scale / noise for rows, noise in zip(data, self.noise, strict=True)]
        after = _triangle(np.concatenate([before, *whitened]))
        return before, after, self.deviations * solve_triangular(after[:-1, :-1], after[:-1, -1])


def _triangle(matrix: np.ndarray) -> np.ndarray:
    """R of the matrix's QR factorisation."""
    return qr(matrix, mode="r")[0][: matrix.shape[1]] if len(matrix) else matrix


def _features(
    unknown: FittedNumber | FittedField, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The frequency √(‖Δφ‖ / ‖φ‖) of each feature φ, and M and y of the equations for the known values."""
    if isinstance(unknown, FittedNumber):
        return np.full(1, np.nan), np.zeros((0, 1)), np.zeros(0)
    inputs = unknown.value.model.inputs
    scaled = inputs.undo(points[:, : len(inputs.offset)])
    values, laplacians, at_known = (np.asarray(x, float) for x in _sample_features(unknown, scaled))
    frequencies = np.sqrt(np.linalg.norm(laplacians, axis=0) / (np.linalg.norm(values, axis=0) + 1e-300))
    is_varying = np.ptp(values, axis=0) > 0
    return np.where(is_varying, frequencies, np.nan), at_known, np.asarray(unknown.known_outputs)


@jax.jit
def _sample_features(unknown: FittedField, points: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The features that the last layer multiplies: at `points`, their Laplacians, and at the known points."""

    def features(x: Numbers) -> jax.Array:
        return jax.grad(lambda weights: unknown.with_weights(weights).scaled(x))(unknown.weights)

    hessians = jax.vmap(jax.jacfwd(jax.jacfwd(features)))(points)
    return (
        jax.vmap(features)(points),
        jnp.trace(hessians, axis1=2, axis2=3),
        jax.vmap(features)(unknown.known_points),
    )
