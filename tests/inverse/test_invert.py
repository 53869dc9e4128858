import jax
import jax.numpy as jnp
import meshio
import numpy as np
import pytest

import jaxprec as jp
from jaxprec import fdm, fem, problems
from jaxprec.inverse.forward import ForwardModel
from jaxprec.problems import adjoint

LINE = jp.Mesh.box(0, 1, 30)
X = np.linspace(0, 1, 400)
FIT = jp.LeastSquares()
NET = jp.MLP(1, 1, width=24, depth=1)


def noisy(values, noise):
    return values + noise * np.random.default_rng(0).standard_normal(np.shape(values))


def conduction(a):
    """−(a u')' = 0 from 0 to 1. For a = 1 + x the solution is log₂(1 + x)."""
    u = fem.Field("u", degree=2, dirichlet={"left": 0.0, "right": 1.0})
    return fem.system(LINE, u, lambda u, v, at: at.args["a"] * u.grad @ v.grad, args={"a": a})


@pytest.fixture(scope="module")
def rod():
    return conduction(jp.UnknownField(1.0, positive=True, known={"left": lambda at: 1 + at.x[0]}))


def test_a_field_is_recovered_and_stored(rod, tmp_path):
    values = noisy(np.log2(1 + X), 1e-3)
    values[::40] = np.nan
    solution = jp.solve(rod, jp.Invert(jp.Observations(X, values), FIT), net=NET)
    report = solution.report
    x = X[:, None]
    np.testing.assert_allclose(solution.args["a"](x), 1 + X, rtol=0.02)
    np.testing.assert_allclose(solution(x)[:, 0], np.log2(1 + X), atol=1e-3)
    assert (report.observations, report.missing, report.stopped) == (390, 10, "tolerance")
    assert report.noise == pytest.approx([1e-3], rel=0.15)
    flux = solution.flux(x, lambda u, at: at.args["a"] * u.grad[0])
    np.testing.assert_allclose(flux, 1 / np.log(2), rtol=0.02)
    solution.save(tmp_path / "run")
    loaded = jp.load(tmp_path / "run")
    np.testing.assert_array_equal(loaded.args["a"](x), solution.args["a"](x))
    assert vars(loaded.report) == vars(report)
    misses = (loaded.args["a"](x) - 1 - X) / loaded.args["a"].deviation(x)
    assert 0.25 < np.sqrt(np.mean(misses**2)) < 3
    loaded.export(tmp_path / "run.vtu")
    written = meshio.read(tmp_path / "run.vtu")
    assert 0 < written.point_data["a deviation"].max() < 0.02
    np.testing.assert_allclose(written.point_data["a"], 1 + written.points[:, 0], rtol=0.02)


def test_numbers_in_the_equation_and_the_initial_value_from_any_times():
    u = fdm.Field(
        "u", dirichlet={"boundary": 0.0}, initial=lambda at: at.args["height"] * jnp.sin(jnp.pi * at.x[0])
    )
    args = {"k": jp.Unknown(0.5, positive=True), "height": jp.Unknown(1.0)}
    system = fdm.system(
        jp.Grid.box(0, 1, 30), u, lambda u, at: u.dt - at.args["k"] * u.d(0, 0), args=args, accuracy=4
    )
    x, t = np.random.default_rng(1).random((2, 400))
    values = 2 * np.sin(np.pi * x) * np.exp(-0.1 * np.pi**2 * t)
    data = jp.Observations(np.c_[x, t], noisy(values, 0.01 * values.std()), noise=0.01 * values.std())
    march = jp.March(np.linspace(0, 1, 21), FIT, scheme="crank-nicolson")
    solution = jp.solve(system, jp.Invert(data, march), net=NET)
    assert solution.args == pytest.approx({"k": 0.1, "height": 2}, rel=0.01)
    np.testing.assert_allclose(solution(data.points)[:, 0], values, atol=0.01)
    with pytest.raises(jp.InputError, match=r"t = 1\.5 is outside"):
        jp.solve(system, jp.Invert(jp.Observations([[0.5, 1.5]], [1.0]), march))
    with pytest.raises(jp.InputError, match="Give Invert the times"):
        jp.solve(system, jp.Invert(data))


