"""What a benchmark case consists of."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from importlib.resources import files
from typing import Any

import numpy as np
from flax import nnx

import jaxprec as jp
from jaxprec.core import Method, Methods
from jaxprec.mesh import store
from jaxprec.problems.diffusion import Diffusion

Sample = tuple[np.ndarray, np.ndarray]
"""Points (n, d), with time as the last column, and the values there (n, components)."""


@dataclass(frozen=True)
class Recipe:
    """One way to solve a case.

    Attributes:
        system: builds the discrete system.
        method: for `solve`. For an inverse case, a function from the observations to the method.
        net: makes the network, given `seed=`. With None no network is trained, unless the method needs one.
        options: further arguments of `solve`, such as `objective`.
        direct: a classical solve of the same system, to set beside it. By default the case's `classical`.
        period: if the system covers one period of the domain, its length along each axis of space.
    """

    system: Callable[[], jp.System]
    method: Methods | Callable[[jp.Observations], Method] = field(default_factory=jp.Auto)
    net: Callable[..., nnx.Module] | None = None
    _: KW_ONLY
    options: Mapping[str, Any] = field(default_factory=dict)
    direct: jp.Direct | None = None
    period: float | None = None


@dataclass(frozen=True)
class Case:
    """A problem, and the recipes for it.

    Attributes:
        name: in commands and tables.
        title: one line on the problem.
        tuned: a network's recipe. `classical` and `pinn` follow from it, unless they are given.
        classical: the recipe with no network.
        pinn: the ordinary PINN's recipe, or a function from the case to that.
        paper: the paper's recipe, if it has one.
        quick: the recipe of a smoke run.
        file: the name of PINNacle's reference, if it has one for this very problem.
        stand_in: whether a coefficient is ours, as PINNacle's cannot be shipped.
        reference: gives points (n, d), with time last, and the true values (n, components) there.
        accuracy: the reference's own relative error.
        inverse: the problem, if it is an inverse one.
    """

    name: str
    title: str
    _: KW_ONLY
    tuned: Recipe
    reference: Callable[[], Sample]
    accuracy: float = 0.0
    classical: Recipe | None = None
    pinn: Recipe | Callable[[Case], Recipe] | None = None
    paper: Recipe | None = None
    quick: Recipe | None = None
    file: str | None = None
    stand_in: bool = False
    inverse: Diffusion | None = None

    @classmethod
    def shipped(cls, name: str, title: str, **given: Any) -> Case:
        """A case whose reference comes with the package."""
        arrays = _shipped("references", name)
        sample = arrays["points"], arrays["values"]
        return cls(name, title, reference=lambda: sample, accuracy=float(arrays["accuracy"]), **given)


def mesh(name: str) -> jp.Mesh:
    """One of the shipped gmsh meshes."""
    return store.from_arrays(_shipped("meshes", name))


def _shipped(folder: str, name: str) -> dict[str, np.ndarray]:
    with (files("jaxprec.problems") / folder / f"{name}.npz").open("rb") as file:
        return dict(np.load(file))
