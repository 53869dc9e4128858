"""Periodic sides that are turned or scaled, and the modes of complex problems."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxprec as jp
from jaxprec import fem

QUARTER = jp.Periodic("bottom", "left", angle=np.pi / 2)


def swirl(at):
    x, y = at.x
    return jnp.array([x - y**3, y + x**3])


@pytest.mark.parametrize("factor", [1, -1])
def test_a_quarter_of_a_plate_is_the_whole(factor):
    """The load turns with the plate, and changes its sign with the `factor`."""
    steel = fem.elasticity(
        1.0, 0.3, plane="stress", force=lambda at: swirl(at) * (at.x.prod() if factor < 0 else 1)
    )
    sides = jp.Periodic("bottom", "left", angle=np.pi / 2, factor=factor)
    u = fem.Field("u", shape=(2,), degree=3, dirichlet={"top": 0.0, "right": 0.0}, periodic=[sides])
    quarter = fem.system(jp.Mesh.box([0, 0], [1, 1], 2, cell="quad"), u, steel)
    u = fem.Field("u", shape=(2,), degree=3, dirichlet={"boundary": 0.0})
    whole = fem.system(jp.Mesh.box([-1, -1], [1, 1], 4, cell="quad"), u, steel)
    solution = jp.solve(quarter, jp.Direct())
    np.testing.assert_allclose(
        solution(quarter.points), jp.solve(whole, jp.Direct())(quarter.points), atol=1e-12
    )
    with jax.enable_x64(True):
        np.testing.assert_allclose(jp.differentiable(quarter)().values, solution.values, atol=1e-12)


def test_a_turned_side_is_refined_with_its_partner():
    def peaks(x):
        return sum(jnp.exp(-30 * ((x - c) ** 2).sum()) for c in 0.3 * np.r_[np.eye(2), -np.eye(2)])

    held = dict.fromkeys(["top", "right"], lambda at: peaks(at.x))
    heat = fem.heat(1.0, source=lambda at: -jnp.trace(jax.hessian(peaks)(at.x)))
    system = fem.system(
        jp.Mesh.box([0, 0], [1, 1], 2), fem.Field("u", dirichlet=held, periodic=[QUARTER]), heat
    )
    solution = jp.solve(system, jp.Auto(1e-4))
    assert len(solution.mesh.cells) > 8
    assert solution.integrate(lambda u, at: (u.val - peaks(at.x)) ** 2) ** 0.5 < 0.2e-4


def test_antiperiodic_heat_decays_at_its_own_rate():
    sides = jp.Periodic("left", "right", factor=-1)
    u = fem.Field("u", degree=3, periodic=[sides], initial=lambda at: jnp.sin(at.x[0] + 1))
    solution = jp.solve(
        fem.system(jp.Mesh.box(0, np.pi, 4), u, fem.heat(1.0, capacity=1.0)), jp.March([0, 1])
    )
    assert solution([0.0, 1.0])[0] == pytest.approx(np.sin(1) / np.e, rel=1e-5)


def test_bloch_waves_have_the_bands_of_free_space():
    phases = np.array([0.8, 0.3])
    mesh = jp.Mesh.box([0, 0], [1, 1], 3)
    pairs = ("left", "right"), ("bottom", "top")
    sides = [jp.Periodic(*pair, factor=np.exp(1j * q)) for pair, q in zip(pairs, phases, strict=True)]
    u = fem.Field("u", degree=5, periodic=sides)
    values, modes = jp.eigenmodes(
        fem.system(mesh, u, fem.heat(1.0)), fem.system(mesh, u, lambda u, v, at: u.val * v.val), 3
    )
    np.testing.assert_allclose(values, ((phases - 2 * np.pi * np.eye(3, 2, -1)) ** 2).sum(axis=1), rtol=1e-5)
    ends = modes[0]([[0, 0], [1, 1]])[:, 0]
    assert ends[1] / ends[0] == pytest.approx(np.exp(1.1j)) and abs(ends[0]) == pytest.approx(1)


@pytest.mark.parametrize(("modulus", "density"), [(1 + 0.02j, 1.0), (1.0, 1 - 0.3j)])
def test_a_lossy_bar_has_complex_eigenvalues(modulus, density):
    mesh = jp.Mesh.box(0, np.pi, 40)
    u = fem.Field("u", degree=3, dirichlet={"boundary": 0.0})
    mass = fem.system(mesh, u, lambda u, v, at: density * u.val * v.val)
    values, modes = jp.eigenmodes(fem.system(mesh, u, fem.heat(modulus)), mass, 3)
    np.testing.assert_allclose(values, modulus / density * np.array([1, 4, 9]), rtol=1e-6)
    assert modes[0]([np.pi / 6])[0] / modes[0]([np.pi / 2])[0] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"periodic": [jp.Periodic("bottom", "left", angle=1.0)]}, "not turned by 1"),
        ({"periodic": [QUARTER], "shape": (3,)}, "vector of 2"),
        ({"periodic": [QUARTER], "pin": ((0, 0.5), 0.0)}, "first side"),
    ],
)
def test_bad_sides_are_named(settings, message):
    with pytest.raises(jp.InputError, match=message):
        fem.system(
            jp.Mesh.box([0, 0], [1, 1], 2),
            fem.Field("u", **settings),
            lambda u, v, at: jnp.vdot(u.val, v.val),
        )


def test_a_march_counts_the_ripples_that_its_steps_wipe_out():
    """Where periodic data have a kink, Schrödinger's equation sends out weak and ever faster waves."""
    u = fem.Field("u", degree=6, periodic=[("left", "right")], initial=lambda at: 2 / jnp.cosh(at.x[0]) + 0j)
    system = fem.system(jp.Mesh.box(-5, 5, 50), u, lambda u, v, at: u.dt * v.val + 0.5j * u.grad @ v.grad)
    x = np.linspace(-5, 5, 4096, endpoint=False)
    k = 2 * np.pi * np.fft.fftfreq(4096, 10 / 4096)
    truth = np.fft.ifft(np.fft.fft(2 / np.cosh(x)) * np.exp(-0.75j * k**2))
    solution = jp.solve(system, jp.March([0, 1.5], jp.Direct(), tol=1e-4))
    error = np.linalg.norm(solution(np.c_[x, 1.5 + 0 * x])[:, 0] - truth) / np.linalg.norm(truth)
    assert error < min(1e-4, 3 * solution.report.time_error)
