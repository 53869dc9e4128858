"""One model for every value of a system's parameters."""

from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from jaxprec.core import Iterate, Method, Methods, Problem, State, Steps, as_method
from jaxprec.core.estimate import discrete_error, relative_errors
from jaxprec.equations import Assembler, Solver, members
from jaxprec.errors import InputError
from jaxprec.methods.auto import Auto
from jaxprec.methods.defect_correction import DefectCorrection
from jaxprec.methods.march import March
from jaxprec.methods.reduced_basis import ReducedBasis
from jaxprec.nets import MLP, LocalMLPs, Separable
from jaxprec.system import Range, System

LOCAL_ALONE = (
    "A family over {} takes fem.system and the default polynomial patches. It cannot have net=, float32, "
    "members=, factorisations=, the settings of windows, or a method other than Auto."
)


@dataclass(frozen=True)
class Family(Method):
    """Fit to the residuals of some members of a family. The report's error is measured on others.

    On a mesh the default is a small basis of fields on patches, whose coefficients are polynomials in the
    parameters. Any `inner` but `Auto`, either setting below, a grid or `net=` trains one network instead,
    on all members at once. It takes the point and then the parameters.

    Attributes:
        inner: a `March` for a system that depends on time. Or the method for the members' joint system, or a
            list, by default `Auto(7e-4, steps=6500)`.
        members: how many to train on. By default 16 for one parameter, and three times as many for each
            further one, up to 256.
        factorisations: the most that they share. Similar members take the factors of their mean.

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
        if self._for_a_step(as_method(self.inner or Auto(), "Family", allows="time")).is_classical:
            raise InputError("Direct() solves one member of a family. Choose it with system.at(name=value).")
        for name, count, least in (("members", self.members, 2), ("factorisations", self.factorisations, 1)):
            if not (count is None or (isinstance(count, int | np.integer) and count >= least)):
                raise InputError(f"A family needs a whole number of {name}, {least} or more, not {count!r}.")

    def specialised(self, problem: Problem) -> Method:
        """`members` and `factorisations` are settings of an MLP's joint system, and so ask for one."""
        system, special = problem.system, as_method(self.inner or Auto()).specialised(problem)
        local, march = self._for_a_step(special), special if isinstance(special, March) else None
        if system.is_time_dependent and not march:
            raise InputError(
                "The system depends on time. Give the times too: jp.solve(system, jp.March(times))."
            )
        is_plain = self.members is None and self.factorisations == Family.factorisations
        return (
            ReducedBasis(local, march)
            if is_plain and type(local) is DefectCorrection and system.ranges
            else self
        )

    @staticmethod
    def _for_a_step(method: Method) -> Method:
        return as_method(method.inner or Auto()) if isinstance(method, March) else method

    def run(self, problem: Problem, iterate: Iterate, state: State) -> Steps:
        system, seed = problem.system, problem.context.seed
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
        if problem.ansatz or isinstance(problem.net, LocalMLPs):
            raise InputError(
                "A family's network takes the parameters too, and sees only a few members. So it can have "
                "neither an ansatz, which is a function of the point, nor the boxes of LocalMLPs."
            )
        count = self.members or min(256, 16 * 3 ** (len(system.ranges) - 1))
        parameters = members.sample(len(system.ranges), count, seed)
        with problem.clock.phase("assembly"):
            whole, guess = members.stacked(system, parameters)
        net = _network(system, seed) if problem.net is None else problem.net
        factors = replace(problem.factors, sharing=(count, self.factorisations))
        joint = problem.on(Assembler(whole).steady(), net=net, factors=factors)
        inner = as_method(self.inner or Auto(budget=(7e-4, 6500)))
        iterate = yield from inner.run(joint, Iterate(guess).reporting(members=count), state)
        if iterate.stopped == "diverged":
            return iterate
        with problem.clock.phase(None):
            iterate, _ = inner.assess(joint, iterate, {})
        with problem.clock.phase("checking"):
            others = np.random.default_rng(seed).uniform(-1, 1, parameters.shape)
            errors = _validation_errors(
                members.stacked(system, others)[0], system, iterate, inner.solver(joint)
            )
        return iterate.with_errors(system.dofs, errors)


def _network(system: System, seed: int) -> Separable:
    dofs, rank = system.dofs, 32
    first = MLP(dofs.dim, rank * dofs.outputs, width=48, depth=4, seed=seed)
    return Separable(first, MLP(len(system.ranges), rank, depth=2, frequency=0.7, seed=seed + 1))


def _validation_errors(whole: System, one: System, iterate: Iterate, solve: Solver) -> np.ndarray | None:
    """Each field's largest error among the members, over that member's spread about the family's mean."""
    assert iterate.field is not None
    values = iterate.field.at_dofs(*whole.dofs.nodes, whole.components)
    if (errors := discrete_error(Assembler(whole).steady(), values, solve)) is None:
        return None
    centred = (exact := values - errors) - whole.dofs.means(exact)[whole.components]
    pairs = zip(errors.reshape(-1, one.size), centred.reshape(-1, one.size), strict=True)
    return np.max(
        [relative_errors(one.dofs.rms(e), one.dofs.rms(u), iterate.scales) for e, u in pairs], axis=0
    )
