"""The ordinary PINN's loss: it vanishes at closed forms, and small networks train to them."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import jaxprec as jp
from jaxprec import fdm, fem
from jaxprec.neural.collocation.domain import Domain
from jaxprec.neural.collocation.equations import terms_of

POINTS = np.random.default_rng(0).random((300, 2))
SQUARE = jp.Mesh.box([0, 0], [1, 1], 2)
LINE = jp.Mesh.box(0, 1, 8)
FEW = jp.Collocation(128)


def smooth(x):
    return jnp.sin(2 * x[0] + 1) * jnp.exp(x[1])


def robin():
    """−∇·((1 + x)∇u) = f, with a Dirichlet, a Robin and two Neumann sides."""

    def flux(x):
        return (1 + x[0]) * jax.grad(smooth)(x)

    def form(u, v, at):
        return (1 + at.x[0]) * u.grad @ v.grad + jnp.trace(jax.jacfwd(flux)(at.x)) * v.val

    def given(u, v, at):
        return -flux(at.x) @ at.normal * v.val

    def cooled(u, v, at):
        return given(u, v, at) + 3 * (u.val - smooth(at.x)) * v.val

    u = fem.Field("u", dirichlet={"left": lambda at: smooth(at.x)})
    system = fem.system(SQUARE, u, form, on={"right": cooled, "top": given, "bottom": given})
    return system, lambda x: smooth(x)[None], {"equation", "flux", "dirichlet"}


def kovasznay():
    rate = 5 - np.sqrt(25 + 4 * np.pi**2)

    def flow(x):
        decay = jnp.exp(rate * x[0])
        angle = 2 * np.pi * x[1]
        along = 1 - decay * jnp.cos(angle)
        across = rate / (2 * np.pi) * decay * jnp.sin(angle)
        return jnp.array([along, across, (1 - decay**2) / 2])

    fields = [
        fem.Field("u", shape=(2,), degree=2, dirichlet={"boundary": lambda at: flow(at.x)[:2]}),
        fem.Field("p", pin=((0, 0), 0.0)),
    ]
    return fem.system(SQUARE, fields, fem.navier_stokes(0.1)), flow, {"equation", "dirichlet", "flux"}


def ring():
    """u_t + u_xxxx/1000 = 0 on a periodic grid."""
    u = fdm.Field("u", initial=lambda at: jnp.sin(2 * np.pi * at.x[0]), periodic=[("left", "right")])
    system = fdm.system(jp.Grid.box(0, 1, 12), u, lambda u, at: u.dt + 1e-3 * u.d(0, 0, 0, 0))

    def exact(x):
        return jnp.sin(2 * np.pi * x[:1]) * jnp.exp(-1e-3 * (2 * np.pi) ** 4 * x[1])

    return system, exact, {"equation", "periodic", "initial"}


def string():
    """u_tt = u_xx with a free end, from a moving start."""
    k = np.pi / 2

    def shape(at):
        return jnp.sin(k * at.x[0])

    u = fem.Field("u", initial=shape, initial_rate=lambda at: k * shape(at), dirichlet={"left": 0.0})
    system = fem.system(LINE, u, lambda u, v, at: u.dtt * v.val + u.grad @ v.grad)

    def exact(x):
        return jnp.sin(k * x[:1]) * (jnp.cos(k * x[1]) + jnp.sin(k * x[1]))

    return system, exact, {"equation", "flux", "dirichlet", "initial"}


def small(inputs=2):
    return jp.MLP(inputs, 1, width=8, depth=2, activation="tanh", frequency=1.0)


def error(sol, exact):
    wanted = jax.vmap(exact)(POINTS)
    return np.linalg.norm(sol(POINTS) - wanted) / np.linalg.norm(wanted)


@pytest.mark.parametrize("problem", [robin, kovasznay, ring, string])
def test_every_term_vanishes_at_the_solution_and_not_beside_it(problem):
    system, exact, kinds = problem()
    domain = Domain.of(system.interpolant.mesh, 20, np.random.default_rng(0))

    def wrong(x):
        return exact(x) + 0.1 * jnp.exp(x[0] + 2 * x[1])

    @jax.jit
    def residuals(term):
        return term.residuals(exact, {}), term.residuals(wrong, {})

    with jax.enable_x64(True):
        terms = terms_of(system, domain, 0.0 if system.is_time_dependent else None)
        assert {term.kind for term in terms} == kinds
        for term in terms:
            x = term.points.x
            if system.is_time_dependent:
                x = np.c_[x, np.full(len(x), 0.0 if term.kind == "initial" else 0.3)]
            term = type(term)(term.kind, term.residual, term.points._replace(x=x))
            at_exact, at_wrong = residuals(term)
            assert abs(at_exact).max() < 1e-6
            is_pressure_flux = (problem, term.kind) == (kovasznay, "flux")  # which is always zero
            assert abs(at_wrong).max() > 1e-2 or is_pressure_flux


def test_adam_and_then_gauss_newton_beat_the_mesh():
    system, exact, _ = robin()
    method = [jp.Train(100, optax.adam(1e-2)), jp.GaussNewton(60)]
    sol = jp.solve(system, method, net=small(), objective=FEW, dtype=np.float64)
    true = error(sol, exact)
    assert true < 2e-3 < 2e-2 < error(jp.solve(system, jp.Direct()), exact)
    assert true / 3 < sol.report.error < 3 * true


def test_a_march_is_one_network_of_space_and_time(tmp_path):
    system, exact, _ = string()
    march = jp.March([0, 0.5, 1], jp.GaussNewton(60))
    sol = jp.solve(system, march, net=small(), objective=FEW, dtype=np.float64)
    assert error(sol, exact) < 2e-3
    assert sol.values.shape == (3, system.size)
    sol.save(tmp_path / "string")
    np.testing.assert_array_equal(jp.load(tmp_path / "string")(POINTS), sol(POINTS))


@pytest.fixture(scope="module")
def rod():
    return fem.system(
        LINE, fem.Field("u", dirichlet={"boundary": 1.0}), lambda u, v, at: u.grad @ v.grad - v.val
    )


def test_weights_resampling_and_the_seed_all_count(rod):
    net = nnx.Sequential(nnx.Linear(1, 4, rngs=nnx.Rngs(0)), nnx.tanh, nnx.Linear(4, 1, rngs=nnx.Rngs(1)))
    train = jp.Train(100, optax.adam(1e-2))

    def middle(seed=0, **settings):
        sol = jp.solve(rod, train, net=net, objective=jp.Collocation(16, **settings), seed=seed)
        return float(sol([0.5])[0])

    assert len({middle(), middle(seed=1), middle(resample=None), middle(weights={"dirichlet": 9})}) == 4


def test_an_unknown_number_is_recovered():
    system = fem.system(
        LINE,
        fem.Field("u", dirichlet={"boundary": 0.0}),
        lambda u, v, at: at.args["k"] * u.grad @ v.grad - 4 * v.val,
        args={"k": jp.Unknown(1.0, positive=True)},
    )
    x = POINTS[:40, :1]
    method = jp.JointTrain(jp.Observations(x, x * (1 - x)), 1000, warmup=200)
    assert jp.solve(system, method, net=small(1), objective=FEW).args["k"] == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda rod: jp.Collocation(0), "positive whole number for points="),
        (lambda rod: jp.Collocation(resample=30), "multiple of 50"),
        (lambda rod: jp.Collocation(weights={"bc": 1}), "not 'bc'"),
        (lambda rod: jp.solve(rod, objective=jp.Collocation(weights={"initial": 2})), "no such condition"),
        (lambda rod: jp.solve(rod, jp.Auto(1e-3), objective=FEW), "not Auto"),
        (lambda rod: jp.solve(rod, jp.Direct(), objective=FEW), "not Direct"),
        (lambda rod: jp.solve(string()[0], jp.March([0, 1], scheme="newmark"), objective=FEW), "no scheme="),
        (
            lambda rod: jp.solve(jp.System.from_matrix(rod.matrix, rod.rhs, rod.points), objective=FEW),
            "bare matrix",
        ),
        (
            lambda rod: jp.solve(
                fem.system(
                    LINE, fem.Field("u"), lambda u, v, at: at.h * u.grad @ v.grad + (u.val - 1) * v.val
                ),
                objective=FEW,
            ),
            "size of a cell",
        ),
    ],
)
def test_refusals(rod, attempt, message):
    with pytest.raises(jp.InputError, match=message):
        attempt(rod)
