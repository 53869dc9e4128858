"""A solution's last state at the nodes of another mesh."""

import numpy as np

from jaxprec.errors import InputError
from jaxprec.solution import timeline
from jaxprec.solution.contents import Contents

FAR = 0.1  # of the domain's diameter: a node that lies further outside belongs to another domain


def final(solution: Contents, name: str, points: np.ndarray, is_rate: bool) -> np.ndarray:
    """One field's values (n, size) at `points` (n, d), or their derivative in time, at its last time."""
    dofs = solution.dofs
    interpolant = solution.interpolant
    field = list(dofs.fields).index(name)
    unknowns = dofs.field_of_unknown == field
    columns = dofs.field_of_component == field
    times = None if solution.times is None else solution.times[-1:]
    nodes = dofs.points[unknowns][:: columns.sum()]
    if np.array_equal(nodes, points):  # no search could tell a crack's two sides apart
        if times is None:
            states = np.eye(3, 1) @ solution.level_values
        else:
            states = timeline.states(solution, times[0])
        return states[int(is_rate), unknowns].reshape(len(points), -1)
    if points.shape[1] != dofs.dim:  # a space-time mesh is read at its end
        if points.shape[1] != solution.space:
            raise InputError(f"A solution in {dofs.dim}D cannot start a solve in {points.shape[1]}D.")
        points = np.c_[points, np.full(len(points), dofs.points[:, -1].max())]
    inside = points if interpolant is None else interpolant.reached(points)
    gaps = np.linalg.norm(inside - points, axis=1)
    if gaps.max() > FAR * np.linalg.norm(np.ptp(dofs.points, axis=0)):
        raise InputError(
            f"The solution to start from is on another domain: the node at {points[gaps.argmax()].tolist()} "
            f"lies {gaps.max():.3g} outside its mesh."
        )
    _, jets = next(timeline.jets(solution, inside, times))
    return jets[:, columns, 1 + solution.space if is_rate else 0]
