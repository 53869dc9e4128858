"""`P.update`: against SuperLU, against the definition of an ILU on a pattern, and when it starts afresh."""

from functools import partial

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import spilu, splu

import jaxprec as jp
from jaxprec import linalg, native
from jaxprec.linalg import exact, refactor
from jaxprec.linalg.factors import with_data
from jaxprec.linalg.lineage import PatternHistory
from jaxprec.linalg.refactor import Pattern, Refactored


def jittered(A, seed, share=0.2):
    A = sp.csr_array(A, copy=True)
    A.data *= np.random.default_rng(seed).uniform(1 - share, 1 + share, A.nnz)
    return A


def by_definition(A, *patterns):
    """L and U on the `patterns`: each column is eliminated in full by those before it, and then cut."""
    in_L, in_U = (with_data(T, np.ones(T.nnz)).toarray() for T in patterns)
    L, U = np.eye(len(A)), 0 * A
    for j in range(len(A)):
        x = np.linalg.solve(L, A[:, j])
        L[:, j], U[:, j] = in_L[:, j] * x / x[j], in_U[:, j] * x
    return L, U


@pytest.fixture
def superlu_calls(cpu, monkeypatch):
    """A list that collects the matrices which SuperLU is given."""
    matrices = []
    factor = exact.factor

    def recording(routine, A, **options):
        matrices.append(A)
        return factor(routine, A, **options)

    monkeypatch.setattr(exact, "factor", recording)
    return matrices


@pytest.mark.parametrize("vector_bytes", [16, 32, 64])
def test_every_instruction_set_refactors_on_a_pattern(
    vector_bytes, cpu, random_matrix, assert_close, monkeypatch
):
    monkeypatch.setattr(refactor, "FILLED", np.inf)
    if cpu.jaxprec_vector_bytes(vector_bytes) != vector_bytes:
        pytest.skip(f"this processor has no vectors of {vector_bytes} bytes")
    for seed, n in enumerate([1, 2, 7, 8, 9, 16, *range(21, 120, 7)]):
        A, b = random_matrix(seed, n), np.random.default_rng(seed).standard_normal((n, 2))
        B = jittered(A, seed)
        complete = Refactored.of(Pattern.of(splu(A)), B)
        assert_close(complete.solve(b), splu(B.tocsc()).solve(b), 2000)
        assert_close(complete.solve(b[:, 0], True), splu(B.tocsc()).solve(b[:, 0], "T"), 2000)
        factors = Refactored.of(Pattern.of(spilu(A, 0.03, drop_rule="basic")), B).factors
        expected = by_definition(B[factors.rows][:, factors.columns].toarray(), *factors.triangles)
        for T, dense in zip(factors.triangles, expected, strict=True):
            np.testing.assert_allclose(T.toarray(), dense, atol=1e-12)


def test_truncated_factors_are_the_complete_ones_on_the_pattern(cpu, random_matrix, monkeypatch):
    monkeypatch.setattr(refactor, "FILLED", 0)
    monkeypatch.setattr(Refactored, "_eliminate", None)
    for seed, n in enumerate([1, 2, 9, 30, 70, 120]):
        A = random_matrix(seed, n)
        pattern = Pattern.of(spilu(A + A.T, 1e-5, drop_rule="basic", permc_spec="MMD_AT_PLUS_A"))
        for B in jittered(A + A.T, seed), sp.csr_array(A + A.T).multiply(abs(A + A.T) > 0.5):
            factors = Refactored.of(pattern, sp.csr_array(B)).factors
            full = sp.csr_array(np.ones((n, n)))
            expected = by_definition(
                B.toarray()[factors.rows][:, factors.columns],
                sp.tril(full, format="csr"),
                sp.triu(full, format="csr"),
            )
            for T, dense in zip(factors.triangles, expected, strict=True):
                np.testing.assert_allclose(
                    T.toarray(), dense * with_data(T, np.ones(T.nnz)).toarray(), atol=1e-10
                )


