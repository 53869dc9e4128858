"""What `solve` runs: the user's method, or what `Auto` stands for."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

from jaxprec import fem
from jaxprec.adapt.refine import Refine, is_divisible
from jaxprec.core import Method, Methods, ObjectiveBuilder, Problem, as_method
from jaxprec.direct import Direct, has_direct
from jaxprec.errors import InputError
from jaxprec.methods.auto import Auto
from jaxprec.methods.family import Family
from jaxprec.methods.goal import DifferentiatedGoal
from jaxprec.methods.march import AIM, WINDOWED, March, evolution_of
from jaxprec.parametric.sparse_grid import SparseGrid

if TYPE_CHECKING:
    from jaxprec.neural.collocation.objective import Collocation

TIME_STEP_FRACTION = 1 / 3  # of a network's tolerance, that is left to the time steps

Objective: TypeAlias = "str | Collocation | ObjectiveBuilder | None"


@dataclass(frozen=True)
class Plan:
    """A run's method, and what the code around it needs to know about it.

    Attributes:
        given: the user's method and objective, by which a checkpoint knows its run.
        method: what is run.
        network: the setting for which `Auto` trains a network, unless that is `net=`.
        is_classical: whether no network is trained.
        march: the times and the scheme, if the system depends on time.
        chooser: of the discretisation that a network trains on, if that is not the system's.
        prefers_cpu: whether the host drives it in such small pieces that an accelerator would only slow it.
    """

    given: tuple[Methods | None, Objective]
    method: Method
    network: str | None = None
    is_classical: bool = False
    march: March | None = None
    chooser: Refine | None = None
    prefers_cpu: bool = False


@dataclass(frozen=True)
class _Nesting:
    """The user's method, taken apart.

    Attributes:
        whole: the method with all its wrappers.
        family: the `Family` among the wrappers, or None.
        march: the `March` among them, or None.
        inner: the method inside all of them.
    """

    whole: Method
    family: Family | None
    march: March | None
    inner: Method


def planned(problem: Problem, given: Methods | None, objective: Objective, is_single: bool) -> Plan:
    """The plan for the `given` method, or an error if that does not suit the problem.

    `is_single` says that the user has asked for float32.
    """
    system = problem.system
    method = Auto() if given is None else as_method(given)
    if system.inferred and method.handles != "unknowns":
        raise InputError(
            f"The system has the unknowns {system.inferred}. Recover them with jp.solve(system, "
            "jp.Invert(observations)), or give them values with system.at(name=value)."
        )
    if system.ranges and method.handles in (None, "time"):
        method = Family(given)
    if _is_collocation(objective):
        return _by_collocation(problem, given, method, objective)

    nesting = _taken_apart(method, problem, objective)
    family, march, inner = nesting.family, nesting.march, nesting.inner
    unrefinable = system.discretisation and system.discretisation.why_unrefinable
    if unrefinable and isinstance(inner, Auto) and ((inner.tol and inner.refine) or inner.goal or family):
        raise InputError(
            f"{unrefinable} So Auto cannot refine it or estimate its error. Solve it with jp.Direct()."
        )
    if not isinstance(inner, Auto) or problem.net is not None:
        return _as_given(problem, given, objective, nesting, network=None)
    network = _setting_that_needs_network(problem, nesting, objective, is_single)
    if not network and unrefinable:
        method = replace(march, inner=Direct()) if march else Direct()
        return Plan((given, objective), method, is_classical=True, march=march)
    if not network and (system.ranges or not family):  # a Family with no ranges raises its own error
        refine = _refine(inner, march, problem)
        method = SparseGrid(refine) if family else refine
        return Plan((given, objective), method, is_classical=True, march=march, prefers_cpu=True)
    return _as_given(problem, given, objective, nesting, network)


def steps_tol(march: March) -> float:
    """The tolerance of the time steps under a network of space and time."""
    return TIME_STEP_FRACTION * max(getattr(march.inner, "tol", None) or AIM, 1e-11)


def _taken_apart(method: Method, problem: Problem, objective: Objective) -> _Nesting:
    """The method's nesting. A march under one network of space and time gets its steps' tolerance here."""
    system = problem.system
    family = method if isinstance(method, Family) else None
    inner = method
    if family or system.inferred:
        inner = as_method(getattr(method, "inner", None) or Auto())
    if not isinstance(inner, March):
        if family and system.is_time_dependent:
            raise InputError(
                "The system depends on time. Give the times too: jp.solve(system, jp.March(times))."
            )
        return _Nesting(method, family, None, inner)
    march = inner
    if march.is_one_window(problem) and not march.has_stages and _is_nodal(objective):
        march = replace(march, inner=march.inner or Auto(), tol=steps_tol(march))
        method = march
    return _Nesting(method, family, march, as_method(march.inner or Auto()))


def _setting_that_needs_network(
    problem: Problem, nesting: _Nesting, objective: Objective, is_single: bool
) -> str | None:
    """The first of the user's settings that `Auto` can heed only by training a network, or None."""
    discretisation = problem.system.discretisation
    family = nesting.family
    settings = {
        "ansatz=": problem.ansatz is not None,
        "objective=": objective is not None,
        "dtype=": is_single,
        **{f"{name}=": getattr(nesting.march, name, None) is not None for name in WINDOWED},
        "members=": family and family.members is not None,
        "factorisations=": family and family.factorisations != Family.factorisations,
        "a bare matrix": discretisation is None,
        "a family on a grid": family and not isinstance(discretisation, fem.Discretisation),
        "an inversion": nesting.whole.handles == "unknowns",
        "the checkpoint's format": problem.context.defaults < 3,
    }
    return next((name for name, is_set in settings.items() if is_set), None)


