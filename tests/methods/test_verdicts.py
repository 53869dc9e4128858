"""What a run says of its answer is true, whatever the fields' offsets and units, and however weak P is."""

from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp

import jaxprec as jp
from jaxprec import fdm, fem

GRID = jp.Grid.box([0, 0], [1, 1], 10)
TIMES = np.linspace(0, 0.2, 3)
NET = jp.MLP(2, 1, width=16, depth=1, frequency=2.0)
LOOSE = partial(jp.ilu, drop_tol=3e-3)  # as inexact as the default is on a large mesh
AUTO = jp.Auto(3e-2, steps=500, preconditioner=LOOSE, refine=False)


@cache
def heated(kind):
    """w = (T - offset) / unit solves the same problem for every offset and unit."""

    def given(at):
        return at.args["offset"] + at.args["unit"] * at.x[0]

    def form(u, at):
        w = (u.val - at.args["offset"]) / at.args["unit"]
        extra = u.dt / at.args["unit"] if "march" in kind else 0
        return extra + (10 * w**3 if "nonlinear" in kind else 0) - u.laplacian / at.args["unit"] - 5

    field = fdm.Field("T", dirichlet={"boundary": given}, initial=given)
    return fdm.system(GRID, field, form, args={"offset": 0.0, "unit": 1.0})


def errors(system, method, net=NET):
    """The report, and each field's true error relative to its spread."""
    classical = jp.Direct()
    if system.is_time_dependent:
        method = jp.March(TIMES, method, window=1)
        classical = jp.March(TIMES, classical, window=1)
    solution = jp.solve(system, method, net=net)
    direct = jp.solve(system, classical)
    ours, exact = (np.atleast_2d(s.values)[-2:] for s in (solution, direct))
    return solution.report, system.dofs.rms(ours - exact) / system.dofs.spreads(exact)


@pytest.mark.parametrize(
    ("kind", "method"),
    [
        ("steady", AUTO),
        ("steady", jp.Train(300, preconditioner=LOOSE)),
        ("steady", jp.Refit(LOOSE)),
        ("nonlinear", AUTO),
        ("nonlinear", jp.Newton(4, jp.Train(200, preconditioner=LOOSE), tol=1e-3)),
        ("march", AUTO),
        ("march", jp.Train(300, preconditioner=LOOSE)),
        ("nonlinear march", AUTO),
    ],
)
def test_an_offset_or_a_unit_changes_no_error(kind, method):
    _, (plain,) = errors(heated(kind), method)
    for offset, unit in (300, 0.01), (1e5, 1), (0, 1e-6):
        report, (error,) = errors(heated(kind).at(offset=offset, unit=unit), method)
        assert 0.5 < error / plain < 2
        assert report.distance == pytest.approx(error, rel=0.3)


def test_newtons_method_from_far_off_ends_on_the_fields_own_scale():
    u = fdm.Field("u", dirichlet={"boundary": lambda at: 300 + 0.01 * at.x[0]})
    system = fdm.system(GRID, u, lambda u, at: 1e-3 * (u.val - 300) ** 3 - u.laplacian - 0.05)
    report, (error,) = errors(system, jp.Auto(3e-2, steps=500, refine=False))
    assert report.stopped == "tolerance"
    assert error < 6e-2


def test_an_atmosphere_of_pressure_costs_a_flow_nothing():
    fields = [
        fem.Field("u", shape=(2,), degree=2, dirichlet={"boundary": lambda at: (at.x[1] ** 2, at.x[0] ** 2)}),
        fem.Field("p", pin=((0, 0), lambda at: at.args["p"])),
    ]

    def stokes(w, z, at):
        (u, p), (v, q) = w, z
        return jnp.sum(u.grad * v.grad) - p.val * jnp.trace(v.grad) - q.val * jnp.trace(u.grad)

    system = fem.system(jp.Mesh.box([0, 0], 1, 4), fields, stokes, args={"p": 0.0})
    method = jp.Train(200, preconditioner=partial(jp.ilu, drop_tol=1e-3))
    net = jp.MLP(2, 3, width=12, depth=1, frequency=1.0)
    _, plain = errors(system.at(p=0.0), method, net)
    report, with_offset = errors(system.at(p=101325.0), method, net)
    np.testing.assert_allclose(with_offset, plain, rtol=0.5)
    assert report.distance == pytest.approx(with_offset.max(), rel=0.3)
    assert "by field" in repr(report)