def test_the_same_matrix_gets_superlus_error_or_by_truncation_less(cpu, laplacian, monkeypatch):
    """Dropping U's entries before they are used would make it five times larger."""
    A = sp.csr_array(laplacian(40))
    P = jp.ilu(A, 1e-4)
    assert P.refactored(A).error < P.error
    monkeypatch.setattr(refactor, "FILLED", np.inf)
    assert P.refactored(A).error == pytest.approx(P.error, rel=0.15)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_update_solves_the_new_matrix_in_the_old_program(
    backend, dtype, superlu_calls, x64, random_matrix, assert_close
):
    traces = []

    @jax.jit
    def both(P, b):
        traces.append(None)
        return P.solve(b), P.T.solve(b)

    for seed in range(4):
        A, b = random_matrix(seed, 90), np.random.default_rng(seed).standard_normal((90, 3), dtype)
        P, B = jp.ilu(A, 0, backend=backend, dtype=dtype), jittered(A, seed)
        superlu_calls.clear()
        for Q, M in [(jax.device_put(P).update(B), B), (P.T.update(B.T).update(2 * B.T).T, 2 * B), (P, A)]:
            x, y = both(Q, b)
            reference = splu(M.tocsc())
            assert_close(x, reference.solve(b), 2000)
            assert_close(y, reference.solve(b, "T"), 2000)
            assert (Q.backend, Q.nnz, Q.drop_tol) == (backend, P.nnz, 0) and Q.error < 1e-13
        assert not superlu_calls
    assert len(traces) == 1


def test_an_update_starts_afresh_with_the_same_settings_when_the_error_has_doubled(superlu_calls, laplacian):
    K, eye = laplacian(30), sp.eye_array(900)
    make = partial(jp.ilu, drop_tol=np.float32(1e-3), permc_spec="COLAMD")
    P = make(K + eye)
    counts = []
    for shift in 0.9 ** np.arange(1, 30):
        superlu_calls.clear()
        P = P.update(K + shift * eye)
        counts.append(len(superlu_calls))
        new = make(K + shift * eye)
        assert P.error < 2.5 * new.error and (not counts[-1] or (P.nnz, P.error) == (new.nnz, new.error))
    assert 1 < sum(counts) < 12


def test_a_lost_pivot_or_a_new_entry_is_noticed(cpu, x64, assert_close):
    swap, b = np.array([[0.0, 1], [1, 0]]), np.array([1.0, 2])
    for A, B in [(np.eye(2) * 2 + swap, swap), (np.eye(2), np.eye(2) + swap / 2)]:
        for P in jp.ilu(A), jp.ilu(splu(sp.csc_array(A))):
            assert_close(P.update(B).solve(b), np.linalg.solve(B, b))


def test_what_cannot_be_updated_is_refused(laplacian):
    A = laplacian(12)
    floating = A - sp.diags_array(A.sum(axis=1))
    for P in jp.ilu(A), jp.ilu(A, 0.1):
        with pytest.raises(jp.SingularError, match="Neumann"):
            P.update(floating)
    for bad, message in [
        (np.eye(3), r"shape \(144, 144\), not \(3, 3\)"),
        (A * np.nan, "NaN"),
        (A * 1j, "complex"),
    ]:
        for Q in P, jp.jacobi(A):
            with pytest.raises(jp.InputError, match=message):
                Q.update(bad)
    with pytest.raises(jp.InputError, match="range of float32"):
        P.update(A * 1e50)
    with pytest.raises(jp.InputError, match="outside jit"):
        jax.jit(lambda P: P.update(A))(P)
    with pytest.raises(jp.InputError, match="with_values"):
        jp.triangular(np.eye(2)).update(np.eye(2))
    assert jp.jacobi(A).update(2 * A).solve(np.ones(144))[0] == 1 / 8


def test_without_the_kernel_an_update_factors_afresh(laplacian, monkeypatch):
    monkeypatch.setattr(native, "has_routines", lambda: False)
    A = laplacian(8)
    assert jp.ilu(A, backend="dense").update(2 * A).error == jp.ilu(2 * A, backend="dense").error


def test_a_resumed_lineage_makes_the_same_factors(superlu_calls, laplacian, x64):
    matrices = [sp.csr_array(laplacian(12) + 0.8**k * sp.eye_array(144)) for k in range(12)]

    def run(lineage, matrices):
        build = linalg.as_factory(partial(jp.ilu, drop_tol=1e-2), lineage).build
        return [(np.asarray(build(A).solve(np.ones(144))), lineage.snapshot()) for A in matrices]

    unbroken = run(PatternHistory(), matrices)
    assert 1 < len(superlu_calls) < 6
    for k, (_, resumed) in enumerate(unbroken[1:]):
        for (x, _), (expected, _) in zip(run(resumed, matrices[k:]), unbroken[k:], strict=True):
            np.testing.assert_array_equal(x, expected)


def test_a_function_of_the_users_is_called_for_every_matrix(superlu_calls, laplacian):
    factory = linalg.as_factory(lambda A: jp.ilu(A + sp.eye_array(64), 1e-3), PatternHistory())
    for scale in (1, 1.01):
        factory.build(sp.csr_array(scale * laplacian(8)))
    assert len(superlu_calls) == 2
