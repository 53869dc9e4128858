"""The native direct solver against SuperLU: instruction sets, pivots that wait, threads and bad input."""

import contextlib
import ctypes
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from jax.experimental.sparse import BCOO, BCSR
from scipy.sparse.linalg import splu

import jaxprec as jp
from jaxprec import linalg
from jaxprec.linalg import exact, multifrontal, ordering
from jaxprec.linalg.factors import with_data

pytestmark = pytest.mark.usefixtures("cpu", "x64")


@pytest.fixture
def limit_memory():
    """Sets the bytes that the native solver may take, until the test ends."""
    yield lambda size: multifrontal.library().jaxprec_configure(ordering.callback, ctypes.c_double(size))
    multifrontal.library.__wrapped__()


def dominant(A):
    return A + sp.diags_array(1 + abs(A).sum(axis=1))


def with_held_rows(A, rng):
    is_free = rng.random(A.shape[0]) < 0.8
    return sp.diags_array(1.0 * is_free) @ A + sp.diags_array(-3.0 * ~is_free)


def shuffled(A, rng):
    return sp.csr_array(A)[rng.permutation(A.shape[0])]


KINDS = {
    "definite": lambda A, rng: dominant(A + A.T),
    "held": lambda A, rng: with_held_rows(dominant(A + A.T), rng),
    "indefinite": lambda A, rng: A + A.T + sp.diags_array(10 ** rng.uniform(-3, 0, A.shape[0])),
    "dominant": lambda A, rng: dominant(A),
    "shuffled": lambda A, rng: shuffled(with_held_rows(dominant(A), rng), rng),
    "tiny diagonal": lambda A, rng: shuffled(dominant(A), rng) + 1e-9 * sp.eye_array(A.shape[0]),
    "saddle": lambda A, rng: sp.block_array([[None, dominant(A)], [dominant(A).T, A @ A.T]]),
    "scaled": lambda A, rng: dominant(A) * 10 ** rng.uniform(-9, 9, (A.shape[0], 1)),
}


@pytest.mark.parametrize("vector_bytes", [16, 32, 64])
@pytest.mark.parametrize("kind", KINDS)
def test_random_matrices_match_superlu(kind, vector_bytes, cpu):
    if cpu.jaxprec_vector_bytes(vector_bytes) != vector_bytes:
        pytest.skip(f"this processor has no vectors of {vector_bytes} bytes")
    for seed, n in enumerate([1, 2, 3, 7, 8, 9, 17, 40, 90, 260]):
        rng = np.random.default_rng([seed, vector_bytes])
        A = sp.random_array((n, n), density=min(1, rng.uniform(1, 9) / n), rng=rng, data_sampler=rng.normal)
        A = sp.csc_array(KINDS[kind](A, rng))
        factors, reference = linalg.lu(A), splu(A)
        for transposed, M in enumerate([A, A.T]):
            b = rng.standard_normal((A.shape[0], 1 + seed))
            x, expected = factors.solve(b, transposed), reference.solve(b, "NT"[transposed])
            assert abs(x - expected).max() < 1e-8 * abs(expected).max()
            assert (abs(M @ x - b) <= 1e-12 * (abs(M) @ abs(x) + abs(b))).all()
            assert abs(factors.factors.solve(b, transposed) - x).max() < 1e-5 * abs(x).max()


@pytest.mark.parametrize("skew", [0, 0.5])
def test_threads_give_the_same_bits_in_large_fronts(skew, cpu, laplacian):
    A = sp.csr_array(laplacian(13, 3) + skew * sp.eye_array(2197, k=1))
    b = np.random.default_rng(0).standard_normal(2197)

    def scaled_solve(k):
        with jax.enable_x64(True):
            return k * jp.spsolve(k * A, b)

    with ThreadPoolExecutor(3) as pool, pytest.MonkeyPatch.context() as patch:
        patch.setattr(multifrontal, "cores", lambda: 1)
        first = linalg.lu(A).factors.solve(b)
        patch.setattr(multifrontal, "cores", lambda: 4)
        repeats = pool.map(lambda _: linalg.lu(A).factors.solve(b), range(4))
        assert all(np.array_equal(x, first) for x in repeats)
        scaled = pool.map(scaled_solve, [1, 2, 4, 1, 2, 4])
        np.testing.assert_allclose(list(scaled), [first] * 6, atol=1e-13)
    np.testing.assert_allclose(A @ first, b, atol=1e-13)


