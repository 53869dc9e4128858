"""Algorithms 2 and 3 against plain loops written from the paper."""

import logging
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxprec as jp
from jaxprec import fem
from jaxprec.core import Clock, Context, Iterate, Problem
from jaxprec.core.factors import Factors
from jaxprec.equations import SCHEMES, Assembler
from jaxprec.linalg import to_scipy
from jaxprec.neural.objectives import Nodal

EXACT = partial(jp.ilu, drop_tol=0)
ADAM = optax.adam(1e-2)
MESH = jp.Mesh.box(0, 1, 12)
pytestmark = pytest.mark.filterwarnings("ignore:The march has drifted")  # most train for a few steps only
NET = jp.MLP(1, 1, width=12, depth=2, frequency=2.0)
M, K = (
    to_scipy(fem.system(MESH, fem.Field("u"), form).matrix).toarray()
    for form in (lambda u, v, at: u.val * v.val, lambda u, v, at: u.grad @ v.grad)
)
START = np.cos(3 * MESH.points[:, 0])


def diffusion(coefficient, mesh=MESH):
    u = fem.Field("u", initial=lambda at: jnp.cos(3 * at.x[0]))
    return fem.system(mesh, u, lambda u, v, at: u.dt * v.val + coefficient(at.t) * u.grad @ v.grad)


def by_hand(model, params, previous, dt, coefficient):
    """Eq. 82 with an exact P, relative to the field's spread, and the network's values."""
    u = replace(model, params=params)(MESH.points)[:, 0]
    target = jnp.linalg.solve(M + dt * coefficient * K, M @ previous)
    return jnp.mean((u - target) ** 2) / model.outputs.factor[0] ** 2, u


def relative(solution, direct):
    return np.linalg.norm(solution.values - direct.values) / np.linalg.norm(direct.values)


def test_windows_of_one_step_are_algorithm_2():
    system = diffusion(lambda t: 0.1)
    times = np.array([0, 0.1, 0.2, 0.35])
    method = jp.March(
        times, jp.Train(5, ADAM, EXACT), first=jp.Train(20, ADAM, EXACT), scheme="euler", window=1
    )
    solution = jp.solve(system, method, net=NET, dtype=np.float64)
    untrained = jp.solve(
        system, jp.March(times[:2], jp.Train(0, ADAM, EXACT), scheme="euler"), net=NET, dtype=np.float64
    )
    with jax.enable_x64(True):
        model = untrained.function.level(1)
        gradient = jax.jit(jax.grad(partial(by_hand, model), has_aux=True))
        params = model.params
        previous = START
        for k, dt in enumerate(np.diff(times)):
            memory = ADAM.init(params)
            for _ in range(5 if k else 20):
                updates, memory = ADAM.update(gradient(params, previous, dt, 0.1)[0], memory)
                params = optax.apply_updates(params, updates)
            previous = by_hand(model, params, previous, dt, 0.1)[1]
            np.testing.assert_allclose(solution.values[k + 1], previous, atol=1e-8)


@pytest.mark.parametrize(("coefficient", "solves"), [(lambda t: 0.1, 1), (lambda t: 0.1 + t, 4)])
def test_vmapped_heads_equal_a_loop_over_them(coefficient, solves):
    times = np.linspace(0, 0.4, 5)
    rng = np.random.default_rng(0)
    with jax.enable_x64(True):
        system = diffusion(coefficient)
        clock = Clock({})
        slab = Assembler(system).slab(START[None], list(SCHEMES["euler"].steps(times)))
        context = Context(clock, dtype=np.float64)
        problem = Problem(system, context, Factors(clock, system.dofs), Nodal.build, NET, slab, causality=0.7)
        loss, _ = problem.objective(Iterate(np.tile(START, (4, 1))), EXACT)
        model = loss.model
        params = jax.tree.map(lambda w: w + 0.1 * rng.standard_normal(w.shape), model.params)

        def looped(params):
            previous = START
            losses = []
            for k, t in enumerate(times[1:]):
                step_params = model.with_head(params, [w[..., k] for w in model.head(params)])
                value, previous = by_hand(model.level(0), step_params, previous, 0.1, coefficient(t))
                losses.append(value)
            weights = jnp.array([jnp.exp(-0.7 * sum(losses[:k])) for k in range(4)])
            return jax.lax.stop_gradient(weights / weights.sum()) @ jnp.array(losses)

        ours, expected = (jax.jit(jax.value_and_grad(f))(params) for f in (loss.__call__, looped))
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-7, atol=1e-11), ours, expected)
    assert len(loss.blocks.blocks) == solves
    assert [w.shape for w in model.head(params)] == [(1, 4), (12, 1, 4)]


