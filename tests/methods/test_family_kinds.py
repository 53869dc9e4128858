"""Families over marches, shapes and functions, their estimates, and calibration. All have closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxprec as jp
from jaxprec import fem

RANDOM = np.random.default_rng(0)
X = np.linspace(0.01, 0.99, 50)[:, None]
XT = np.c_[X, RANDOM.uniform(size=50)]


def relative(values, exact):
    return np.linalg.norm(np.ravel(values) - np.ravel(exact)) / np.linalg.norm(exact)


def decay(k, xt=XT):
    return np.sin(np.pi * xt[:, 0]) * np.exp(-k * np.pi**2 * xt[:, 1])


@pytest.fixture(scope="module")
def rod():
    u = fem.Field("u", initial=lambda at: jnp.sin(jnp.pi * at.x[0]), dirichlet={"boundary": 0.0})
    return fem.system(
        jp.Mesh.box(0, 1, 20),
        u,
        lambda u, v, at: u.dt * v.val + at.args["k"] * u.grad @ v.grad,
        args={"k": jp.Range(0.05, 0.5, log=True)},
    )


@pytest.fixture(scope="module")
def marched(rod, tmp_path_factory):
    """A family that is stopped on the way, resumed, and then read from the finished checkpoint."""
    folder = tmp_path_factory.mktemp("family")
    march = jp.March(np.linspace(0, 1, 5), tol=1e-5)

    def stop(solution):
        raise KeyboardInterrupt

    with pytest.warns(RuntimeWarning, match="interrupted"):
        assert jp.solve(rod, march, checkpoint=folder, callback=stop).report.members == 2
    return [jp.solve(rod, march, checkpoint=folder) for _ in range(2)][-1]


def test_a_march_holds_between_its_times_with_its_derivatives(marched, rod, tmp_path):
    marched.save(tmp_path / "family")
    for family in marched, jp.load(tmp_path / "family"):
        assert relative(family(XT, k=0.31), decay(0.31)) < 1e-4
    slope = jax.jacfwd(lambda k, x: marched(x, k=k))
    for slopes in slope(0.2, XT), jax.jit(slope)(0.2, XT):
        assert relative(slopes, -(np.pi**2) * XT[:, 1] * decay(0.2)) < 2e-3
    member = marched.at(k=0.1)
    fading = np.exp(-0.1 * np.pi**2 * marched.times)
    np.testing.assert_allclose(member.integrate(lambda u, at: u.val), 2 / np.pi * fading, rtol=1e-4)
    np.testing.assert_allclose(member.values, np.outer(fading, np.sin(np.pi * rod.points)), atol=1e-4)
    np.testing.assert_allclose(jax.jit(lambda k: marched.at(k=k).values)(0.1), member.values, atol=1e-5)
    np.testing.assert_allclose(member.grad(XT)[:, 0, 1], -0.1 * np.pi**2 * decay(0.1), atol=2e-3)
    np.testing.assert_allclose(rod.reaction(member, "left")[1:, 0], -0.1 * np.pi * fading[1:], rtol=1e-3)
    member.export(tmp_path / "member.pvd")


def test_fixed_steps_give_each_members_own_march(rod):
    march = jp.March(np.linspace(0, 1, 11), scheme="bdf2")
    family, alone = jp.solve(rod, jp.Family(march)), jp.solve(rod.at(k=0.3), march)
    error = relative(alone(XT), decay(0.3))
    assert relative(family(XT, k=0.3), alone(XT)) < error
    assert error / 3 < family.estimate(k=0.3) < 3 * error


def test_a_family_recovers_a_parameter_with_its_deviation(marched):
    noise = 0.01 * np.random.default_rng(1).standard_normal(len(XT))
    fit = jp.calibrate(marched, jp.Observations(XT, decay(0.2) + noise))
    deviation = fit.report.noise[0] / np.linalg.norm(np.pi**2 * XT[:, 1] * decay(0.2))
    assert fit.report.deviations["k"] == pytest.approx(deviation, rel=0.05)
    assert abs(fit.args["k"] - 0.2) < 3 * deviation and 0.007 < fit.report.noise[0] < 0.013


def test_calibration_says_what_it_cannot_know(marched):
    with pytest.warns(RuntimeWarning, match="times their noise"), pytest.warns(match="end of its range"):
        jp.calibrate(marched, jp.Observations(XT, decay(0.7), noise=0.01))
    with pytest.raises(jp.InputError, match="too few"):
        jp.calibrate(marched, jp.Observations(XT[20:21], decay(0.2)[20:21]))


def test_a_value_outside_its_range_has_no_gradient(marched):
    assert np.isnan(jax.jit(jax.grad(lambda k: marched.estimate(k=k)))(9.0))
    with pytest.raises(jp.InputError, match="one real number"):
        marched(XT, k="0.2")


@pytest.fixture(scope="module")
def pipe():
    """A quarter of a pipe's wall, from the radius r to 2, with u = log(ρ / r) / log(2 / r)."""

    def geometry(x, args):
        return (args["r"] + x[0] * (2 - args["r"])) * jnp.array([jnp.cos(x[1]), jnp.sin(x[1])])

    box = jp.Mesh.box([0, 0], [1, np.pi / 2], [6, 10])
    corners = box.points[box.cells]
    mesh = jp.Mesh(
        box.points, box.cells, box.boundaries, midpoints=(corners[:, [0, 0, 1]] + corners[:, [1, 2, 2]]) / 2
    )
    u = fem.Field("u", degree=2, dirichlet={"left": 0.0, "right": 1.0})
    return fem.system(mesh, u, fem.heat(1.0), args={"r": jp.Range(0.75, 1.15)}, geometry=geometry)


