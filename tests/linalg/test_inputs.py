"""Awkward matrices are accepted, and impossible ones refused with the cause."""

from functools import partial

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from jax.experimental.sparse import BCOO, BCSR
from scipy.sparse.linalg import spilu, splu

import jaxprec as jp
from jaxprec import linalg

MAKERS = [jp.ilu, jp.jacobi, jp.triangular, linalg.sparse, linalg.lu]
L = np.array([[2, 0, 0, 0], [1, 3, 0, 0], [0, -1, 4, 0], [5, 0, 2, 6]])
B = np.array([1.0, -2, 3, 4])


def unsorted_int64():
    A = sp.csr_array(([2, 3, 1, 4, -1, 6, 5, 2], [0, 1, 0, 2, 1, 3, 0, 2], [0, 1, 3, 5, 8]), (4, 4))
    A.indices, A.indptr = A.indices.astype(np.int64), A.indptr.astype(np.int64)
    return A


def repeats_and_padding():
    A = sp.coo_array(L)
    indices = np.vstack([np.column_stack(A.coords)] * 2 + [[[4, 4], [1, 4], [7, 0]]])
    return BCOO((np.concatenate([A.data / 4, 3 * A.data / 4, [9, 9, 9]]), indices), shape=(4, 4))


def forms():
    yield from (sp.coo_array(L).asformat(name) for name in ("coo", "csr", "csc", "lil", "dok", "dia", "bsr"))
    yield from (sp.csc_matrix(L), L, L.tolist(), unsorted_int64(), repeats_and_padding())
    yield from (BCSR.fromdense(L), BCOO.fromdense(L, n_batch=1))


def test_every_form_of_a_matrix(assert_close):
    for A in forms():
        assert_close(jp.triangular(A).solve(B), np.linalg.solve(L, B))
        assert_close(jp.ilu(A).solve(B), np.linalg.solve(L, B))
        assert_close(linalg.sparse(A) @ B, L @ B)


@pytest.mark.parametrize("make", MAKERS)
def test_the_callers_matrix_is_unchanged(make):
    A, before = unsorted_int64(), unsorted_int64()
    make(A)
    for name in ("data", "indices", "indptr"):
        np.testing.assert_array_equal(getattr(A, name), getattr(before, name), strict=True)


def test_adopted_factors_are_unchanged(random_matrix):
    factors = splu(random_matrix(0))
    before = [array.copy() for T in (factors.L, factors.U) for array in (T.data, T.indices)]
    jp.ilu(factors)
    jp.ilu(factors, backend="xla")
    after = [array for T in (factors.L, factors.U) for array in (T.data, T.indices)]
    assert all(map(np.array_equal, before, after))


@pytest.mark.parametrize("make", MAKERS)
def test_malformed_matrices(make):
    outside = sp.csr_array(L)
    outside.indices[2] = 99
    for A, message in [
        (np.where(L == 4, np.nan, L), "NaN in row 2, column 2"),
        (np.ones((3, 4)), r"square.*\(3, 4\)"),
        (np.ones((0, 0)), "not empty"),
        (outside, "indices are malformed"),
        ("matrix.mtx", "expected a SciPy sparse matrix"),
    ]:
        with pytest.raises(jp.InputError, match=message):
            make(A)


def test_malformed_right_hand_sides(backend):
    P = jp.ilu(L, backend=backend)
    for b, message in [
        (np.ones(5), r"\(4,\).*not \(5,\)"),
        (np.ones((4, 2, 2)), "shape"),
    ]:
        with pytest.raises(jp.InputError, match=message):
            P.solve(b)
    x = P.solve(np.column_stack([B * np.nan, B * 0]))
    assert np.isnan(x[:, 0]).all() and not x[:, 1].any()


def test_malformed_arguments():
    for call, message in [
        (lambda: jp.ilu(L, backend="gpu"), "one of auto, cpu, cuda, xla, dense, not 'gpu'"),
        (lambda: jp.ilu(L, -1), "drop_tol"),
        (lambda: jp.ilu(L, drop_rule="basic,aera"), "drop_rule must be some of basic, .* not 'basic,aera'"),
        (lambda: jp.ilu(L, dtype=np.float16), "float32 or float64"),
        (lambda: jp.jacobi(L * 1j), "complex"),
        (lambda: jp.triangular(L, lower=False), "not upper triangular.*row 1, column 0"),
        (lambda: jp.triangular(sp.eye_array(30_000), backend="dense"), "up to 20000 unknowns"),
        (lambda: jax.jit(jp.triangular)(L), "traced"),
    ]:
        with pytest.raises(jp.InputError, match=message):
            call()


def test_float64_data_without_64_bit_mode(backend):
    with jax.enable_x64(False):
        assert jp.triangular(L / 3, backend=backend).solve(B).dtype == np.float32
        with pytest.raises(jp.InputError, match="jax_enable_x64"):
            jp.ilu(L, dtype=np.float64, backend=backend)
        for scale in (1e60, 1e-60):
            for make in (jp.triangular, jp.ilu):
                with pytest.raises(jp.InputError, match="range of float32"):
                    make(L * scale, backend=backend)


