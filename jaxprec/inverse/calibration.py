"""An inverse problem whose forward model is a trained family."""

import warnings
from dataclasses import replace
from typing import NamedTuple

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

CANDIDATES = 64  # the members that are tried as starts
SEARCHES = 3  # the best candidates, from each of which a local search starts
NOISE_ROUNDS = 4  # of searching and estimating the noise, if that is not given
MAX_MISFIT = 3  # times the noise, by which a fit may miss

UNDETERMINED = "The observations do not determine {!r}: other values fit them as well."
AT_AN_END = "{!r} is at an end of its range, and may lie beyond it."
MISFIT = "The best member misses the observations by {:.3g} times their noise, so its error bars do not hold."


class _Fit(NamedTuple):
    """The likeliest member of a family."""

    coordinates: np.ndarray  # of all its parameters, each in [-1, 1]
    covariance: np.ndarray  # of the coordinates
    noise: np.ndarray  # for each measured component
    misfit: float  # the root mean square of the residuals, over the noise


def calibrate(family: Solution, observations: Observations) -> Solution:
    """The member of a family that explains the observations best, by least squares. It solves no PDE.

    A `Range` is searched between its ends. A `RandomField`'s prior has its sampler's mean and covariance.

    Args:
        family: from `solve`. Parameters that `at` has chosen stay as they are.
        observations: of a member.

    Returns:
        The member, with the recovered `args`, and the `noise` and the `deviations` in its report.

    Example:
        >>> member = jp.calibrate(family, jp.Observations(points, family(points, k=1.5)))
        >>> round(member.args["k"], 3)
        1.5
    """
    ranges = _open_parameters(family, observations)
    with jax.enable_x64(True):
        fit = _fit(family, ranges, observations)
    member = family.at(**values_at(ranges, fit.coordinates))
    deviations = {}
    ends = np.cumsum([parameter.size for parameter in ranges.values()])
    for (name, parameter), end in zip(ranges.items(), ends, strict=True):
        if not isinstance(parameter, Range):
            continue
        coordinate = fit.coordinates[end - 1]
        deviation = fit.covariance[end - 1, end - 1] ** 0.5
        change = parameter.value(coordinate + 1e-6) - parameter.value(coordinate)
        deviations[name] = float(deviation * change / 1e-6)
        if deviation > 0.5:
            warnings.warn(UNDETERMINED.format(name), RuntimeWarning, stacklevel=2)
        elif abs(coordinate) > 1 - 1e-4:
            warnings.warn(AT_AN_END.format(name), RuntimeWarning, stacklevel=2)
    if observations.noise is not None and fit.misfit > MAX_MISFIT:
        warnings.warn(MISFIT.format(fit.misfit), RuntimeWarning, stacklevel=2)
    try:
        _check_inside(member, observations)
    except InputError as error:
        warnings.warn(f"The shape that fits best misses a sensor. {error}", RuntimeWarning, stacklevel=2)
    entries: Header = {"noise": fit.noise.tolist(), "deviations": deviations, **observations.counts}
    return replace(member, report=replace(member.report, **entries))


def _open_parameters(family: Solution, observations: Observations) -> dict[str, Parameter]:
    """The parameters to recover, after checking that the observations suit the family."""
    names = members.left_open(family) if isinstance(family, Solution) else None
    if not names:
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
    """Refuse sensors outside the mesh, as computing their stencils does."""
    if solution.interpolant:
        solution.interpolant.stencils(observations.points[:, : solution.dofs.dim])


def _fit(family: Solution, ranges: dict[str, Parameter], observations: Observations) -> _Fit:
    """Search from the best of many starts. Noise that is not given is estimated in turns with the search."""
    is_given = np.isfinite(observations.values)
    given = observations.values[is_given]
    # `group` holds, for each given value, the index of its component among those `measured`.
    measured, group = np.unique(np.nonzero(is_given)[1], return_inverse=True)
    prior_deviations = deviations_of(ranges)
    size = len(prior_deviations)

    @jax.jit
    def residuals(coordinates: jax.Array, noise: jax.Array) -> jax.Array:
        values = family(observations.points, **values_at(ranges, coordinates))
        return jnp.r_[(values[is_given] - given) / noise[group], coordinates / prior_deviations]

    jacobian = jax.jit(jax.jacfwd(residuals))

    def search(start: np.ndarray, noise: np.ndarray) -> OptimizeResult:
        return least_squares(
            lambda x: np.array(residuals(x, noise)), start, lambda x: np.array(jacobian(x, noise)), (-1, 1)
        )

    rms_values = np.sqrt(np.bincount(group, given**2) / np.bincount(group)) + 1e-150
    noise: np.ndarray
    if observations.noise is None:
        noise = rms_values / 100
    else:
        noise = (np.ones(is_given.shape[1]) * observations.noise)[measured]
    candidates = (2 * qmc.Halton(size, rng=0).random(CANDIDATES) - 1) * prior_deviations.clip(max=1)
    starts = sorted(candidates, key=lambda x: float(np.linalg.norm(residuals(x, noise))))[:SEARCHES]
    for _ in range(NOISE_ROUNDS if observations.noise is None else 1):
        best = min((search(start, noise) for start in starts), key=lambda result: result.cost)
        starts = [best.x]
        misfits = best.fun[: len(given)]
        inverse = np.linalg.pinv(np.r_[best.jac, 1e-3 * np.eye(size)], 0)
        if observations.noise is None:
            # Each parameter that the data determine takes up one of their degrees of freedom.
            leverages = (best.jac * inverse.T[: len(best.jac)]).sum(axis=1)[: len(given)]
            freedom = np.bincount(group, 1 - leverages)
            if freedom.min() < 0.1:
                raise InputError("The observations are too few to show their own noise. Give them a noise=.")
            estimate = noise * np.sqrt(np.bincount(group, misfits**2) / freedom)
            noise = np.maximum(estimate, 1e-9 * rms_values)
    return _Fit(best.x, inverse @ inverse.T, noise, np.sqrt(np.mean(misfits**2)))
