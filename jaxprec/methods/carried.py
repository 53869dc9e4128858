"""The mesh's part of the error of a Runge-Kutta march.

The residual of each stage on a richer discretisation drives the linearised equations there. Even, short steps
of a multistep scheme carry that error, so that one real factorisation serves all the march's step lengths.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from jaxprec.core import State
from jaxprec.core.runge_kutta import RungeKuttaMarch
from jaxprec.core.stepper import Stepper
from jaxprec.equations import SCHEMES, Assembler, Step, first_history
from jaxprec.equations.stages import Stages
from jaxprec.functions.pieces import lagrange
from jaxprec.local import estimate
from jaxprec.local.blend import Weights
from jaxprec.local.collocation import Sampled
from jaxprec.local.enriched import FACTORED, Enriched
from jaxprec.local.halved import Halved
from jaxprec.local.shared_matrix import SharedMatrix
from jaxprec.local.variational import Variational

L = TypeVar("L")

SHORT_STEPS = 12  # for each of the march's. A quarter as many where their solves are iterative
SAMPLES = 32  # times at which the error is measured


class ShortStep(NamedTuple, Generic[L]):
    """With its mean `load`, and the march's nearest `stage` and that one's `levels`."""

    step: Step
    load: np.ndarray
    stage: Step
    levels: list[L]
    is_new: bool  # whether it needs a new matrix
    is_sampled: bool


@dataclass(frozen=True)
class Marched(Generic[L]):
    """A finished march.

    Attributes:
        steps: all that it took.
        levels: the first step's start, and then those of each step.
        rates: at the start of each step, or only at the first if no equation needs them.
        order: of the equations in time.
        varies: whether their matrices change.
    """

    steps: Sequence[Stages]
    levels: Sequence[L]
    rates: Sequence[L]
    order: int
    varies: bool

    @classmethod
    def of(cls, march: RungeKuttaMarch, stepper: Stepper[L], state: State) -> Marched[L]:
        levels, rates = (
            [x for f in state[name] for x in stepper.levels(f)] for name in ("segments", "rates")
        )
        return cls(
            march.steps(state), levels[1:], rates, march.equations.orders - 1, not march.equations.fixed
        )

    def short_steps(self, load: Callable[[Step, list[L]], np.ndarray], each: int) -> Iterator[ShortStep[L]]:
        scheme, first, last = self.steps[0].scheme, self.steps[0], self.steps[-1]
        count, s = max(each * len(self.steps), SAMPLES), scheme.stages
        times = np.linspace(first.start, last.start + last.length, count + 1)
        short = SCHEMES["newmark" if self.order > 1 else "bdf2"].steps(times)
        every = count // max(estimate.ASSEMBLIES, len(self.steps) // 3) if self.varies else count
        roots, weights = np.polynomial.legendre.leggauss(1 + s // 2)
        k, total = 0, 0.0
        for n, stages in enumerate(self.steps):
            own = [self.rates[min(n, len(self.rates) - 1)], *self.levels[n * s : (n + 1) * s + 1]]
            loads = np.stack([load(stages.step(j), [*own, own[2 + j]]) for j in range(s)], axis=-1)
            while k < count:
                low, high = (ends := (times[k : k + 2] - stages.start) / stages.length).clip(0, 1)
                shares = weights @ lagrange(scheme.nodes, low + (high - low) * (1 + roots) / 2)[0]
                total = total + loads @ shares * (high - low) / 2 / np.ptp(ends)
                if ends[1] > 1 + 1e-9 and stages is not last:
                    break
                j = int(abs(scheme.knots[1:] - high).argmin())
                is_new, is_sampled = k < 2 or k % every == 0, (k + 1) % (count // SAMPLES) == 0
                yield ShortStep(next(short), total, stages.step(j), [*own, own[2 + j]], is_new, is_sampled)
                k, total = k + 1, 0.0


def on_mesh(variational: Variational, march: Marched[Weights], floors: np.ndarray) -> estimate.Estimate:
    rich, start = Enriched(variational), march.steps[0].start
    given = zip((march.rates[0], march.levels[0]), rich.start(start), strict=True)
    history, norms = [rich.at_nodes(level) - row for level, row in given], []
    each = SHORT_STEPS if rich.size <= FACTORED[rich.mesh.dim] else SHORT_STEPS // 4
    for k, short in enumerate(march.short_steps(lambda *stage: np.stack(rich.residual(*stage)), each)):
        if short.is_new:
            if k != 1:
                matrices = rich.matrices(short.stage, short.levels)
            solve = rich.solver(SharedMatrix.combined(short.step.table[:, -1], matrices))
        past = zip(matrices, np.matmul(short.step.table[:, :-1], history), strict=False)
        error = solve(short.load[0] - sum(A @ x for A, x in past), short.load[1], history[-1])
        history = [history[-1], error]
        if short.is_sampled:
            norms.append(rich.norms(error, short.levels[-1]))
    return estimate.of_norms(variational, norms, march.levels, floors)


def on_grid(
    halved: Halved, march: Marched[L], sampled: Callable[[L], Sampled], rough: bool, floors: np.ndarray
) -> estimate.Estimate:
    """`sampled` gives a level on the finer grid."""
    system, known = halved.system, dict[int, Sampled]()

    def fine(levels: list[L]) -> list[Sampled]:
        for key in known.keys() - set(map(id, levels)):
            del known[key]
        return [known.get(id(level)) or known.setdefault(id(level), sampled(level)) for level in levels]

    def load(stage: Step, levels: list[L]) -> np.ndarray:
        values, jets = zip(*fine(levels), strict=True)
        return halved.fine.residual_of(stage.inputs(jets), values[-1])

    def errors() -> Iterator[tuple[np.ndarray, ...]]:
        given = np.stack([sampled(level)[0] for level in (march.rates[0], march.levels[0])])
        past = list(first_history(given - system.start(march.steps[0].start), 2))
        for short in march.short_steps(load, SHORT_STEPS if halved.grid.dim < 3 else SHORT_STEPS // 4):
            values = fine(short.levels)[-1][0]
            if short.is_new:
                row = Assembler(system).linearise(short.step, np.tile(values, (3, 1)))[0]
                substitute = partial(row.substitute, halved.solver(row))
            past, error = substitute(past, short.load)
            if short.is_sampled:
                yield values, error, 0 * error, values

    return halved.estimate(errors(), rough, floors)
