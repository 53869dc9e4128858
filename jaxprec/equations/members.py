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
from jaxprec.system.dofmap import DofMap
from jaxprec.system.evolution import Evolution
from jaxprec.system.field import Values
from jaxprec.system.ranges import values_at
from jaxprec.system.residual import ResidualArgs, with_args
from jaxprec.system.system import System

BYTES_PER_ENTRY = 100  # of the members' matrices, on the host and on the device


def sample(dim: int, count: int, seed: int) -> np.ndarray:
    """Points of [-1, 1]^dim. They crowd towards the faces, as Chebyshev's do, where a fit is worst."""
    even = (
        np.linspace(0, 1, count)[:, None] if dim == 1 else scipy.stats.qmc.Halton(dim, rng=seed).random(count)
    )
    return -np.cos(np.pi * even)


def stacked(system: System, parameters: np.ndarray) -> tuple[System, np.ndarray]:
    """The members at `parameters` (m, parameters), with a block-diagonal Jacobian, and their first guess."""
    count, one, block = len(parameters), system.dofs, system.matrix
    what = f"A family of {count} members of {system.size} unknowns"
    memory.require(BYTES_PER_ENTRY * count * block.nse, what, "Use fewer members or a coarser mesh.")
    rows = [values_at(system.ranges, place) for place in parameters]
    varied = {name: np.array([row[name] for row in rows]) for name in system.ranges}
    indices = (
        np.asarray(block.indices) + system.size * np.arange(count, dtype=np.int32)[:, None, None]
    ).reshape(-1, 2)
    points = np.c_[np.tile(one.points, (count, 1)), np.repeat(parameters, system.size, axis=0)]
    guess = np.hstack([replace(system, args=system.args | row).guess() for row in rows])
    whole = replace(
        system,
        function=Partial(_linearise, system.function, current(system.args), varied, indices),
        dofs=DofMap(points, np.tile(one.components, count), one.fields),
        discretisation=None,
        evolution=Evolution(),
        args={},
    )
    return whole.linearised(guess[0]), guess


@kernel
def _linearise(
    equations: Partial, args: Values, varied: Values, indices: jax.Array, inputs: ResidualArgs
) -> tuple[jax.Array, BCOO | None]:
    def member(given: tuple[Values, jax.Array]) -> tuple[jax.Array, jax.Array | None]:
        own = replace(ResidualArgs.steady(given[1]), derivatives=inputs.derivatives)
        residual, matrix = with_args(equations, args | given[0], own)
        return residual, matrix.data if inputs.derivatives else None

    count, size = len(jax.tree.leaves(varied)[0]), len(inputs.new)
    residuals, entries = jax.lax.map(member, (varied, inputs.new.reshape(count, -1)))
    if entries is None:
        return residuals.ravel(), None
    return residuals.ravel(), BCOO((entries.ravel(), indices), shape=(size, size), unique_indices=True)
