import jax
import jax.numpy as jnp
import matplotlib
import pytest

import jaxprec as jp

matplotlib.use("Agg")


@pytest.fixture(autouse=True, scope="module")
def _quick_compilation():
    """The systems are tiny, so compiling is most of the tests' time, and its results most of their memory."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.clear_caches()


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