def test_a_shape_takes_the_points_of_each_member(pipe, tmp_path):
    family = jp.solve(pipe)
    radii = np.linspace(1.2, 1.95, 20)
    x = radii[:, None] * np.c_[np.cos(1.8 * radii - 2.05), np.sin(1.8 * radii - 2.05)]

    def exact(r):
        return jnp.log(radii / r) / jnp.log(2 / r)

    family.at(r=0.8).save(tmp_path / "member")
    member = jp.load(tmp_path / "member")
    assert relative(member(x), exact(0.8)) < 3e-4 and relative(member(x, r=1.1), exact(1.1)) < 3e-4
    values, slopes = jax.jit(lambda r: jax.jvp(lambda r: family(x, r=r), (r,), (1.0,)))(0.9)
    assert relative(values, exact(0.9)) < 3e-4 and relative(slopes, jax.jacfwd(exact)(0.9)) < 1e-2
    assert relative(member.grad(x), x / radii[:, None] ** 2 / np.log(2.5)) < 1e-2
    assert member.integrate(lambda u, at: 1.0) == pytest.approx(np.pi / 4 * (4 - 0.64), rel=1e-4)
    with np.errstate(all="raise"):
        assert np.isnan(member([[np.inf, 1.0], [np.nan, 1.0]])).all()
    assert np.linalg.norm(member.points, axis=1).min() == pytest.approx(0.8)
    assert pipe.reaction(member, "right") == pytest.approx(np.pi / 2 / np.log(2.5), rel=1e-3)

    with pytest.warns(RuntimeWarning, match="misses a sensor"):
        jp.calibrate(family, jp.Observations(np.r_[x, [[2.0, 2.0]]], np.r_[exact(0.8), 1.0]))

    def at_nodes(r):
        traced = family.at(r=r)
        return traced.points, traced.values

    (points, values), (_, slopes) = jax.jit(lambda r: jax.jvp(at_nodes, (r,), (1.0,)))(0.8)
    np.testing.assert_allclose(points, member.points, atol=1e-5)
    share = (np.linalg.norm(points, axis=1) - 0.8) / 1.2
    carried = jax.jvp(lambda r: jnp.log(1 + share * (2 - r) / r) / jnp.log(2 / r), (0.8,), (1.0,))
    assert relative(values, carried[0]) < 3e-4 and relative(slopes, carried[1]) < 1e-2


BLOCK = np.arange(36) // 12


@pytest.fixture(scope="module")
def layers():
    k = jp.RandomField(lambda rng: jp.PerCell(np.exp(rng.normal(0, 0.3, 3))[BLOCK]), log=True)
    u = fem.Field("u", dirichlet={"left": 0.0})
    system = fem.system(
        jp.Mesh.box(0, 1, 36), u, fem.heat("k", source=1.0), args={"k": jp.PerCell(np.ones(36))}
    )
    return jp.solve(system.at(k=k))


def through_layers(k):
    ends = np.clip(X, np.arange(3) / 3, np.arange(1, 4) / 3)
    return (ends - ends**2 / 2 - np.arange(3) / 3 + np.arange(3) ** 2 / 18) @ (1 / k)


