"""Gradients and integrals of every kind of solution, and one solution as the start of another."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import meshio
import numpy as np
import pytest

import jaxprec as jp
from jaxprec import fdm, fem
from jaxprec.elements import Lagrange

SQUARE = jp.Mesh.box([0, 0], [1, 1], 6)
TIMES = np.linspace(0, 1, 21)


def exact(x):
    return jnp.exp(x[0]) * jnp.sin(x[1])


@pytest.fixture(scope="module")
def harmonic():
    u = fem.Field("u", degree=2, dirichlet={"boundary": lambda at: exact(at.x)})
    return fem.system(SQUARE, u, lambda u, v, at: u.grad @ v.grad)


@pytest.fixture(scope="module")
def string():
    """u = sin x cos t."""
    u = fem.Field("u", degree=3, initial=lambda at: jnp.sin(at.x[0]), dirichlet={"boundary": 0.0})
    return fem.system(jp.Mesh.box(0, np.pi, 8), u, lambda u, v, at: u.dtt * v.val + u.grad @ v.grad)


@pytest.fixture(scope="module")
def plucked(string):
    return jp.solve(string, jp.March(TIMES, jp.Direct()))


@pytest.mark.parametrize(("kind", "tol"), [("direct", 1e-2), ("raised", 1e-6), ("grid", 1e-3)])
def test_gradients_and_integrals_of_a_harmonic_function(harmonic, tmp_path, kind, tol):
    if kind == "grid":
        u = fdm.Field("u", dirichlet={"boundary": lambda at: exact(at.x)})
        harmonic = fdm.system(jp.Grid.box([0, 0], [1, 1], 24), u, lambda u, at: u.laplacian)
    jp.solve(harmonic, None if kind == "raised" else jp.Direct()).save(tmp_path / "u")
    sol = jp.load(tmp_path / "u")
    point = [0.31, 1.0]
    x, y = point
    slope = np.exp(x) * np.array([np.sin(y), np.cos(y)])
    np.testing.assert_allclose(sol.grad(point), [slope], atol=2 * tol)
    np.testing.assert_allclose(sol.flux([point], lambda u, at: -at.x[0] * u.grad), [-x * slope], atol=tol)
    totals = sol.integrate(lambda u, at: {"u": u.val, "moments": at.x**2, "area": 1})
    assert totals["u"] == pytest.approx((np.e - 1) * (1 - np.cos(1)), abs=tol / 10)
    np.testing.assert_allclose([*totals["moments"], totals["area"]], [1 / 3, 1 / 3, 1], rtol=1e-13)
    outflow = sol.integrate(lambda u, at: u.grad @ at.normal, on="left")
    assert outflow == pytest.approx(np.cos(1) - 1, abs=tol) and outflow.dtype == np.float64


def test_a_march_integrates_at_its_times_at_others_and_over_time(plucked):
    def total(u, at):
        return jnp.array([u.val, u.dt, at.t])

    np.testing.assert_allclose(plucked.integrate(total)[:, 0], 2 * np.cos(TIMES), atol=1e-3)
    now = 2 * np.cos(0.325), -2 * np.sin(0.325), 0.325 * np.pi
    np.testing.assert_allclose(plucked.integrate(total, time=0.325), now, atol=1e-3)
    whole = 2 * (np.sin(0.9) - np.sin(0.12)), 2 * (np.cos(0.9) - np.cos(0.12)), np.pi * (0.9**2 - 0.12**2) / 2
    np.testing.assert_allclose(plucked.integrate(total, during=(0.12, 0.9)), whole, atol=1e-3)
    slopes = [[np.cos(1) * np.cos(0.325), -np.sin(1) * np.sin(0.325)]]
    np.testing.assert_allclose(plucked.grad([1, 0.325]), slopes, atol=1e-3)


def test_a_march_goes_on_from_another_with_its_rate(string, plucked):
    later = jp.solve(string, jp.March(1 + TIMES, jp.Direct()), start=plucked)
    np.testing.assert_allclose(later.values[-1], np.sin(later.points[:, 0]) * np.cos(2), atol=1e-3)


def bratu(cells, length=1.0, **given):
    u = fem.Field("u", degree=2, dirichlet={"boundary": 0.0}, **given)
    return fem.system(
        jp.Mesh.box(0, length, cells),
        u,
        lambda u, v, at: u.grad @ v.grad - at.args["c"] * jnp.exp(u.val) * v.val,
        args={"c": 3.0},
    )


def test_newton_stays_on_the_branch_of_its_start(tmp_path):
    """Bratu's problem at c = 2 has two solutions, whose maxima are 0.32895 and 2.89553."""
    upper = jp.solve(bratu(16, 0.97, initial=lambda at: 2 * jnp.sin(3.2 * at.x[0])), jp.Direct())
    system = bratu(40).at(c=2.0)
    for method in (jp.Direct(), None):
        assert jp.solve(system, method, start=upper)([0.5]) == pytest.approx(2.89553, abs=1e-4)
    initialised = bratu(40, initial=upper).at(c=2.0)
    assert jp.solve(initialised, jp.Direct())([0.5]) == pytest.approx(2.89553, abs=1e-4)
    lower = jp.solve(system, jp.Direct(), checkpoint=tmp_path)
    assert lower([0.5]) == pytest.approx(0.32895, abs=1e-4)
    released = lower.integrate(lambda u, at: at.args["c"] * jnp.exp(u.val))
    assert system.reaction(lower, "boundary") == pytest.approx([-released], rel=1e-9)
    with pytest.raises(jp.InputError, match="another 'c'"):
        system.at(c=1.0).reaction(lower, "boundary")
    with pytest.raises(jp.InputError, match="another"):
        jp.solve(system, jp.Direct(), checkpoint=tmp_path, start=upper)


