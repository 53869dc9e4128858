"""The systems are tiny, so the tests' time goes on compiling. This file makes that cheap.

Its settings hold in this process alone. A subprocess runs as a user's would, with XLA's optimiser on, unless
its test asks for the fixture `quick_subprocesses`.
"""

import gc
import os
from importlib.metadata import version
from unittest import mock

import pytest

QUICK = {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1", "JAX_TRACEBACK_IN_LOCATIONS_LIMIT": "0"}
if version("jaxlib").startswith("0.10."):  # XLA aborts on a flag that its version lacks
    QUICK["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + (
        " --xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
        " --xla_cpu_opt_preset=FAST_COMPILE"
    )

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or each worker takes 75% of a GPU
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the workers fill the cores
os.environ["MPLBACKEND"] = "Agg"
gc.set_threshold(100_000, 20, 100)  # tracing makes many small objects and little garbage

with mock.patch.dict(os.environ, QUICK):
    import jax
    import jax.extend
    import jax.numpy as jnp
    from jax.experimental.compilation_cache import compilation_cache

    import jaxprec as jp
    from jaxprec.runtime.reference import NetworkErrorEstimator

    jax.devices()  # XLA reads its flags now


@pytest.fixture(autouse=True, scope="session")
def _compilation_cache(tmp_path_factory):
    """A program is compiled once in each worker. Workers that shared a folder could read half a file."""
    if not jax.config.jax_compilation_cache_dir:
        jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.mktemp("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        compilation_cache.reset_cache()


@pytest.fixture(autouse=True, scope="module")
def _bounded_memory():
    """Drop the compiled programs once they are many. Until then, later modules need not trace them again."""
    yield
    if len(jax.extend.backend.get_backend().live_executables()) > 600:
        jax.clear_caches()


@pytest.fixture
def quick_subprocesses(monkeypatch):
    """Subprocesses compile as cheaply as this one."""
    for name, value in QUICK.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def no_estimate(monkeypatch):
    """Skips the classical solves that estimate a network's error, for a test that does not read it."""
    monkeypatch.setattr(NetworkErrorEstimator, "report", lambda self, network: network.report)


@pytest.fixture(scope="session")
def poisson():
    """A small steady problem with a boundary value and a source."""
    u = jp.fem.Field("u", dirichlet={"boundary": lambda at: at.x[0]})
    return jp.fem.system(
        jp.Mesh.box([0, 0], [1, 1], 12),
        u,
        lambda u, v, at: u.grad @ v.grad - 10 * jnp.sin(3 * at.x[1]) * v.val,
    )


@pytest.fixture(scope="session")
def heat():
    """A small time-dependent problem, with a boundary value that moves."""
    u = jp.fem.Field("u", initial=lambda at: jnp.sin(3 * at.x[0]), dirichlet={"left": lambda at: at.t})
    return jp.fem.system(jp.Mesh.box(0, 1, 40), u, lambda u, v, at: u.dt * v.val + 0.1 * u.grad @ v.grad)
