"""The parts of `System.from_matrix`: checking its arguments, and the residual of A u = b."""

import jax
import numpy as np
from jax.experimental.sparse import BCOO
from numpy.typing import ArrayLike

from jaxprec.errors import InputError
from jaxprec.kernels import kernel
from jaxprec.system.dofmap import DofMap
from jaxprec.system.residual import ResidualArgs


def checked(
    shape: tuple[int, ...], b: ArrayLike, points: ArrayLike, components: ArrayLike | None
) -> tuple[np.ndarray, DofMap]:
    """The right-hand side and the DOF map that the user gives with a matrix of this `shape`."""
    size = shape[0]
    rhs = _real_array("b", b)
    x = _real_array("points", points)
    if rhs.shape != (size,):
        raise InputError(f"b has shape {rhs.shape}, but A has shape {shape}: b must be ({size},).")
    if x.ndim not in (1, 2) or len(x) != size:
        raise InputError(f"points has shape {x.shape}; it needs one row for each unknown, ({size}, d).")
    dofs = _dof_map(x.reshape(size, -1), components)
    _refuse_repeated_points(dofs)
    return rhs, dofs


@kernel
def linearise(
    data: jax.Array, indices: jax.Array, b: jax.Array, inputs: ResidualArgs
) -> tuple[jax.Array, BCOO]:
    """The residual A u − b and its Jacobian A, whose entries are `data` at `indices`."""
    matrix = BCOO((data, indices), shape=(len(b), len(b)), unique_indices=True)
    return matrix @ inputs.new - b, matrix


def _real_array(name: str, values: ArrayLike) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "fiu":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}.")
    if not np.isfinite(array).all():
        first = np.argwhere(~np.isfinite(array))[0]
        raise InputError(f"{name} is NaN or infinite at index {first.tolist()}.")
    return array.astype(float)


def _dof_map(points: np.ndarray, components: ArrayLike | None) -> DofMap:
    """A DOF map in which each component is a scalar field."""
    given = np.zeros(len(points), int) if components is None else np.asarray(components)
    if given.shape != (len(points),) or given.dtype.kind not in "iu":
        raise InputError(f"components must be ({len(points)},) integers, not {given.shape} of {given.dtype}.")
    used = np.unique(given)
    if (used != np.arange(len(used))).any():
        raise InputError(f"components must count from 0 without gaps, but it holds {used}.")
    names = ["u"] if len(used) == 1 else [f"u{k}" for k in used]
    return DofMap(points, given.astype(int), dict.fromkeys(names, 1))


def _refuse_repeated_points(dofs: DofMap) -> None:
    _, node_of_unknown = dofs.nodes
    keys = node_of_unknown * dofs.outputs + dofs.components
    order = np.argsort(keys, kind="stable")
    repeats = np.flatnonzero(np.diff(keys[order]) == 0)
    if len(repeats):
        i, j = order[repeats[0] : repeats[0] + 2]
        raise InputError(
            f"Unknowns {i} and {j} are both component {dofs.components[i]} at the repeated coordinates "
            f"{dofs.points[i]}. A solution has one value per point and component: tell them apart with "
            "components=."
        )
