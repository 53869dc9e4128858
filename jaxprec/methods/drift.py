"""How far a march has moved from the discrete solution."""

from dataclasses import dataclass, field, replace

import numpy as np

from jaxprec.errors import DivergenceError
from jaxprec.methods.krylov import iterating
from jaxprec.methods.run import State
from jaxprec.system.window import Linear, Sweep, Window

MARGIN = 1e-2  # by which the bound is raised, for the error of the iteration


@dataclass
class Drift:
    """The errors that the residuals so far leave, carried from step to step by the scheme itself.

    The estimate carries them with P. The bound iterates each of these solves to convergence, as the worst
    case of Corollary 3.4 would need the factors of every step at once.
    """

    errors: np.ndarray | None = None  # (2, levels, N) of the last levels: estimated, and iterated
    squares: np.ndarray = field(default_factory=lambda: np.zeros((2, 2)))  # of each, and of the solution
    has_bound: bool = True

    def follow(self, window: Window, state: State) -> State:
        """Add a window, and give its state the estimate and the bound of the whole march."""
        assert state.sweep is not None
        depth, residuals = len(window.history), window.residuals(state.values)
        before = np.zeros((2, *window.history.shape)) if self.errors is None else self.errors
        estimated = iterated = state.sweep(residuals, before[0])
        self.has_bound &= state.is_tight or isinstance(window, Linear)  # Eq. 90 has no Jacobian
        if self.has_bound:
            try:
                iterated = Sweep(state.sweep.linear, iterating(state.sweep.solve))(residuals, before[1])
            except DivergenceError:
                self.has_bound = False
        self.errors = np.concatenate([before, [estimated, iterated]], axis=1)[:, -depth:]
        self.squares += np.square([[estimated, state.values], [iterated, state.values - iterated]]).sum(
            (2, 3)
        )
        error, distance = (float(np.sqrt(miss and miss / size)) for miss, size in self.squares)
        return replace(state, error=error, bound=(1 + MARGIN) * distance if self.has_bound else None)
