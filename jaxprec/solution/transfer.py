"""A solution's last state at the nodes of another mesh."""

import numpy as np

from jaxprec.errors import InputError
from jaxprec.mesh import SpaceTimeMesh
from jaxprec.solution.contents import Contents

FAR = 0.1  # of the domain's diameter: a node that lies further outside belongs to another domain


def final(solution: Contents, name: str, points: np.ndarray, is_rate: bool) -> np.ndarray:
    """One field's values (n, size) at `points` (n, d), or their derivative in time, at its last time."""
    dofs, interpolant = solution.dofs, solution.interpolant
    field, is_whole = list(dofs.fields).index(name), points.shape[1] == dofs.dim
    own, columns = dofs.field_of_unknown == field, dofs.field_of_component == field
    times, shares = (None, np.ones((2, 1))) if solution.times is None else solution.rates(solution.times[-1])
    if not (is_rate or solution.ranges) and np.array_equal(dofs.points[own][:: columns.sum()], points):
        # The same nodes, of which those on the two sides of a crack cannot be told apart by their place.
        return solution.last_values()[own].reshape(len(points), -1)
    if not is_whole:
        if not (
            interpolant and isinstance(interpolant.mesh, SpaceTimeMesh) and dofs.dim == points.shape[1] + 1
        ):
            raise InputError(f"A solution in {dofs.dim}D cannot start a solve in {points.shape[1]}D.")
        points = np.c_[points, np.full(len(points), dofs.points[:, -1].max())]
    inside = points if interpolant is None else interpolant.reached(points)
    gaps = np.linalg.norm(inside - points, axis=1)
    if gaps.max() > FAR * np.linalg.norm(np.ptp(dofs.points, axis=0)):
        raise InputError(
            f"The solution to start from is on another domain: the node at {points[gaps.argmax()].tolist()} "
            f"lies {gaps.max():.3g} outside its mesh."
        )
    if times is not None and not is_rate:
        times, shares = times[-1:], np.ones((1, 1))
    jets = np.stack([jet[:, columns] for _, jet in solution.tabulate(inside, times)])
    if is_rate and times is None:
        return jets[0, ..., -1]
    return np.tensordot(shares[int(is_rate)], jets[..., 0], 1)
