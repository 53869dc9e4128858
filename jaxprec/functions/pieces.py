"""How the levels of a Runge-Kutta march make a polynomial in time on each of its steps."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec.typing import Numbers, PyTree


def bracket(times: np.ndarray, t: Numbers) -> tuple[Numbers, Numbers]:
    """The step that holds each of `t`, and how far into it they lie. NumPy arrays stay on the host."""
    xp: PyTree = np if isinstance(t, np.ndarray) else jnp
    knots = xp.asarray(times)
    step = xp.clip(xp.searchsorted(knots, t, side="right") - 1, 0, len(times) - 2)
    return step, (t - knots[step]) / xp.asarray(np.diff(times))[step]


def lagrange(knots: np.ndarray, at: Numbers) -> PyTree:
    """The Lagrange polynomials of some knots and their first two derivatives, (3, len(at), len(knots))."""
    xp: PyTree = np if isinstance(at, np.ndarray) else jnp
    diagonal = np.eye(len(knots), dtype=bool)
    gaps = knots[:, None] - knots + diagonal
    products = gaps.prod(axis=1)
    offsets = at - knots[:, None]
    values = xp.stack([offsets[others].prod(axis=0) for others in ~diagonal], axis=1) / products
    D = ~diagonal * products[:, None] / products / gaps  # the differentiation matrix
    D -= np.diag(D.sum(axis=1))
    with jax.default_matmul_precision("highest"):
        return xp.stack([values, values @ D, values @ (D @ D)])


@dataclass(frozen=True)
class Pieces:
    """The steps of a Runge-Kutta march, on each of which the solution is a polynomial through its levels.

    The levels are the initial values as given, then as the equations allow them, then s for each step.

    Attributes:
        breaks: the times at which the steps start, and that at which the last ends.
        knots: where a step's start and its own levels lie in it, (s + 1,), from 0 to 1.
    """

    breaks: np.ndarray
    knots: np.ndarray

    def shares(self, t: Numbers) -> tuple[Numbers, Numbers]:
        """The levels (n, s + 1) that count at some times, and their shares (3, n, s + 1) in u, u_t, u_tt."""
        xp: PyTree = np if isinstance(t, np.ndarray) else jnp
        step, share = bracket(self.breaks, t)
        levels = 1 + (len(self.knots) - 1) * step[:, None] + np.arange(len(self.knots))
        lengths = xp.asarray(np.diff(self.breaks))[step, None] ** np.arange(3)[:, None, None]
        is_given = (t <= self.breaks[0])[:, None] & (levels == 1)
        return xp.where(is_given, 0, levels), lagrange(self.knots, share) / lengths

    def combined(self, levels: np.ndarray, t: np.ndarray) -> np.ndarray:
        """From values (levels, N) to those at some times, (n, N)."""
        numbers, shares = self.shares(t)
        return np.stack([row @ levels[used] for used, row in zip(numbers, shares[0], strict=True)])
