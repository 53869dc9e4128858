"""The loop around every method."""

from dataclasses import replace

import numpy as np

from jaxprec.core import Iterate, Method, Problem, State, Steps
from jaxprec.methods.plan import Plan
from jaxprec.runtime.checkpoint import Checkpoints
from jaxprec.runtime.monitor import Monitor


def drive(plan: Plan, problem: Problem, monitor: Monitor, checkpoints: Checkpoints) -> Iterate:
    """Run a method to its end, from its checkpoint if it has one. After Ctrl-C, return the best iterate."""
    system = problem.system
    start = Iterate(np.zeros((1, system.size)) if system.is_time_dependent else system.guess())
    state = checkpoints.resume(plan, problem, start, monitor.history)
    steps = _assessed(plan.method, problem, start, state)
    try:
        while True:
            try:
                iterate = next(steps)
            except StopIteration as stop:
                if monitor.record(stop.value, is_final=True):
                    monitor.call_back(stop.value)
                return stop.value
            is_due = monitor.record(iterate)
            checkpoints.keep(state, monitor.history)
            if is_due:
                monitor.call_back(iterate)
    except KeyboardInterrupt:
        if monitor.best is None:
            raise
        return replace(monitor.best, stopped="interrupted")
    finally:
        checkpoints.save()


def _assessed(method: Method, problem: Problem, start: Iterate, state: State) -> Steps:
    """The method's steps. The last iterate comes with its error estimate."""
    iterate = yield from method.run(problem, start, state)
    if method.handles:  # it has changed the problem, and assessed its answer to that
        return iterate
    with problem.clock.phase(None):
        return method.assess(problem, iterate, {})[0]
