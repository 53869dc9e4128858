"""Rates of strain, state at the quadrature points, and loads that Newton's method takes in parts."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxprec as jp
from jaxprec import fem

TIMES = np.linspace(0, 2, 9)


def test_a_kelvin_voigt_bar_creeps():
    def bar(form):
        u = fem.Field("u", initial=0.0, dirichlet={"left": 0.0})
        return fem.system(jp.Mesh.box(0, 1, 4), u, form, on={"right": lambda u, v, at: -v.val})

    solution = jp.solve(bar(lambda u, v, at: (u.grad + u.rate.grad) @ v.grad), jp.March([0, 1]))
    assert solution([1.0, 1.0])[0] == pytest.approx(1 - 1 / np.e, rel=1e-5)
    with pytest.raises(jp.InputError, match=r"u\.rate\.grad"):
        bar(lambda u, v, at: u.dt.grad @ v.grad)


@pytest.fixture(scope="module")
def bar():
    """A plastic bar, stretched by 3 and brought back. Its modulus is 1, and its kinematic hardening ½."""

    def return_mapping(fields, at):
        u, plastic = fields
        trial = u.grad[0] - 1.5 * plastic.old.val
        return plastic.old.val + jnp.sign(trial) * jnp.maximum(abs(trial) - at.args["yield"], 0) / 1.5

    held = {"left": 0.0, "right": lambda at: 3 * (1 - abs(at.t - 1))}
    fields = [fem.Field("u", degree=2, dirichlet=held), fem.State("plastic", update=return_mapping)]
    return fem.system(
        jp.Mesh.box(0, 1, 3),
        fields,
        lambda u, v, at: (u[0].grad[0] - u[1].val) * v[0].grad[0],
        args={"yield": 1.0},
    )


def test_a_plastic_bar_follows_its_loop(bar, tmp_path):
    jp.solve(bar, jp.March(TIMES)).save(tmp_path / "bar")
    solution = jp.load(tmp_path / "bar")
    strain = 3 * (1 - abs(TIMES - 1))
    loading = np.minimum(strain, (strain + 2) / 3)
    unloading = np.maximum(strain - 4 / 3, (strain - 2) / 3)
    stress = np.where(TIMES <= 1, loading, unloading)
    np.testing.assert_allclose(bar.reaction(solution, "right")[:, 0], stress, atol=1e-9)
    np.testing.assert_allclose(solution.integrate(lambda u, at: u[1].val), strain - stress, atol=1e-9)
    solution.export(tmp_path / "bar.pvd")


def test_the_last_plastic_strain_is_differentiated_through_the_loop(bar):
    solve = jp.differentiable(bar, TIMES)
    with jax.enable_x64(True):
        both = jax.value_and_grad(lambda limit: solve({"yield": limit})(np.array([0.4, 2.0]))[1])(0.9)
    np.testing.assert_allclose(both, [0.6, 1 / 1.5])


def test_a_history_is_resumed(bar, tmp_path):
    def interrupt(solution):
        if len(solution.times) == 6:
            raise KeyboardInterrupt

    with pytest.warns(RuntimeWarning, match="interrupted"):
        jp.solve(bar, jp.March(TIMES), callback=interrupt, checkpoint=tmp_path)
    resumed = jp.solve(bar, jp.March(TIMES), checkpoint=tmp_path)
    np.testing.assert_allclose(resumed.values, jp.solve(bar, jp.March(TIMES)).values, atol=1e-10)


@pytest.mark.parametrize(
    ("march", "net", "message"),
    [
        (jp.March(TIMES, tol=1e-3), None, "one implicit Euler step"),
        (jp.March(TIMES, scheme="bdf2"), None, "one implicit Euler step"),
        (jp.March(TIMES, jp.Auto(1e-3)), None, "has a history"),
        (jp.March(TIMES), jp.LocalMLPs(), "a State"),
    ],
)
def test_what_a_history_cannot_take_is_refused(bar, march, net, message):
    with pytest.raises(jp.InputError, match=message):
        jp.solve(bar, march, net=net)


def rubber(held):
    def form(u, v, at):
        F = jnp.eye(2) + u.grad
        volume = F[0, 0] * F[1, 1] - F[0, 1] * F[1, 0]
        cofactors = jnp.array([[F[1, 1], -F[1, 0]], [-F[0, 1], F[0, 0]]])
        return jnp.vdot(v.grad, F + (50 * jnp.log(volume) - 1) * cofactors / volume)

    u = fem.Field("u", shape=(2,), degree=2, dirichlet=held)
    return fem.system(jp.Mesh.box([0, 0], [4, 1], [12, 3]), u, form)


def test_a_free_rubber_strip_narrows_as_its_law_says():
    strip = rubber({"left": (0.0, None), "bottom": (None, 0.0), "right": (2.0, None)})
    width = 1 + jp.solve(strip, jp.Direct())([2.0, 1.0])[1]
    assert width**2 - 1 + 50 * np.log(1.5 * width) == pytest.approx(0, abs=1e-6)


def test_a_gripped_strip_is_stretched_in_one_call_where_newtons_method_diverges():
    def gripped(pull):
        return rubber({"left": 0.0, "right": (pull, 0.0)})

    with pytest.raises(jp.DivergenceError):
        jp.solve(gripped(2.0), jp.Newton(100, jp.Direct(), damping=None))
    by_hand = None
    for pull in np.linspace(0.25, 2, 8):
        by_hand = jp.solve(gripped(pull), jp.Newton(20, jp.Direct()), start=by_hand)
    np.testing.assert_allclose(jp.solve(gripped(2.0), jp.Direct()).values, by_hand.values, atol=1e-7)


def test_a_load_with_no_solution_says_how_far_it_came():
    """Bratu's problem folds at 3.514."""
    u = fem.Field("u", degree=3, dirichlet={"boundary": 0.0})
    system = fem.system(
        jp.Mesh.box(0, 1, 4), u, lambda u, v, at: u.grad @ v.grad - 5 * jnp.exp(u.val) * v.val
    )
    with pytest.raises(jp.DivergenceError, match=r"reached \d+\.\d% of the load"):
        jp.solve(system, jp.Direct())
