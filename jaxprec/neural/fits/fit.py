"""What a round of second-order training starts from."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import ClassVar

import numpy as np

from jaxprec.core import Iterate, Problem
from jaxprec.neural.nets import Model
from jaxprec.neural.objectives.target import Target
from jaxprec.typing import PyTree

Memory = dict[str, PyTree]


class Fit(ABC):
    """A network with its target u_θ − P⁻¹F(u_θ): the distance between the two, and the steps that reduce it.

    Attributes:
        round: the steps between two evaluations of the residual.
    """

    round: ClassVar[int]

    def __init__(self, problem: Problem, target: Target) -> None:
        self.problem = problem
        self.dofs = problem.equations.dofs
        self.target = target

    @property
    def errors(self) -> np.ndarray:
        """Each field's distance from the target, relative to its spread."""
        return self.target.errors

    @cached_property
    def iterate(self) -> Iterate:
        """The network, with its `errors` in the report if they are known."""
        return self.target.iterate.with_errors(self.dofs, self.errors if self.target.is_known else None)

    @abstractmethod
    def improved(self, memory: Memory, goal: float, steps: int) -> tuple[Model, Memory, int]:
        """Train for some `steps` towards an error of `goal`. The first round's `memory` is empty.

        Returns:
            The new network, the memory for the next round, and the work done, in units of the subclass's.
        """

    @abstractmethod
    def can_grow(self, memory: Memory) -> bool:
        """Whether a pause in progress may end by itself, as the network or its sample grows."""

    @property
    @abstractmethod
    def advice(self) -> str:
        """How the user can get a smaller error, once progress has stalled."""

    def _rng(self, *keys: int) -> np.random.Generator:
        """A generator for this round and these `keys`, whose numbers a resumed run draws again."""
        return np.random.default_rng([self.problem.context.seed, self.target.iterate.steps, *keys])
