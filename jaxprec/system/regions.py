"""Values by the name of a region, and values at the nodes, as args."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxprec.errors import InputError
from jaxprec.linalg.matrices import is_traced
from jaxprec.mesh import Mesh
from jaxprec.mesh.names import listing
from jaxprec.system.at import Values
from jaxprec.system.data import PerCell, is_mesh_data
from jaxprec.system.field import F, Value


def region_indices(mesh: Mesh, names: Sequence[Any]) -> PerCell:
    """For each cell, the index in `names` of the last region that holds it. `...` stands for the rest."""
    indices = np.full(len(mesh.cells), names.index(...) if ... in names else -1)
    for index, name in enumerate(names):
        if name is ...:
            continue
        cells = mesh.region(name)
        if cells is None:
            raise InputError(f"The mesh has no region {name!r}. It has {listing(mesh.regions) or 'none'}.")
        indices[cells] = index
    is_left_out = indices < 0
    if is_left_out.any():
        missing = [name for name, cells in mesh.regions.items() if is_left_out[cells].any()]
        where = f"in {listing(missing)}" if missing else "outside all regions"
        raise InputError(
            f"The values for {list(names)} leave out {is_left_out.sum()} cells, {where}. Name their region, "
            "or give a value for the rest with the key `...`."
        )
    return PerCell(indices)


def per_cell(mesh: Mesh, values: Mapping[Any, Any]) -> PerCell:
    """A number or an array for each region, as one for each cell."""
    indices = region_indices(mesh, list(values)).values
    xp: Any = jnp if is_traced(list(values.values())) else np
    try:
        table = 1.0 * xp.stack(list(map(xp.asarray, values.values())))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"An arg by region takes numbers, or arrays of one shape, not {dict(values)}. To vary or recover "
            'one, make it an arg of its own, and name that: fem.heat({"steel": "k", ...: 1}).'
        ) from error
    return PerCell(table[indices])


def is_by_region(arg: object, mesh: Mesh) -> bool:
    """Whether an arg is a mapping of which some key names a region."""
    keys = arg if isinstance(arg, Mapping) else ()
    return any(key is ... or key in mesh.regions or key in mesh.numbers for key in keys)


def with_data_as_args(fields: Sequence[F]) -> tuple[list[F], Values]:
    """The fields, whose initial and Dirichlet values read any `PerNode` from the args, and those args."""
    args: Values = {}

    def via_args(name: str, value: Value) -> Value:
        if not is_mesh_data(value):
            return value
        args[name] = value
        return lambda at: at.args[name]

    def restated(field: F) -> F:
        initial = via_args(f"{field.name}.initial", field.initial)
        initial_rate = via_args(f"{field.name}.initial_rate", field.initial_rate)
        dirichlet = {
            where: via_args(f"{field.name}.dirichlet {k}", value)
            for k, (where, value) in enumerate(field.dirichlet.items())
        }
        return replace(field, initial=initial, initial_rate=initial_rate, dirichlet=dirichlet)

    return list(map(restated, fields)), args