def test_a_random_field_takes_new_draws(layers, tmp_path):
    k = np.array([0.7, 1.4, 1.1])
    layers.save(tmp_path / "family")
    layers.at(k=jp.PerCell(k[BLOCK])).save(tmp_path / "member")
    for values in jp.load(tmp_path / "family")(X, k=k[BLOCK]), jp.load(tmp_path / "member")(X):
        assert relative(values, through_layers(k)) < 1e-4
    slopes = jax.jit(jax.jacrev(lambda k: layers(X, k=k[BLOCK])))(k)
    assert relative(slopes, jax.jacfwd(through_layers)(jnp.array(k))) < 1e-2
    flux = layers.at(k=k[BLOCK]).flux(X, lambda u, at: at.args["k"] * u.grad)
    np.testing.assert_allclose(flux, 1 - X, atol=1e-3)
    fit = jp.calibrate(layers, jp.Observations(X, through_layers(k), noise=1e-4))
    np.testing.assert_allclose(fit.args["k"].values, k[BLOCK], rtol=3e-3)
    with pytest.raises(jp.InputError, match="unlike anything"):
        layers(X, k=np.linspace(0.7, 1.4, 36))
    with pytest.raises(jp.InputError, match="drawn as a PerCell"):
        layers(X, k=jp.PerNode(k[BLOCK]))


def test_too_few_terms_show_in_the_advice_and_the_estimate():
    spread = np.array([0.3, 0.03, 0.03])
    k = jp.RandomField(lambda rng: jp.PerCell(np.exp(rng.normal(0, spread))[BLOCK]), log=True, terms=1)
    u = fem.Field("u", dirichlet={"left": 0.0})
    family = jp.solve(fem.system(jp.Mesh.box(0, 1, 36), u, fem.heat("k", source=1.0), args={"k": k}))
    assert "terms=" in family.report.advice
    k = np.exp([0, 0.15, 0])
    error = relative(family(X, k=k[BLOCK]), through_layers(k))
    assert error / 3 < jax.jit(lambda k: family.estimate(k=k))(k[BLOCK]) < 3 * error
    with pytest.raises(jp.InputError, match="unlike anything"):
        family(X, k=np.exp([0, 0.25, 0])[BLOCK])


def test_each_member_has_its_own_estimate():
    """The mesh resolves the layer less and less, so the errors span decades."""
    system = fem.system(
        jp.Mesh.box(0, 1, 40),
        fem.Field("u", dirichlet={"left": 1.0}),
        lambda u, v, at: u.grad @ v.grad + at.args["m"] ** 2 * u.val * v.val,
        args={"m": jp.Range(15, 60, log=True)},
    )
    family = jp.solve(system, jp.Auto(steps=3))
    x = np.linspace(0, 1, 2000)[:, None]
    ms = np.geomspace(15, 60, 20)
    errors = np.array([relative(family(x, m=m), np.cosh(m * (1 - x)) / np.cosh(m)) for m in ms])
    estimates = jax.vmap(lambda m: family.estimate(m=m))(ms)
    assert errors.max() > 30 * errors.min()
    assert np.mean(abs(np.log(estimates / errors)) < np.log(3)) >= 0.95
    assert family.at(m=ms[3]).report.error == pytest.approx(float(estimates[3]), rel=1e-4)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda rod, pipe: jp.solve(rod), "Give the times too"),
        (lambda rod, pipe: jp.solve(rod, jp.March([0, 1], jp.Direct())), "system.at"),
        (lambda rod, pipe: jp.solve(rod, jp.March([0, 1], window=1)), "over a march takes"),
        (lambda rod, pipe: jp.solve(pipe, jp.Train(1)), "over a shape takes"),
        (lambda rod, pipe: jp.solve(pipe.at(r=jp.Range(1, 2.5))), "At {'r': .* folds"),
        (lambda rod, pipe: jp.RandomField(lambda rng: rng.random(3)), "to a PerCell or a PerNode"),
        (lambda rod, pipe: jp.RandomField(lambda rng: jp.PerCell(np.ones(3))), "always returns the same"),
        (lambda rod, pipe: rod.at(k=jp.RandomField(lambda rng: jp.PerCell(rng.random(3)))), "has 20 cells"),
    ],
)
def test_bad_input(rod, pipe, attempt, message):
    with pytest.raises(jp.InputError, match=message):
        attempt(rod, pipe)
