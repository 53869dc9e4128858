"""Many members of a family as one System, whose coordinates are the point's and then the parameters'."""

from dataclasses import replace

import jax
import numpy as np
import scipy  # which loads its slow `stats` on first use
from jax.experimental.sparse import BCOO
from jax.tree_util import Partial

from jaxprec import memory
from jaxprec.kernels import kernel
from jaxprec.system.args import current
from jaxprec.system.at import Values
from jaxprec.system.dofmap import DofMap
from jaxprec.system.evolution import Evolution
from jaxprec.system.ranges import values_at
from jaxprec.system.residual import ResidualArgs, with_args
from jaxprec.system.system import System

BYTES_PER_ENTRY = 100  # of the members' matrices, on the host and on the device


def sample(dim: int, count: int, seed: int) -> np.ndarray:
    """Points of [-1, 1]^dim. They crowd towards the faces, as Chebyshev's do, where a fit is worst."""
    if dim == 1:
        even = np.linspace(0, 1, count)[:, None]
    else:
        even = scipy.stats.qmc.Halton(dim, rng=seed).random(count)
    return -np.cos(np.pi * even)


def stacked(system: System, parameters: np.ndarray) -> tuple[System, np.ndarray]:
    """The members at `parameters` (m, parameters), with a block-diagonal Jacobian, and their first guess."""
    count = len(parameters)
    dofs = system.dofs
    block = system.matrix
    what = f"A family of {count} members of {system.size} unknowns"
    memory.require(BYTES_PER_ENTRY * count * block.nse, what, "Use fewer members or a coarser mesh.")
    by_member = [values_at(system.ranges, place) for place in parameters]
    varied = {name: np.array([args[name] for args in by_member]) for name in system.ranges}
    offsets = system.size * np.arange(count, dtype=np.int32)
    indices = (np.asarray(block.indices) + offsets[:, None, None]).reshape(-1, 2)
    points = np.c_[np.tile(dofs.points, (count, 1)), np.repeat(parameters, system.size, axis=0)]
    guess = np.hstack([replace(system, args=system.args | args).guess() for args in by_member])
    whole = replace(
        system,
        function=Partial(_linearise, system.function, current(system.args), varied, indices),
        dofs=DofMap(points, np.tile(dofs.components, count), dofs.fields),
        discretisation=None,
        evolution=Evolution(),
        args={},
    )
    return whole.linearised(guess[0]), guess


@kernel
def _linearise(
    equations: Partial, args: Values, varied: Values, indices: jax.Array, inputs: ResidualArgs
) -> tuple[jax.Array, BCOO | None]:
    """The residual and the block-diagonal Jacobian of all the members, whose `varied` args are stacked."""

    def member(given: tuple[Values, jax.Array]) -> tuple[jax.Array, jax.Array | None]:
        member_args, values = given
        member_inputs = replace(ResidualArgs.steady(values), derivatives=inputs.derivatives)
        residual, matrix = with_args(equations, args | member_args, member_inputs)
        return residual, matrix.data if inputs.derivatives else None

    count = len(jax.tree.leaves(varied)[0])
    size = len(inputs.new)
    residuals, entries = jax.lax.map(member, (varied, inputs.new.reshape(count, -1)))
    if entries is None:
        return residuals.ravel(), None
    return residuals.ravel(), BCOO((entries.ravel(), indices), shape=(size, size), unique_indices=True)
