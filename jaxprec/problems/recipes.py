"""The recipes that every case has, each as a function of the case."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import optax

import jaxprec as jp
from jaxprec.errors import InputError
from jaxprec.methods.plan import steps_tol
from jaxprec.problems.case import Case, Recipe

Maker = Callable[[Case], Recipe]

PINN = jp.Train(300, optax.adam(3e-3)), jp.GaussNewton(200, patience=None)
BY_COLLOCATION = {"objective": "collocation", "dtype": np.float64}


def tuned(case: Case) -> Recipe:
    return case.tuned


def classical(case: Case) -> Recipe:
    """The tuned recipe with no network: refined to the same tolerance, or else solved directly."""
    if case.classical:
        return case.classical
    given = case.tuned.method
    inner = given.inner if isinstance(given, jp.March) else given
    if inner is None or (isinstance(inner, jp.Auto) and inner.refine):
        method = given
    elif isinstance(given, jp.March):
        tol = given.tol or (None if given.scheme else steps_tol(given))
        method = jp.March(given.times, jp.Direct(), scheme=given.scheme, tol=tol)
    else:
        method = jp.Direct()
    return Recipe(case.tuned.system, method, period=case.tuned.period)


def pinn(case: Case) -> Recipe:
    """The ordinary PINN: one MLP on the tuned recipe's equations, by Adam and then Levenberg-Marquardt."""
    if case.pinn:
        return case.pinn
    points, values = case.reference()  # for their shapes
    net = pinn_net(points.shape[1], values.shape[1])
    given = case.tuned.method
    method = jp.March(given.times[[0, -1]], PINN) if isinstance(given, jp.March) else PINN
    return replace(case.tuned, method=method, net=net, options=BY_COLLOCATION)


def pinn_net(inputs: int, outputs: int) -> Callable[..., jp.MLP]:
    """Small enough for Levenberg-Marquardt."""
    return partial(jp.MLP, inputs, outputs, width=24, depth=3, activation="tanh")


def _given(name: str, case: Case) -> Recipe:
    """A recipe that only some cases have. It stands beside the direct solve of its own system."""
    recipe = getattr(case, name)
    if recipe is None:
        raise InputError(f"The case {case.name} has no {name} recipe.")
    return replace(recipe, direct=recipe.direct or jp.Direct())


RECIPES: dict[str, Maker] = {
    "tuned": tuned,
    "classical": classical,
    "pinn": pinn,
    "paper": partial(_given, "paper"),
    "quick": partial(_given, "quick"),
}
