"""Mapping over rows in groups gives what a plain lookup for each row gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxprec import mapping


@pytest.mark.parametrize("rows, count", [(0, 3), (1, 3), (5, 40), (100, 7), (3001, 2), (270_001, 50)])
def test_rows_in_groups_get_their_own_values_and_derivatives(rows, count):
    rng = np.random.default_rng(rows)
    table = rng.random((count, 2))
    groups = rng.geometric(0.2, rows) % count  # of uneven sizes, and some empty
    x = rng.random((rows, 2))

    @jax.jit
    def values_and_slopes(x):
        def mapped(x):
            return mapping.in_groups(lambda k, x: jnp.asarray(table)[k] * x**2, jnp.asarray(groups), count, x)

        values, pull_back = jax.vjp(mapped, x)
        return values, pull_back(jnp.ones_like(values))[0]

    values, slopes = values_and_slopes(x)
    np.testing.assert_allclose(values, table[groups] * x**2, rtol=1e-5)
    np.testing.assert_allclose(slopes, 2 * table[groups] * x, rtol=1e-5)


def test_a_rowwise_function_takes_nested_batches_as_rows_and_keeps_its_derivatives():
    lengths = []

    @mapping.rowwise
    def cubes(scale, x, k):
        lengths.append(len(x))
        return scale * k[:, None] * x**3

    x = np.random.default_rng(0).random((4, 5, 3, 2))
    k = np.array([1, 2, 3])
    batched = jax.vmap(jax.vmap(lambda x: cubes(1.0, x, k)))
    np.testing.assert_allclose(batched(x), k[:, None] * x**3, rtol=1e-5)
    assert max(lengths) == 4 * 5 * 3

    slopes = jax.grad(lambda x: batched(x).sum())
    np.testing.assert_allclose(slopes(x), 3 * k[:, None] * x**2, rtol=1e-5)
    np.testing.assert_allclose(jax.grad(lambda x: slopes(x).sum())(x), 6 * k[:, None] * x, rtol=1e-5)
    np.testing.assert_allclose(jax.jacrev(cubes)(2.0, x[0, 0], k), k[:, None] * x[0, 0] ** 3, rtol=1e-5)

    scales = np.arange(5.0)
    scaled = jax.vmap(cubes, (0, 0, None))(scales, x[0], k)
    np.testing.assert_allclose(scaled, scales[:, None, None] * k[:, None] * x[0] ** 3, rtol=1e-5)
