"""A form is compiled once, by what it computes."""

from contextlib import contextmanager

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxprec as jp
from jaxprec import fdm, fem
from jaxprec.frozen import Frozen


@pytest.fixture(autouse=True, scope="module")
def _nothing_compiled():
    jax.clear_caches()


@contextmanager
def compilations():
    """The names of the programs that JAX lowers, which it does even for those in its cache on disk."""
    names = []

    def note(event, seconds, fun_name=None, **_):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            names.append(fun_name)

    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        yield names
    finally:
        jax.monitoring.unregister_event_duration_listener(note)


def on_mesh(cells, degree=2, k=1.0):
    mesh = jp.Mesh.box([0, 0], [1, 2], cells)
    u = fem.Field("u", degree=degree, dirichlet={"left": lambda at: at.args["g"] * at.x[1], "top": 1.0})
    return fem.system(
        mesh,
        u,
        lambda u, v, at: (at.args["k"] + u.val**2) * u.grad @ v.grad - at.args["f"] * v.val,
        on={"right": lambda u, v, at: (u.val - at.normal[0]) * v.val},
        args={"k": jp.PerCell(np.full(len(mesh.cells), k)), "g": jp.PerNode(mesh.points[:, 1]), "f": jnp.sum},
    )


def on_grid(cells, k=1.0):
    u = fdm.Field("u", dirichlet={"boundary": lambda at: at.x[1]})
    grid = jp.Grid.box([0, 0], [1, 2], cells)
    return fdm.system(grid, u, lambda u, at: at.args["k"] * u.laplacian - u.val**3, args={"k": k})


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="An accelerator takes one program for each mesh")
@pytest.mark.parametrize("stated", [on_mesh, on_grid])
def test_another_mesh_other_args_and_a_rebuilt_system_compile_nothing(stated):
    with compilations() as first:
        jp.solve(stated(19), jp.Direct())
    with compilations() as later:
        jp.solve(stated(4), jp.Direct())
        jp.solve(stated(23, k=3.0), jp.Direct())
    assert first and not later


@pytest.mark.parametrize(("cells", "kernels"), [(3, set()), (12, {"jit(sampled)", "jit(tested)"})])
def test_another_degree_compiles_nothing_of_the_form_and_for_one_batch_nothing_at_all(cells, kernels):
    on_mesh(cells)
    with compilations() as names:
        on_mesh(cells, degree=5)
    assert set(names) == kernels


def sloped(slope):
    @jax.custom_jvp
    def function(x):
        return x

    function.defjvp(lambda x, dx: (x[0], slope * dx[0]))
    return function


@pytest.mark.parametrize(
    "made",
    [
        lambda k: lambda x: (1 + k * 1e-15) * x,
        lambda k: lambda x: x + np.r_[np.ones(5000), k].sum() * np.ones(()),
        lambda k: lambda x: (x * np.r_[np.ones(2500), k, np.ones(2500)]).sum(),
        lambda k: lambda x: jax.jit(lambda y: (y * np.array([1.0, k])).sum())(x),
        lambda k: lambda x: x ** (2 + k),
        lambda k: lambda x: jax.lax.cond(x > 0, lambda: k * x, lambda: x),
        sloped,
    ],
)
@jax.enable_x64(True)
def test_functions_that_differ_anywhere_are_told_apart(made):
    assert Frozen(made(0), 1.0) != Frozen(made(1), 1.0)
    assert made is sloped or Frozen(made(1), 1.0) == Frozen(made(1), 1.0)


def test_a_fraction_in_place_of_an_integer_is_not_rounded():
    u = fem.Field("u", dirichlet={"boundary": lambda at: at.args["n"][0]})
    system = fem.system(
        jp.Mesh.box(0, 1, 2),
        u,
        lambda u, v, at: u.grad @ v.grad - 8 * at.args["n"][1] * v.val,
        args={"n": [1, 1]},
    )
    np.testing.assert_allclose(jp.solve(system.at(n=[0.5, 0.25]), jp.Direct()).values, [0.5, 0.75, 0.5])
