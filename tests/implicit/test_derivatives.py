import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import jaxprec as jp
from jaxprec import fem, native
from jaxprec.linalg import cheapest, solver
from jaxprec.linalg.multigrid import Builder

LINE = jp.Mesh.box(0, 1, 4)
SQUARE = jp.Mesh.box([0, 0], [1, 1], 2)
TIMES = np.array([0, 0.1, 0.25, 0.3, 0.5, 0.6])


@pytest.fixture(autouse=True)
def _double():
    with jax.enable_x64(True):
        yield


def steady():
    """Not symmetric, so that an adjoint without its transpose would show."""
    u = fem.Field("u", dirichlet={"left": lambda at: at.args["g"]})
    args = {"k": jp.PerCell([1.0, 2, 3, 4]), "f": jp.PerNode(np.ones(5)), "g": 0.5}
    return fem.system(
        LINE,
        u,
        lambda u, v, at: at.args["k"] * u.grad @ v.grad + (u.grad[0] - at.args["f"]) * v.val,
        args=args,
    )


def nonlinear():
    u = fem.Field("u", dirichlet={"left": 0.0})
    return fem.system(
        LINE, u, lambda u, v, at: (1 + at.args["c"] * u.val**2) * u.grad @ v.grad - 3 * v.val, args={"c": 1.0}
    )


def marched(mesh=LINE):
    u = fem.Field(
        "u", dirichlet={"left": lambda at: at.args["g"] * at.t}, initial=lambda at: at.args["h"] * at.x[0]
    )
    args = {"k": 0.3, "g": 1.0, "h": 2.0}
    return fem.system(mesh, u, lambda u, v, at: u.dt * v.val + at.args["k"] * u.grad @ v.grad, args=args)


def shape():
    return fem.system(
        SQUARE,
        fem.Field("u", dirichlet={"left": lambda at: at.x[1]}),
        lambda u, v, at: u.grad @ v.grad - at.x[0] * v.val,
        args={"bend": 0.3},
        geometry=lambda x, args: x + args["bend"] * x[::-1] ** 2,
    )


@pytest.mark.parametrize("stated", [steady, nonlinear, marched, shape])
def test_the_values_are_directs_and_their_derivatives_match_differences(stated):
    system = stated()
    times = TIMES if system.is_time_dependent else None
    solve = jp.differentiable(system, times)
    args = {name: 1.1 * jnp.asarray(getattr(arg, "values", arg)) for name, arg in system.args.items()}
    direct = jp.solve(system.at(**args), jp.Direct() if times is None else jp.March(times, jp.Direct()))
    np.testing.assert_allclose(solve(args).values, direct.values, atol=1e-10)
    check_grads(lambda args: solve(args).values, (args,), 2, atol=1e-6, rtol=1e-6, eps=1e-5)


def test_vmap_equals_a_loop_and_a_second_call_compiles_nothing(caplog):
    solve = jp.differentiable(nonlinear())
    batch = jnp.array([0.0, 1, 30])
    looped = [solve({"c": c}).values for c in batch]
    np.testing.assert_allclose(jax.vmap(lambda c: solve({"c": c}).values)(batch), looped, rtol=1e-12)
    with jax.log_compiles():
        solve({"c": 2.0})
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 0.123)(batch)
        assert "Compiling" in caplog.text


def test_a_bar_in_series_has_its_closed_form_over_nine_decades():
    """Its end moves by Σ h/k. The same function takes both sets of args, so its factors must follow."""
    u = fem.Field("u", dirichlet={"left": 0.0})
    system = fem.system(
        LINE, u, fem.heat("k"), on={"right": lambda u, v, at: -v.val}, args={"k": jp.PerCell(np.ones(4))}
    )
    solve = jp.differentiable(system)
    end = jax.jit(jax.value_and_grad(lambda k: solve({"k": k})([1.0])[0]))
    for k in np.array([[1.0, 2, 3, 4], [1, 1, 1e-9, 1e-9]]):
        value, slopes = end(k)
        np.testing.assert_allclose([value, *slopes], [(0.25 / k).sum(), *(-0.25 / k**2)], rtol=1e-6)
    with pytest.raises(Exception, match="singular"):
        jax.block_until_ready(end(np.array([1.0, 1, 1, 0])))
    assert np.isnan(jp.differentiable(system, throw=False)({"k": np.zeros(4)}).values).all()


@pytest.mark.parametrize("stated", [steady, nonlinear, marched, shape])
@pytest.mark.skipif(jax.default_backend() != "cpu", reason="spsolve runs on the CPU")
def test_a_gradient_holds_no_callback(stated):
    system = stated()
    solve = jp.differentiable(system, TIMES if system.is_time_dependent else None)
    args = {name: jnp.asarray(getattr(arg, "values", arg)) for name, arg in system.args.items()}
    text = jax.jit(jax.grad(lambda args: solve(args).values.sum())).lower(args).as_text()
    assert "jaxprec_spsolve" in text and "callback" not in text