def _as_given(
    problem: Problem, given: Methods | None, objective: Objective, nesting: _Nesting, network: str | None
) -> Plan:
    """The plan that runs the user's own method, which trains a network unless it is `Direct`."""
    system = problem.system
    method, march, inner = nesting.whole, nesting.march, nesting.inner
    chooser = _chooser(problem, nesting)
    if given is None and not nesting.family and not system.is_linear and problem.context.defaults > 1:
        method = Auto().trainer(most=20_000)  # as every Newton step gets that many
    if not _is_nodal(objective):
        from jaxprec.neural.objective import with_objective

        method = with_objective(method, system, objective)
    if not has_direct(inner):
        _require_continuous(problem)
    return Plan(
        (given, objective),
        method,
        network,
        is_classical=isinstance(inner, Direct) and not (system.inferred or (march and march.first)),
        march=march,
        chooser=chooser,
        prefers_cpu=isinstance(inner, Auto) and _is_nodal(objective) and _is_local(problem.net),
    )


def _chooser(problem: Problem, nesting: _Nesting) -> Refine | None:
    """The refinement that chooses the discretisation for a network under `Auto(tol)`, or None."""
    system = problem.system
    auto, march = nesting.inner, nesting.march
    if not isinstance(auto, Auto):
        return None
    auto.trainer()  # which refuses a goal
    is_fixed = nesting.family or system.inferred or (march and march.remesh) or system.discretisation is None
    if not (auto.tol and auto.refine) or is_fixed or problem.context.defaults <= 4:
        return None
    if march and not march.has_stages:
        march = March(march.times, scheme=march.multistep(system))
    return _refine(Auto(auto.tol / 2), march, problem)


def _refine(auto: Auto, march: March | None, problem: Problem) -> Refine:
    """The method that `auto` stands for with no network."""
    system = problem.system
    has_current_defaults = problem.context.defaults > 4
    if march:
        evolution_of(system)  # which refuses a steady system
        march = March(march.times, scheme=march.scheme, tol=march.tol)
    may_refine = auto.refine and has_current_defaults
    method = Refine(
        auto.tol,
        auto.steps,
        auto.preconditioner,
        march,
        refines=may_refine and bool(auto.tol or auto.goal),
        resolves=may_refine and is_divisible(system),
        has_fixed_steps=not has_current_defaults,
        goal=auto.goal and DifferentiatedGoal(auto.goal, system),
    )
    if method.goal and (march or system.ranges or not method.divides(system)):
        raise InputError(
            "goal= needs the adjoint of one steady system from fem.system, whose periodic sides no geometry= "
            "moves. State a march on a space-time mesh, and choose a family's member with system.at()."
        )
    return method


def _by_collocation(problem: Problem, given: Methods | None, method: Method, objective: Any) -> Plan:
    from jaxprec.methods.collocation import ByCollocation, Collocation  # which import Flax

    _require_continuous(problem)
    settings = Collocation() if objective == "collocation" else objective
    march = March(method.times) if isinstance(method, March) else None
    return Plan((given, objective), ByCollocation.of(method, settings, problem), march=march)


def _require_continuous(problem: Problem) -> None:
    if not getattr(problem.system.interpolant, "is_continuous", True):
        raise InputError(
            "A network is one continuous function on the whole domain, so it cannot stand for a "
            "discontinuous field, a field on a region, a Number or a State. Use no network, or jp.Direct()."
        )


def _is_nodal(objective: Objective) -> bool:
    return objective in (None, "nodal")


def _is_collocation(objective: Objective) -> bool:
    if isinstance(objective, str | None):
        return objective == "collocation"
    from jaxprec.neural.collocation.objective import Collocation  # which imports Flax

    return isinstance(objective, Collocation)


def _is_local(net: object) -> bool:
    if net is None:
        return False
    from jaxprec.neural.nets import LocalMLPs  # which imports Flax

    return isinstance(net, LocalMLPs)
