"""The protocol of a method, and the simplest one that nests others: a list."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import partial
from typing import ClassVar, Literal, TypeVar

import numpy as np

from jaxprec import linalg
from jaxprec.core import estimate
from jaxprec.core.iterate import Iterate
from jaxprec.core.problem import Problem, State
from jaxprec.equations import LinearEquations, Solver
from jaxprec.errors import InputError
from jaxprec.typing import Header

T = TypeVar("T")

Steps = Generator[Iterate, None, Iterate]
"""A method at work. It yields its iterate wherever the run may be saved or stopped, and returns the last."""


class Method(ABC):
    """Anything that `solve` can run. A subclass needs `run`. Make it a dataclass of its settings.

    The other members tell the methods that nest this one how to treat it.

    Attributes:
        handles: what a system may have for this method but not for a plain one: time, a family's ranges, or
            an inverse problem's unknowns. Such a method goes to `solve` itself.

    Example:
        >>> @dataclass(frozen=True)
        ... class Twice(Method):
        ...     inner: Method
        ...     def run(self, problem, iterate, state):
        ...         iterate = yield from self.inner.run(problem, iterate, state.child("first"))
        ...         return (yield from self.inner.run(problem, iterate, state.child("second")))
    """

    handles: ClassVar[Literal["time", "ranges", "unknowns"] | None] = None

    @abstractmethod
    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        """Improve `iterate` on `problem.equations`.

        Before each `yield`, write into `state` how far you have come. A resumed run calls this again, with
        the same problem and iterate and with the state as it was at some `yield`, perhaps the last.
        """

    def solver(self, problem: Problem) -> Solver:
        """The method's approximate inverse, so that a method around it needs no other factors.

        By default it is P⁻¹ for its attribute `preconditioner`, or for `ilu` if it has none.
        """
        return problem.factors.solver(getattr(self, "preconditioner", linalg.ilu))

    def preferred_window(self, problem: Problem) -> tuple[int, bool]:
        """The most time steps that a `March` should give the method at once, and whether to couple them."""
        return 1, False

    def assess(self, problem: Problem, iterate: Iterate, carried: Header) -> tuple[Iterate, Header]:
        """The final iterate with its error estimates in `report`, by default the nodal ones.

        A march calls it after each window, with what the last call returned as `carried`, at first {}.
        """
        return estimate.assess(problem.equations, iterate, carried)

    def initial_level(self, problem: Problem, values: np.ndarray, first: Iterate, state: State) -> Steps:
        """The function of a march's initial level, given its `values` (1, N) and the `first` window."""
        assert first.field is not None
        equations = LinearEquations.interpolating(problem.system, values)
        start = first.unmeasured(values=values, field=first.field.level(0))
        return self.run(problem.on(equations, earlier=()), start, state)


Methods = Method | Sequence[Method]


@dataclass(frozen=True)
class Chain(Method):
    """The methods of a list, run in turn until one diverges."""

    methods: tuple[Method, ...]

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        iterate = state.get("iterate", iterate)
        for k in range(state.get("phase", 0), len(self.methods)):
            if k != state.get("phase", 0):
                state.advance(phase=k, iterate=iterate)
            iterate = yield from self.methods[k].run(problem, iterate, state.child("inner"))
            if iterate.stopped == "diverged":
                break
        return iterate

    def solver(self, problem: Problem) -> Solver:
        return self.methods[0].solver(problem)

    def preferred_window(self, problem: Problem) -> tuple[int, bool]:
        return min(method.preferred_window(problem) for method in self.methods)

    def assess(self, problem: Problem, iterate: Iterate, carried: Header) -> tuple[Iterate, Header]:
        return self.methods[-1].assess(problem, iterate, carried)


def as_method(given: Methods, wrapper: str | None = None, allows: str | None = None) -> Method:
    """The user's method or list of methods as one method, checked.

    Args:
        given: a method or a list.
        wrapper: the name of the method that will nest it, if any.
        allows: the one value of `Method.handles`, beside None, that the wrapper accepts.
    """
    listed = list(given) if isinstance(given, Sequence) else [given]
    if not listed or not all(isinstance(method, Method) for method in listed):
        raise InputError(
            f"Expected a method such as jp.Train(1000) or jp.Direct(), or a list, not {given!r}."
        )
    is_list = len(listed) > 1
    for method in listed:
        if method.handles and (is_list or (wrapper and method.handles != allows)):
            raise InputError(
                f"{type(method).__name__} cannot run inside {'a list' if is_list else wrapper}. It goes "
                "to solve alone, with the other methods inside it."
            )
    return Chain(tuple(listed)) if is_list else listed[0]


def nested(setting: object) -> Iterator[Method]:
    """The methods in a setting, and those among their own settings."""
    if isinstance(setting, list | tuple):
        for item in setting:
            yield from nested(item)
    elif isinstance(setting, Method):
        yield setting
        if is_dataclass(setting):
            yield from nested([getattr(setting, f.name) for f in fields(setting)])


def mapped(change: Callable[[Iterate], Iterate], steps: Steps) -> Steps:
    """A nested method's steps, with a `change` to each iterate that it yields, and to its result."""
    result = yield from map_yields(change, steps)
    return change(result)


def interim(steps: Generator[Iterate, None, T]) -> Generator[Iterate, None, T]:
    """A nested method's steps on a part of the problem. They can be saved, but are no answer to show."""
    return map_yields(partial(replace, is_interim=True), steps)


def map_yields(
    change: Callable[[Iterate], Iterate], steps: Generator[Iterate, None, T]
) -> Generator[Iterate, None, T]:
    """A nested method's steps, with a `change` to each iterate that it yields, but not to its result."""
    while True:
        try:
            iterate = next(steps)
        except StopIteration as stop:
            return stop.value
        yield change(iterate)


def finish(steps: Generator[object, None, T]) -> T:
    """Run a method to its end, unwatched, and return its result."""
    while True:
        try:
            next(steps)
        except StopIteration as stop:
            return stop.value
