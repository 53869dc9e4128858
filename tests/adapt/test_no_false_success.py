"""Problems on which a solver or an estimate could claim more than it has."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.sparse.linalg import spsolve

import jaxprec as jp
from jaxprec import fem, linalg
from jaxprec.linalg import cheapest

X = np.random.default_rng(0).uniform(size=(2000, 2))
SQUARE = jp.Mesh.box([0, 0], [1, 1], 4)

pytestmark = pytest.mark.usefixtures("double_precision")


def error(solution, exact, x=X):
    scale = np.ptp(exact)
    return np.std((solution(x)[:, 0] - exact) / scale) / np.std(exact / scale) / 2


def wave(x):
    return jnp.sin(3 * x[..., 0]) * jnp.exp(x[..., 1])


def scaled(offset, amplitude):
    u = fem.Field("u", dirichlet={"boundary": lambda at: offset + amplitude * wave(at.x)})
    return fem.system(SQUARE, u, lambda u, v, at: u.grad @ v.grad - 8 * amplitude * wave(at.x) * v.val)


@pytest.mark.parametrize("method", [None, jp.Auto(1e-6)])
@pytest.mark.parametrize("start", [0.512, 0.5221])
def test_a_layer_a_tenth_of_a_cell_thick_is_resolved(start, method):
    def form(u, v, at):
        return jnp.where(abs(at.x[0] - start - 0.0025) < 0.0025, 0.005, 1.0) * u.grad @ v.grad

    u = fem.Field("u", dirichlet={"left": 0.0, "right": 1.0})
    solution = jp.solve(fem.system(jp.Mesh.box(0, 1, 20), u, form), method)
    x = X[:, :1]
    assert error(solution, (x[:, 0] + 199 * np.clip(x[:, 0] - start, 0, 0.005)) / 1.995, x) < 1e-6


@pytest.mark.parametrize("amplitude", [1e-170, 1e170])
def test_the_amplitude_does_not_matter(amplitude):
    solution = jp.solve(scaled(0, amplitude), jp.Auto(1e-6))
    assert solution.report.stopped == "tolerance" and error(solution, amplitude * wave(X)) < 1e-6


def test_a_variation_that_drowns_in_its_offset_is_a_failure():
    with pytest.raises(jp.DivergenceError, match="beside its offset") as caught:
        jp.solve(scaled(1, 1e-12), jp.Auto(1e-6))
    solution = caught.value.solution
    assert solution.report.stopped == "stalled"
    assert solution.report.error > error(solution, 1 + 1e-12 * wave(X)) / 3
    with pytest.warns(RuntimeWarning, match="beside its offset"):
        jp.solve(scaled(1, 1e-12), jp.Auto(1e-6), throw=False)
    assert jp.solve(scaled(300, 0), jp.Auto(1e-6)).report.stopped == "tolerance"


def test_the_estimate_is_of_the_problem_as_it_was_stated():
    size = [1.0]

    def exact(at):
        return size[0] * jnp.cos(np.pi * at.x).prod()

    u = fem.Field("u", degree=3, pin=((0.3, 0.45), exact))
    system = fem.system(SQUARE, u, lambda u, v, at: u.grad @ v.grad - 2 * np.pi**2 * exact(at) * v.val)
    size[0] = 2.0
    solution = jp.solve(system)
    assert solution.report.error < 1e-6 and error(solution, np.cos(np.pi * X).prod(axis=1)) < 1e-6


@pytest.mark.parametrize("contrast", [1e3, 1e6, 1e9, 1e12])
def test_every_route_solves_a_topology_design(contrast, monkeypatch):
    monkeypatch.setattr(cheapest, "factors_are_costly", lambda *_, **__: True)
    mesh = jp.Mesh.box([0, 0, 0], [1, 1, 1], 7, cell="hex")
    is_solid = abs(mesh.geometry.mean(axis=1)[:, 1] - 0.5) < 0.15
    moduli = np.where(is_solid, 1, 10 ** -np.random.default_rng(0).uniform(0.7, 1, 343).astype(float))
    moduli = moduli ** np.log10(contrast)
    u = fem.Field("u", shape=(3,), dirichlet={"left": 0.0})
    form = fem.elasticity("E", 0.3, force=lambda at: jnp.array([0.0, 0.0, -1.0]) * at.args["E"])
    system = fem.system(mesh, u, form, args={"E": jp.PerCell(moduli)})
    A = linalg.to_scipy(system.matrix)
    scales = 1 / A.diagonal()
    expected = spsolve((A * scales[:, None]).tocsc(), scales * system.rhs)
    solutions = [jp.solve(system, method) for method in (jp.Direct(), jp.Direct(1e-2), jp.Direct(0.5))]
    for solution in (*solutions, jp.differentiable(system)()):
        assert abs(solution.values - expected).max() < 1e-8 * abs(expected).max()


def test_a_family_knows_the_end_of_its_range_and_a_narrow_bump_in_it(tmp_path):
    def form(u, v, at):
        return u.grad @ v.grad - (1 + jnp.exp(-(((at.args["a"] - 0.337) / 1e-4) ** 2))) * v.val

    u = fem.Field("u", degree=2, dirichlet={"boundary": 0.0})
    system = fem.system(jp.Mesh.box(0, 1, 3), u, form, args={"a": jp.Range(0, 1)})
    with pytest.warns(RuntimeWarning, match="varies too quickly"):
        family = jp.solve(system, throw=False)
    family.save(tmp_path / "family")
    assert family.report.stopped == "stalled" and family.report.error > 0.2
    # Half of the parabola is missing. Over twice its spread, that is √(3/8).
    assert family.estimate(a=0.337) == pytest.approx(0.375**0.5, rel=0.1) and family.estimate(a=0.3) < 1e-6
    assert jp.load(tmp_path / "family").estimate(a=0.337) > 0.2


def test_an_inversions_error_bars_hold_the_error_of_the_mesh():
    u = fem.Field("u", dirichlet={"boundary": 0.0})
    args = {"k": jp.Unknown(1.0, positive=True)}
    system = fem.system(jp.Mesh.box(0, 1, 5), u, fem.heat("k", source=1.0), args=args)
    x = np.linspace(0.02, 0.98, 200)
    data = jp.Observations(x, x * (1 - x) / 0.6, noise=1e-4)
    solution = jp.solve(system, jp.Invert(data, jp.Direct()))
    assert abs(solution.args["k"] - 0.3) == pytest.approx(solution.report.deviations["k"], rel=0.1)


def test_a_field_says_where_its_prior_decided():
    def form(u, v, at):
        return at.args["k"] * u.grad @ v.grad - v.val

    u = fem.Field("u", degree=2, dirichlet={"left": 0.0})
    system = fem.system(jp.Mesh.box(0, 1, 12), u, form, args={"k": jp.UnknownField(1.0, positive=True)})
    x = np.linspace(0.01, 0.4, 40)
    data = jp.Observations(x, (1 - (1 - x) ** 2) / 2, noise=1e-4)
    field = jp.solve(system, jp.Invert(data, jp.Direct())).args["k"]
    seen, unseen = field.prior_share(np.array([[0.2], [0.95]]))
    assert 0 < seen < unseen <= 1


def test_a_wave_by_parts_in_time_is_refused_unless_its_final_condition_is_meant():
    mesh = jp.Mesh.box(0, 1, 4).extrude([0, 0.3, 0.6])
    u = fem.Field("u", initial=lambda at: jnp.sin(np.pi * at.x[0]), dirichlet={"boundary": 0.0})
    with pytest.raises(jp.InputError, match="u_t = 0 at the final time"):
        fem.system(mesh, u, lambda u, v, at: u.grad @ v.grad - u.dt * v.dt)
    meant = {"final": lambda u, v, at: 0 * v.val}
    assert fem.system(mesh, u, lambda u, v, at: u.grad @ v.grad - u.dt * v.dt, on=meant).size == 15


def test_float32_refuses_a_mesh_in_map_coordinates():
    mesh = jp.Mesh.box(5e6, 5e6 + 10, 13)
    system = fem.system(mesh, fem.Field("u", dirichlet={"boundary": 0.0}), fem.heat(1.0, source=1.0))
    with jax.enable_x64(False), pytest.raises(jp.InputError, match="too small beside their distance"):
        jp.differentiable(system)()
