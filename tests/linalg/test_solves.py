"""Every backend against SuperLU, under each of JAX's transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import spilu, splu, spsolve_triangular

import jaxprec as jp
from jaxprec import linalg


@jax.jit
def transformed(P, b, w):
    return {
        "solve": P.solve(b[:, 0]),
        "transposed": P.T.solve(b),
        "vmap": jax.vmap(P.solve, 1, 1)(b),
        "grad": jax.grad(lambda b: jnp.vdot(w, P.solve(b)))(b),
        "jvp": jax.jvp(P.solve, (b,), (w,))[1],
    }


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_adopted_factors_match_superlu(backend, dtype, random_matrix, assert_close):
    with jax.enable_x64(dtype == np.float64):
        for seed in range(8):
            A = random_matrix(seed)
            factors = spilu(A, 0.01, drop_rule="basic") if seed % 2 else splu(A)
            assert (factors.perm_r != factors.perm_c).any()
            b, w = np.random.default_rng(seed).standard_normal((2, 60, 5), dtype)
            P = jp.ilu(factors, backend=backend)
            got = transformed(P, b, w)
            assert P.backend == backend and got["solve"].dtype == dtype
            assert_close(got["solve"], factors.solve(b[:, 0]))
            assert_close(got["transposed"], factors.solve(b, "T"))
            assert_close(got["vmap"], factors.solve(b))
            assert_close(got["grad"], factors.solve(w, "T"))
            assert_close(got["jvp"], factors.solve(w))


@pytest.mark.parametrize("lower", [True, False])
def test_triangles_match_scipy(backend, lower, random_triangle, assert_close):
    for seed, n in enumerate([1, 7, 130]):
        L = random_triangle(seed, n) if lower else random_triangle(seed, n).T.tocsr()
        b = np.random.default_rng(seed).standard_normal((n, 3))
        T = jp.triangular(L, lower, backend=backend)
        assert_close(T.solve(b), spsolve_triangular(L, b, lower))
        assert_close(T.T.solve(b), spsolve_triangular(L.T, b, not lower))


def test_nested_transformations(backend, random_matrix, assert_close):
    A = random_matrix(0, 20)
    inverse = np.linalg.inv(A.toarray())
    P = jp.ilu(splu(A), backend=backend)
    b = np.random.default_rng(0).standard_normal((2, 20, 3, 4), np.float32)
    nested = jax.jit(jax.vmap(jax.vmap(P.solve, 1, 1)))
    hessian = jax.jit(jax.hessian(lambda b: jnp.sum(P.solve(b) ** 2) / 2))
    assert_close(nested(b), np.einsum("ij,ajbc->aibc", inverse, b), 2000)
    assert_close(hessian(b[0, :, 0, 0]), inverse.T @ inverse)
    assert jax.vmap(P.solve)(np.zeros((0, 20))).shape == (0, 20)
    assert P.solve(np.zeros((20, 0))).shape == (20, 0)


def test_vmap_is_one_call_on_unbatched_factors(cpu, random_matrix):
    P = jp.ilu(random_matrix(0), backend="cpu")
    text = jax.jit(lambda P, b: jax.vmap(P.solve)(b)).lower(P, jnp.ones((7, 60))).as_text()
    (call,) = [line for line in text.splitlines() if "@jaxprec_sweeps" in line]
    assert "while" not in text and "callback" not in text
    assert call.count("x7x") == 2  # b and x


def test_vmap_over_preconditioners(backend, random_matrix, assert_close):
    matrices = [random_matrix(seed, 12) for seed in range(3)]
    b = np.arange(12.0)
    stacked = jax.tree.map(lambda *a: jnp.stack(a), *(jp.ilu(splu(A), backend=backend) for A in matrices))
    expected = np.array([splu(A).solve(b) for A in matrices]).T
    assert_close(jax.vmap(lambda P: P.solve(b), out_axes=1)(stacked), expected)


def test_products(backend, assert_close):
    rng = np.random.default_rng(0)
    A = sp.vstack([sp.random_array((49, 50), density=0.03, rng=rng), np.ones((1, 50))])  # empty and full rows
    S = linalg.sparse(A, backend=backend)
    x, w = rng.standard_normal((2, 50, 45), np.float32)
    assert_close(S @ x[:, 0], A @ x[:, 0])
    assert_close(jax.vmap(S.T.__matmul__, 1, 1)(x), A.T @ x)
    assert_close(jax.grad(lambda x: jnp.vdot(w, S @ x))(x), A.T @ w)
    assert not np.any(linalg.sparse(sp.csr_array((50, 50)), backend=backend) @ x[:, 0])


def test_a_tight_ilu_of_a_pde(backend, laplacian, assert_close):
    factors = spilu(laplacian(40), 1e-4, drop_rule="basic", permc_spec="MMD_AT_PLUS_A")
    P = jp.ilu(factors, backend=backend)
    for k in (1, 20):
        b = np.random.default_rng(k).standard_normal((1600, k))
        assert_close(P.solve(b), factors.solve(b))


def test_refactorising_does_not_recompile(backend, laplacian):
    A = laplacian(24)
    traces = []

    @jax.jit
    def step(P, S, b):
        traces.append(None)
        return P.solve(S @ b)

    sizes = set()
    for shift in (0, 0.03, 0.1):
        M = A + shift * sp.eye_array(576) + shift * sp.eye_array(576, k=573)
        P = jp.ilu(M, 1e-3, backend=backend)
        sizes.add(P.nnz)
        step(P, linalg.sparse(M, backend=backend), np.ones(576))
    assert len(sizes) == 3 and len(traces) == 1


def test_a_solve_takes_the_precision_of_b(backend, random_matrix, x64, assert_close):
    A, b = random_matrix(1), np.arange(60)
    single, double = (jp.ilu(splu(A), backend=backend, dtype=dtype) for dtype in (np.float32, None))
    assert double.solve(b.astype(np.float32)).dtype == np.float32
    assert single.solve(b).dtype == np.float64
    assert_close(double.solve(b), splu(A).solve(b))
    assert 1e-10 < np.abs(single.solve(b) - splu(A).solve(b)).max() < 1e-4
    with jax.enable_x64(False):
        assert_close(double.solve(b), splu(A).solve(b))


@pytest.mark.parametrize("method", ["cg", "gmres", "bicgstab"])
def test_as_the_preconditioner_of_a_krylov_method(method, laplacian, x64):
    A, b = laplacian(30), np.ones(900)
    S, P = linalg.sparse(A), jp.ilu(A, 1e-4)
    options = {"restart": 5, "maxiter": 1} if method == "gmres" else {"maxiter": 5}

    def residual(M):
        x, _ = getattr(jax.scipy.sparse.linalg, method)(S.__matmul__, b, M=M, tol=1e-10, **options)
        return np.linalg.norm(A @ np.asarray(x) - b) / np.linalg.norm(b)

    assert residual(P.solve) < 1e-6 and residual(None) > 0.1
