"""What users' forms may hold, and what they leave behind."""

import gc
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxprec as jp
from jaxprec import fdm, fem, kernels

MESH = jp.Mesh.box([0, 0], [1, 1], 3)
GRID = jp.Grid.box([0, 0], [1, 1], 3)
FIXED = fem.Field("u", dirichlet={"boundary": 0.0})


def poisson(u, v, at):
    return u.grad @ v.grad - v.val


@pytest.mark.parametrize(
    "state",
    [
        lambda: fem.system(MESH, FIXED, lambda u, v, at: u.grad @ v.grad - at.x[2] * v.val),
        lambda: fem.system(MESH, FIXED, lambda u, v, at: u.grad[-3] * v.grad[0]),
        lambda: fem.system(MESH, fem.Field("u", dirichlet={"left": lambda at: at.x[2]}), poisson),
        lambda: fem.system(MESH, FIXED, poisson, args={"k": lambda x: x[2]}),
        lambda: fdm.system(
            GRID, fdm.Field("u", dirichlet={"boundary": 0}), lambda u, at: u.laplacian - at.x[2]
        ),
    ],
)
def test_an_index_past_the_end_is_refused(state):
    with pytest.raises(jp.InputError, match="beyond the end"):
        state()
    assert jnp.arange(2)[2] == 1  # the caller's JAX still clamps


def test_numpy_arrays_stay_usable_in_single_precision():
    D = np.diag([2.0, 1.0])
    g = np.array([1.0, 2.0])
    k = np.array([0.5, 0.25])
    system = fem.system(
        MESH,
        fem.Field("u", dirichlet={"left": lambda at: at.x @ g}),
        lambda u, v, at: at.args["k"] * u.grad @ D @ v.grad - v.val,
        args={"k": lambda x: 1 + x @ k},
    )
    jp.solve(system, jp.Direct())
    assert [float((jnp.ones(2) @ array).sum()) for array in (D, g, k)] == [3, 3, 0.75]


def test_a_sweep_does_not_keep_its_forms():
    line = jp.Mesh.box(0, 1, 3)
    alive = []
    for k in range(1, kernels.PROGRAMS + 4):

        def form(u, v, at, k=k):
            return k * u.grad @ v.grad - v.val

        jp.solve(fem.system(line, FIXED, form), jp.Direct())
        alive.append(weakref.ref(form))
    gc.collect()
    assert alive[0]() is alive[1]() is None


def test_assemble_linearises_at_the_given_state():
    def form(u, v, at):
        return (1 + u.val**2) * u.grad @ v.grad - 20 * v.val

    with pytest.raises(jp.InputError, match=r"nonlinear.*state="):
        fem.assemble(MESH, FIXED, form)
    with pytest.raises(jp.InputError, match=r"nonlinear.*state="):
        fdm.assemble(GRID, fdm.Field("u", dirichlet={"boundary": 0}), lambda u, at: u.laplacian - u.val**3)
    solved = jp.solve(fem.system(MESH, FIXED, form), jp.Direct()).values
    A, b = fem.assemble(MESH, FIXED, form, state=1.01 * solved)
    np.testing.assert_allclose(np.linalg.solve(A.todense(), b), solved, atol=2e-4)  # 1% off, squared


def test_the_residual_has_the_precision_of_its_argument():
    system = fem.system(MESH, FIXED, poisson)
    u = jp.solve(system, jp.Direct()).values
    assert abs(np.asarray(system.residual(u))).max() < 1e-14
    assert system.jacobian(u).dtype == np.float64
    with jax.enable_x64(True):
        assert system.residual(np.float32(u)).dtype == np.float32


@pytest.mark.parametrize(
    "form",
    [
        lambda u, v, at: u.grad @ v.grad + jnp.sqrt(u.val**2) * u.val * v.val - v.val,
        lambda u, v, at: (u.grad @ u.grad) * u.grad @ v.grad - v.val,
    ],
)
def test_a_start_at_which_the_jacobian_fails_points_to_initial(form):
    with pytest.raises(jp.JaxprecError, match="initial="):
        jp.solve(fem.system(MESH, FIXED, form), jp.Direct())
