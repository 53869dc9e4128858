"""Manufactured solutions converge at the theoretical order, for each kind of condition.

`test_cells` has each degree on each cell.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxprec as jp
from jaxprec import fem
from jaxprec.problems.case import mesh as shipped


def exact(x):
    return jnp.sin(2 * jnp.pi * x[0] + 0.4) * jnp.exp(x[1:].sum()) + 1


def flux(at):
    return jax.grad(exact)(at.x) @ at.normal


def neumann(u, v, at):
    return -flux(at) * v.val


def conditions(kind, dim):
    """The Field's arguments and the boundary terms."""
    value = lambda at: exact(at.x)  # noqa: E731
    corner = np.zeros(dim)
    return {
        "robin": ({}, {"boundary": lambda u, v, at: (3 * (u.val - exact(at.x)) - flux(at)) * v.val}),
        "periodic": ({"periodic": [("left", "right")], "dirichlet": {"top": value}}, {"bottom": neumann}),
        "pinned": ({"pin": (corner, value)}, {"boundary": neumann}),
    }[kind]


def error(system, truth, upper):
    points = np.random.default_rng(0).uniform(0, upper, (500, len(upper)))
    with jax.enable_x64(True):
        expected = np.asarray(jax.vmap(truth)(points)).reshape(len(points), -1)
    return np.sqrt(np.mean((jp.solve(system, jp.Direct())(points) - expected) ** 2, axis=0))


def poisson(u, v, at):
    return u.grad @ v.grad + jnp.trace(jax.hessian(exact)(at.x)) * v.val


@pytest.mark.parametrize(("dim", "kind", "degree"), [(2, "periodic", 2), (2, "pinned", 1), (3, "robin", 2)])
def test_poisson(dim, kind, degree):
    arguments, on = conditions(kind, dim)
    field = fem.Field("u", degree=degree, **arguments)
    cells = 5 if dim == 3 else 16
    coarse, fine = (
        error(fem.system(jp.Mesh.box([0] * dim, 1, n), field, poisson, on=on), exact, [1] * dim)
        for n in (cells, 2 * cells)
    )
    # A pin passes its own node's error, which has a factor log h, on to the whole solution.
    assert np.log2(coarse / fine) > degree + 1 - (0.45 if kind == "pinned" else 0.25)


def kovasznay(x, viscosity=0.05):
    rate = 0.5 / viscosity - jnp.sqrt(0.25 / viscosity**2 + 4 * jnp.pi**2)
    decay = jnp.exp(rate * x[0])
    phase = 2 * jnp.pi * x[1]
    return jnp.array(
        [1 - decay * jnp.cos(phase), rate / (2 * jnp.pi) * decay * jnp.sin(phase), (1 - decay**2) / 2]
    )


@pytest.mark.parametrize(("stabilised", "orders"), [(False, [2.8, 2.8, 1.8]), (True, [1.7, 1.7, 1.0])])
def test_kovasznay_flow(stabilised, orders):
    fields = [
        fem.Field(
            "u", shape=(2,), degree=2 - stabilised, dirichlet={"boundary": lambda at: kovasznay(at.x)[:2]}
        ),
        fem.Field("p", pin=((0.5, 0.5), lambda at: kovasznay(at.x)[2])),
    ]
    form = fem.navier_stokes(0.05, stabilised=stabilised)
    coarse, fine = (
        error(fem.system(jp.Mesh.box([0, 0], 1, n), fields, form), kovasznay, [1, 1]) for n in (12, 24)
    )
    assert (np.log2(coarse / fine) > orders).all()


def test_heat_on_a_space_time_mesh():
    def truth(p):
        return jnp.exp(-2 * p[-1]) * jnp.cos(p[:-1]).prod()

    def given(at):
        return truth(jnp.append(at.x, at.t))

    def system(n):
        return fem.system(
            jp.Mesh.box([0, 0], 1, n).extrude(np.linspace(0, 1, n + 1)),
            fem.Field("u", initial=given, dirichlet={"left": given}),
            lambda u, v, at: u.dt * v.val + u.grad @ v.grad,
            on={"boundary": lambda u, v, at: jnp.tan(at.x) @ at.normal * given(at) * v.val},
        )

    coarse, fine = (error(system(n), truth, [1, 1, 1]) for n in (8, 16))
    assert np.log2(coarse / fine) > 1.7


def test_curved_cells_have_the_area_of_the_domain():
    system = fem.system(
        shipped("poisson2d-c-coarse"), fem.Field("u", degree=2), lambda u, v, at: (u.val - 1) * v.val
    )
    assert system.rhs.sum() == pytest.approx(1 - 4 * np.pi * 0.01, rel=3e-4)


def test_one_component_of_a_vector_can_be_left_free():
    u = fem.Field(
        "u", shape=(2,), dirichlet={"left": (0.0, None), "right": (1.0, None), "bottom": (None, 2.0)}
    )
    system = fem.system(jp.Mesh.box([0, 0], 1, 3), u, lambda u, v, at: jnp.vdot(u.grad, v.grad))
    np.testing.assert_allclose(jp.solve(system, jp.Direct())([0.3, 0.8]), [0.3, 2.0])
