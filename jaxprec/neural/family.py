"""One network for many members of a family at once."""

from dataclasses import replace

import numpy as np

from jaxprec.core import Iterate, Method, Problem, State, Steps
from jaxprec.core.estimate import discrete_error, relative_errors
from jaxprec.equations import Assembler, Solver, members
from jaxprec.errors import InputError
from jaxprec.neural.nets import MLP, LocalMLPs, Separable
from jaxprec.system import System

RANK = 32  # the products in the default network, for each component


def trained(problem: Problem, inner: Method, count: int | None, factorisations: int, state: State) -> Steps:
    """Run `inner` on the joint system of `count` members, and measure the error on as many others."""
    system = problem.system
    seed = problem.context.seed
    if problem.ansatz or isinstance(problem.net, LocalMLPs):
        raise InputError(
            "A family's network takes the parameters too, and sees only a few members. So it can have "
            "neither an ansatz, which is a function of the point, nor the boxes of LocalMLPs."
        )
    count = count or min(256, 16 * 3 ** (len(system.ranges) - 1))
    parameters = members.sample(len(system.ranges), count, seed)
    with problem.clock.phase("assembly"):
        joint_system, guess = members.stacked(system, parameters)
    net = _default_network(system, seed) if problem.net is None else problem.net
    factors = replace(problem.factors, sharing=(count, factorisations))
    joint = problem.on(Assembler(joint_system).steady(), net=net, factors=factors)
    iterate = yield from inner.run(joint, Iterate(guess).reporting(members=count), state)
    if iterate.stopped == "diverged":
        return iterate
    with problem.clock.phase(None):
        iterate, _ = inner.assess(joint, iterate, {})
    with problem.clock.phase("checking"):
        others = np.random.default_rng(seed).uniform(-1, 1, parameters.shape)
        validation_system, _ = members.stacked(system, others)
        errors = _validation_errors(validation_system, system, iterate, inner.solver(joint))
    return iterate.with_errors(system.dofs, errors)


def _default_network(system: System, seed: int) -> Separable:
    dofs = system.dofs
    of_point = MLP(dofs.dim, RANK * dofs.outputs, width=48, depth=4, seed=seed)
    of_parameters = MLP(len(system.ranges), RANK, depth=2, frequency=0.7, seed=seed + 1)
    return Separable(of_point, of_parameters)


def _validation_errors(joint: System, member: System, iterate: Iterate, solve: Solver) -> np.ndarray | None:
    """Each field's largest error among the members, over that member's spread about the family's mean."""
    assert iterate.field is not None
    values = iterate.field.at_dofs(*joint.dofs.nodes, joint.components)
    errors = discrete_error(Assembler(joint).steady(), values, solve)
    if errors is None:
        return None
    exact = values - errors
    centred = exact - joint.dofs.means(exact)[joint.components]
    by_member = zip(errors.reshape(-1, member.size), centred.reshape(-1, member.size), strict=True)
    rms = member.dofs.rms
    return np.max([relative_errors(rms(error), rms(u), iterate.scales) for error, u in by_member], axis=0)
