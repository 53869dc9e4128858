"""The merged levels behind the XLA and CUDA backends, and the CUDA kernel's schedule."""

import os
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import spilu, spsolve_triangular

import jaxprec as jp
from jaxprec import linalg
from jaxprec.linalg import stages, xla
from jaxprec.linalg.factors import Factors

SINGLE = np.dtype(np.float32)


@pytest.fixture
def staged(monkeypatch):
    """Makes backend="xla" plan as it does for an accelerator."""
    monkeypatch.setattr(xla, "is_serial", lambda: False)


def merged(*triangles):
    order = np.arange(triangles[0].shape[0])
    return stages.merged(Factors(triangles, (True, False)[: len(triangles)], order, order), SINGLE)


def chain(n, below):
    return sp.diags_array([np.full(n - 1, below), np.ones(n)], offsets=[-1, 0], format="csr")


@pytest.mark.parametrize(("m", "dim", "drop_tol"), [(60, 2, 1e-1), (60, 2, 1e-4), (14, 3, 1e-2)])
def test_an_ilu_takes_few_stages_and_little_fill(m, dim, drop_tol, laplacian):
    factors = spilu(laplacian(m, dim), drop_tol, drop_rule="basic", permc_spec="MMD_AT_PLUS_A")
    result = merged(factors.L, factors.U)
    assert max(triangle.stage.max() for triangle in result) < 20
    assert sum(triangle.nnz for triangle in result) <= 2 * (factors.L.nnz + factors.U.nnz)


def test_stages_are_block_substitution(random_triangle):
    L = random_triangle(0, 200)
    (result,) = merged(L)
    same = result.stage[:, None] == result.stage
    np.testing.assert_allclose(result.inverse @ (L.toarray() * same), np.eye(200), atol=1e-13)
    np.testing.assert_array_equal(result.coupling.toarray(), -L.toarray() * ~same)
    rows, columns = result.coupling.nonzero()
    assert rows.size and (result.stage[rows] > result.stage[columns]).all()


def test_a_chain_takes_more_stages_and_not_more_fill(staged, assert_close):
    L = chain(5000, -0.9)
    (result,) = merged(L)
    assert result.nnz <= 2 * L.nnz and 500 < result.stage.max() < 2500
    T, b = jp.triangular(L, backend="xla"), np.ones(5000)
    assert_close(T.solve(b), spsolve_triangular(L, b))
    assert T.forward.chunks.value.size < 30 * L.nnz


def test_an_arrow_is_not_filled_in():
    """Merging its three levels would give n² / 4 entries."""
    n = 200_001
    first, last = np.arange(n // 2), np.arange(n // 2 + 1, n)
    hub = np.full(n // 2, n // 2)
    L = sp.eye_array(n) + sp.csr_array(
        (np.full(n - 1, 1e-3), (np.append(hub, last), np.append(first, hub))), (n, n)
    )
    assert merged(L)[0].nnz <= 2 * L.nnz


def test_an_ill_conditioned_triangle_gets_more_stages(staged, monkeypatch):
    rng = np.random.default_rng(0)
    full = np.tril(rng.standard_normal((48, 48)), -1) + np.eye(48)  # so that merging adds no entries
    L = sp.csr_array(full)
    b = L @ rng.standard_normal(48)

    def residual():
        x = np.asarray(jp.triangular(L, backend="xla", dtype=SINGLE).solve(b.astype(SINGLE)))
        return (np.abs(L @ x - b) / (abs(L) @ np.abs(x))).max()

    assert residual() < 2e-5 and merged(L)[0].stage.max() > 0
    monkeypatch.setattr(stages, "TOLERANCE", np.inf)
    assert residual() > 2e-4


def test_xla_in_stages_matches_superlu(staged, laplacian, random_triangle, assert_close):
    A = laplacian(14)
    L = random_triangle(0, 196)
    b = np.random.default_rng(0).standard_normal((196, 3))
    factors = spilu(A, 1e-4)
    P = jp.ilu(factors, backend="xla")
    assert not P.forward.chunks.is_serial
    assert_close(P.solve(b), factors.solve(b))
    assert_close(P.T.solve(b), factors.solve(b, "T"))
    assert_close(linalg.sparse(A @ L, backend="xla").T @ b, (A @ L).T @ b)
    T = jp.triangular(L, backend="xla")
    assert_close(T.with_values(2 * T.values).solve(b), spsolve_triangular(2 * L, b))


def test_on_a_cpu_xla_compiles_substitution_as_one_loop():
    """Dispatched operation by operation it would take a hundred times as long. This needs XLA's optimiser."""
    script = """
import jax, numpy as np, jaxprec as jp
for dtype in (np.float32, np.float64):
    P, b = jp.ilu(np.eye(25), backend="xla", dtype=dtype), np.ones((25, 32), dtype)
    assert jax.jit(type(P).solve).lower(P, b).compile().as_text().count("xla_cpu_small_call") >= 2
"""
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_ENABLE_X64": "1"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_no_row_of_a_cuda_product_touches_what_another_writes(emulator, laplacian):
    P = jp.ilu(laplacian(30), 1e-3, backend="cuda")
    for plan in (P.forward, P.backward):
        bounds, target, start, column = map(
            np.asarray, (plan.bundle[plan.bounds], plan.target, plan.start, plan.column)
        )
        bounds = bounds[: np.argmax(bounds) + 1]
        assert len(bounds) > 8
        for first, last in pairwise(bounds):
            written = set(target[first:last])
            assert len(written) == last - first and written.isdisjoint(column[start[first] : start[last]])
