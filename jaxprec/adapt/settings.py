"""The settings that every way of refining shares."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Protocol

import numpy as np

from jaxprec.adapt.degrees import Solved
from jaxprec.core import Iterate, Problem, State, Steps
from jaxprec.direct import Direct, Iterated
from jaxprec.linalg import Preconditioning
from jaxprec.linalg.cheapest import CHEAPEST
from jaxprec.system import System
from jaxprec.typing import PyTree


class Marching(Protocol):
    """The members of `March` that refinement uses. That class is in a higher layer."""

    @property
    def times(self) -> np.ndarray: ...

    @property
    def tol(self) -> float | None: ...

    @property
    def scheme(self) -> object: ...

    @property
    def has_stages(self) -> bool: ...

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps: ...


@dataclass(frozen=True)
class Settings:
    """The tolerance of a refinement, what it may change, and how much work it may take.

    Work is counted in the entries of the element matrices or the stencils, in a march for each level.

    Attributes:
        tol: the user's tolerance, or None.
        steps: the most rounds, if the user has named them.
        preconditioner: for the system as it is stated.
        march: the times and the scheme, if the system depends on time.
        refines: whether the mesh or the grid may be refined.
        resolves: whether the mesh is first refined where the data are too narrow for it.
        rounds_cells: whether to measure the error from cells that only approach a curved boundary.
        aim: the tolerance if the user gave none.
        margin: the factor by which the estimate must be below the tolerance.
        most_extra: the most degrees that are added to the stated one.
        most_extra_uniform: the most that are added where the mesh is kept. `ByDegrees` in 1D goes further.
        budget: with no `tol`, a degree is tried only if its work is below this times the cube of the factor
            by which the last degree cut the error.
        ceiling: with no `tol`, the most work of a solve, however quickly the error falls.
        has_fixed_steps: whether a march with no scheme takes fixed steps, as up to version 4 of the defaults.
        guess: (1, N) where Newton's method starts on a steady system, if not at its initial values.
        first: the solution of a march as it is stated, if that is at hand.
        raised: from a system and a number of degrees to the system with so many more.
    """

    tol: float | None = None
    steps: int | None = None
    preconditioner: Preconditioning = CHEAPEST
    march: Marching | None = None
    _: KW_ONLY
    refines: bool = False
    resolves: bool = False
    rounds_cells: bool = True
    aim: float = 1e-6
    margin: float = 1.5
    most_extra: int = 15
    most_extra_uniform: int = 9
    budget: float = 1e5
    ceiling: float = 3e7
    has_fixed_steps: bool = False
    guess: np.ndarray | None = field(default=None, compare=False)
    first: Solved | None = field(default=None, compare=False)
    raised: Callable[[System, int], System] = field(default=System.raised, compare=False)

    @property
    def target(self) -> float:
        """The error to reach: `tol`, or else the march's, or else `aim`."""
        if self.tol is not None:
            return self.tol
        return (self.march and self.march.tol) or self.aim

    @property
    def direct(self) -> Direct:
        """The method for the system as it is stated."""
        return Direct() if self.preconditioner is CHEAPEST else Iterated(preconditioner=self.preconditioner)

    def march_for(self, expected: float) -> PyTree:
        """The march for a solve whose error from the mesh is `expected`.

        Unless the user has fixed its steps or their tolerance, it keeps their error well below that.
        """
        march: PyTree = self.march
        if march.tol or march.scheme or self.has_fixed_steps:
            return march
        below_mesh = min(expected / 30, 1e-4)
        return replace(march, tol=float(max(below_mesh, self.target / 3, 1e-12)))
