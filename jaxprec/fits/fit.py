"""What a round of second-order training starts from."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from jaxprec.core import Iterate, Problem
from jaxprec.nets import Model
from jaxprec.typing import PyTree

Memory = dict[str, PyTree]


class Fit(ABC):
    """A network beside its target. A subclass calls `_judged` when it is made.

    Attributes:
        round: the steps between two evaluations of the residual.
        iterate: the network, with its errors in the report if they are known.
        target: (N,) u_θ − P⁻¹F(u_θ).
        is_known: whether the target is the discrete solution, which it is not if P is far too weak.
        errors: each field's distance from the target, relative to its spread.
    """

    round: ClassVar[int]

    def __init__(self, problem: Problem, iterate: Iterate, target: np.ndarray) -> None:
        self.problem = problem
        self.dofs = problem.equations.dofs
        self.iterate = iterate
        self.target = target[0]
        self.is_known = iterate.report.get("error") is not None

    @abstractmethod
    def improved(self, memory: Memory, goal: float, steps: int) -> tuple[Model, Memory, int]:
        """The network after more `steps`, the optimiser's memory, which starts empty, and the work done."""

    @abstractmethod
    def can_grow(self, memory: Memory) -> bool:
        """Whether a pause in progress may end by itself, as the network or its sample grows."""

    @property
    @abstractmethod
    def advice(self) -> str:
        """How the user can get a smaller error, once progress has stalled."""

    def _judged(self, errors: np.ndarray) -> None:
        self.errors = errors
        self.iterate = self.iterate.with_errors(self.dofs, errors if self.is_known else None)

    def _rng(self, *keys: int) -> np.random.Generator:
        """Random numbers that a resumed run draws again."""
        return np.random.default_rng([self.problem.context.seed, self.iterate.steps, *keys])
