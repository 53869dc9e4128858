"""An inverse problem whose forward model is a trained family."""

import warnings
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import OptimizeResult, least_squares
from scipy.stats import qmc

from jaxprec.errors import InputError
from jaxprec.inverse.observations import Observations
from jaxprec.solution import Solution, members, timeline
from jaxprec.system import Parameter, Range
from jaxprec.system.ranges import deviations_of, values_at
from jaxprec.typing import Header

STARTS, SEARCHES = 64, 3  # places that are tried, and the best of them from which to search
POOR = 3  # times the noise, by which a fit may miss

OPEN = "The observations do not determine {!r}: other values fit them as well."
AT_AN_END = "{!r} is at an end of its range, and may lie beyond it."
MISFIT = "The best member misses the observations by {:.3g} times their noise, so its error bars do not hold."


def calibrate(family: Solution, observations: Observations) -> Solution:
    """The member of a family that explains the observations best, by least squares. It solves no PDE.

    A `Range` is searched between its ends. A `RandomField`'s prior has its sampler's mean and covariance.

    Args:
        family: from `solve`. Parameters that `at` has chosen stay as they are.
        observations: of a member.

    Returns:
        The member, with the recovered `args`, and the `noise` and the `deviations` in its report.

    Example:
        >>> found = jp.calibrate(family, jp.Observations(points, family(points, k=1.5)))
        >>> round(found.args["k"], 3)
        1.5
    """
    ranges = _checked(family, observations)
    with jax.enable_x64(True):
        place, covariance, noise, misfit = _fitted(family, ranges, observations)
    member, deviations = family.at(**values_at(ranges, place)), {}
    for (name, span), k in zip(
        ranges.items(), np.cumsum([own.size for own in ranges.values()]) - 1, strict=True
    ):
        if isinstance(span, Range):
            deviation = covariance[k, k] ** 0.5
            deviations[name] = float(deviation * (span.value(place[k] + 1e-6) - span.value(place[k])) / 1e-6)
            if deviation > 0.5 or abs(place[k]) > 1 - 1e-4:
                warnings.warn(
                    (OPEN if deviation > 0.5 else AT_AN_END).format(name), RuntimeWarning, stacklevel=2
                )
    if observations.noise is not None and misfit > POOR:
        warnings.warn(MISFIT.format(misfit), RuntimeWarning, stacklevel=2)
    try:
        _check_inside(member, observations)
    except InputError as error:
        warnings.warn(f"The shape that fits best misses a sensor. {error}", RuntimeWarning, stacklevel=2)
    entries: Header = {"noise": noise.tolist(), "deviations": deviations, **observations.counts}
    return replace(member, report=replace(member.report, **entries))


def _checked(family: Solution, observations: Observations) -> dict[str, Parameter]:
    """The parameters to recover."""
    if not isinstance(family, Solution) or not (names := members.left_open(family)):
        raise InputError(
            "calibrate takes a family, from solve of a system with a Range, with a parameter open."
        )
    if family.dofs.are_parts:
        raise InputError("Unknowns are recovered in real problems only. State the two parts as real fields.")
    Observations.require(observations)
    observations.check(family.dofs, family.times)
    if family.times is not None:
        timeline.checked(family.times, observations.points[:, -1])
    if not getattr(family.function, "shape", None):
        _check_inside(family, observations)
    return {name: family.ranges[name] for name in names}


def _check_inside(solution: Solution, observations: Observations) -> None:
    if solution.interpolant:
        solution.interpolant.stencils(observations.points[:, : solution.dofs.dim])  # which refuses the others


def _fitted(
    family: Solution, ranges: dict[str, Parameter], observations: Observations
) -> tuple[np.ndarray, ...]:
    """The likeliest place, its covariance, each measured component's noise, and the misfit over that."""
    is_given, widths = np.isfinite(observations.values), deviations_of(ranges)
    given, (measured, group) = (
        observations.values[is_given],
        np.unique(np.nonzero(is_given)[1], return_inverse=True),
    )

    @jax.jit
    def residuals(place: jax.Array, noise: jax.Array) -> jax.Array:
        values = family(observations.points, **values_at(ranges, place))
        return jnp.r_[(values[is_given] - given) / noise[group], place / widths]

    def search(start: np.ndarray) -> OptimizeResult:
        return least_squares(
            lambda x: np.array(residuals(x, noise)), start, lambda x: np.array(slopes(x, noise)), (-1, 1)
        )

    slopes, sizes = (
        jax.jit(jax.jacfwd(residuals)),
        np.sqrt(np.bincount(group, given**2) / np.bincount(group)) + 1e-150,
    )
    noise = (
        sizes / 100
        if observations.noise is None
        else (np.ones(is_given.shape[1]) * observations.noise)[measured]
    )
    starts = list((2 * qmc.Halton(len(widths), rng=0).random(STARTS) - 1) * widths.clip(max=1))
    starts = sorted(starts, key=lambda x: float(np.linalg.norm(residuals(x, noise))))[:SEARCHES]
    for _ in range(4 if observations.noise is None else 1):
        starts = [(fit := min(map(search, starts), key=lambda fit: fit.cost)).x]
        inverse = np.linalg.pinv(np.r_[fit.jac, 1e-3 * np.eye(len(widths))], 0)
        if observations.noise is None:  # each parameter that the data determine takes up one of them
            free = np.bincount(group, 1 - (fit.jac * inverse.T[: len(fit.jac)]).sum(axis=1)[: len(given)])
            if free.min() < 0.1:
                raise InputError("The observations are too few to show their own noise. Give them a noise=.")
            found = noise * np.sqrt(np.bincount(group, fit.fun[: len(given)] ** 2) / free)
            noise = np.maximum(found, 1e-9 * sizes)
    return fit.x, inverse @ inverse.T, noise, np.sqrt(np.mean(fit.fun[: len(given)] ** 2))
