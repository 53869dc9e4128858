"""`Auto(goal=)` meets its tolerance on one number, and knows that number's error."""

import jax
import numpy as np
import pytest

import jaxprec as jp
from benchmarks.accuracy import goals
from jaxprec import fdm, fem


@pytest.mark.parametrize(
    "name", ["The integral on an L-shape", "A value near a slit's tip", "A checkerboard's conductance"]
)
def test_a_known_number(name):
    with jax.enable_x64(True):
        goal = goals.CLOSED[name]()
        solution = jp.solve(goal.system, jp.Auto(goal.tol, goal=goal.function))
        report = solution.report
        assert goal.function(solution) == pytest.approx(report.goal, rel=1e-9)
    error = abs(report.goal / goal.value - 1)
    assert report.stopped == "tolerance" and error < goal.tol
    assert 0.5 < report.goal_error / error < 2 and "goal" in str(report)


SQUARE = goals.loaded(jp.Mesh.box([0, 0], [1, 1], 2))


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        (lambda sol: sol([[0.2, 0.2], [0.3, 0.3]]), "one real number"),
        (lambda sol: float(sol([[0.2, 0.2]])[0, 0]), "jax.numpy"),
        (lambda sol: sol([[0.2, 0.2]]) * np.nan, "not finite"),
    ],
)
def test_a_bad_goal_is_refused(goal, message):
    with pytest.raises(jp.InputError, match=message):
        jp.solve(SQUARE, jp.Auto(1e-3, goal=goal))


def test_what_has_no_adjoint_here_is_refused():
    auto = jp.Auto(1e-3, goal=goals.total)
    u = fem.Field("u", initial=1.0)
    heat = fem.system(jp.Mesh.box(0, 1, 3), u, lambda u, v, at: u.dt * v.val + u.grad @ v.grad)
    grid = fdm.system(jp.Grid.box(0, 1, 8), fdm.Field("u"), lambda u, at: u.val - 1)
    for system, method, net in (
        (heat, jp.March([0, 1], auto), None),
        (grid, auto, None),
        (SQUARE, auto, jp.LocalMLPs()),
    ):
        with pytest.raises(jp.InputError, match="goal="):
            jp.solve(system, method, net=net)
