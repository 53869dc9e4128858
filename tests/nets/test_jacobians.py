"""An MLP's Jacobian, kept layer by layer, against the dense one that JAX finds."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import jaxprec as jp
from jaxprec.neural.fits.global_fit import _jacobian
from jaxprec.neural.nets import Model, Scaling
from jaxprec.neural.objectives.rows import Rows
from jaxprec.neural.optimisers.jacobians import LayerJacobian


@pytest.mark.parametrize(
    ("settings", "ansatz"),
    [
        ({"width": 3, "depth": 11}, None),
        (
            {"width": 6, "depth": 2, "features": jp.Fourier.gaussian(2, 4, scale=1)},
            lambda x, y: x * y[::-1] ** 2,
        ),
    ],
)
@jax.enable_x64(True)
def test_a_jacobian_by_layers_gives_the_damped_least_squares_step(settings, ansatz):
    rng = np.random.default_rng(0)
    rows = Rows(rng.random((20, 2)), rng.integers(2, size=20), rng.random((20, 1)), rng.random(20))
    unscaled = Scaling(np.zeros(2), np.ones(2))
    model = replace(Model.of(jp.MLP(2, 2, **settings), unscaled, unscaled, np.float64), ansatz=ansatz)
    theta, unravel = ravel_pytree(model.params)
    r = rng.random(20)
    change = rng.random(len(theta))

    @jax.jit
    def both_ways(rows):
        jacobian = _jacobian(model, model.params, rows, ())
        assert isinstance(jacobian, LayerJacobian)
        dense = jax.jacrev(lambda theta: rows.residuals(model, unravel(theta))[:, 0])(theta)
        return dense, jacobian.times(change), jacobian.descent(0.01)(r)

    J, product, step = map(np.asarray, both_ways(rows))
    np.testing.assert_allclose(product, J @ change, atol=1e-12)
    expected = -np.linalg.solve(J.T @ J + 0.01 * np.eye(len(theta)), J.T @ r)
    np.testing.assert_allclose(step, expected, atol=1e-10)
