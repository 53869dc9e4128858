"""The GPU's path without a GPU: cuda.cu on threads, and the programs as they are lowered for CUDA."""

import os
import subprocess
from types import SimpleNamespace
from unittest.mock import Mock

import jax
import numpy as np
import optax
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import spilu, spsolve

import jaxprec as jp
from jaxprec import linalg, memory, native
from jaxprec.linalg import backends, cuda, krylov, solver, stages
from jaxprec.linalg.factors import Factors
from jaxprec.linalg.gmres import device_gmres
from jaxprec.neural import train


@pytest.mark.parametrize("k", [1, 2, 3, 8, 13, 33, 70])
def test_the_kernel_on_any_grid(k, emulator, laplacian, assert_close):
    factors = spilu(laplacian(9), 1e-4)
    P, b = jp.ilu(factors, backend="cuda"), np.random.default_rng(k).standard_normal((81, k))
    for processors in 1, 3, 8:
        emulator.set_processors(processors)
        assert_close(P.solve(b), factors.solve(b))


def test_the_thread_sanitiser_finds_no_race_but_without_the_barrier(
    emulator, compile_cuda, laplacian, tmp_path, assert_close
):
    program = compile_cuda("program.cc", "-fsanitize=thread", "-DJAXPREC_BLOCK=256")
    factors = spilu(laplacian(9), 1e-4)
    plan = jp.ilu(factors, backend="cuda").forward

    def run(k, has_barrier):
        b = np.random.default_rng(k).standard_normal((81, k), np.float32)
        indices = plan.gather, plan.scatter, plan.bounds, plan.bundle, plan.target, plan.start, plan.column
        for number, array in enumerate([*indices, plan.value, b]):
            np.asarray(array).tofile(tmp_path / str(number))
        at_fixed_addresses = ["setarch", "-R"]  # which the sanitiser needs
        command = [*at_fixed_addresses, program, str(plan.slots), str(int(has_barrier))]
        environment = os.environ | {"TSAN_OPTIONS": "halt_on_error=1"}
        return b, subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    for k in 1, 13:
        b, done = run(k, True)
        assert done.returncode == 0, done.stderr
        assert_close(np.fromfile(tmp_path / "x", np.float32).reshape(81, k), factors.solve(b))
    assert "data race" in run(1, False)[1].stderr


def test_rectangular_products_take_the_kernel(emulator, assert_close):
    A = sp.random_array((7, 40), density=0.3, rng=np.random.default_rng(0), format="csr")
    for plan, M in zip(cuda.products(A, np.dtype(np.float32)), (A, A.T), strict=True):
        x = np.arange(2 * M.shape[1], dtype=np.float32).reshape(-1, 2)
        assert plan.backend == "cuda"
        assert_close(plan.apply(x), M @ x)


def test_an_update_keeps_its_stages_unless_they_have_become_inexact(emulator, cpu, monkeypatch, assert_close):
    def chain(ratio):
        return sp.diags_array([-ratio, 1.0], offsets=[-1, 0], shape=(60, 60), format="csr")

    P = jp.ilu(chain(0.5), 0, backend="cuda", permc_spec="NATURAL")
    planner = Mock(wraps=stages._accurate)
    monkeypatch.setattr(stages, "_accurate", planner)
    b = np.ones(60, np.float32)
    assert_close(P.update(chain(0.7)).solve(b), spsolve(chain(0.7), b))
    assert_close(P.update(chain(0.7)).T.solve(b), spsolve(chain(0.7).T, b))
    assert not planner.called
    factors = Factors.of_triangle(chain(9.0), lower=True)
    (merged,) = stages.merged(factors, np.dtype(np.float32), [np.asarray(P.forward.stages[0])])
    assert planner.called and merged.stage.max() > P.forward.stages[0].max()


def lowered_for_cuda(function, *arguments):
    text = function.trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
    assert "stablehlo.while" in text
    return text


@pytest.fixture
def as_on_a_gpu(emulator, monkeypatch):
    """Plans are made for the CUDA kernel. Calling the result makes its home the GPU again, for lowering."""
    monkeypatch.setattr(backends, "automatic", lambda platform: "cuda")
    monkeypatch.setattr(solver, "default_platform", lambda: "gpu")

    def prepare_lowering():
        monkeypatch.setattr(cuda, "PLATFORM", "gpu")
        jax.clear_caches()

    yield prepare_lowering
    jax.clear_caches()