def test_a_weak_preconditioner_certifies_only_what_is_true():
    report, (error,) = errors(
        heated("steady"), jp.Auto(2e-2, steps=2000, preconditioner=jp.jacobi, refine=False)
    )
    assert report.stopped == "tolerance"
    assert report.distance == pytest.approx(error, rel=0.05)
    assert error <= 4e-2


@pytest.mark.filterwarnings("ignore:The march has drifted")
@pytest.mark.usefixtures("no_estimate")
def test_an_ilu_with_options_is_tightened_like_a_plain_one():
    u = fdm.Field("u", dirichlet={"boundary": 0.0}, initial=lambda at: jnp.sin(3 * at.x[0]) * at.x[1])
    wave = fdm.system(GRID, u, lambda u, at: u.dtt - u.laplacian)
    tolerances = [
        jp.solve(wave, jp.March(np.arange(61) / 6, jp.Refit(choice), window=60), net=NET).report.drop_tol
        for choice in (jp.ilu, partial(jp.ilu, equilibrate=True), partial(jp.ilu, drop_tol=1e-4))
    ]
    assert tolerances[0] == tolerances[1] < tolerances[2] == 1e-4


@pytest.mark.parametrize("is_solvable", [True, False])
def test_an_iterative_direct_solve_refuses_a_singular_system(is_solvable):
    """Its null vector is no constant, so only a solve can find it."""
    line = sp.diags_array([-1.0, np.r_[1, [2.0] * 18, 1], -1.0], offsets=[-1, 0, 1], shape=(20, 20))
    scaling = sp.diags_array(np.linspace(1, 2, 400))
    A = scaling @ sp.kronsum(line, line) @ scaling
    system = jp.System.from_matrix(A, A @ np.arange(400) + (not is_solvable), np.arange(400))
    with pytest.raises((jp.SingularError, jp.InputError), match="singular"):
        jp.solve(system, jp.Direct(drop_tol=0.1))


def test_newtons_method_says_that_it_has_not_converged():
    u = fdm.Field("u", dirichlet={"boundary": 0.0})
    bratu = fdm.system(
        jp.Grid.box(0, 1, 20), u, lambda u, at: u.d(0, 0) + at.args["c"] * jnp.exp(u.val), args={"c": 1.0}
    )
    assert jp.solve(bratu, jp.Newton(2, jp.Direct())).report.stopped == "steps"
    with pytest.warns(RuntimeWarning, match="not converged"):
        report = jp.solve(bratu.at(c=3.6), jp.Newton(5, jp.Direct()), throw=False).report
    assert report.stopped == "unconverged"
    assert "not converged" in repr(report)


def test_a_classical_march_that_blows_up_is_an_error():
    growth = fdm.system(
        jp.Grid.box(0, 1, 4), fdm.Field("u", initial=1.0), lambda u, at: u.dt - 0.999999 * u.val
    )
    with pytest.raises(jp.DivergenceError, match=r"from t = 5\d.*infinity"):
        jp.solve(growth, jp.March(np.arange(100), jp.Direct(), scheme="euler"))


def test_an_argument_that_a_direct_solve_cannot_use_draws_a_warning():
    for name, value in ("net", NET), ("devices", jax.devices()):
        with pytest.warns(RuntimeWarning, match=f"did not use {name}="):
            jp.solve(heated("steady"), jp.Direct(), **{name: value})
