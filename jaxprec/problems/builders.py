"""Recipes, methods and networks that several cases share."""

from collections.abc import Callable
from functools import partial

import numpy as np

import jaxprec as jp
from jaxprec.core import Methods
from jaxprec.problems.case import Recipe

LOOSE_ILU = partial(jp.ilu, drop_tol=1e-2)  # which is enough where short steps make the mass matrix dominate


def local_recipe(
    system: Callable[[], jp.System], tol: float, end: float | None = None, *, refine: bool = True
) -> Recipe:
    """`LocalMLPs` with no settings, trained to `tol`. With an `end`, it is a march to that time."""
    auto = jp.Auto(tol, refine=refine)
    return Recipe(system, auto if end is None else jp.March(np.linspace(0, end, 11), auto), local_mlps)


def local_mlps(seed: int) -> jp.LocalMLPs:
    """A recipe's `net`. It ignores `seed`, as `LocalMLPs` take theirs from `solve`."""
    return jp.LocalMLPs()


def linearised_march(
    times: np.ndarray, inner: Methods, first: Methods | None = None, scheme: str = "crank-nicolson"
) -> jp.March:
    """For nonlinear equations: one Newton step from each level to the next, which keeps the second order."""
    return jp.March(times, jp.Newton(1, inner), first=jp.Newton(1, first or inner), scheme=scheme)


def random_features(
    inputs: int, outputs: int, width: int, frequency: float, activation: str = "sin"
) -> partial[jp.MLP]:
    """One layer of random features, for `Refit`."""
    return partial(jp.MLP, inputs, outputs, width=width, depth=1, frequency=frequency, activation=activation)


def stepwise_march(
    end: float, steps: int, tol: float, training: int, scheme: str = "crank-nicolson"
) -> jp.March:
    """A `linearised_march` from 0 to `end`, in which the network follows the levels one by one.

    The last layer is refitted at every step, and the rest takes `training` steps when `tol` is missed.
    """
    later = jp.Auto(tol, steps=training)
    first = jp.Auto(tol, steps=20 * training)
    return linearised_march(np.linspace(0, end, steps + 1), later, first, scheme)


def windowed_march(times: np.ndarray, window: int, training: int, scheme: str | None = None) -> jp.March:
    """For linear equations: coupled windows, with the last layers fitted before and after training."""
    fit = jp.LeastSquares()
    train = jp.Train(training)
    return jp.March(times, [fit, train, fit], first=[train, fit], scheme=scheme, window=window, coupled=True)