def test_a_nonlinear_system_of_which_one_component_is_observed():
    """u = x² and w = 2x solve u'' + c u² = 2 + 3x⁴ and w = u', for c = 3."""

    def form(fields, at):
        u, w = fields
        return u.d(0, 0) + at.args["c"] * u.val**2 - 2 - 3 * at.x[0] ** 4, w.val - u.d(0)

    fields = [fdm.Field("u", dirichlet={"boundary": lambda at: at.x[0]}), fdm.Field("w")]
    system = fdm.system(jp.Grid.box(0, 1, 20), fields, form, args={"c": jp.Unknown(0.0)})
    data = jp.Observations(X, np.c_[np.nan * X, noisy(2 * X, 1e-3)])
    solution = jp.solve(system, jp.Invert(data, jp.Direct()))
    assert solution.args["c"] == pytest.approx(3, rel=2e-3)
    assert solution.report.missing == 0


def test_the_papers_method_fits_the_data_first_and_then_the_equation():
    system = fdm.system(
        jp.Grid.box(0, 1, 10),
        fdm.Field("u", dirichlet={"boundary": 0.0}),
        lambda u, at: at.args["k"] * u.d(0, 0) + 4,
        args={"k": jp.Unknown(1.0, positive=True)},
    )
    seen = {}
    method = jp.JointTrain(jp.Observations(X, X * (1 - X)), 3000, warmup=200)
    net = jp.MLP(1, 1, width=12, depth=1, frequency=1.0)
    solution = jp.solve(
        system, method, net=net, callback=lambda s: seen.update({s.report.steps: s.args["k"]})
    )
    assert seen[200] == 1
    assert solution.args["k"] == pytest.approx(2, rel=0.02)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda rod: jp.solve(rod), "Recover them with"),
        (lambda rod: jp.solve(rod.at(a=1.0), jp.Invert(jp.Observations(X, X))), "nothing to recover"),
        (lambda rod: jp.solve(rod, jp.Invert(jp.Observations(X + 1, X))), "outside the mesh"),
        (lambda rod: jp.solve(rod, jp.Invert(jp.Observations(np.c_[X, X], X))), "2 coordinates"),
        (lambda rod: rod.at(b=1.0), "no arg 'b'"),
        (lambda rod: fem.system(LINE, fem.Field("u"), lambda u, v, at: at.args["b"] * v.val), "has no 'b'"),
        (lambda rod: jp.Unknown(0.0, positive=True), "one positive number"),
        (lambda rod: jp.Observations(X, np.nan * X), "no values"),
        (lambda rod: jp.Observations(X, X[1:]), "one row of values for each"),
        (lambda rod: jp.Observations(X, X, noise=0), "noise must be"),
    ],
)
def test_bad_input(rod, attempt, message):
    with pytest.raises(jp.InputError, match=message):
        attempt(rod)


def test_the_adjoint_gradient_matches_a_difference(monkeypatch):
    monkeypatch.setattr(adjoint, "CELLS", 12)
    problem = problems.cases()["hinv"].inverse
    with jax.enable_x64(True):
        method = adjoint.Adjoint(problem, problem.observations(0))
        truth = np.log(problem.exact(method.mesh.points)[:, 1]).reshape(13, 13)
        step = 1e-5 * np.random.default_rng(0).standard_normal(truth.shape)
        residuals, _, pull_back = method._forward(truth)
        ahead = method._forward(truth + step).residuals
        behind = method._forward(truth - step).residuals
        change = residuals @ (ahead - behind) / 2
        assert np.vdot(pull_back(residuals), step) == pytest.approx(change, rel=1e-5)
    assert residuals.std() == pytest.approx(0.1, rel=0.1)  # the true a leaves the noise alone


def heated(**args):
    """−k u'' = f g from 300 to 300, and observations of the solution for f g / k = 2000."""
    system = fdm.system(
        jp.Grid.box(0, 1, 10),
        fdm.Field("u", dirichlet={"boundary": 300.0}),
        lambda u, at: at.args["k"] * u.d(0, 0) + at.args["f"] * at.args["g"],
        args={"k": 1.0, "f": 2000.0, "g": 1.0} | args,
        accuracy=4,
    )
    return system, jp.Observations(X, noisy(300 + 1000 * X * (1 - X), 0.1))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "guess", "truth"), [("f", 1e-3, 2000), ("k", 1000.0, 1)])
