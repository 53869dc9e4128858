"""Every method inside every wrapper, with a checkpoint: it works and resumes, or is refused with the reason.

The methods include those of the examples, which are written on public names alone. All the systems have
u = x (1 - x) / k as their solution, and the same size, so that they share compiled code.
"""

import runpy
import shutil
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

import jaxprec as jp
from jaxprec import fdm
from jaxprec.extend import FieldFunction, Method
from jaxprec.runtime import Checkpoints

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # of runs that are far too short


@cache
def example(name):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / f"own_{name}.py"))


X = np.linspace(0, 1, 9)
TIMES = np.linspace(0, 0.1, 4)
ADAM = optax.adam(2e-2)
NET = jp.MLP(1, 1, width=8, depth=1, frequency=1.5)
DATA = jp.Observations(X, X * (1 - X) / 1.5, noise=1e-2)
SERIES = jp.Observations(np.c_[X, 0 * X + 0.1], DATA.values, noise=1e-2)


@cache
def system(kind):
    """The nonlinear term vanishes at the solution, and the march starts there."""

    def exact(at):
        return at.x[0] * (1 - at.x[0]) / at.args["k"]

    def form(u, at):
        extra = 0
        if kind == "march":
            extra = u.dt
        elif kind == "nonlinear":
            extra = 20 * (u.val - exact(at)) ** 3
        return extra - at.args["k"] * u.d(0, 0) - 2

    u = fdm.Field("u", dirichlet={"boundary": 0.0}, initial=exact if kind == "march" else None)
    return fdm.system(jp.Grid.box(0, 1, 8), u, form, args={"k": 1.5})


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Polynomial(FieldFunction):
    """A quadratic in the first coordinate."""

    kind = "polynomial"
    size = 3
    coefficients: np.ndarray

    def __call__(self, points, shift=0.0):
        return ((points + shift)[:, :1] ** np.arange(3) @ self.coefficients)[:, None]

    def to_arrays(self):
        return {}, {"coefficients": self.coefficients}

    @classmethod
    def from_arrays(cls, header, arrays, loader):
        return cls(arrays["coefficients"])


@dataclass(frozen=True)
class Parabola(Method):
    """A method with its own kind of function, for one level at a time."""

    def run(self, problem, iterate, state):
        equations = problem.equations
        values = iterate.values
        if "function" not in state:
            row = equations.linearise(values).jacobians[0]
            target = values[0] - self.solver(problem)(row, equations.residuals(values)[0])
            state["function"] = Polynomial(np.polyfit(problem.system.points[:, 0], target, 2)[::-1])
            yield replace(iterate, is_interim=True)
        values = state["function"](problem.system.points).T
        return replace(iterate, values=values, field=state["function"], stopped="steps")


METHODS = {
    "Train": lambda: jp.Train(100, ADAM),
    "GaussNewton": lambda: jp.GaussNewton(10),
    "LeastSquares": jp.LeastSquares,
    "Refit": jp.Refit,
    "Auto": lambda: jp.Auto(3e-2, steps=300),
    "Direct": jp.Direct,
    "Newton": lambda: jp.Newton(2, jp.LeastSquares()),
    "list": lambda: [jp.Train(50, ADAM), jp.LeastSquares()],
    "own method": lambda: example("method")["ConjugateGradients"](100),
    "own preconditioner": lambda: jp.LeastSquares(example("preconditioner")["TwoGrid"]()),
    "March": lambda: jp.March(TIMES, jp.LeastSquares()),
    "Family": lambda: jp.Family(jp.LeastSquares()),
    "Invert": lambda: jp.Invert(DATA, jp.LeastSquares()),
    "JointTrain": lambda: jp.JointTrain(DATA, 50, warmup=50),
}
WRAPPERS = {  # each with its system, the value of k in that, and the way to wrap a method
    "list": ("steady", 1.5, lambda method: [*np.atleast_1d(method), *np.atleast_1d(method)]),
    "Newton": ("nonlinear", 1.5, partial(jp.Newton, 3)),
    "March": ("march", 1.5, partial(jp.March, TIMES, scheme="euler", window=1)),
    "Family": ("steady", jp.Range(1.4, 1.6), partial(jp.Family, members=3)),
    "Invert": ("steady", jp.Unknown(1.0, positive=True), partial(jp.Invert, DATA)),
}
REFUSED = {
    (name, wrapper): f"{name} cannot run inside"
    for name in ("March", "Family", "Invert", "JointTrain")
    for wrapper in WRAPPERS
} | {("Direct", "Family"): "solves one member", ("March", "Family"): "over a march takes"}