@pytest.mark.parametrize("objective", ["nodal", "variational"])
def test_training_an_uncoupled_window_follows_a_wave(objective):
    u = fem.Field("u", initial=lambda at: jnp.cos(jnp.pi * at.x[0]))
    wave = fem.system(MESH, u, lambda u, v, at: u.dtt * v.val + u.grad @ v.grad)
    march = jp.March(np.linspace(0, 0.25, 6), jp.Train(500), window=5)
    solution = jp.solve(wave, march, net=NET, objective=objective)
    x = np.linspace(0, 1, 9)
    exact = np.cos(np.pi * x) * np.cos(np.pi / 4)
    np.testing.assert_allclose(solution(np.c_[x, np.full(9, 0.25)])[:, 0], exact, atol=0.02)


def test_factors_are_reused_while_the_matrix_is_unchanged(heat):
    made = []

    def counting(matrix):
        made.append(matrix)
        return jp.ilu(matrix)

    times = np.r_[np.linspace(0, 0.7, 8), np.linspace(0.9, 1.5, 4)]
    jp.solve(heat, jp.March(times, jp.LeastSquares(counting), scheme="euler"), net=NET)
    assert len(made) == 3  # for two step lengths, and for the initial values


def test_compilations_and_weights_with_more_windows_and_newton_steps(caplog):
    u = fem.Field("u", initial=lambda at: jnp.cos(3 * at.x[0]))
    system = fem.system(MESH, u, lambda u, v, at: (u.dt + u.val**3) * v.val + 0.1 * u.grad @ v.grad)

    def solve(windows, iterations):
        newton = jp.Newton(iterations, jp.Train(3, ADAM), tol=0)
        return jp.solve(system, jp.March(np.arange(2 * windows + 1) / 100, newton, window=2), net=NET)

    def counted(*arguments):
        caplog.clear()
        with jax.log_compiles(), caplog.at_level(logging.WARNING):
            return solve(*arguments), caplog.text.count("XLA compilation")

    _, cold = counted(2, 2)
    short, few = counted(3, 2)
    long, many = counted(8, 5)
    assert cold > few == many
    per_window = 24 + 156 + 2 * 13  # a trunk and two heads
    assert long.report.parameters - short.report.parameters == 5 * per_window


def test_the_defaults_reach_the_direct_solution_and_know_it(heat):
    times = np.linspace(0, 1, 41)
    solution, direct = jp.solve(heat, jp.March(times), net=NET), jp.solve(heat, jp.March(times, jp.Direct()))
    assert solution.values.shape == (41, 41)
    assert relative(solution, direct) < 1e-3
    error = np.sqrt(np.mean((solution.values - direct.values)[1:] ** 2)) / direct.values[1:].std()
    assert solution.report.distance == pytest.approx(error, rel=0.05)


def test_the_network_carries_the_state_to_another_mesh():
    coarse, fine = (diffusion(lambda t: 0.1, jp.Mesh.box(0, 1, cells)) for cells in (40, 55))
    times = np.linspace(0, 1, 11)
    asked = []

    def remesh(t):
        asked.append(t)
        return fine if t > 0.45 else None

    solution = jp.solve(coarse, jp.March(times, jp.LeastSquares(), remesh=remesh), net=NET)
    np.testing.assert_array_equal(asked, times[1:-1])
    assert relative(solution, jp.solve(fine, jp.March(times, jp.Direct()))) < 1e-3


