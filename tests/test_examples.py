"""The examples run on coarser meshes and for fewer steps. Those that train an MLP do so briefly."""

import runpy
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.integrate import solve_ivp

import jaxprec as jp
from jaxprec.solution import plot

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    box, from_geo, march = jp.Mesh.box, jp.Mesh.from_geo, jp.March
    monkeypatch.setattr(plot, "DETAIL", 100)
    monkeypatch.setattr(jp.Mesh, "box", lambda lower, upper, cells: box(lower, upper, cells * 3 // 5))
    monkeypatch.setattr(jp, "March", lambda times, *inner: march(times[:7], *inner))

    def run(name, *written, size=None):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(jp.Mesh, "from_geo", lambda path: from_geo(path, size=size))
        example = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        plt.close("all")
        assert {path.name for path in tmp_path.iterdir()} == set(written)
        return example

    return run


def stated(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def across(x):
    """The midpoints of a thousand equal parts of the plate's section."""
    return np.c_[np.full(1000, x), np.arange(0.5, 1000) / 1000]


def distance(solution, direct):
    return np.linalg.norm(solution.values - direct.values) / np.linalg.norm(direct.values)


def test_the_plate_conserves_heat_and_meets_its_robin_condition(run):
    example = run("plate", "plate.png", "plate.vtu")
    solution = example["solution"]
    assert sum(example["lost"].values()) == pytest.approx(example["released"], rel=1e-6)
    inner, edge = (solution.grad(across(x))[:, 0, 0] for x in (1.9, 2.0))
    assert inner.mean() - edge.mean() == pytest.approx(5 * 0.1, rel=1e-3)
    np.testing.assert_allclose(edge, -2 * (solution(across(2.0))[:, 0] - 0.5), atol=2e-4)


def test_the_stiff_solve_follows_scipys_explicit_one(run):
    before = jax.config.jax_enable_x64
    try:
        example = run("stiff_diffrax")
    finally:
        jax.config.update("jax_enable_x64", before)
    K = sp.kronsum(example["second"], example["second"]).tocsr()
    explicit = solve_ivp(lambda t, u: 0.1 * (K @ u) + 10 * (u - u**3), (0, 2), example["start"], "RK23", [2])
    np.testing.assert_allclose(np.asarray(example["solution"].ys)[0], explicit.y[:, 0], atol=5e-3)


def test_the_stresses_carry_the_load(run):
    example = run("elasticity", "elasticity.png", "elasticity.vtu", size=0.06)
    np.testing.assert_allclose(example["force"], [0, 1e6], atol=1e-4)
    stress = example["solution"].flux(across(1.0), example["steel"].stress)
    assert stress[:, 0, 1].mean() == pytest.approx(-1e6, rel=5e-3)
    assert (stress[:, 0, 0] * (across(1.0)[:, 1] - 0.5)).mean() == pytest.approx(1e6, rel=5e-3)


def test_the_cylinder_has_schafer_and_tureks_pressure_drop_and_drag(run):
    example = run("cylinder", "cylinder.png", size=0.1)
    assert example["front"] - example["back"] == pytest.approx(0.11752, rel=1e-2)
    assert example["drag"] == pytest.approx(5.5795, rel=3e-3)


@pytest.mark.parametrize(
    ("name", "written"), [("reaction_diffusion", ["reaction_diffusion.xdmf"]), ("membrane", [])]
)
def test_a_march_stays_near_the_direct_one_and_improves_on_it(name, written, run):
    example = run(name, f"{name}.png", *written)
    solution, direct = (
        example["solution"],
        jp.solve(example["system"], jp.March(example["times"], jp.Direct())),
    )
    if name == "membrane":
        np.testing.assert_allclose(example["energy"], np.pi / 160, rtol=0.03)
    assert distance(solution, direct) < 0.01
    assert solution.report.error < solution.report.distance / 10 and solution.report.bound is None


def test_a_matrix_from_scikit_fem():
    system = stated("scikit_fem")["system"]
    solution = jp.solve(system, jp.Refit(), net=jp.MLP(2, 1, width=200, depth=1))
    assert distance(solution, jp.solve(system, jp.Direct())) < 5e-3


def test_the_conductivity_is_recovered():
    example = stated("conductivity")
    system = example["system"]
    solution = jp.solve(system, jp.Invert(example["sensors"], jp.Direct()))
    found, true = solution.args["conductivity"](system.points), jax.vmap(example["truth"])(system.points)
    assert solution.report.missing == 3
    assert np.linalg.norm(found - true) < 0.05 * np.linalg.norm(true)


def test_the_design_meets_its_goal_in_a_direct_solve(run):
    example = run("design", "design.png", size=0.15)
    chosen = example["system"].at(cooling=float(example["cooling"]), **example["others"])
    assert jp.solve(chosen, jp.Direct())(example["edge"]).mean() == pytest.approx(0.7, abs=0.02)
    assert example["temperature"](example["cooling"])[0] == pytest.approx(0.7, abs=1e-4)


def test_the_mbb_beam_starts_at_the_published_compliance_and_stiffens():
    density, history = stated("mbb_beam")["optimised"]("density", steps=4)
    assert history[0] == pytest.approx(1007.022, rel=1e-6) and history[-1] < 0.4 * history[0]
    assert density.mean() == pytest.approx(0.5)


def test_the_operator_learns_without_examples():
    example = stated("darcy_operator")
    example["trained"].__globals__["STEPS"] = 60
    system, k = example["system"], example["media"](9, np.random.default_rng(0))
    loss = jp.preconditioned_loss(system)
    model = example["trained"](lambda u, k: loss(u, {"k": k}), k[:8])
    answer = jp.solve(system.at(k=k[8]), jp.Direct()).values
    assert np.linalg.norm(model(k[8]) - answer) < 0.5 * np.linalg.norm(answer)