def test_shuffled_rows_are_matched_back(laplacian):
    A = sp.csr_array(laplacian(80))
    A.eliminate_zeros()
    M = shuffled(A, np.random.default_rng(0))
    assert linalg.lu(M).nnz == linalg.lu(A).nnz
    assert exact.factorable(M).nnz == A.nnz  # whose test of the structure must end


def test_symmetry_halves_the_factors_and_their_pivots_tell_definiteness(laplacian):
    A, eye = laplacian(20), sp.eye_array(400)
    held = with_held_rows(A, np.random.default_rng(0))
    assert 2 * linalg.lu(A).nnz == linalg.lu(A + 0.1 * sp.triu(A, 1)).nnz
    assert 2 * linalg.lu(held).nnz == linalg.lu(held + 0.1 * sp.triu(held, 1)).nnz
    lowest = 8 * np.sin(np.pi / 42) ** 2
    assert linalg.lu(A - 0.99 * lowest * eye).factors.has_positive_pivots is True
    assert linalg.lu(A - 1.01 * lowest * eye).factors.has_positive_pivots is False


@pytest.mark.parametrize("tiny", [1e-15, 1e-10, 1e-3])
def test_a_bad_pivot_is_recovered_from(tiny):
    """Symmetric elimination on this diagonal loses every digit, or many."""
    rng = np.random.default_rng(0)
    A = rng.standard_normal((40, 40))
    A = A + A.T
    np.fill_diagonal(A, 4 * tiny)
    x = rng.standard_normal(40)
    np.testing.assert_allclose(jp.spsolve(sp.csr_array(A), A @ x), x, atol=1e-11)


def test_singular_matrices_are_told_from_ill_conditioned_ones(laplacian):
    A = laplacian(30)
    floating = A - sp.diags_array(A.sum(axis=1))
    scale = sp.diags_array(np.random.default_rng(0).uniform(1, 2, 900))
    twins = sp.vstack([sp.csr_array(A)[:-1], sp.csr_array(A)[[5]]])
    for singular in floating, scale @ floating @ scale, floating @ scale, sp.block_diag([A, floating]), twins:
        for b in np.ones(singular.shape[0]), singular @ np.arange(singular.shape[0]):
            with pytest.raises(jp.SingularError, match="singular"):
                jp.spsolve(singular, b)
    weak = floating + 1e-10 * sp.eye_array(900)
    np.testing.assert_allclose(jp.spsolve(weak, np.ones(900)), 1e10, rtol=1e-4)


def test_a_singular_indefinite_matrix_is_not_judged_by_unpivoted_factors(laplacian):
    for m in 5, 11, 17, 23:
        with pytest.raises(jp.SingularError):
            jp.spsolve(laplacian(m) - (4 - 3**0.5) * sp.eye_array(m * m), np.arange(m * m))


def test_in_single_precision_a_small_shift_is_told_from_rounding():
    D = sp.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(1999, 2000))
    b = np.ones(2000, np.float32)
    k = sp.diags_array(np.random.default_rng(0).uniform(1, 2, 1999))
    np.testing.assert_allclose(jp.spsolve((2000**2 * D.T @ D + sp.eye_array(2000)).astype(np.float32), b), 1)
    with pytest.raises(jp.SingularError):
        jp.spsolve((D.T @ k @ D).astype(np.float32), b)


