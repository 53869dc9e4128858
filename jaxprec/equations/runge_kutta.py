"""Implicit Runge-Kutta methods of collocation type (Hairer and Wanner, Solving ODEs II, IV.5).

In a step, u is the polynomial through its start and s more levels that meets the equations at s nodes. The
rate v = u_t is a polynomial too, which makes an equation with u_tt a first-order system.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from math import factorial
from typing import ClassVar

import numpy as np
from numpy.polynomial import Legendre, Polynomial
from numpy.typing import ArrayLike

from jaxprec.errors import InputError
from jaxprec.functions.pieces import lagrange

MOST_STAGES = 9  # beyond which the eigenvectors that decouple the stages cost too many digits


@dataclass(frozen=True)
class RungeKutta(ABC):
    """A collocation scheme. Its times are fractions of the step.

    Attributes:
        stages: s, the number of nodes.
        damps: whether the scheme is L-stable, with its last node at the step's end.
    """

    stages: int = 5
    damps: ClassVar[bool]

    def __post_init__(self) -> None:
        if not (isinstance(self.stages, int | np.integer) and 1 <= self.stages <= MOST_STAGES):
            raise InputError(f"stages must be a whole number from 1 to {MOST_STAGES}, not {self.stages!r}.")

    @property
    @abstractmethod
    def nodes(self) -> np.ndarray:
        """Where the equations hold, (s,)."""

    @property
    @abstractmethod
    def knots(self) -> np.ndarray:
        """The start, and then where the levels lie and the constraints hold, (s + 1,), up to the end."""

    @property
    def order(self) -> int:
        return 2 * self.stages - self.damps

    def table(self, length: float, at: ArrayLike) -> np.ndarray:
        """The weights that give u, u_t, v_t and v at some times, (4, len(at), 2 + s).

        The last axis is over v and u at the step's start, and then the levels.
        """
        at = np.asarray(at)
        u, slope = np.pad(lagrange(self.knots, at)[:2], ((0, 0), (0, 0), (1, 0)))
        v_at_start = np.eye(1, self.stages + 2)
        v_at_nodes = np.pad(self._slopes / length, ((0, 0), (1, 0)))
        v, curvature = lagrange(np.r_[0, self.nodes], at)[:2] @ np.vstack([v_at_start, v_at_nodes])
        return np.stack([u, slope / length, curvature / length, v])

    @cached_property
    def eigensystem(self) -> tuple[np.ndarray, np.ndarray]:
        """The eigenvalues (s,) of the inverse of Butcher's matrix, ascending in angle, and their vectors."""
        values, vectors = np.linalg.eig(lagrange(np.r_[0, self.nodes], self.nodes)[1, :, 1:])
        order = np.argsort(np.angle(values))
        return values[order].astype(complex), vectors[:, order].astype(complex)

    @cached_property
    def error_constant(self) -> float:
        """The relative error inside a step of u' = iωu, over (ωh)^(s + 1)."""
        error = Polynomial.fromroots(self.nodes).integ()
        return float(abs(error(self.nodes)).max() / factorial(self.stages))

    def drift(self, error: float) -> float:
        """The error at a step's end that goes with this relative error inside it, in u' = iωu."""
        s = self.stages
        k = s - self.damps  # the stability function is the (k, s) Padé approximant of exp
        pade = factorial(k) * factorial(s) / (factorial(k + s) * factorial(k + s + 1))
        return float(pade * (error / self.error_constant) ** ((self.order + 1) / (s + 1)))

    @cached_property
    def _slopes(self) -> np.ndarray:
        return lagrange(self.knots, self.nodes)[1]


@dataclass(frozen=True)
class RadauIIA(RungeKutta):
    """The L-stable Runge-Kutta scheme of order 2 `stages` − 1, for stiff equations and for flows.

    Example:
        >>> sol = jp.solve(heat, jp.March(times, scheme=jp.RadauIIA(3)))
    """

    damps = True

    @cached_property
    def nodes(self) -> np.ndarray:
        return np.r_[(_legendre(self.stages) - _legendre(self.stages - 1)).roots().real[:-1], 1]

    @cached_property
    def knots(self) -> np.ndarray:
        return np.r_[0, self.nodes]


@dataclass(frozen=True)
class GaussLegendre(RungeKutta):
    """The Runge-Kutta scheme of order 2 `stages` that conserves a linear wave's energy.

    Example:
        >>> sol = jp.solve(wave, jp.March(times, scheme=jp.GaussLegendre(2)))
    """

    damps = False

    @cached_property
    def nodes(self) -> np.ndarray:
        return _legendre(self.stages).roots().real

    @cached_property
    def knots(self) -> np.ndarray:
        """Lobatto's points, as boundary values that held at the nodes would drift at the steps' ends."""
        return np.r_[0, _legendre(self.stages).deriv().roots().real, 1]


def _legendre(degree: int) -> Legendre:
    return Legendre.basis(degree, [0, 1])
