"""The powers that are read off a program enclose the true ones."""

from math import inf

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxprec.powers import CONSTANT, LINEAR, powers


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda u, x: jnp.sin(x) @ u / x[0], (1, 1)),
        (lambda u, x: jnp.where(x > 0, u, 0).sum(), (1, 1)),
        (lambda u, x: u[0] + 1, (0, 1)),
        (lambda u, x: u @ u + u[1], (1, 2)),
        (lambda u, x: jnp.exp(x).sum(), (0, 0)),
        (lambda u, x: jnp.where(u > 0, u, 0).sum(), (0, inf)),
        (lambda u, x: x[0] / u[0], (0, inf)),
        (lambda u, x: u.astype(int).sum() * 1.0, (0, inf)),
        (lambda u, x: x[u[0].astype(int)], (0, inf)),
    ],
)
def test_powers(function, expected):
    program = jax.make_jaxpr(function)(np.ones(2), np.ones(2)).jaxpr
    assert powers(program, [LINEAR, CONSTANT]) == [expected]
