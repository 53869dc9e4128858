"""Quantities such as stress at the nodes of an exported mesh."""

from collections.abc import Iterator, Mapping

import jax
import numpy as np

from jaxprec.errors import InputError
from jaxprec.fem.space import Space
from jaxprec.mesh import curved
from jaxprec.solution import laws, timeline
from jaxprec.solution.batches import batches
from jaxprec.solution.contents import Contents

INSIDE = 1e-10  # of the way from a node to the cell's centre, so that a coefficient is that cell's
IF_FLAT = 0.1  # and for a cell with a corner of 180 degrees, where its gradients are infinite


def at_nodes(
    solution: Contents, space: Space, derived: Mapping[str, laws.Law]
) -> Iterator[dict[str, np.ndarray]]:
    """Once, or at each time of a march: every quantity (nodes, ...), as the mean of its cells' values."""
    if not (
        isinstance(derived, Mapping) and all(isinstance(n, str) and callable(derived[n]) for n in derived)
    ):
        raise InputError(f'derived={derived!r} must map names to functions (u, at), like {{"stress": law}}.')
    mesh, nodes = space.mesh, space.element.nodes
    xi = nodes + np.multiply.outer([INSIDE, IF_FLAT], mesh.reference_cell.centre - nodes)
    volumes = abs(curved.determinants(mesh.element, mesh.geometry, nodes))
    is_flat = volumes.min(axis=1) < 1e-2 * volumes.max(axis=1)
    parts = list(batches(mesh, np.arange(len(mesh.cells)), xi, np.ones(len(nodes)), 1 * is_flat, False))
    evaluate = laws.on_batches(solution, lambda u, at: {name: law(u, at) for name, law in derived.items()})
    targets = np.concatenate([space.cell_nodes[part.places.cells, part.node] for part in parts])
    counts = np.concatenate([part.counts for part in parts])
    shares = counts / np.bincount(targets, counts)[targets]

    def mean(*values: np.ndarray) -> np.ndarray:
        if np.iscomplexobj(values[0]):
            raise InputError(
                "A derived quantity is complex. Export its real and imaginary parts, or its size."
            )
        columns = np.concatenate(values).reshape(len(targets), -1).T
        return np.stack([np.bincount(targets, shares * c) for c in columns], 1).reshape(
            -1, *values[0].shape[1:]
        )

    for tables in zip(*(timeline.jets(solution, p.x, solution.times, p.places) for p in parts), strict=True):
        means = jax.tree.map(
            mean, *(evaluate(part, *table) for part, table in zip(parts, tables, strict=True))
        )
        named = {
            jax.tree_util.keystr(k, simple=True, separator="."): a
            for k, a in jax.tree.leaves_with_path(means)
        }
        if empty := [name for name in derived if not jax.tree.leaves(means[name])]:
            raise InputError(f"The function for {empty[0]!r} returned nothing.")
        yield named
