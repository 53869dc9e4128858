"""A start for an inversion that does not shoot from the guesses.

The solution's values and the unknown numbers are fitted together, to the observations and to a penalty on the
residual (van Leeuwen and Herrmann, 2016). While the penalty is weak the values follow the data, however wrong
the numbers are, and the numbers follow the values. It then grows until the equations nearly hold.
"""

import numpy as np
import scipy.sparse as sp

from jaxprec import linalg
from jaxprec.equations import LinearEquations
from jaxprec.inverse.forward import ForwardModel

PENALTIES = np.geomspace(0.1, 100, 24)  # one for each Gauss-Newton step, on rows whose largest entry is 1
SMOOTHING = 0.1  # the weight of the differences between coupled values, which rules out zigzags
STEP = 1e-6  # in a weight, for a derivative by differences


def fitted(forward: ForwardModel, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The unknowns' weights, and the solution's values (levels, N), from a guess of the first."""
    equations = forward.at(weights).equations
    values = forward.guess(equations)
    sampling = sp.vstack([matrix for matrix, _ in forward.groups], "csr")
    given = equations.history[-1:].ravel()
    observed = np.concatenate([own for _, own in forward.groups]) - sampling[:, : len(given)] @ given
    sampling = sampling[:, len(given) :]
    for count, penalty in enumerate(PENALTIES):
        equations = forward.at(weights).equations
        residuals = equations.residuals(values).ravel()
        tangent = _whole(equations.linearise(values))
        scales = penalty / abs(tangent).max(axis=1).toarray()
        shifted = (forward.at(weights + step).equations for step in STEP * np.eye(len(weights)))
        slopes = np.stack([own.residuals(values).ravel() - residuals for own in shifted], axis=1) / STEP
        smoothing = (
            SMOOTHING * 0.5**count * _differences(tangent, np.tile(equations.dofs.components, len(values)))
        )
        rows = sp.block_array(
            [[sampling, None], [smoothing, None], [tangent * scales[:, None], slopes * scales[:, None]]],
            format="csr",
        )
        misses = np.r_[sampling @ values.ravel() - observed, smoothing @ values.ravel(), scales * residuals]
        normal = rows.T @ rows
        damping = sp.diags_array(1e-12 * normal.diagonal() + 1e-30)
        step = linalg.lu((normal + damping).tocsr()).solve(rows.T @ misses)
        values = values - step[: values.size].reshape(values.shape)
        weights = weights - forward.limited(step[values.size :])
    return weights, values


def _whole(tangent: LinearEquations) -> sp.csr_array:
    """The Jacobian of all the steps as one matrix."""
    count = len(tangent.jacobians)
    blocks = np.full((count, count), None)
    for k, row in enumerate(tangent.jacobians):
        for back, matrix in enumerate([row.matrix, *row.earlier[::-1]][: k + 1]):
            blocks[k, k - back] = matrix
    return sp.block_array(blocks, format="csr")


def _differences(matrix: sp.csr_array, components: np.ndarray) -> sp.csr_array:
    """From values to the differences of those of one component that the `matrix` couples."""
    rows, columns = matrix.nonzero()
    is_pair = (rows > columns) & (components[rows] == components[columns])
    identity = sp.eye_array(matrix.shape[0], format="csr")
    return identity[rows[is_pair]] - identity[columns[is_pair]]