@pytest.mark.parametrize("seed", range(5))
def test_a_matrix_that_only_rounding_to_float32_makes_regular_is_refused(seed):
    rng = np.random.default_rng(seed)
    for n in 3, 30, 300:
        B = sp.eye_array(n - 1, n) - sp.eye_array(n - 1, n, k=1) @ sp.diags_array(rng.uniform(0.9, 1.1, n))
        C = sp.diags_array(rng.uniform(1, 2, n - 1)) @ B @ sp.diags_array(rng.uniform(1, 2, n))
        for A in B.T @ B, B.T @ C:
            with pytest.raises(jp.SingularError):
                jp.spsolve(A.astype(np.float32), np.ones(n, np.float32))


def test_a_dominant_matrix_is_solved_beyond_float32s_precision(laplacian):
    n = 20_000
    x = np.arange(1, n + 1) / (n + 1)
    A = (laplacian(n, 1) * (n + 1) ** 2).astype(np.float32)
    np.testing.assert_allclose(jp.spsolve(A, np.full(n, 2, np.float32)), x * (1 - x), rtol=1e-6)


def test_an_order_for_a_weak_diagonal_does_not_outlast_it(laplacian):
    A = sp.csr_array(laplacian(26))
    A.eliminate_zeros()
    weak = with_data(A, np.random.default_rng(0).standard_normal(A.nnz) * (A.data < 0))
    assert multifrontal.Multifrontal(weak).has_positive_pivots is None
    assert multifrontal.Multifrontal(A).has_positive_pivots


def test_factors_that_a_second_attempt_has_lost_are_not_used(laplacian, limit_memory):
    factors = linalg.lu(laplacian(10))
    limit_memory(2e3)
    for _ in range(2):
        with pytest.raises(jp.TooLargeError):
            factors.solve(np.full(100, 1e308))  # whose overflow sends it to stricter pivots
    with pytest.raises(jp.TooLargeError):
        factors.factors.solve(np.ones(100))


def test_a_pattern_is_analysed_once_and_repeats_and_padding_are_understood(laplacian, monkeypatch):
    minimum_degree = Mock(wraps=ordering.minimum_degree)
    monkeypatch.setattr(ordering, "minimum_degree", minimum_degree)
    A, b = laplacian(7).tocoo(), np.arange(49.0)
    indices = np.vstack([np.stack(A.coords, axis=1)[::-1], [[-1, -1], [49, 0], [3, 2**40], [48, 48]]])
    for k in 1.0, 2, 3:
        values = k * np.r_[A.data[::-1], 1, np.nan, 7, -1]
        np.testing.assert_allclose(
            k * A @ jp.spsolve(BCOO((values, indices), shape=A.shape), b), b, atol=1e-12
        )
    assert minimum_degree.call_count == 1


def test_damaged_indices_stay_in_bounds(laplacian):
    """A wrong answer or an error is allowed, a crash is not. The sanitisers see the silent accesses."""
    A = sp.csr_array(laplacian(5))
    rng = np.random.default_rng(0)

    def damaged(indices):
        return np.where(rng.random(len(indices)) < 0.05, rng.integers(-200, 200, len(indices)), indices)

    for _ in range(100):
        columns, starts = damaged(A.indices), damaged(A.indptr)
        with contextlib.suppress(jp.SingularError):
            jp.spsolve(BCSR((A.data, columns, starts), shape=A.shape), np.ones(25))
    np.testing.assert_allclose(A @ jp.spsolve(A, np.ones(25)), 1)


def test_factors_beyond_the_memory_are_refused(laplacian, limit_memory):
    limit_memory(1e5)
    with pytest.raises(jp.TooLargeError, match="memory"):
        jp.spsolve(laplacian(41), np.ones(1681), throw=False)
    limit_memory(1e9)
    assert np.isfinite(jp.spsolve(laplacian(41), np.ones(1681))).all()