@pytest.mark.parametrize("is_native", [True, False])
def test_errors_name_their_cause(is_native, monkeypatch):
    monkeypatch.setattr(native, "has_routines", lambda: is_native)
    u = fem.Field("u", dirichlet={"left": 0.0})

    def form(u, v, at):
        return jnp.sqrt(0.7 - at.x[0] + at.args["k"]) * u.grad @ v.grad

    rooted = fem.system(LINE, u, form, args={"k": 1.0})
    with pytest.raises(jp.InputError, match=r"coefficient is NaN.*unknown 2 \(field 'u' at \[0.5\]"):
        jp.differentiable(rooted)({"k": -0.2})
    with pytest.raises(jp.SingularError, match="singular"):
        jp.differentiable(fem.system(LINE, u, fem.heat("k"), args={"k": 1.0}))({"k": 0.0})
    with pytest.raises(jp.InputError, match=r"folds \d of the 8 cells.*cell \d, at \(0\.\d+, 0\.\d+\)"):
        jp.differentiable(shape())({"bend": 2.0})
    with pytest.raises(jp.InputError, match=r"infinite in the step to t = 0\.1\."):
        jp.differentiable(marched(), TIMES)({"h": 1e308, "k": 1e9})


def test_an_area_follows_the_shape_and_a_fold_is_named():
    solve = jp.differentiable(shape())
    slope = jax.grad(lambda bend: solve({"bend": bend}).integrate(lambda u, at: 1.0))(0.3)
    assert slope == pytest.approx(-0.6)  # the area is 1 − bend²
    with pytest.raises(jp.InputError, match="fold"):
        solve({"bend": 2.0})


def test_a_long_march_that_keeps_its_end_stores_few_levels():
    def gradient(steps, **keep):
        solve = jp.differentiable(marched(jp.Mesh.box(0, 1, 60)), np.linspace(0, 1, steps + 1), **keep)
        return jax.jit(jax.grad(lambda k: solve({"k": k}).values[-1].sum())).lower(0.3).compile()

    whole, kept = gradient(2000), gradient(2000, keep=[1.0])
    assert float(kept(0.3)) == pytest.approx(float(whole(0.3)), rel=1e-10)
    assert 2 * kept.memory_analysis().temp_size_in_bytes < whole.memory_analysis().temp_size_in_bytes


def test_multigrid_gives_the_same_gradient(monkeypatch):
    system = fem.system(
        jp.Mesh.box([0, 0, 0], 1, 8),
        fem.Field("u", dirichlet={"left": 1.0}),
        lambda u, v, at: at.args["k"] * u.grad @ v.grad + (u.grad[0] - 1) * v.val,
        args={"k": 1.0},
    )
    solve = jp.differentiable(system)
    A = np.asarray(system.matrix.todense())
    expected = -np.linalg.solve(A, (system.at(k=2.0).matrix.todense() - A) @ np.linalg.solve(A, system.rhs))
    monkeypatch.setattr(cheapest, "factors_are_costly", lambda *_, **__: True)
    monkeypatch.setattr(solver, "lu", None)
    assert jax.grad(lambda k: solve({"k": k}).values.sum())(1.0) == pytest.approx(expected.sum(), rel=1e-8)


def test_a_cycle_serves_other_coefficients_until_a_layer_all_but_vanishes(monkeypatch):
    mesh = jp.Mesh.box([0, 0, 0], 1, 8, cell="hex")
    x = mesh.points[mesh.cells].mean(axis=1)[:, 0]
    u = fem.Field("u", dirichlet={"left": 0.0})
    system = fem.system(mesh, u, fem.heat("k", source=1.0), args={"k": jp.PerCell(np.ones(len(x)))})
    media = [np.ones(len(x)), 1 + x, np.where(abs(x - 0.55) < 0.05, 1e-6, 1)]
    expected = [jp.solve(system.at(k=k), jp.Direct()).values for k in media]
    builds = []
    build = Builder.whole

    def counted_build(*arguments):
        builds.append(arguments)
        return build(*arguments)

    monkeypatch.setattr(cheapest, "factors_are_costly", lambda *_, **__: True)
    monkeypatch.setattr(Builder, "whole", counted_build)
    with jax.enable_x64(True):
        solve = jp.differentiable(system)
        for k, values, count in zip(media, expected, (1, 1, 2), strict=True):
            np.testing.assert_allclose(solve({"k": k}).values, values, atol=1e-6 * values.max())
            assert len(builds) == count


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jp.differentiable(marched()), "Give the times"),
        (lambda: jp.differentiable(marched(), TIMES, scheme="radau"), "multistep"),
        (lambda: jp.differentiable(marched(), TIMES, keep=[0.2]), "some of the times"),
        (lambda: jp.differentiable(nonlinear())({"d": 1.0}), "no arg 'd'"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(jp.InputError, match=message):
        call()
