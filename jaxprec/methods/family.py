"""One model for every value of a system's parameters."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from jaxprec.core import Iterate, Method, Methods, Problem, State, Steps, as_method
from jaxprec.direct import has_direct
from jaxprec.errors import InputError
from jaxprec.methods.auto import Auto
from jaxprec.system import Range

LOCAL_ALONE = (
    "A family over {} takes fem.system and the default, with no network. It cannot have net=, float32, "
    "members=, factorisations=, the settings of windows, or a method other than Auto."
)


@dataclass(frozen=True)
class Family(Method):
    """Fit to the residuals of some members of a family. The report's error is measured on others.

    On a mesh the default is a small basis of finite-element fields, whose coefficients are polynomials in the
    parameters. Any `inner` but `Auto`, either setting below, a grid or `net=` trains one network instead,
    on all members at once. It takes the point and then the parameters.

    Attributes:
        inner: a `March` for a system that depends on time. Or the method for the members' joint system, or a
            list, by default `Auto(7e-4, steps=6500)`.
        members: how many to train on. By default 16 for one parameter, and three times as many for each
            further one, up to 256.
        factorisations: the most that the members share. Similar members take the factors of their mean.

    Example:
        >>> family = jp.solve(system.at(k=jp.Range(1, 2)), jp.Family(members=8))
        >>> values = family(points, k=1.5)
    """

    handles = "ranges"
    inner: Methods | None = None
    _: KW_ONLY
    members: int | None = None
    factorisations: int = 4

    def __post_init__(self) -> None:
        if has_direct(as_method(self.inner or Auto(), "Family", allows="time")):
            raise InputError("Direct() solves one member of a family. Choose it with system.at(name=value).")
        for name, count, least in (("members", self.members, 2), ("factorisations", self.factorisations, 1)):
            if not (count is None or (isinstance(count, int | np.integer) and count >= least)):
                raise InputError(f"A family needs a whole number of {name}, {least} or more, not {count!r}.")

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        system = problem.system
        if not system.ranges:
            raise InputError(
                'A family needs parameters. Give the system, for instance, args={"k": jp.Range(1, 2)}.'
            )
        if system.is_time_dependent or as_method(self.inner or Auto()).handles:
            raise InputError(
                LOCAL_ALONE.format("a march") + " Or state it on a space-time mesh, mesh.extrude(times)."
            )
        if system.geometry and system.geometry.reads(system.ranges):
            raise InputError(LOCAL_ALONE.format("a shape"))
        if not all(isinstance(span, Range) for span in system.ranges.values()):
            raise InputError(LOCAL_ALONE.format("a RandomField"))
        from jaxprec.neural.family import trained  # which imports Flax

        inner = as_method(self.inner or Auto().trainer(7e-4, 6500))
        return trained(problem, inner, self.members, self.factorisations, state)
