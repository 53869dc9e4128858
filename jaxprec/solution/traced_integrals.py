"""Integrals of a solution whose values or shape may be traced, in JAX."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np

from jaxprec import fdm, fem
from jaxprec.fem.basis import Basis, Cells
from jaxprec.fem.space import cell_unknowns
from jaxprec.functions import Differentiable
from jaxprec.linalg.arrays import placed
from jaxprec.mapping import CHUNK
from jaxprec.solution import laws, timeline
from jaxprec.solution.batches import Rule
from jaxprec.solution.contents import Contents
from jaxprec.typing import PyTree

Sampler = Callable[[jax.Array], tuple[jax.Array, jax.Array, tuple[PyTree, ...]]]
"""From some states (s, N) to their jets (s, n, components, 1 + d), the weights, and where the points are."""


def over_space(
    solution: Contents, function: Differentiable, law: laws.Law, rule: Rule, times: np.ndarray | None
) -> PyTree:
    """The integrals, with a first axis over the `times`, or of length one."""
    sample = (_in_cells if isinstance(function.interpolant, fem.Interpolant) else _on_grid)(function, rule)
    evaluate = laws.over_points(solution, law, solution.space)

    def at_time(states: jax.Array, time: jax.Array | None = None) -> PyTree:
        jets, weights, (x, *rest) = sample(states)
        rates = jnp.moveaxis(jets[1:, ..., 0], 0, -1)
        if time is not None:
            x = jnp.c_[x, jnp.full(len(x), time)]
        return jax.tree.map(partial(_summed, weights), evaluate(jnp.dstack([jets[0], rates]), x, *rest))

    if times is None:
        return jax.tree.map(lambda total: total[None], at_time(jnp.asarray(function.unbatched)))
    levels, table = map(np.stack, zip(*(timeline.shares(solution, time) for time in times), strict=True))
    table = table[:, : 3 if function.levels > 1 else 1]  # one kept time has no rates

    def at_row(row: tuple[jax.Array, ...]) -> PyTree:
        used, shares, time = row
        values = jnp.asarray(function.unbatched)[used]
        changes = (shares[..., None] * (values - values[0])).sum(axis=1)  # which keep more digits
        return at_time(changes.at[0].add(values[0]), time)

    return jax.lax.map(jax.checkpoint(at_row, prevent_cse=False), placed((levels, table, times)))


def _in_cells(function: Differentiable, rule: Rule) -> Sampler:
    interpolant = function.final
    assert isinstance(interpolant, fem.Interpolant)
    mesh = interpolant.cells
    spaces, sizes = zip(*interpolant.spaces, strict=True)
    fields = [(space.element, size) for space, size in interpolant.spaces]
    basis = Basis.of(mesh.element, fields, rule.degree, rule.dim, has_hessians=False)
    basis, cells = placed((basis, Cells.of(mesh, cell_unknowns(sizes, spaces), rule.cells, rule.sides)))
    return partial(_sampled, basis, cells, function.nodes)


@jax.jit  # or a derivative outside jit would compile each of its operations
def _sampled(basis: Basis, cells: Cells, nodes: jax.Array | None, states: jax.Array) -> PyTree:
    basis, cells = jax.lax.optimization_barrier((basis, cells))  # or XLA would spend long on folding them
    cells = cells if nodes is None else cells.moved(nodes)
    points, zs = basis.sampled(cells, [state[cells.unknowns] for state in states])
    jets = jnp.stack([points.pushed(jnp.dstack(z)).mT for z in zs])
    dim = points.x.shape[1]
    places = cells.number.repeat(len(basis.weights)), basis.xi[cells.side].reshape(-1, dim)
    return jets, points.weight, (points.x, points.normal, points.volume ** (1 / dim), places)


def _on_grid(function: Differentiable, rule: Rule) -> Sampler:
    interpolant = function.final
    assert isinstance(interpolant, fdm.Interpolant)
    batches = rule.batches(interpolant.mesh)
    rows = [(batch.weights, (batch.x, batch.normals, batch.h, batch.places)) for batch in batches]
    rows = placed(jax.tree.map(lambda *parts: np.concatenate(parts), *rows))

    def sample(states: jax.Array) -> PyTree:
        def at_point(x: jax.Array) -> jax.Array:
            stencils = jax.tree.map(itemgetter(0), interpolant.traced_jet_stencils(x[None]))
            jets = [(states[:, unknowns, None] * shares).sum(axis=1) for unknowns, shares in stencils]
            return jnp.stack(jets, axis=1)

        weights, where = jax.lax.optimization_barrier(rows)
        jets = jax.lax.map(jax.checkpoint(at_point), where[0], batch_size=CHUNK)
        return jets.swapaxes(0, 1), weights, where

    return sample


@jax.jit
def _summed(weights: jax.Array, terms: jax.Array) -> jax.Array:
    return (jnp.moveaxis(terms, 0, -1) * weights).sum(axis=-1)
