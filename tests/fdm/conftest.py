import jax
import pytest


@pytest.fixture(autouse=True)
def quick_compilation():
    """These systems are tiny, so compiling them is most of the tests' time."""
    before = jax.config.values["jax_disable_most_optimizations"]
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
