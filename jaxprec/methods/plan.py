"""What `solve` runs: the user's method, or what `Auto` stands for."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

from jaxprec import fem
from jaxprec.adapt.refine import Refine
from jaxprec.core import Method, Methods, ObjectiveBuilder, Problem, as_method
from jaxprec.direct import Direct, has_direct
from jaxprec.errors import InputError
from jaxprec.methods.auto import Auto
from jaxprec.methods.family import Family
from jaxprec.methods.goal import Differentiated
from jaxprec.methods.march import AIM, WINDOWED, March, evolution_of
from jaxprec.parametric.sparse_grid import SparseGrid

if TYPE_CHECKING:
    from jaxprec.neural.collocation.objective import Collocation

STEPS_SHARE = 1 / 3  # of a network's tolerance, that is left to the time steps

Objective: TypeAlias = "str | Collocation | ObjectiveBuilder | None"


@dataclass(frozen=True)
class Plan:
    """A run's method.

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


def planned(problem: Problem, given: Methods | None, objective: Objective, is_single: bool) -> Plan:
    """`is_single` says that the user has asked for float32."""
    system, defaults = problem.system, problem.context.defaults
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
    family = method if isinstance(method, Family) else None
    inner = as_method(getattr(method, "inner", None) or Auto()) if family or system.inferred else method
    march = inner if isinstance(inner, March) else None
    if march and march.is_one_window(problem) and not march.has_stages and objective in (None, "nodal"):
        method = march = replace(march, inner=march.inner or Auto(), tol=steps_tol(march))
    inner = as_method(march.inner or Auto()) if march else inner
    if family and system.is_time_dependent and not march:
        raise InputError("The system depends on time. Give the times too: jp.solve(system, jp.March(times)).")

    settings = {
        "ansatz=": problem.ansatz is not None,
        "objective=": objective is not None,
        "dtype=": is_single,
        **{f"{name}=": getattr(march, name, None) is not None for name in WINDOWED},
        "members=": family and family.members is not None,
        "factorisations=": family and family.factorisations != Family.factorisations,
        "a bare matrix": system.discretisation is None,
        "a family on a grid": family and not isinstance(system.discretisation, fem.Discretisation),
        "an inversion": method.handles == "unknowns",
        "the checkpoint's format": defaults < 3,
    }
    is_open = isinstance(inner, Auto) and problem.net is None
    network = next((name for name, is_set in settings.items() if is_set and is_open), None)
    reason = system.discretisation and system.discretisation.why_unrefinable
    if reason and isinstance(inner, Auto) and ((inner.tol and inner.refine) or inner.goal or family):
        raise InputError(
            f"{reason} So Auto cannot refine it or estimate its error. Solve it with jp.Direct()."
        )
    if reason and is_open and not network:
        method = replace(march, inner=Direct()) if march else Direct()
        return Plan((given, objective), method, None, True, march)
    if isinstance(inner, Auto) and is_open and not network and (system.ranges or not family):
        classical = _classical(inner, march, problem)
        method = SparseGrid(classical) if family else classical
        return Plan((given, objective), method, None, True, march, prefers_cpu=True)

    chooser = None
    is_fixed = family or system.inferred or (march and march.remesh) or system.discretisation is None
    if isinstance(inner, Auto):
        inner.trainer()  # which refuses a goal
        if inner.tol and inner.refine and not is_fixed and defaults > 4:
            steps = (
                march
                if march is None or march.has_stages
                else March(march.times, scheme=march.multistep(system))
            )
            chooser = _classical(Auto(inner.tol / 2), steps, problem)
    if given is None and not family and not system.is_linear and defaults > 1:
        method = Auto().trainer(most=20_000)  # as every Newton step gets that many
    if objective not in (None, "nodal"):
        from jaxprec.neural.objective import with_objective

        method = with_objective(method, system, objective)
    is_direct = isinstance(inner, Direct) and not (system.inferred or (march and march.first))
    if not has_direct(inner):
        _require_continuous(problem)
    prefers_cpu = isinstance(inner, Auto) and objective in (None, "nodal") and _is_local(problem.net)
    return Plan((given, objective), method, network, is_direct, march, chooser, prefers_cpu)


def _is_local(net: object) -> bool:
    if net is None:
        return False
    from jaxprec.neural.nets import LocalMLPs  # which imports Flax

    return isinstance(net, LocalMLPs)


def _is_collocation(objective: Objective) -> bool:
    if isinstance(objective, str | None):
        return objective == "collocation"
    from jaxprec.neural.collocation.objective import Collocation  # which imports Flax

    return isinstance(objective, Collocation)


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


def steps_tol(march: March) -> float:
    """The tolerance of the time steps under a network of space and time."""
    return STEPS_SHARE * max(getattr(march.inner, "tol", None) or AIM, 1e-11)


def _classical(auto: Auto, march: March | None, problem: Problem) -> Refine:
    system, is_current = problem.system, problem.context.defaults > 4
    if march:
        evolution_of(system)
        march = March(march.times, scheme=march.scheme, tol=march.tol)
    refines = auto.refine and is_current and bool(auto.tol or auto.goal)
    goal = auto.goal and Differentiated(auto.goal, system)
    method = Refine(
        auto.tol,
        auto.steps,
        auto.preconditioner,
        march,
        refines=refines,
        keeps_steps=not is_current,
        goal=goal,
    )
    may_divide = replace(method, refines=auto.refine and is_current).divides(system)
    method = replace(method, resolves=may_divide)
    if goal and (march or system.ranges or not method.divides(system)):
        raise InputError(
            "goal= needs the adjoint of one steady system from fem.system, whose periodic sides no geometry= "
            "moves. State a march on a space-time mesh, and choose a family's member with system.at()."
        )
    return method
