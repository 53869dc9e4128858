"""The recipes that every case has, each as a function of the case."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import optax

import jaxprec as jp
from jaxprec.core import Method
from jaxprec.errors import InputError
from jaxprec.methods.plan import steps_tol
from jaxprec.problems.case import Case, Recipe

RecipeMaker = Callable[[Case], Recipe]

ADAM = jp.Train(300, optax.adam(3e-3))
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
        tol = given.tol or None
        if tol is None and not given.scheme:
            tol = steps_tol(given)
        method = jp.March(given.times, jp.Direct(), scheme=given.scheme, tol=tol)
    else:
        method = jp.Direct()
    return Recipe(case.tuned.system, method, period=case.tuned.period)


def pinn(case: Case) -> Recipe:
    """The ordinary PINN: one MLP on the tuned recipe's equations, by Adam and then a second-order method."""
    given = case.pinn or by_soap
    return given if isinstance(given, Recipe) else given(case)


def by_soap(case: Case, system: Callable[[], jp.System] | None = None) -> Recipe:
    """An ordinary PINN trained by SOAP, which averages over many samples, as fine features need."""
    net = partial(jp.MLP, *_dimensions(case), width=32, depth=4, activation="tanh")
    recipe = _collocated(case, jp.Train(3000), net, {"objective": "collocation"})
    return replace(recipe, system=system or recipe.system)


def by_gauss_newton(case: Case, **settings: Any) -> Recipe:
    """An ordinary PINN trained by Levenberg-Marquardt, whose close fits pay where the solution is smooth."""
    net = partial(pinn_net(*_dimensions(case)), **settings)
    return _collocated(case, jp.GaussNewton(200, patience=None), net, BY_COLLOCATION)


def _collocated(case: Case, last: Method, net: Callable[..., jp.MLP], options: Mapping[str, Any]) -> Recipe:
    """The tuned recipe with Adam and then the `last` method. A march becomes one window over all its time."""
    given = case.tuned.method
    phases = (ADAM, last)
    method = jp.March(given.times[[0, -1]], phases) if isinstance(given, jp.March) else phases
    return replace(case.tuned, method=method, net=net, options=options)


def _dimensions(case: Case) -> tuple[int, int]:
    """The numbers of a network's inputs and outputs."""
    points, values = case.reference()
    return np.shape(points)[1], np.shape(values)[1]


def pinn_net(inputs: int, outputs: int) -> Callable[..., jp.MLP]:
    """An MLP that is small enough for Levenberg-Marquardt."""
    return partial(jp.MLP, inputs, outputs, width=24, depth=3, activation="tanh")


def _optional(name: str, case: Case) -> Recipe:
    """A recipe that only some cases have. It stands beside the direct solve of its own system."""
    recipe = getattr(case, name)
    if recipe is None:
        raise InputError(f"The case {case.name} has no {name} recipe.")
    return replace(recipe, direct=recipe.direct or jp.Direct())


RECIPES: dict[str, RecipeMaker] = {
    "tuned": tuned,
    "classical": classical,
    "pinn": pinn,
    "paper": partial(_optional, "paper"),
    "quick": partial(_optional, "quick"),
}
