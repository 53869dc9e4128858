"""Solutions and checkpoints of the polynomial patches, written by commit e38a6f8, still open and resume.

`expected.npz` has the values and gradients that each solution gave there.
"""

import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxprec as jp
from jaxprec import fdm, fem

FOLDER = Path(__file__).parent / "patches"
TIMES = np.linspace(0, 0.2, 9)
LINE = jp.Mesh.box(0, 1, 12)
RANDOM = np.random.default_rng(0).uniform(0.05, 0.95, (7, 2))
X = RANDOM[:, :1]
X_AND_T = RANDOM * [1, 0.2]


def sine(at):
    return jnp.sin(jnp.pi * at.x[0])


def rod(k=2.0, **options):
    u = fem.Field("u", dirichlet={"boundary": 0.0})
    return fem.system(
        LINE, u, lambda u, v, at: at.args["k"] * u.grad @ v.grad - v.val, args={"k": k}, **options
    )


def cavity():
    u = fem.Field("u", shape=(2,), degree=2, dirichlet={"boundary": 0.0, "top": (1.0, 0.0)})
    return fem.system(
        jp.Mesh.box([0, 0], [1, 1], 4), [u, fem.Field("p", pin=((0, 0), 0.0))], fem.navier_stokes(1.0)
    )


def bent():
    u = fem.Field("u", degree=2, dirichlet={"boundary": sine})
    return fem.system(
        jp.Mesh.box([0, 0], [1, 1], 5, cell="quad"), u, lambda u, v, at: u.grad @ v.grad - v.val
    )


def lossy():
    u = fem.Field("u", dirichlet={"left": 1.0})
    return fem.system(LINE, u, lambda u, v, at: u.grad @ v.grad - (9 + 2j) * u.val * v.val)


def on_grid(source=sine):
    u = fdm.Field("u", dirichlet={"boundary": 0.0})
    return fdm.system(jp.Grid.box(0, 1, 20), u, lambda u, at: u.laplacian + source(at), accuracy=2)


def cooling(k=1.0):
    u = fem.Field("u", initial=sine, dirichlet={"boundary": 0.0})
    return fem.system(LINE, u, lambda u, v, at: u.dt * v.val + at.args["k"] * u.grad @ v.grad, args={"k": k})


def cooling_on_grid():
    u = fdm.Field("u", initial=sine, dirichlet={"boundary": 0.0})
    return fdm.system(jp.Grid.box(0, 1, 20), u, lambda u, at: u.dt - u.laplacian)


def string():
    u = fem.Field("u", initial=sine, dirichlet={"boundary": 0.0})
    return fem.system(LINE, u, lambda u, v, at: u.dtt * v.val + 25 * u.grad @ v.grad)


def medium():
    x = LINE.points[LINE.cells].mean(axis=1)[:, 0]
    return rod(jp.RandomField(lambda rng: jp.PerCell(np.exp(0.1 * rng.normal() * x)), log=True, terms=1))


def stretched():
    return rod(jp.Range(1, 1.5), geometry=lambda x, args: x * args["k"])


MEDIUM = np.exp(0.05 * (np.arange(12) + 0.5) / 12)
SOLUTIONS = {  # the system and the method that made it; some points; a family's member
    "flow": (cavity, None, RANDOM, {}),
    "quadrilaterals": (bent, None, RANDOM, {}),
    "complex": (lossy, None, X, {}),
    "grid": (on_grid, None, X, {}),
    "rough-grid": (lambda: on_grid(lambda at: 1.0 * (at.x[0] > 0.51)), None, X, {}),
    "fixed-steps": (cooling, jp.March(TIMES), X_AND_T, {}),
    "chosen-steps": (string, jp.March(TIMES, tol=1e-4), X_AND_T, {}),
    "marched-grid": (cooling_on_grid, jp.March(TIMES), X_AND_T, {}),
    "family": (lambda: rod(jp.Range(1, 2)), None, X, {"k": 1.3}),
    "family-of-shapes": (stretched, None, X, {"k": 1.3}),
    "family-of-marches": (lambda: cooling(jp.Range(1, 1.2)), jp.March(TIMES, tol=1e-3), X_AND_T, {"k": 1.1}),
    "family-of-fields": (medium, None, X, {"k": MEDIUM}),
}