def check_resuming(system, method, tmp_path, monkeypatch):
    """The run is killed in its second half. It must end as the whole one does, in fewer steps."""
    folder = tmp_path / "whole"
    keep = Checkpoints.keep
    kept = []

    def copying(checkpoints, *progress):
        keep(checkpoints, *progress)
        kept.append(None)
        is_power_of_two = len(kept).bit_count() == 1
        if is_power_of_two and not (tmp_path / "done").exists():
            checkpoints.save()
            shutil.rmtree(tmp_path / "killed", ignore_errors=True)
            shutil.copytree(folder, tmp_path / "killed")

    monkeypatch.setattr(Checkpoints, "keep", copying)
    net = jp.MLP(2, 1, width=16, depth=1, frequency=1.0) if system.ranges else NET
    whole = jp.solve(system, method, net=net, checkpoint=folder)
    count = len(kept)
    (tmp_path / "done").touch()
    resumed = jp.solve(system, method, net=net, checkpoint=tmp_path / "killed")
    assert len(kept) - count < count / 2
    whole, resumed = (s.at(k=1.5) if system.ranges else s for s in (whole, resumed))
    np.testing.assert_allclose(resumed.values, whole.values, rtol=0, atol=1e-3 if system.inferred else 1e-12)
    assert abs(resumed.values - X * (1 - X) / 1.5).max() < 0.02
    assert resumed.args["k"] == pytest.approx(1.5, rel=0.02)
    return resumed


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("name", METHODS)
def test_a_method_in_a_wrapper(name, wrapper, tmp_path, monkeypatch):
    kind, k, wrap = WRAPPERS[wrapper]
    if (name, wrapper) == ("March", "Invert"):
        check_resuming(system("march").at(k=k), jp.Invert(SERIES, METHODS[name]()), tmp_path, monkeypatch)
    elif (name, wrapper) in REFUSED:
        with pytest.raises(jp.InputError, match=REFUSED[name, wrapper]):
            jp.solve(system(kind).at(k=k), wrap(METHODS[name]()), checkpoint=tmp_path)
    else:
        check_resuming(system(kind).at(k=k), wrap(METHODS[name]()), tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("is_inverse", "settings"),
    [
        (False, {"inner": jp.Refit()}),
        (True, {"inner": jp.Direct()}),
        (True, {"inner": jp.Refit(), "window": 2}),
    ],
)
def test_an_own_scheme_in_a_march_and_in_an_inversion(is_inverse, settings, tmp_path, monkeypatch):
    march = jp.March(TIMES, scheme=example("scheme")["BDF"](3), **settings)
    k, method = (jp.Unknown(1.0, positive=True), jp.Invert(SERIES, march)) if is_inverse else (1.5, march)
    check_resuming(system("march").at(k=k), method, tmp_path, monkeypatch)


def test_an_own_scheme_has_its_order():
    error = example("scheme")["error"]
    scheme = example("scheme")["BDF"](3)
    assert np.log2(error(scheme, 20) / error(scheme, 40)) == pytest.approx(3, abs=0.2)


def test_an_own_function_is_marched_differentiated_and_stored(tmp_path, monkeypatch):
    earlier = []

    class Watching(Parabola):
        def run(self, problem, iterate, state):
            earlier.append([function and function.kind for function in problem.earlier[-2:]])
            return super().run(problem, iterate, state)

    check_resuming(system("march"), jp.March(TIMES, Watching()), tmp_path, monkeypatch).save(tmp_path / "run")
    solution = jp.load(tmp_path / "run")
    point = np.array([0.2, 0.05])
    np.testing.assert_allclose(jax.jit(solution)(point), [0.16 / 1.5], atol=1e-5)
    np.testing.assert_allclose(solution.grad(point), [[0.6 / 1.5, 0]], atol=1e-4)
    assert earlier[:4] == [[None, None], [], [None, "polynomial"], ["polynomial"] * 2]


def test_a_list_of_one_method_is_that_method():
    bare, listed = (
        jp.solve(system("march"), method, net=NET)
        for method in (jp.March(TIMES, jp.Auto(1e3)), [jp.March(TIMES, [jp.Auto(1e3)])])
    )
    np.testing.assert_array_equal(listed.values, bare.values)
    assert len(listed.report.history) == 1  # window


def test_an_inversion_heeds_the_settings_of_its_march():
    seen = set()

    class Watching(jp.Direct):
        def run(self, problem, iterate, state):
            if problem.equations.steps:
                seen.add((len(iterate.values), problem.causality, problem.coupled))
            return super().run(problem, iterate, state)

    for settings, expected in [
        ({}, (3, 0, True)),
        ({"causality": 2.0, "coupled": False}, (3, 2, False)),
        ({"window": 1}, (1, 1, False)),
    ]:
        seen.clear()
        method = jp.Invert(SERIES, jp.March(TIMES, Watching(), **settings))
        solution = jp.solve(system("march").at(k=jp.Unknown(1.0)), method)
        assert solution.args["k"] == pytest.approx(1.5, rel=0.02)
        assert seen == {expected}


def test_an_inversions_line_search_swallows_no_lack_of_memory():
    class Hungry(jp.Direct):
        def run(self, problem, iterate, state):
            if iterate.field is not None:
                raise jp.TooLargeError("in the line search")
            return super().run(problem, iterate, state)

    with pytest.raises(jp.TooLargeError, match="line search") as caught:
        jp.solve(system("steady").at(k=jp.Unknown(1.0)), jp.Invert(DATA, Hungry()))
    assert any(entry.name == "line_search" for entry in caught.traceback)
