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
IF_FLAT = 0.1  # the same fraction in a cell with a corner of 180 degrees, where its gradients are infinite


def at_nodes(
    solution: Contents, space: Space, derived: Mapping[str, laws.Law]
) -> Iterator[dict[str, np.ndarray]]:
    """Once, or at each time of a march: every quantity (nodes, ...), as the mean of its cells' values."""
    if not isinstance(derived, Mapping) or not all(
        isinstance(name, str) and callable(law) for name, law in derived.items()
    ):
        raise InputError(f'derived={derived!r} must map names to functions (u, at), like {{"stress": law}}.')
    mesh = space.mesh
    nodes = space.element.nodes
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
        means = np.stack([np.bincount(targets, shares * column) for column in columns], axis=1)
        return means.reshape(-1, *values[0].shape[1:])

    by_part = [timeline.jets(solution, part.x, solution.times, part.places) for part in parts]
    for at_time in zip(*by_part, strict=True):
        values = [evaluate(part, x, jets) for part, (x, jets) in zip(parts, at_time, strict=True)]
        means = jax.tree.map(mean, *values)
        for name in derived:
            if not jax.tree.leaves(means[name]):
                raise InputError(f"The function for {name!r} returned nothing.")
        leaves = jax.tree.leaves_with_path(means)
        yield {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}