def cooled(x, t):
    return np.exp(-(np.pi**2) * t) * np.sin(np.pi * x)


MARCHES = {  # each was interrupted in its second callback; its closed form; how near it is to that
    "fixed-steps": (cooling, jp.March(TIMES), cooled, 3e-2),
    "marched-grid": (cooling_on_grid, jp.March(TIMES, jp.Auto(0.1), scheme="bdf2"), cooled, 3e-2),
    "radau": (cooling, jp.March(TIMES, tol=1e-5), cooled, 1e-5),
    "gauss": (
        string,
        jp.March(TIMES, tol=1e-5),
        lambda x, t: np.cos(5 * np.pi * t) * np.sin(np.pi * x),
        1e-5,
    ),
}
FINISHED = "flow", "complex", "grid", "family", "family-of-marches"


@pytest.fixture(scope="module")
def expected():
    return dict(np.load(FOLDER / "expected.npz"))


def resumed(name, system, method, tmp_path, **options):
    return jp.solve(system, method, checkpoint=shutil.copytree(FOLDER / name, tmp_path / "run"), **options)


@pytest.mark.parametrize("name", SOLUTIONS)
@jax.enable_x64(True)
def test_a_solution_opens_with_its_values_and_is_saved_again_whole(name, expected, tmp_path):
    *_, x, parameters = SOLUTIONS[name]
    jp.load(FOLDER / name).save(tmp_path / "again")
    solution = jp.load(tmp_path / "again")
    assert solution.report.error > 0 and solution.net is None
    member = solution.at(**parameters)
    np.testing.assert_allclose(member(x), expected[name], rtol=0, atol=1e-11)
    if name != "rough-grid":  # which holds nodal values, whose gradient now takes a wider stencil
        np.testing.assert_allclose(member.grad(x), expected[f"{name} gradients"], rtol=0, atol=1e-9)
    np.testing.assert_allclose(member.values, expected[f"{name} nodes"], rtol=0, atol=1e-11)
    traced = jax.jit(lambda x, parameters: solution(x, **parameters))(x, parameters)
    np.testing.assert_allclose(traced, expected[name], rtol=0, atol=1e-11)


def test_an_old_solution_has_its_integrals_and_reactions():
    solution, system = jp.load(FOLDER / "quadrilaterals"), bent()
    assert solution.integrate(lambda u, at: u.val, on="top") == pytest.approx(2 / np.pi, rel=1e-5)
    assert system.reaction(solution, "boundary") == pytest.approx(-1)


@pytest.mark.filterwarnings("ignore:The solution's estimated error")
@pytest.mark.parametrize("name", FINISHED)
@jax.enable_x64(True)
def test_a_finished_checkpoint_gives_its_result(name, expected, tmp_path):
    system, method, x, member = SOLUTIONS[name]
    solution = resumed(f"{name}.finished", system(), method, tmp_path)
    np.testing.assert_allclose(solution(x, **member), expected[name], rtol=0, atol=1e-11)


@pytest.mark.parametrize("name", MARCHES)
@jax.enable_x64(True)
def test_a_march_goes_on_from_its_finished_steps(name, expected, tmp_path):
    system, method, exact, tol = MARCHES[name]
    times, values = expected[f"{name} interrupted"].T
    seen = []
    solution = resumed(f"{name}.interrupted", system(), method, tmp_path, callback=seen.append)
    assert seen[0].times[-1] > times[-1] and solution.times[-1] == TIMES[-1]
    np.testing.assert_allclose(solution(np.c_[0 * times + 0.3, times])[:, 0], values, atol=tol / 10)
    np.testing.assert_allclose(solution(X_AND_T)[:, 0], exact(*X_AND_T.T), atol=tol)
    assert (solution.report.time_steps is None) == (method.tol is None)


def test_an_unfinished_family_is_finished_and_another_run_is_refused(tmp_path):
    with pytest.raises(jp.InputError, match="another method"):
        resumed("family.interrupted", rod(jp.Range(1, 2)), jp.Auto(1e-3), tmp_path / "other")
    family = resumed("family.interrupted", rod(jp.Range(1, 2)), None, tmp_path)
    np.testing.assert_allclose(family(X, k=1.3), X * (1 - X) / 2.6, atol=1e-5)
