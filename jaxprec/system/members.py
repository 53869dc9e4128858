"""Many members of a family as one System, whose coordinates are the point's and then the parameters'."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.experimental.sparse import BCOO
from jax.tree_util import Partial
from scipy.stats import qmc

from jaxprec import memory
from jaxprec.system.args import current
from jaxprec.system.evolution import Evolution
from jaxprec.system.stage import Stage, with_args
from jaxprec.system.system import System
from jaxprec.system.unknowns import Unknowns

BYTES_PER_ENTRY = 100  # of the members' matrices, on the host and on the device


def sample(dim: int, count: int, seed: int) -> np.ndarray:
    """Places in [-1, 1]^dim. They crowd towards the faces, as Chebyshev's do, where a fit is worst."""
    even = np.linspace(0, 1, count)[:, None] if dim == 1 else qmc.Halton(dim, rng=seed).random(count)
    return -np.cos(np.pi * even)


def stacked(system: System, places: np.ndarray) -> tuple[System, np.ndarray]:
    """The members at `places` (m, parameters), with a block-diagonal Jacobian, and their first guess."""
    count, one, block = len(places), system._unknowns, system.matrix
    what = f"A family of {count} members of {system.size} unknowns"
    memory.require(BYTES_PER_ENTRY * count * block.nse, what, "Use fewer members or a coarser mesh.")
    varied = {
        name: span._value(column)
        for (name, span), column in zip(system._ranges.items(), places.T, strict=True)
    }
    indices = (
        np.asarray(block.indices) + system.size * np.arange(count, dtype=np.int32)[:, None, None]
    ).reshape(-1, 2)
    points = np.c_[np.tile(one.points, (count, 1)), np.repeat(places, system.size, axis=0)]
    guess = np.hstack(
        [
            replace(system, _args=system._args | {n: x[k] for n, x in varied.items()})._guess()
            for k in range(count)
        ]
    )
    whole = replace(
        system,
        _equations=Partial(_linearise, system._equations, current(system._args), varied, indices),
        _unknowns=Unknowns(points, np.tile(one.components, count), one.fields),
        _evolution=Evolution(),
        _args={},
    )
    return whole._linearised(guess[0]), guess


def _linearise(
    equations: Partial, args: Any, varied: Any, indices: Any, stage: Stage
) -> tuple[jax.Array, BCOO]:
    def member(own: Any) -> tuple[jax.Array, jax.Array]:
        residual, matrix = with_args(equations, args | own[0], Stage.steady(own[1]))
        return residual, matrix.data

    count, size = len(jax.tree.leaves(varied)[0]), len(stage.new)
    residuals, entries = jax.lax.map(member, (varied, stage.new.reshape(count, -1)))
    return residuals.ravel(), BCOO((entries.ravel(), indices), shape=(size, size), unique_indices=True)