def test_a_source_that_starts_late():
    u = fem.Field("u", initial=0.0)
    system = fem.system(MESH, u, lambda u, v, at: (u.dt - (at.t > 0.25) * at.x[0]) * v.val + u.grad @ v.grad)
    times = np.linspace(0, 1, 11)
    solution = jp.solve(system, jp.March(times, jp.LeastSquares()), net=NET)
    assert not solution.values[:3].any()
    assert relative(solution, jp.solve(system, jp.March(times, jp.Direct(), scheme="bdf2"))) < 1e-3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"times": [0, 0.2, 0.2]}, r"must increase, but times\[2\] = 0.2 follows 0.2"),
        ({"times": [0.0]}, "two or more"),
        ({"times": [0, np.nan]}, "finite"),
        ({"scheme": "rk4"}, "choose from euler"),
        ({"scheme": "newmark"}, "order 1 in time"),
        ({"window": 0}, "positive whole number"),
        ({"inner": jp.Direct}, "Expected a method"),
    ],
)
def test_bad_settings(heat, arguments, message):
    with pytest.raises(jp.InputError, match=message):
        jp.solve(heat, jp.March(**{"times": [0, 1]} | arguments))


def test_a_march_and_a_system_that_do_not_fit(heat, poisson):
    with pytest.raises(jp.InputError, match=r"jp.March\(times\)"):
        jp.solve(heat)
    with pytest.raises(jp.InputError, match=r"uses u\.dt"):
        jp.solve(poisson, jp.March([0, 1]))


def test_a_system_keeps_the_values_that_its_functions_had():
    rate = 1.0
    u = fem.Field("u", initial=lambda at: rate, dirichlet={"left": lambda at: rate * (1 + at.t)})
    system = fem.system(MESH, u, lambda u, v, at: (u.dt - rate) * v.val)
    rate = 5.0
    np.testing.assert_allclose(jp.solve(system, jp.March([0, 1], jp.Direct())).values[-1], 2)


def test_a_march_that_drifts_warns(heat):
    with pytest.warns(RuntimeWarning, match="drifted"):
        jp.solve(heat, jp.March([0, 0.5, 1], jp.Train(0)), net=NET)


def test_a_march_does_not_mix_networks_and_direct_solves(heat):
    with pytest.raises(jp.InputError, match="not by both"):
        jp.solve(heat, jp.March([0, 0.5, 1], jp.Direct(), first=jp.Train(0)), net=NET)


def test_scaling_up_a_field_that_has_grown_keeps_the_networks_function():
    u = fem.Field("u", initial=lambda at: at.x[0])
    system = fem.system(MESH, u, lambda u, v, at: (u.dt - 1000 * (at.t > 1.5) * at.x[0]) * v.val)
    solution = jp.solve(system, jp.March([0, 1, 2], jp.Train(0), first=jp.LeastSquares()), net=NET)
    network = solution.function
    scales = network.model.outputs.factor[network.window, 0]
    assert scales[2] > 100 * scales[1]
    np.testing.assert_allclose(solution.values[2], solution.values[1], atol=1e-4)


def test_a_window_evaluates_its_networks_under_vmap():
    """Twice the networks add no operation to the program, and the trunk has no axis for them."""

    def products(count):
        march = jp.March(np.linspace(0, 0.1, count + 1), jp.Train(0, ADAM), window=count)
        model = jp.solve(diffusion(lambda t: 0.1), march, net=NET).function
        window = model.level(1)
        heads = [np.stack([w] * count, axis=-1) for w in window.head(window.params)]
        window = replace(window, params=window.with_head(window.params, heads), levels=count)
        program = jax.make_jaxpr(window.scaled_levels)(window.params, np.zeros(1, np.float32))
        return [e.outvars[0].aval.size for e in program.eqns if e.primitive.name == "dot_general"]

    assert products(3) == [12, 12, 3] and products(6) == [12, 12, 6]
