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
PERTURBATION = 1e-6  # of a weight, for a derivative by differences


def fitted(forward: ForwardModel, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The unknowns' weights and the solution's values (levels, N), from a guess of the `weights`."""
    equations = forward.at(weights).equations
    values = forward.guess(equations)
    # A march's initial level is given, so its part in the observations goes to the right-hand side.
    initial = equations.history[-1:].ravel()
    sampling = sp.vstack([component.sampling for component in forward.measured], "csr")
    observed = np.concatenate([component.values for component in forward.measured])
    observed = observed - sampling[:, : len(initial)] @ initial
    sampling = sampling[:, len(initial) :]
    for iteration, penalty in enumerate(PENALTIES):
        equations = forward.at(weights).equations
        residuals = equations.residuals(values).ravel()
        tangent = _space_time_jacobian(equations.linearise(values))
        scales = penalty / abs(tangent).max(axis=1).toarray()
        slopes = _slopes_in_weights(forward, weights, values, residuals)
        components = np.tile(equations.dofs.components, len(values))
        smoothing = SMOOTHING * 0.5**iteration * _differences(tangent, components)
        jacobian = sp.block_array(
            [[sampling, None], [smoothing, None], [tangent * scales[:, None], slopes * scales[:, None]]],
            format="csr",
        )
        misfits = np.r_[sampling @ values.ravel() - observed, smoothing @ values.ravel(), scales * residuals]
        normal = jacobian.T @ jacobian
        damping = sp.diags_array(1e-12 * normal.diagonal() + 1e-30)
        step = linalg.lu((normal + damping).tocsr()).solve(jacobian.T @ misfits)
        values = values - step[: values.size].reshape(values.shape)
        weights = weights - forward.limited(step[values.size :])
    return weights, values


def _slopes_in_weights(
    forward: ForwardModel, weights: np.ndarray, values: np.ndarray, residuals: np.ndarray
) -> np.ndarray:
    """The derivative of the equations' `residuals` in each weight, as a column, by forward differences."""
    changes = []
    for perturbation in PERTURBATION * np.eye(len(weights)):
        equations = forward.at(weights + perturbation).equations
        changes.append(equations.residuals(values).ravel() - residuals)
    return np.stack(changes, axis=1) / PERTURBATION


def _space_time_jacobian(tangent: LinearEquations) -> sp.csr_array:
    """The Jacobian of all the steps as one matrix."""
    count = len(tangent.jacobians)
    blocks = np.full((count, count), None)
    for k, row in enumerate(tangent.jacobians):
        for back, matrix in enumerate([row.matrix, *row.earlier[::-1]][: k + 1]):
            blocks[k, k - back] = matrix
    return sp.block_array(blocks, format="csr")


def _differences(matrix: sp.csr_array, components: np.ndarray) -> sp.csr_array:
    """The operator that takes the difference of each two values of one component that `matrix` couples."""
    rows, columns = matrix.nonzero()
    is_pair = (rows > columns) & (components[rows] == components[columns])
    identity = sp.eye_array(matrix.shape[0], format="csr")
    return identity[rows[is_pair]] - identity[columns[is_pair]]
