"""Every example runs from top to bottom, with training cut short. benchmarks/examples.py trains in full."""

import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import jaxprec as jp

EXAMPLES = Path(__file__).parents[1] / "examples"
SOLVE = jp.solve


def briefly(system, march=None):
    """Fits the last layer of a wide network, and trains nothing else."""
    method = jp.Newton(3, jp.LeastSquares())
    net = jp.MLP(2, int(system.components.max()) + 1, width=150, depth=1, frequency=6.0)
    return SOLVE(system, method if march is None else jp.March(march.times[:4], method), net=net)


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("plate", {"plate.png", "plate.vtu"}),
        ("elasticity", {"elasticity.png"}),
        ("cylinder", {"cylinder.png"}),
        ("reaction_diffusion", {"reaction_diffusion.png", "reaction_diffusion.xdmf"}),
        ("membrane", {"membrane.png"}),
        ("scikit_fem", set()),
    ],
)
def test_example(name, written, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(jp, "solve", briefly)
    example = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    plt.close("all")
    solution = example["solution"]
    direct = SOLVE(
        example["system"], jp.Direct() if solution.times is None else jp.March(solution.times, jp.Direct())
    )
    assert {path.name for path in tmp_path.iterdir()} == written
    assert np.linalg.norm(solution.values - direct.values) < 0.3 * np.linalg.norm(direct.values)
    if name == "cylinder":  # the pressure drop of Schäfer and Turek's benchmark 2D-1
        assert np.subtract(*direct([[0.15, 0.2], [0.25, 0.2]])[:, 2]) == pytest.approx(0.1175, rel=0.01)


def test_the_conductivity_is_nearer_the_truth_than_its_guess(monkeypatch):
    def invert(system, method):
        return SOLVE(system, jp.Invert(method.observations, jp.Direct()))

    monkeypatch.setattr(jp, "solve", invert)
    example = runpy.run_path(str(EXAMPLES / "conductivity.py"), run_name="__main__")
    assert example["solution"].report.missing == 3
    assert np.linalg.norm(example["found"] - example["true"]) < 0.3 * np.linalg.norm(1 - example["true"])


def test_the_design_meets_its_goal_in_a_direct_solve(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = jp.Separable(jp.MLP(2, 8, width=16, depth=2), jp.MLP(4, 8, width=8, depth=1, frequency=0.7))
    monkeypatch.setattr(
        jp, "solve", lambda system: SOLVE(system, jp.Family(jp.Train(600), members=16), net=net)
    )
    example = runpy.run_path(str(EXAMPLES / "design.py"), run_name="__main__")
    plt.close("all")
    chosen = example["system"].at(cooling=float(example["cooling"]), **example["others"])
    assert SOLVE(chosen, jp.Direct())(example["edge"]).mean() == pytest.approx(0.7, abs=0.06)
    assert example["temperature"](example["cooling"])[0] == pytest.approx(0.7, abs=1e-4)
