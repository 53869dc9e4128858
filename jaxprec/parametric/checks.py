"""The members at which a family is checked, and the trend of their errors."""

from itertools import product

import numpy as np

from jaxprec.elements import chebyshev
from jaxprec.marching.scan import Scan
from jaxprec.marching.signals import Signals
from jaxprec.parametric.leja import Polynomial
from jaxprec.system import System
from jaxprec.system.at import Values
from jaxprec.system.ranges import Range, coordinates_of, deviations_of, values_at


def check_args(system: System, most: int, seed: int) -> list[Values]:
    """The members to check a family at: random ones, corners of the ranges, and any `_hidden` features."""
    deviations = deviations_of(system.ranges)
    random = np.random.default_rng(seed)
    count = min(most, 6 + 2 * len(deviations))
    draws = [parameter.draws(random, count) for parameter in system.ranges.values()]
    drawn = [dict(zip(system.ranges, values, strict=True)) for values in zip(*draws, strict=True)]
    special = np.r_[corners(deviations, most) * np.isinf(deviations), _hidden(system)]
    return [*drawn, *(values_at(system.ranges, mu) for mu in np.unique(special, axis=0) if mu.any())]


def corners(deviations: np.ndarray, most: int) -> np.ndarray:
    """The coordinates of the corners of the parameters' box: all of them, or else `most` at random."""
    size = len(deviations)
    signs = np.random.default_rng(0).permuted(np.tile([[-1], [1]], (most // 2, size)), axis=0)
    if 2**size <= most:
        signs = np.array(list(product([-1, 1], repeat=size)))
    return np.unique(signs, axis=0) * deviations.clip(max=1)


def _hidden(system: System) -> np.ndarray:
    """Coordinates where the equations do something along one range that a few members would not see."""
    centre = values_at(system.ranges, np.zeros(len(deviations_of(system.ranges))))
    shares = (1 - np.cos(np.linspace(0, np.pi, 13))) / 2
    hidden = []
    for name, span in system.ranges.items():
        if not isinstance(span, Range):
            continue
        signals = Signals.of(system, name)
        if signals.are_polynomial:
            continue
        scan = Scan(signals, np.array([span.low, span.high]), even=2**12)
        probes = scan.probes(span.low, span.high - span.low, shares[::2], shares[1::2])
        values = span.low + (span.high - span.low) * np.unique(probes.round(12))
        hidden += [coordinates_of(system.ranges, centre | {name: x}) for x in values[-2 * scan.most_events :]]
    return np.reshape(hidden, (-1, len(deviations_of(system.ranges))))


def regression(checks: np.ndarray, values: np.ndarray) -> Polynomial:
    """A quadratic in each parameter through `values` (n, fields), by ridge regression, as they are few."""
    units = np.eye(checks.shape[1], dtype=int)
    degrees = np.r_[0 * units[:1], units, 2 * units]
    table = np.asarray(chebyshev.features(checks.T, degrees))
    penalties = 0.3 * degrees.sum(axis=1) ** 2
    return Polynomial(degrees, np.linalg.solve(table @ table.T + np.diag(penalties), table @ values))
