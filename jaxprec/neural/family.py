"""One network for many members of a family at once."""

from dataclasses import replace

import numpy as np

from jaxprec.core import Iterate, Method, Problem, State, Steps
from jaxprec.core.estimate import discrete_error, relative_errors
from jaxprec.equations import Assembler, Solver, members
from jaxprec.errors import InputError
from jaxprec.neural.nets import MLP, LocalMLPs, Separable
from jaxprec.system import System


def trained(problem: Problem, inner: Method, count: int | None, factorisations: int, state: State) -> Steps:
    """On the joint system of `count` members. The error is measured on as many others."""
    system, seed = problem.system, problem.context.seed
    if problem.ansatz or isinstance(problem.net, LocalMLPs):
        raise InputError(
            "A family's network takes the parameters too, and sees only a few members. So it can have "
            "neither an ansatz, which is a function of the point, nor the boxes of LocalMLPs."
        )
    count = count or min(256, 16 * 3 ** (len(system.ranges) - 1))
    parameters = members.sample(len(system.ranges), count, seed)
    with problem.clock.phase("assembly"):
        whole, guess = members.stacked(system, parameters)
    net = _network(system, seed) if problem.net is None else problem.net
    factors = replace(problem.factors, sharing=(count, factorisations))
    joint = problem.on(Assembler(whole).steady(), net=net, factors=factors)
    iterate = yield from inner.run(joint, Iterate(guess).reporting(members=count), state)
    if iterate.stopped == "diverged":
        return iterate
    with problem.clock.phase(None):
        iterate, _ = inner.assess(joint, iterate, {})
    with problem.clock.phase("checking"):
        others = np.random.default_rng(seed).uniform(-1, 1, parameters.shape)
        errors = _validation_errors(members.stacked(system, others)[0], system, iterate, inner.solver(joint))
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
