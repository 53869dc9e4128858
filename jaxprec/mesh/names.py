"""How a part of a mesh or grid is picked: by name, by gmsh number or by a predicate."""

from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches

import numpy as np

from jaxprec.errors import InputError

Where = str | int | Callable[[np.ndarray], bool]
"""A name, a physical group's number, or a predicate on the coordinates (d,) of one point."""

WHOLE_BOUNDARY = "boundary"


def listing(names: Iterable[str]) -> str:
    """The names in quotation marks and in order, for a message."""
    return ", ".join(repr(name) for name in sorted(names))


def look_up(
    where: str | int, parts: Mapping[str, np.ndarray], other_names: Iterable[str] = (), advice: str = ""
) -> np.ndarray:
    """The part called `where`. An error lists the `other_names` as valid too, and ends with the `advice`."""
    if str(where) in parts:
        return parts[str(where)]
    known = {*parts, *other_names}
    hint = "".join(f" Did you mean {name!r}?" for name in get_close_matches(str(where), known, n=1))
    raise InputError(f"There is no boundary {where!r}.{hint} The known names are {listing(known)}.{advice}")


def matching(
    predicate: Callable[[np.ndarray], bool], points: np.ndarray, parts: np.ndarray, known: Iterable[str]
) -> np.ndarray:
    """The rows of `parts`, indices into `points`, whose points all satisfy `predicate`.

    If there is none, the error suggests the `known` names.
    """
    used = np.unique(parts)
    holds = np.zeros(len(points), bool)
    try:
        holds[used] = [bool(predicate(x)) for x in points[used]]
    except (TypeError, IndexError, ValueError, AttributeError) as error:
        raise InputError(
            f"A predicate is passed one boundary point at a time, as an array of shape {points.shape[1:]}, "
            f"and returns True or False: lambda x: x[0] < 1e-9. This one raised {error!r}."
        ) from error
    chosen = parts[holds[parts].reshape(len(parts), -1).all(axis=1)]
    if not len(chosen):
        raise InputError(
            f"The predicate matches no part of the boundary, which spans {points.min(axis=0)} to "
            f"{points.max(axis=0)}. Compare with a tolerance, or use one of the names {listing(known)}."
        )
    return chosen
