"""`spsolve` under JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO, BCSR
from jax.test_util import check_grads

import jaxprec as jp

pytestmark = pytest.mark.usefixtures("cpu", "x64")

DENSE = np.array([[0, 2.0, 0, 1], [3, 0, 0, 0], [1, 0, 4, -1], [0, 1, 1, 5]])
COO, CSR = BCOO.fromdense(DENSE), BCSR.fromdense(DENSE)
B = np.array([[1.0, -2], [0, 1], [3, 1], [2, 2]])


def solve(values, b, **options):
    return jp.spsolve(BCOO((values, COO.indices), shape=(4, 4)), b, **options)


def by_rows(values, b):
    return jp.spsolve(BCSR((values, CSR.indices, CSR.indptr), shape=(4, 4)), b)


def dense(values):
    return jnp.zeros((4, 4), values.dtype).at[tuple(COO.indices.T)].set(values)


@pytest.mark.parametrize(
    ("function", "matrix_part", "load_part"),
    [(solve, 0, 0), (solve, 1j, 1j), (by_rows, 1j, 0), (by_rows, 0, 1j)],
)
def test_derivatives_of_second_order(function, matrix_part, load_part):
    values, b = COO.data.astype(float) + matrix_part * np.arange(9.0), B + load_part * B[::-1]
    np.testing.assert_allclose(function(values, b), np.linalg.solve(dense(values), b), rtol=1e-13)
    check_grads(jax.jit(function), (values, b), 2, atol=1e-6, rtol=1e-6, eps=1e-5)


def test_a_hessian_and_vmap_match_dense_algebra():
    values = np.asarray(COO.data, float)
    batch = values * np.random.default_rng(0).uniform(1, 2, (3, 9))

    def transformed(solve):
        def energy(values, b):
            return (solve(values, b) ** 2).sum()

        both = jax.vmap(jax.vmap(jax.grad(energy), (None, 1)), (0, None))
        return jax.hessian(energy)(values, B), both(batch, B), jax.vmap(solve)(batch, batch[:, :4])

    expected = jax.jit(lambda: transformed(lambda values, b: jnp.linalg.solve(dense(values), b)))()
    for actual, known in zip(jax.jit(lambda: transformed(solve))(), expected, strict=True):
        np.testing.assert_allclose(actual, known, atol=1e-12)


def test_traced_indices_are_solved_natively_and_a_second_call_compiles_nothing(caplog):
    compiled = jax.jit(jp.spsolve)
    first, other = BCOO.fromdense(DENSE), BCOO.fromdense(DENSE.T)
    assert "callback" not in compiled.lower(first, B).as_text()
    compiled(first, B)
    jp.spsolve(first, B)
    with jax.log_compiles():
        np.testing.assert_allclose(DENSE.T @ np.asarray(compiled(other, B)), B, atol=1e-14)
        np.testing.assert_allclose(DENSE.T @ np.asarray(jp.spsolve(other, B)), B, atol=1e-14)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 0.321)(B)
        assert "Compiling" in caplog.text


def test_the_result_has_the_common_type():
    single = np.asarray(COO.data, np.float32)
    for values, b, dtype in [
        (single, B.astype(np.float32), np.float32),
        (single, B, np.float64),
        (single.astype(int), B.astype(int), np.float64),
        (single, B.astype(np.complex64), np.complex64),
    ]:
        x = solve(values, b)
        assert x.dtype == dtype
        np.testing.assert_allclose(DENSE @ x, B, atol=1e-6)


def test_singular_and_nan_matrices_fail_loudly_unless_asked_not_to():
    for entry, value, error, message in [
        (2, 0, jp.SingularError, "row 1"),
        (3, np.nan, jp.InputError, "NaN"),
    ]:
        values = COO.data.at[entry].set(value)
        with pytest.raises(error, match=message):
            solve(values, B)
        with pytest.raises(Exception, match=message):
            jax.block_until_ready(jax.jit(solve)(values, B))
        assert np.isnan(solve(values, B, throw=False)).all()
    assert np.isnan(solve(COO.data, np.where(B == 3, np.nan, B))).all(axis=0).tolist() == [True, False]


def test_bad_input():
    for A, b, message in [
        (DENSE, B, "BCOO, a BCSR or a SciPy"),
        (BCOO.fromdense(DENSE[:3]), B, "square"),
        (BCOO.fromdense(np.stack([DENSE] * 2), n_batch=1), B, "vmap"),
        (COO, B[:3], r"shape \(4,\) or \(4, k\)"),
    ]:
        with pytest.raises(jp.InputError, match=message):
            jp.spsolve(A, b)