def stress(u, at):
    return u.grad + u.grad.T + 1.5 * jnp.trace(u.grad) * jnp.eye(2)


@pytest.mark.filterwarnings("ignore:.*estimated error")
def test_reactions_of_a_beam_are_those_of_statics():
    """The beam rests on two points, and carries its weight and a load at three quarters of its length."""
    box = jp.Mesh.box([0, 0], [8, 1], [16, 2])
    places = {"a": [0, 0], "b": [8, 0], "c": [6, 0]}
    node_sets = {name: np.flatnonzero((box.points == x).all(axis=1)) for name, x in places.items()}
    mesh = replace(box, node_sets=node_sets)
    u = fem.Field("u", shape=(2,), degree=2, dirichlet={"a": 0.0, "b": (None, 0.0)})
    beam = fem.system(
        mesh,
        u,
        lambda u, v, at: jnp.vdot(stress(u, at), v.grad) + 0.5 * v.val[1],
        on={"c": lambda u, v, at: -jnp.array([3.0, -4.0]) @ v.val},
    )
    for method in (jp.Direct(), None):
        sol = jp.solve(beam, method)
        np.testing.assert_allclose([beam.reaction(sol, k) for k in "ab"], [[-3, 3], [0, 5]], atol=1e-10)
    assert sol.integrate(lambda u, at: u.val, on="c") == pytest.approx(np.array(sol([6, 0])), rel=1e-5)
    with pytest.raises(jp.InputError, match=r"no reaction.*\['a', 'b'\]"):
        beam.reaction(sol, "c")


@pytest.mark.parametrize(("method", "tol"), [(jp.Direct(), 3e-5), (None, 1e-9)])
def test_sides_that_meet_each_get_their_own_flux(harmonic, method, tol):
    sol = jp.solve(harmonic, method)
    reactions = [harmonic.reaction(sol, side)[0] for side in ("left", "right", "bottom", "top")]
    along, across = 1 - np.cos(1), np.e - 1
    np.testing.assert_allclose(reactions, [-along, np.e * along, -across, across * np.cos(1)], atol=tol)
    assert abs(sum(reactions)) < 1e-12


def test_a_march_has_the_reactions_of_its_scheme(string, plucked, heat):
    np.testing.assert_allclose(string.reaction(plucked, "left")[:, 0], -np.cos(TIMES), atol=1e-3)
    raised = jp.solve(string, jp.March(TIMES[:6]))
    np.testing.assert_allclose(string.reaction(raised, "right")[:, 0], -np.cos(TIMES[:6]), atol=1e-4)
    sol = jp.solve(heat, jp.March(TIMES, jp.Direct(), scheme="euler"))
    stored = np.diff(sol.integrate(lambda u, at: u.val)) / np.diff(TIMES)
    np.testing.assert_allclose(heat.reaction(sol, "left")[1:, 0], stored, atol=1e-11)
    with pytest.raises(jp.InputError, match="not one of"):
        string.reaction(sol, "left")