def poisson(cells):
    u = jp.fem.Field("u", dirichlet={"boundary": 0.0})
    return jp.fem.system(jp.Mesh.box([0, 0], 1, cells), u, jp.fem.heat(1.0, source=1.0))


@pytest.mark.parametrize("make", [jp.ilu, jp.amg])
def test_a_krylov_loop_for_cuda_holds_no_callback(make, as_on_a_gpu, laplacian):
    A, b = laplacian(30), np.ones(900, np.float32)
    S = linalg.sparse(A)
    P = make(A)
    on_host = jp.ilu(A, backend="cpu")
    as_on_a_gpu()
    text = lowered_for_cuda(device_gmres, S, P, b, 0 * b, 1e-5)
    assert "jaxprec_products" in text and "callback" not in text
    assert text.count("stablehlo.while") == 1  # so no product of a cycle is XLA's loop
    # A callback cannot even be lowered from here.
    with pytest.raises(ValueError, match="lowering platform"):
        lowered_for_cuda(device_gmres, S, on_host, b, 0 * b, 1e-5)


def test_a_training_loop_for_cuda_holds_no_callback(as_on_a_gpu, monkeypatch):
    calls = []
    take_steps = train.take_steps

    def record(*arguments):
        calls.append(arguments)
        return take_steps(*arguments)

    record.lower = take_steps.lower
    monkeypatch.setattr(train, "take_steps", record)
    jp.solve(poisson(4), jp.Train(1, optax.adam(1e-3)), net=jp.MLP(2, 1, width=4, depth=1))
    as_on_a_gpu()
    with jax.enable_x64(True):
        text = lowered_for_cuda(take_steps, *calls[-1])
    assert "jaxprec_products" in text and "callback" not in text


def test_an_iterated_solve_stays_on_the_device(as_on_a_gpu, monkeypatch):
    system = poisson(6)
    expected = jp.solve(system, jp.Direct()).values
    monkeypatch.setattr(krylov, "_on_host", None)
    solution = jp.solve(system, jp.Direct(drop_tol=0.1))
    assert solution.report.backend == "cuda"
    np.testing.assert_allclose(solution.values, expected, atol=1e-11)


def test_gmres_restarts_and_takes_a_transpose_and_a_rescaled_cycle(x64, laplacian, monkeypatch):
    monkeypatch.setattr(solver, "default_platform", lambda: "gpu")
    monkeypatch.setattr(krylov, "_on_host", None)
    A, b = sp.csr_array(laplacian(30) + 0.1 * sp.eye_array(900, k=1)), np.ones(900)
    cycle = solver.Cycle.of(jp.jacobi(A))
    scaled = sp.csr_array(sp.diags_array(np.linspace(1, 2, 900)) @ A)
    np.testing.assert_allclose(cycle.solve(A, b, True, 1e-11), spsolve(A.T, b), rtol=1e-8)
    assert cycle.taken > 60
    rescaled = solver.LinearSolver(np.zeros((900, 1)), np.zeros(900, int))._rescaled(cycle, A, scaled)
    np.testing.assert_allclose(rescaled.solve(scaled, b, False, 1e-11), spsolve(scaled, b), rtol=1e-8)


def test_without_the_cpu_platform_the_routines_work_and_a_callback_is_refused(cpu, monkeypatch):
    system = poisson(2)
    devices = jax.local_devices

    def only_by_default(backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu")
        return devices()

    monkeypatch.setattr(jax, "local_devices", only_by_default)
    monkeypatch.setattr(jax, "devices", only_by_default)
    assert native.library.__wrapped__("cpu")
    for call in lambda: jp.differentiable(system), lambda: jp.spsolve(sp.eye_array(2), np.ones(2)):
        with pytest.raises(jp.BackendError, match="JAX_PLATFORMS=cuda,cpu"):
            call()


def test_arrays_beyond_the_devices_memory_are_refused():
    card = SimpleNamespace(memory_stats=lambda: {"bytes_limit": 2**30}, device_kind="card")
    half = np.broadcast_to(np.float32(0), 2**27)
    memory.require_on(card, [half, half])
    with pytest.raises(jp.TooLargeError, match=r"1\.5 GiB on the card"):
        memory.require_on(card, [half] * 3)
