"""Replacing a triangle's entries, and differentiating in them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from jax.experimental.sparse import BCOO
from scipy.linalg import solve_triangular

import jaxprec as jp

pytestmark = pytest.mark.usefixtures("x64")


def in_full(L, values, unit=False):
    M = type(L)((values, L.indices, L.indptr), L.shape).toarray()
    return M + np.diag(1 - M.diagonal()) if unit else M


@pytest.mark.parametrize(("lower", "unit"), [(True, False), (False, True)])
def test_derivatives_match_finite_differences(backend, lower, unit, random_triangle):
    L = random_triangle(3, 30) if lower else random_triangle(3, 30).T  # CSR or CSC
    rng = np.random.default_rng(0)
    values, direction = L.data * rng.uniform(0.5, 1.5, L.nnz), rng.standard_normal(L.nnz)
    b = rng.standard_normal((30, 2))
    T = jp.triangular(L, lower, unit_diagonal=unit, backend=backend)
    np.testing.assert_array_equal(T.values, L.data)

    def ours(values):
        new = T.with_values(values)
        return jnp.sum(jnp.sin(new.solve(b) / 50)) + jnp.sum(new.T.solve(b[:, 0]) * b[:, 1])

    def reference(values):
        M = in_full(L, values, unit)
        return np.sum(np.sin(np.linalg.solve(M, b) / 50)) + np.linalg.solve(M.T, b[:, 0]) @ b[:, 1]

    steps = 1e-6 * np.eye(L.nnz)
    differences = np.array([reference(values + h) - reference(values - h) for h in steps]) / 2e-6
    value, gradient = jax.jit(jax.value_and_grad(ours))(values)
    np.testing.assert_allclose(value, reference(values), rtol=1e-10)
    np.testing.assert_allclose(gradient, differences, atol=1e-5 * np.abs(differences).max())
    slope = jax.jit(lambda v: jax.jvp(ours, (v,), (direction,))[1])(values)
    np.testing.assert_allclose(slope, differences @ direction, rtol=1e-4)


def test_vmap_over_values(backend, random_triangle, assert_close):
    L, rng = random_triangle(1, 25), np.random.default_rng(0)
    values, b = L.data * rng.uniform(0.5, 1.5, (3, L.nnz)), rng.standard_normal(25)
    T = jp.triangular(L, backend=backend).T
    x = jax.jit(jax.vmap(lambda v: T.with_values(v).solve(b), out_axes=1))(values)
    assert_close(x, np.array([np.linalg.solve(in_full(L, v).T, b) for v in values]).T)


def test_new_values_may_be_unsafe_to_invert(backend):
    """The inverse of this triangle grows like 3**i, which no block inverted beforehand could survive."""
    L = sp.diags_array([np.full(199, 0.1), np.ones(200)], offsets=[-1, 0], format="csr")
    values = np.where(L.data == 1, 1.0, -3.0)
    x = np.random.default_rng(0).integers(-9, 9, 200).astype(float)  # so that substitution is exact
    T = jp.triangular(L, backend=backend).with_values(values)
    np.testing.assert_array_equal(T.solve(in_full(L, values) @ x), x)


def test_second_derivatives():
    T = jp.triangular(np.array([[2.0, 0], [1, 4]]))

    def last(values):  # of the solution for b = (1, 0): −v₁ / (v₀ v₂)
        return T.with_values(values).solve(jnp.array([1.0, 0]))[1]

    expected = jax.jit(jax.hessian(lambda v: -v[1] / (v[0] * v[2])))(T.values)
    np.testing.assert_allclose(jax.jit(jax.hessian(last))(T.values), expected, atol=1e-15)


def test_values_keep_the_order_of_a_bcoo_with_repeats_and_padding():
    indices = np.array([[2, 2], [1, 0], [3, 3], [0, 0], [1, 0], [1, 1], [0, 2], [2, 0]])
    T = jp.triangular(BCOO((np.array([4.0, 1, 9, 2, 1, 3, 0, 0]), indices), shape=(3, 3)))
    values, b = np.array([5.0, 2, np.nan, 1, -3, 2, 0, 6]), np.array([1.0, 2, 3])
    expected = solve_triangular([[1, 0, 0], [-1, 2, 0], [6, 0, 5]], b, lower=True)
    np.testing.assert_allclose(T.with_values(values).solve(b), expected)
    gradient = jax.jit(jax.grad(lambda v: T.with_values(v).solve(b).sum()))(values)
    assert gradient[1] == gradient[4] != 0 and gradient[2] == gradient[6] == 0 and gradient[7] != 0
    values[6] = 7
    with pytest.raises(jp.InputError, match="other side"):
        T.with_values(values)
    assert np.isnan(jax.jit(lambda v: T.with_values(v).solve(b))(values)).all()


def test_a_unit_diagonal_need_not_be_stored():
    T = jp.triangular(sp.csr_array([[0, 0], [3, 0]]), unit_diagonal=True)
    np.testing.assert_array_equal(T.solve(np.ones(2)), [1, -2])
    np.testing.assert_array_equal(T.with_values(np.array([5])).solve(np.ones(2)), [1, -4])


def test_bad_values_are_named():
    T = jp.triangular(np.array([[2.0, 0], [1, 4]]))
    with pytest.raises(jp.InputError, match=r"expected 3 real values.*\(4,\)"):
        T.with_values(np.ones(4))
    with pytest.raises(jp.InputError, match="complex"):
        T.with_values(np.ones(3) * 1j)
    with pytest.raises(jp.InputError, match="value 1 is NaN"):
        T.with_values(np.array([1, np.nan, 1]))
    with pytest.raises(jp.SingularError, match="row 1 has a zero diagonal"):
        T.with_values(np.array([1.0, 1, 0]))