def test_regions_and_interfaces_of_a_curved_mesh_of_two_materials(tmp_path):
    """Under the parabola y = 1 + x (1 − x), a flux of 3 crosses the conductivities 1 and 3."""
    box = jp.Mesh.box([0, 0], 1, 2, cell="quad")
    nodes = Lagrange(box.reference_cell, 1).tabulate(Lagrange(box.reference_cell, 2).nodes)[0] @ box.geometry
    nodes[..., 1] *= 1 + nodes[..., 0] * (1 - nodes[..., 0])
    points = np.empty_like(box.points)
    points[box.cells] = nodes[:, :4]
    mesh = jp.Mesh(points, box.cells, {"seam": [[3, 4], [4, 5]]}, {"soft": [0, 1]}, nodes[:, 4:])
    u = fem.Field("u", degree=2, dirichlet={"boundary": lambda at: jnp.minimum(3 * at.x[0], 1 + at.x[0])})
    args = {"k": jp.PerCell(np.array([1.0, 1, 3, 3]))}
    sol = jp.solve(fem.system(mesh, u, fem.heat("k"), args=args), jp.Direct())
    assert sol.integrate(lambda u, at: u.grad[0], on="soft") == pytest.approx(3 * 7 / 12)
    across = sol.integrate(lambda u, at: (u.grad @ at.normal, at.args["k"]), on="seam")
    assert across == pytest.approx((3 * 1.25, 1.25))
    sol.export(tmp_path / "u.vtu", derived={"t": lambda u, at: at.args["k"] * jnp.outer(at.x, u.grad)})
    written = meshio.read(tmp_path / "u.vtu")
    expected = written.points[:, :, None] * [3, 0, 0]
    np.testing.assert_allclose(written.point_data["t"], expected.reshape(-1, 9), atol=1e-8)


def renamed(sol):
    return replace(sol, dofs=replace(sol.dofs, fields={"p": 1}))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda system, sol: sol.integrate(lambda u, at: u.val, time=1.5), "outside the solution's range"),
        (lambda system, sol: sol.integrate(lambda u, at: at.normal), "only in a boundary term"),
        (lambda system, sol: jp.solve(system, start=sol.values), "must be a Solution"),
        (lambda system, sol: jp.solve(system, start=renamed(sol)), "field 'u'.*has 'p'"),
    ],
)
def test_bad_input(harmonic, plucked, attempt, message):
    with pytest.raises(jp.InputError, match=message):
        attempt(harmonic, plucked)


def test_a_start_that_cannot_matter_draws_a_warning(harmonic, plucked):
    with pytest.warns(RuntimeWarning, match="does not depend on start="):
        jp.solve(harmonic, jp.Direct(), start=plucked)


def test_a_networks_reaction_is_of_the_degree_that_it_trained_on():
    """For u = sin(πx) sin(πy), the heat that enters through one side is −2."""
    u = fem.Field("u", dirichlet={"boundary": 0.0})
    source = fem.heat(1.0, source=lambda at: 2 * np.pi**2 * jnp.sin(np.pi * at.x).prod())
    system = fem.system(jp.Mesh.box([0, 0], [1, 1], [3, 4]), u, source)
    solution = jp.solve(system, jp.Auto(tol=1e-3), net=jp.LocalMLPs())
    assert abs(system.reaction(jp.solve(system, jp.Direct()), "left")[0] + 2) > 2e-2
    assert system.reaction(solution, "left")[0] == pytest.approx(-2, abs=4e-3)


def test_the_values_at_too_many_times_are_refused(heat, monkeypatch):
    solution = jp.solve(heat, jp.March(np.linspace(0, 1, 10**4), jp.Direct(), tol=1e-2))
    monkeypatch.setattr("jaxprec.memory.limit", lambda: 1e6)
    with pytest.raises(jp.TooLargeError, match="Keep fewer times"):
        _ = solution.values


def test_an_integrand_may_hold_a_random_key_and_is_traced_anew_in_each_call(poisson):
    solution, keys = jp.solve(poisson, jp.Direct()), [jax.random.key(0)]

    def law(u, at):
        return jax.random.uniform(keys[0], dtype=np.float32)

    for seed in (0, 1):
        keys[0] = jax.random.key(seed)
        assert solution.integrate(law) == pytest.approx(float(law(None, None)), rel=1e-6)
