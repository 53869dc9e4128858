"""What a benchmark case consists of."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from importlib.resources import files

import numpy as np
from flax import nnx

import jaxprec as jp
from jaxprec.core import Method, Methods
from jaxprec.mesh import store
from jaxprec.problems.diffusion import Diffusion

RECIPES = ("tuned", "paper", "quick")

Sample = tuple[np.ndarray, np.ndarray]
"""Points (n, d), with time as the last column, and the values there (n, components)."""


@dataclass(frozen=True)
class Recipe:
    """One way to solve a case.

    Attributes:
        system: builds the discrete system.
        method: for `solve`.
        net: makes the network, given `seed=`. Without it the default raises the degree.
        direct: the classical solve of the same system, to set beside it.
        period: if the system covers one period of the domain, its length along each axis of space.
    """

    system: Callable[[], jp.System]
    method: Methods | Callable[[jp.Observations], Method] = field(default_factory=jp.Auto)
    net: Callable[..., nnx.Module] | None = None
    _: KW_ONLY
    direct: jp.Direct = field(default_factory=jp.Direct)
    period: float | None = None


@dataclass(frozen=True)
class Case:
    """A problem, and the recipes for it.

    Attributes:
        file: the name of PINNacle's reference, if it has one for this very problem.
        stand_in: whether a coefficient is ours, as PINNacle's cannot be shipped.
        own_reference: computes the converged reference, where none is shipped.
        inverse: the problem, if it is an inverse one. A recipe's method is then a function of observations.
    """

    name: str
    title: str
    _: KW_ONLY
    paper: Recipe
    tuned: Recipe
    quick: Recipe
    file: str | None = None
    stand_in: bool = False
    own_reference: Callable[[], Sample] | None = None
    inverse: Diffusion | None = None

    def reference(self) -> Sample:
        if self.own_reference:
            return self.own_reference()
        arrays = _shipped("references", self.name)
        return arrays["points"], arrays["values"]

    @property
    def accuracy(self) -> float:
        """The reference's relative error. One for other tables is taken to have the shipped one's."""
        return 0.0 if self.inverse else float(_shipped("references", self.name)["accuracy"])


def local(system: Callable[[], jp.System], tol: float) -> Recipe:
    """`LocalMLPs` with no settings, on the system's mesh and degree. Their seed is that of `solve`."""
    return Recipe(system, jp.Auto(tol, refine=False), lambda seed: jp.LocalMLPs())


def march(end: float, tol: float, inner: Methods | None = None) -> jp.March:
    """Steps that choose themselves, with values kept at every tenth of the span."""
    return jp.March(np.linspace(0, end, 11), inner, tol=tol)


def linearised(
    times: np.ndarray, inner: Methods, first: Methods | None = None, scheme: str = "crank-nicolson"
) -> jp.March:
    """For nonlinear equations: one Newton step from each level to the next, which keeps the second order."""
    return jp.March(times, jp.Newton(1, inner), first=jp.Newton(1, first or inner), scheme=scheme)


def wide(inputs: int, outputs: int, width: int, frequency: float, activation: str = "sin") -> partial[jp.MLP]:
    """One layer of random features, for `Refit`."""
    return partial(jp.MLP, inputs, outputs, width=width, depth=1, frequency=frequency, activation=activation)


def stepwise(end: float, steps: int, tol: float, training: int, scheme: str = "crank-nicolson") -> jp.March:
    """For nonlinear equations: one Newton step from each level to the next, which keeps the second order.

    The last layer is refitted at every step, and the rest takes `training` steps when `tol` is missed.
    """
    later, first = (jp.Newton(1, jp.Auto(tol, steps=n)) for n in (training, 20 * training))
    return jp.March(np.linspace(0, end, steps + 1), later, first=first, scheme=scheme)


def windowed(times: np.ndarray, window: int, training: int, scheme: str | None = None) -> jp.March:
    """For linear equations: coupled windows, with the last layers fitted before and after training."""
    fit, train = jp.LeastSquares(), jp.Train(training)
    return jp.March(times, [fit, train, fit], first=[train, fit], scheme=scheme, window=window, coupled=True)


def layered(low: float, high: float, cells: int, layers: tuple[int, int], ratio: float = 0.5) -> np.ndarray:
    """An even axis, whose first and last cells are cut into `layers` that shrink towards the ends."""
    first, last = ((high - low) / cells * ratio ** np.arange(1, count + 1) for count in layers)
    return np.sort(np.r_[np.linspace(low, high, cells + 1), low + first, high - last])


def mesh(name: str) -> jp.Mesh:
    """One of the shipped gmsh meshes."""
    return store.from_arrays(_shipped("meshes", name))


def _shipped(folder: str, name: str) -> dict[str, np.ndarray]:
    with (files("jaxprec.problems") / folder / f"{name}.npz").open("rb") as file:
        return dict(np.load(file))
