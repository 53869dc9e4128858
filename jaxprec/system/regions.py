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
from jaxprec.system.data import PerCell, is_data
from jaxprec.system.field import F, Value, Values


def numbered(mesh: Mesh, names: Sequence[Any]) -> PerCell:
    """For each cell, the place in `names` of the last region that holds it. `...` stands for the rest."""
    places = np.full(len(mesh.cells), names.index(...) if ... in names else -1)
    for place, name in enumerate(names):
        if name is ...:
            continue
        cells = mesh.region(name)
        if cells is None:
            raise InputError(f"The mesh has no region {name!r}. It has {listing(mesh.regions) or 'none'}.")
        places[cells] = place
    if (places < 0).any():
        missing = [name for name, cells in mesh.regions.items() if (places[cells] < 0).any()]
        where = f"in {listing(missing)}" if missing else "outside all regions"
        raise InputError(
            f"The values for {list(names)} leave out {(places < 0).sum()} cells, {where}. Name their region, "
            "or give a value for the rest with the key `...`."
        )
    return PerCell(places)


def per_cell(mesh: Mesh, values: Mapping[Any, Any]) -> PerCell:
    """A number or an array for each region, as one for each cell."""
    places = numbered(mesh, list(values)).values
    xp: Any = jnp if is_traced(list(values.values())) else np
    try:
        table = 1.0 * xp.stack(list(map(xp.asarray, values.values())))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"An arg by region takes numbers, or arrays of one shape, not {dict(values)}. To vary or recover "
            'one, make it an arg of its own, and name that: fem.heat({"steel": "k", ...: 1}).'
        ) from error
    return PerCell(table[places])


def is_by_region(arg: object, mesh: Mesh) -> bool:
    """Whether an arg is a mapping of which some key names a region."""
    keys = arg if isinstance(arg, Mapping) else ()
    return any(key is ... or key in mesh.regions or key in mesh.numbers for key in keys)


def with_data_as_args(fields: Sequence[F]) -> tuple[list[F], Values]:
    """The fields, whose initial and Dirichlet values read any `PerNode` from the args, and those args."""
    args: Values = {}

    def read(name: str, value: Value) -> Value:
        if not is_data(value):
            return value
        args[name] = value
        return lambda at: at.args[name]

    def restated(field: F) -> F:
        held = enumerate(field.dirichlet.items())
        return replace(
            field,
            initial=read(f"{field.name}.initial", field.initial),
            initial_rate=read(f"{field.name}.initial_rate", field.initial_rate),
            dirichlet={where: read(f"{field.name}.dirichlet {k}", value) for k, (where, value) in held},
        )

    return list(map(restated, fields)), args
