"""Recipes, methods and networks that several cases share."""

from collections.abc import Callable
from functools import partial

import numpy as np

import jaxprec as jp
from jaxprec.problems.case import Recipe

LOOSE_ILU = partial(jp.ilu, drop_tol=1e-2)  # which is enough where short steps make the mass matrix dominate


def local_recipe(
    system: Callable[[], jp.System], tol: float, end: float | None = None, *, refine: bool = True
) -> Recipe:
    """`LocalMLPs` with no settings, trained to `tol`. With an `end`, it is a march to that time."""
    auto = jp.Auto(tol, refine=refine)
    return Recipe(system, auto if end is None else jp.March(np.linspace(0, end, 11), auto), local_mlps)


def quick_march(system: Callable[[], jp.System], end: float) -> Recipe:
    """A smoke run of a march to the time `end`: `LocalMLPs` within a few percent of the discrete solution."""
    march = jp.March(np.linspace(0, end, 11), jp.Auto(7e-2, refine=False), tol=2e-2)
    return Recipe(system, march, local_mlps)


def local_mlps(seed: int) -> jp.LocalMLPs:
    """A recipe's `net`. It ignores `seed`, as `LocalMLPs` take theirs from `solve`."""
    return jp.LocalMLPs()


def windowed_march(times: np.ndarray, window: int, training: int, scheme: str | None = None) -> jp.March:
    """For linear equations: coupled windows, with the last layers fitted before and after training."""
    fit = jp.LeastSquares()
    train = jp.Train(training)
    return jp.March(times, [fit, train, fit], first=[train, fit], scheme=scheme, window=window, coupled=True)
