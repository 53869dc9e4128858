"""Solves on other devices and platforms than the one they were made on, and inside shard_map."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
import scipy.sparse as sp
from jax.experimental.sparse import BCOO
from jax.sharding import PartitionSpec

import jaxprec as jp
from jaxprec import linalg, native

A = sp.diags_array([-1.0, 4, -2], offsets=[-1, 0, 1], shape=(12, 12))
B = np.random.default_rng(0).standard_normal((12, 4), np.float32)
X = np.linalg.solve(A.toarray(), B)


def test_at_home_a_kernel_is_called_directly(cpu):
    text = jax.jit(jp.ilu(A, 0, backend="cpu").solve).lower(B).as_text()
    assert "jaxprec_sweeps" in text and "callback" not in text


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_program_for_another_platform_reaches_the_kernel(dtype, cpu, x64, monkeypatch, assert_close):
    monkeypatch.setitem(native.LOWERINGS, "cpu", "tpu")  # so that this platform counts as another
    P, b = jp.ilu(A, 0, backend="cpu"), B.astype(dtype)
    solve = jax.jit(lambda b: P.forward.apply(b))
    text = solve.lower(b).as_text()
    assert "callback" in text and "jaxprec_sweeps" not in text
    assert_close(solve(b), X)


def test_plans_made_under_a_passing_default_stay_on_their_platform(cpu, monkeypatch):
    assert not jp.ilu(A, backend="cpu").forward.value.committed or jax.default_backend() != "cpu"
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert jp.ilu(A, backend="cpu").forward.value.committed


def test_on_two_devices(quick_subprocesses):
    subprocess.run([sys.executable, __file__], check=True, timeout=200)


def on_two_devices(backend):
    first, second = jax.devices()
    with jax.default_device(second):
        P, S = jp.ilu(A, 0, backend=backend), linalg.sparse(A, backend=backend)
        T = jp.triangular(sp.tril(A), backend=backend)
    with ThreadPoolExecutor(1) as pool:
        x = pool.submit(P.solve, jax.device_put(B, first)).result()
    assert x.devices() == {first} and np.allclose(x, X, atol=1e-5)

    columns = PartitionSpec(None, "d")
    mesh = jax.sharding.Mesh(np.array([first, second]), ("d",))

    def exact(values, b):
        indices = np.stack(sp.tril(A).coords, axis=1)
        return jp.spsolve(BCOO((values, indices), shape=A.shape), b) if backend == "cpu" else 0

    def solves(values, b):
        return (
            P.solve(b) + jax.vmap(P.T.solve, 1, 1)(S @ b) + T.with_values(values).solve(b) + exact(values, b)
        )

    def value_and_gradients(function):
        compiled = jax.jit(jax.value_and_grad(lambda values, b: (function(values, b) ** 2).sum(), (0, 1)))
        return jax.tree.leaves(compiled(T.values, B))

    sharded = jax.shard_map(solves, mesh=mesh, in_specs=(PartitionSpec(), columns), out_specs=columns)
    for actual, expected in zip(value_and_gradients(sharded), value_and_gradients(solves), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


if __name__ == "__main__":
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    for backend in {"xla", "dense", jp.ilu(A).backend}:
        on_two_devices(backend)
