"""What a march must find out where it starts, or starts again after a jump in the data.

A `start` is (2, N): the rates and the values.
"""

from contextlib import suppress

import numpy as np

from jaxprec.equations.runge_kutta import RadauIIA
from jaxprec.equations.stages import Semidiscrete, StageInverse, Stages, Tangent
from jaxprec.errors import SingularError
from jaxprec.marching.step_control import DEEPEST
from jaxprec.marching.step_errors import defect_errors
from jaxprec.marching.stepper import Stepper


def consistent_values(stepper: Stepper, start: np.ndarray, time: float, tol: float | None) -> np.ndarray:
    """The values (N,) nearest to the `start` that meet the boundary values and constraints such as div u = 0.

    They are the end of an instant's implicit Euler step. The instant is shortened for as long as that makes a
    difference beside `tol`.
    """
    march = stepper.march
    dofs = march.system.dofs
    values = given = start[1]
    if not march.has_rate.any():
        return given
    tols = np.where(march.has_rate, (tol or 1e-8) / 100, np.inf)
    tangent = _tangent(march.equations, start, time)
    for length in march.span * 2.0 ** -np.arange(36, DEEPEST, 16):
        attempt = stepper.attempt(Stages(RadauIIA(1), time, length), tangent, start[1:], tols)
        root = attempt.solve(march.equations, start)
        if root is None:
            continue
        before = values
        values = np.where(march.has_rate[dofs.field_of_unknown], root.values[0], given)
        change = attempt.sizes.relative(dofs.rms((values - before)[None]), values[None])
        if (change <= tols).all():
            break
    return values


def largest_response(stepper: Stepper, start: np.ndarray) -> np.ndarray:
    """For each field, about the most that the data could move it from the `start` in the whole span.

    That is the error of one step across the span in which nothing moves.
    """
    march = stepper.march
    stages = Stages(march.scheme, float(march.times[0]), march.span)
    tangent = _tangent(march.equations, start, stages.start)
    levels = np.r_[start, np.tile(start[1], (march.scheme.stages, 1))]
    with np.errstate(all="ignore"), suppress(SingularError):
        inverse = StageInverse(stages, tangent, stepper.solver)
        errors = defect_errors(march.equations, inverse, levels, march.scan)
        sizes = np.max([march.system.dofs.rms(error) for error in errors], axis=0)
        return np.nan_to_num(sizes, posinf=0)
    return np.zeros(len(march.has_rate))


def _tangent(equations: Semidiscrete, start: np.ndarray, time: float) -> Tangent:
    rates, values = start
    return equations.fixed_tangent or equations.tangent(np.stack([values, rates, 0 * rates]), time)