def test_a_number_far_from_its_guess_and_its_deviation(name, guess, truth):
    system, data = heated(**{name: jp.Unknown(guess)})
    solution = jp.solve(system, jp.Invert(data, jp.Direct()))
    deviation = truth * 0.1 / np.linalg.norm(1000 * X * (1 - X))  # of a straight line's slope
    assert solution.args[name] == pytest.approx(truth, abs=4 * deviation)
    assert solution.report.deviations == pytest.approx({name: deviation}, rel=0.15)


@pytest.mark.filterwarnings("ignore")
def test_doubtful_answers_draw_a_warning():
    system, data = heated(f=jp.Unknown(100.0), g=jp.Unknown(1.0))
    with pytest.warns(RuntimeWarning, match="do not determine"):
        jp.solve(system, jp.Invert(data, jp.Direct()))
    with pytest.warns(RuntimeWarning, match="took all its iterations"):
        jp.solve(system.at(g=1.0), jp.Invert(data, jp.Direct(), iterations=1))
    with pytest.warns(RuntimeWarning, match="no better than their mean"):
        jp.solve(system.at(g=1.0), jp.Invert(jp.Observations(X, 300 + np.sin(6 * np.pi * X)), jp.Direct()))


def test_the_papers_method_from_a_flat_guess_and_with_another_runs_checkpoint(tmp_path):
    system, data = heated(f=jp.Unknown(0.0))
    net = jp.MLP(1, 1, width=6, depth=1, frequency=1.0)
    solution = jp.solve(system, jp.JointTrain(data, 0, warmup=200), net=net, checkpoint=tmp_path)
    assert solution([0.5]) == pytest.approx(550, rel=0.02)
    with pytest.raises(jp.InputError, match="belongs to a run"):
        other = jp.Observations(X, data.values[::-1])
        jp.solve(system, jp.JointTrain(other, 0, warmup=200), net=net, checkpoint=tmp_path)


def test_differences_in_numbers_agree_with_the_derivative(monkeypatch):
    """A nonlinear march, whose initial and boundary values are unknown too."""
    u = fem.Field(
        "u", initial=lambda at: at.args["a"] * at.x[0], dirichlet={"right": lambda at: at.args["a"]}
    )
    system = fem.system(
        jp.Mesh.box(0, 1, 6),
        u,
        lambda u, v, at: u.dt * v.val + at.args["k"] * (1 + u.val**2) * u.grad @ v.grad,
        args={"a": jp.Unknown(0.8), "k": jp.Unknown(0.2, positive=True)},
    )
    calls = []
    differenced = ForwardModel._differenced

    def compared(forward, trial):
        np.testing.assert_allclose(differenced(forward, trial), forward._differentiated(trial), atol=1e-4)
        calls.append(trial)
        return differenced(forward, trial)

    monkeypatch.setattr(ForwardModel, "_differenced", compared)
    data = jp.Observations([[0.2, 0.0], [0.3, 0.5], [0.9, 1.0]], [0.16, 0.45, 0.78], noise=0.001)
    jp.solve(system, jp.Invert(data, jp.March(np.linspace(0, 1, 5), jp.Direct())))
    assert calls


def test_an_unknown_with_a_large_offset_has_the_same_deviation():
    def system(offset, centre):
        form = fem.heat(1.0, source=lambda at: jnp.exp(-(((at.x[0] + offset - at.args["c"]) / 0.2) ** 2)))
        return fem.system(LINE, fem.Field("u", dirichlet={"boundary": 0.0}), form, args={"c": centre})

    data = jp.Observations(X, noisy(jp.solve(system(0, 0.4), jp.Direct())(X[:, None]), 1e-3), noise=1e-3)
    near, far = (
        jp.solve(system(offset, jp.Unknown(offset + 0.45)), jp.Invert(data, jp.Direct())).report.deviations[
            "c"
        ]
        for offset in (0.0, 1e4)
    )
    assert far == pytest.approx(near, rel=0.02)
