"""Meshes as plain arrays, for `numpy.savez` and `numpy.load`. The round trip is exact and needs no pickle."""

from collections.abc import Mapping

import numpy as np

from jaxprec.mesh.curved import straight_midpoints
from jaxprec.mesh.mesh import Mesh

KINDS = ("boundary", "region", "node_set")  # older files lack the last


def to_arrays(mesh: Mesh) -> dict[str, np.ndarray]:
    """The mesh as arrays whose keys are plain identifiers, whatever its parts are called."""
    arrays = {"points": mesh.points, "cells": _narrow(mesh.cells)}
    for kind, parts in zip(KINDS, (mesh.boundaries, mesh.regions, mesh.node_sets), strict=True):
        arrays[f"{kind}_names"] = np.array(list(parts), dtype=str)
        arrays |= {f"{kind}_{k}": _narrow(part) for k, part in enumerate(parts.values())}
    if mesh.numbers:
        arrays |= {"numbers": np.array([*mesh.numbers]), "number_names": np.array([*mesh.numbers.values()])}
    if mesh.midpoints is not None:  # most edges of a curved mesh are straight, and cost one flag
        bent = (mesh.midpoints != straight_midpoints(mesh.points[mesh.cells])).any(axis=-1)
        arrays |= {"bent": bent, "bent_midpoints": mesh.midpoints[bent]}
    return arrays


def from_arrays(arrays: Mapping[str, np.ndarray]) -> Mesh:
    """The inverse of `to_arrays`. Other keys are ignored."""
    points = arrays["points"]
    cells = arrays["cells"]
    boundaries, regions, node_sets = (_parts(arrays, kind) for kind in KINDS)
    midpoints = None
    if "bent" in arrays:
        midpoints = straight_midpoints(points[cells])
        midpoints[arrays["bent"]] = arrays["bent_midpoints"]
    pairs = zip(arrays.get("numbers", ()), arrays.get("number_names", ()), strict=True)
    numbers = {int(number): str(name) for number, name in pairs}
    mesh = Mesh(points, cells, boundaries, regions, midpoints, numbers, node_sets)
    return mesh.with_faults(())  # any faults were allowed before it was stored


def _parts(arrays: Mapping[str, np.ndarray], kind: str) -> dict[str, np.ndarray]:
    """The stored parts of one of the `KINDS`, by name."""
    names = arrays.get(f"{kind}_names", ())
    return {str(name): arrays[f"{kind}_{k}"] for k, name in enumerate(names)}


def _narrow(indices: np.ndarray) -> np.ndarray:
    """The `indices` in the smallest integer type that holds them."""
    return indices.astype(np.min_scalar_type(indices.max(initial=0)))
