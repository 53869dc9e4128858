"""Complex matrices and right-hand sides in `ilu` and `triangular`."""

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from jax.test_util import check_grads
from scipy.sparse.linalg import spilu, splu

import jaxprec as jp

pytestmark = pytest.mark.usefixtures("x64")


def turned(A, seed):
    """A with a random phase on each entry."""
    A = sp.csc_array(A, dtype=complex)
    A.data *= np.exp(2j * np.pi * np.random.default_rng(seed).random(A.nnz))
    return A


def test_an_ilu_and_its_transpose_match_superlu(backend, random_matrix, assert_close):
    A = turned(random_matrix(0), 0)
    b = turned(np.ones((60, 2)), 1).toarray()
    loose = spilu(A, 0.05)
    for P, reference in (jp.ilu(A, 0, backend=backend), splu(A)), (jp.ilu(loose, backend=backend), loose):
        assert_close(P.solve(b), reference.solve(b), 2000)
        assert_close(jax.jit(lambda P: P.T.solve(b[:, 0].real))(P), reference.solve(b[:, 0].real, "T"), 2000)
    assert_close(jp.ilu(A, 0, backend=backend).T.update(2j * A.T).solve(b), splu(A).solve(b, "T") / 2j, 2000)


def test_the_default_ilu_preconditions_helmholtz_in_single_precision(laplacian):
    A = laplacian(30) - (0.5 + 0.05j) * sp.eye_array(900)
    P = jp.ilu(A, dtype=np.complex64)
    x = np.ones(900, np.complex64)
    solved = P.solve((A @ x).astype(np.complex64))
    assert solved.dtype == np.complex64 and abs(solved - x).max() < 0.1 and P.error < 1e-2
    check_grads(P.solve, (x.astype(complex),), 1)
    with pytest.raises(jp.SingularError):
        jp.ilu(1j * (laplacian(9) - sp.diags_array(laplacian(9).sum(axis=1))) @ turned(sp.eye_array(81), 0))


@pytest.mark.parametrize(("lower", "unit_diagonal"), [(True, False), (False, True)])
def test_a_triangle_is_differentiable_in_its_entries(lower, unit_diagonal, backend, random_triangle):
    L = turned(random_triangle(1, 12) if lower else random_triangle(1, 12).T, 0)
    T, b = jp.triangular(L, lower, unit_diagonal=unit_diagonal, backend=backend), np.arange(12) * (1 - 2j)
    for scale, triangle in (1, T), (2j, T.with_values(2j * L.data)):
        dense = scale * L.toarray()
        if unit_diagonal:
            np.fill_diagonal(dense, 1)
        np.testing.assert_allclose(dense @ triangle.solve(b), b, atol=1e-10)
        np.testing.assert_allclose(dense.T @ triangle.T.solve(b), b, atol=1e-10)
    if backend == "cpu":
        check_grads(jax.jit(lambda values, b: T.T.with_values(values).solve(b)), (L.data, b), 2, eps=1e-5)


def test_real_factors_take_a_complex_right_hand_side(laplacian, assert_close):
    A, b = laplacian(5), np.arange(25) * (1 + 2j)
    assert_close(jp.ilu(A, 0).solve(b), np.linalg.solve(A.toarray(), b))
    assert_close(jp.triangular(sp.tril(A)).solve(b), np.linalg.solve(np.tril(A.toarray()), b))
    assert_close(jp.jacobi(A).solve(b), b / 4)