def test_singular_matrices(laplacian):
    A = laplacian(8)
    with pytest.raises(jp.SingularError, match="Pin a value"):
        jp.ilu(A - sp.diags_array(A.sum(axis=1)))
    with pytest.raises(jp.SingularError, match="row 5 is empty"):
        jp.ilu(sp.diags_array(1.0 * (np.arange(64) != 5)) @ A)
    with pytest.raises(jp.SingularError, match="row 2 has a zero diagonal"):
        jp.triangular(np.where(L == 4, 0, L))


@pytest.mark.parametrize(
    "failure",
    [
        RuntimeError("SUPERLU_MALLOC fails for buf in intCalloc()"),
        RuntimeError("Malloc fails for A[]"),
        MemoryError(),
    ],
)
def test_superlu_out_of_memory_is_not_a_singular_matrix(failure, monkeypatch):
    def fail(matrix, **options):
        if matrix.shape[0] > 1:
            raise failure

    monkeypatch.setattr("jaxprec.linalg.exact.splu", fail)
    monkeypatch.setattr("jaxprec.linalg.superlu_ilu.spilu", fail)
    monkeypatch.setattr("jaxprec.native.has_routines", lambda: False)
    for make in (linalg.lu, partial(jp.ilu, backend="dense")):
        with pytest.raises(jp.TooLargeError, match=r"out of memory.* 4 unknowns.*coarser mesh"):
            make(L)


def test_a_fill_factor_past_superlus_sizes(laplacian):
    with pytest.raises(jp.TooLargeError, match=r"32-bit.*at most 8906"):
        jp.ilu(laplacian(220), 0.1, fill_factor=1e4)


def test_options_for_adopted_factors_are_not_dropped_silently():
    with pytest.warns(UserWarning, match="already computed"):
        jp.ilu(splu(sp.csc_array(L * 1.0)), fill_factor=3)


def test_rows_scaled_over_twelve_decades(backend, laplacian):
    rng = np.random.default_rng(0)
    A = sp.diags_array(10 ** rng.uniform(-6, 6, 400)) @ laplacian(20)
    x = rng.uniform(1, 2, 400)
    np.testing.assert_allclose(jp.ilu(A, 1e-8, backend=backend).solve(A @ x), x, rtol=1e-4)


def test_a_breakdown_from_the_fill_cap(laplacian, x64):
    A = laplacian(12)
    D = sp.eye_array(144) - sp.eye_array(144, k=-1)
    saddle = sp.block_array([[A, D.T], [D, None]], format="csc")
    with pytest.raises(RuntimeError, match="singular"):
        spilu(saddle, 1e-6, fill_factor=1)
    P = jp.ilu(saddle, 1e-6, fill_factor=1, permc_spec="COLAMD")
    np.testing.assert_allclose(P.solve(saddle @ np.ones(288)), 1, rtol=1e-2)


def test_the_default_tolerance_meets_its_target(laplacian, x64):
    A = laplacian(60)
    P, x = jp.ilu(A), splu(A).solve(np.ones(3600))
    error = np.linalg.norm(P.solve(A @ x) - x) / np.linalg.norm(x)
    assert error < 1e-2 and P.error == pytest.approx(error, rel=0.1)


def test_jacobi_and_identity(assert_close):
    assert_close(jp.jacobi(L).solve(B), B / L.diagonal())
    assert_close(jax.jit(lambda A: jp.jacobi(A).T.solve(B))(repeats_and_padding()), B / L.diagonal())
    assert_close(jax.jit(lambda A: jp.jacobi(A).solve(B))(BCSR.fromdense(L)), B / L.diagonal())
    assert_close(linalg.identity(L).solve(B), B)


def test_a_flow_on_a_sharply_graded_mesh_is_factored_without_row_exchanges():
    axis = np.r_[0, np.geomspace(1e-4, 1, 9)]
    fields = [
        jp.fem.Field("u", shape=(2,), degree=4, dirichlet={"boundary": 0.0}),
        jp.fem.Field("p", degree=3, pin=((0, 0), 0.0)),
    ]
    system = jp.fem.system(jp.Mesh.from_grid(jp.Grid(axis, axis)), fields, jp.fem.navier_stokes(0.01))
    with jax.enable_x64(True):
        A = linalg.to_scipy(system.jacobian(np.random.default_rng(0).random(system.size)))
    factors, pivoted = linalg.lu(A), splu(A.tocsc())
    assert factors.nnz < pivoted.nnz / 2
    x = np.ones(system.size)
    np.testing.assert_allclose(factors.solve(A @ x), x, rtol=1e-5)
    np.testing.assert_allclose(factors.solve(A.T @ x, transposed=True), x, rtol=1e-5)
    with jax.enable_x64(True):
        P = jp.ilu(A, drop_tol=0).update(2 * A)
        assert P.nnz < pivoted.nnz / 2
        np.testing.assert_allclose(P.solve(2 * A @ x), x, rtol=1e-3)
