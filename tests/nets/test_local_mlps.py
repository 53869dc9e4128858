"""`LocalMLPs` under `Auto`, against closed forms."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse as sp
from flax import nnx

import jaxprec as jp
from jaxprec import fdm, fem
from jaxprec.mapping import batched
from jaxprec.neural.fits.box import NO_CUT, Cut, halved
from jaxprec.neural.nets.boxes import Boxes
from jaxprec.neural.nets.local_mlps import forward, random_layers
from jaxprec.processes import Processes

RNG = np.random.default_rng(0)
LINE = RNG.random((400, 1))
SQUARE = RNG.random((2000, 2))


def front(x):
    return jnp.tanh(30 * (x[..., 0] - 0.4)) + jnp.sin(25 * x[..., 0])


def wave(x):
    return jnp.sin(5 * x[..., 0] + 2 * x[..., 1]) * jnp.exp(x[..., 1])


def stated(mesh, exact, degree, reaction=lambda u: 0 * u):
    """−Δu + reaction(u) = f, with the data of an `exact` solution."""

    def form(u, v, at):
        source = reaction(exact(at.x)) - jnp.trace(jax.hessian(exact)(at.x))
        return u.grad @ v.grad + (reaction(u.val) - source) * v.val

    field = fem.Field("u", degree=degree, dirichlet={"boundary": lambda at: exact(at.x)})
    return fem.system(mesh, field, form)


def solved(system, tol, **options):
    return jp.solve(system, jp.Auto(tol, refine=False), **{"net": jp.LocalMLPs()} | options)


def error(sol, exact, points):
    """The error relative to the solution's spread, as `tol` is."""
    with jax.enable_x64(True):
        wanted = np.reshape(exact(points), (len(points), -1))
        return np.linalg.norm(sol(points) - wanted) / np.linalg.norm(wanted - wanted.mean(axis=0))


@pytest.fixture(scope="module")
def line():
    return stated(jp.Mesh.box(0, 1, 60), front, 6)


@pytest.fixture(scope="module")
def square():
    return stated(jp.Mesh.box([0, 0], [1, 1], 6, cell="quad"), wave, 6)


@pytest.fixture(scope="module")
def trained(square):
    return solved(square, 1e-5)


def test_it_meets_its_tolerance_between_the_nodes_and_knows_its_error(trained):
    true = error(trained, wave, SQUARE)
    assert trained.report.stopped == "tolerance" and true < 1e-5
    assert 0.6 * true < trained.report.error < 1.5 * true
    assert trained.report.applications > 0


def test_it_does_not_overlook_the_corners_of_the_domain():
    def steep(x):
        return -jnp.log(1 - (x**2).sum(axis=-1))

    system = stated(jp.Mesh.box([-0.68, -0.68], [0.68, 0.68], 16, cell="quad"), steep, 6)
    axis = 0.68 * np.linspace(-1, 1, 601)[1::2]
    assert error(solved(system, 1e-4), steep, jp.Grid(axis, axis).points) < 1e-4


def test_it_grows_with_the_tolerance(line):
    rough, fine = solved(line, 1e-2), solved(line, 1e-6)
    assert error(rough, front, LINE) < 1e-2 and error(fine, front, LINE) < 1e-6
    assert rough.report.parameters < fine.report.parameters


def test_settings_overrule_its_size_and_every_layer_is_trained(line):
    net = jp.LocalMLPs(width=5, depth=3, subdomains=3)
    early, late = (jp.solve(line, jp.Auto(1e-9, steps=steps), net=net).net.layers for steps in (1, 30))
    assert [kernel.shape for kernel, _ in late] == [(3, 1, 5), (3, 5, 5), (3, 5, 5), (3, 5, 1)]
    assert all(abs(a - b).max(axis=(1, 2)).min() > 1e-3 for (a, _), (b, _) in zip(early, late, strict=True))


def test_the_host_and_jax_agree_inside_and_outside(trained):
    points = np.r_[SQUARE[:50], [[0.0, 0.0], [1.0, 1.0], [-2.0, 0.5], [1.3, 4.0]]]
    with jax.enable_x64(True):
        np.testing.assert_allclose(jax.jit(jax.vmap(trained))(points), trained(points), atol=1e-11)
    np.testing.assert_allclose(jax.jit(trained)(points[:52]), trained(points[:52]), atol=2e-5)
    assert np.isnan(trained([np.nan, 0.5])).all() and trained(np.zeros((0, 2))).shape == (0, 1)


def test_derivatives(trained):
    points = SQUARE[:200]
    wanted = jax.vmap(jax.grad(wave))(points)
    assert np.linalg.norm(trained.grad(points)[:, 0] - wanted) < 2e-4 * np.linalg.norm(wanted)
    with jax.enable_x64(True):
        hessian = jax.hessian(lambda x: trained(x)[0])(points[0])
    np.testing.assert_allclose(hessian, jax.hessian(wave)(points[0]), atol=0.1)


def test_it_saves_and_loads_with_no_module(trained, tmp_path):
    trained.save(tmp_path / "run")
    loaded = jp.load(tmp_path / "run")
    np.testing.assert_array_equal(loaded(SQUARE), trained(SQUARE))
    assert isinstance(loaded.net, jp.LocalMLPs) and loaded.report.applications == trained.report.applications


def test_a_stored_march_in_an_ansatz_opens():
    sol = jp.load(
        Path(__file__).parents[1] / "solution/format-4/local", ansatz=lambda x, y: x[0] * (1 - x[0]) * y
    )
    wanted = np.sin(np.pi * LINE) * np.exp(-0.002 * np.pi**2)
    np.testing.assert_allclose(sol(np.c_[LINE, 0 * LINE + 0.002]), wanted, atol=1e-3)


def test_its_module_trains_on_and_refuses_other_fields(trained, square, line):
    again = solved(square, 1e-4, net=trained.net)
    assert again.report.parameters == trained.report.parameters and error(again, wave, SQUARE) < 1e-4
    with pytest.raises(jp.InputError, match="another domain"):
        solved(line, 1e-4, net=trained.net)


def test_a_resumed_run_ends_as_an_unbroken_one(line, tmp_path):
    def interrupt(sol):
        if sol.report.steps >= 75:
            raise KeyboardInterrupt

    with pytest.warns(RuntimeWarning, match="interrupted"):
        solved(line, 1e-6, checkpoint=tmp_path, callback=interrupt)
    seen = []
    resumed = solved(line, 1e-6, checkpoint=tmp_path, callback=lambda sol: seen.append(sol.report.steps))
    np.testing.assert_array_equal(resumed.values, solved(line, 1e-6).values)
    assert min(seen) > 75
    with pytest.raises(jp.InputError, match="another system, network or seed"):
        solved(line, 1e-6, checkpoint=tmp_path, net=jp.LocalMLPs(width=6))


def test_seeds_differ(line):
    assert not np.array_equal(solved(line, 1e-3).values, solved(line, 1e-3, seed=1).values)


@pytest.mark.parametrize("preconditioner", [jp.jacobi, None])
def test_a_weak_preconditioner_costs_applications_and_not_accuracy(preconditioner):
    system = stated(jp.Mesh.box(0, 1, 40), front, 4)
    sol = jp.solve(system, jp.Auto(1e-3, preconditioner=preconditioner), net=jp.LocalMLPs())
    assert error(sol, front, LINE) < 1e-3
    assert sol.report.applications > 10 * solved(system, 1e-3).report.applications


def test_a_nonlinear_system():
    sol = solved(stated(jp.Mesh.box(0, 1, 60), front, 6, lambda u: 300 * u**3), 1e-5)
    assert sol.report.stopped == "tolerance" and error(sol, front, LINE) < 1e-5


def test_fields_of_other_sizes_and_degrees():
    def exact(x):
        return jnp.stack([300 + jnp.sin(9 * x[..., 0]), 1e-6 * jnp.cos(14 * x[..., 0])], axis=-1)

    def form(u, v, at):
        return sum((a.val - wanted) * b.val for a, b, wanted in zip(u, v, exact(at.x), strict=True))

    fields = [fem.Field("a", degree=4), fem.Field("b", degree=5)]
    sol = solved(fem.system(jp.Mesh.box(0, 1, 40), fields, form), 1e-5)
    with jax.enable_x64(True):
        wanted = np.asarray(exact(LINE))
        values = np.asarray(sol(LINE))
    errors = np.linalg.norm(values - wanted, axis=0) / np.std(wanted, axis=0) / len(LINE) ** 0.5
    assert (errors < 1e-5).all() and set(sol.report.errors) == {"a", "b"}


def test_a_layer_that_random_points_would_miss():
    axis = np.r_[0, np.geomspace(1e-6, 1, 60)]
    u = fem.Field("u", degree=4, dirichlet={"left": 1.0})
    mesh = jp.Mesh.from_grid(jp.Grid(axis))
    system = fem.system(mesh, u, lambda u, v, at: 1e-8 * u.grad @ v.grad + (u.val - at.x[0]) * v.val)
    x = np.linspace(0, 5e-4, 50)[:, None]
    np.testing.assert_allclose(solved(system, 1e-4)(x), x + np.exp(-1e4 * x), atol=5e-3)


def test_a_grid_in_three_dimensions():
    def exact(x):
        return jnp.sin(2 * x[..., 0] + x[..., 1]) * jnp.exp(x[..., 2])

    u = fdm.Field("u", dirichlet={"boundary": lambda at: exact(at.x)})
    grid = jp.Grid.box([0, 0, 0], 1, 9)
    sol = solved(fdm.system(grid, u, lambda u, at: u.laplacian + 4 * exact(at.x), accuracy=4), 1e-3)
    assert sol.report.stopped == "tolerance" and error(sol, exact, RNG.random((500, 3))) < 1e-3


def test_a_bare_matrix():
    x = np.linspace(0, 1, 300)[:, None]
    A = sp.diags([-1.0, 2.1, -1.0], [-1, 0, 1], (300, 300), format="csr")
    sol = solved(jp.System.from_matrix(A, A @ np.sin(25 * x[:, 0]), x), 1e-5)
    assert error(sol, lambda x: np.sin(25 * x), LINE) < 2e-5


def test_a_coarse_mesh_is_named_as_the_limit():
    with pytest.warns(RuntimeWarning, match="mesh is too coarse"):
        sol = solved(stated(jp.Mesh.box([0, 0], [1, 1], 12), wave, 1), 1e-6, throw=False)
    assert sol.report.stopped == "stalled" and 1e-3 < sol.report.distance < 2e-2
    assert sol.report.parameters < 3000


@pytest.mark.parametrize("value", [0.0, 300.0])
def test_a_constant_solution(value):
    u = fem.Field("u", dirichlet={"boundary": value})
    system = fem.system(jp.Mesh.box(0, 1, 30), u, lambda u, v, at: u.grad @ v.grad)
    sol = jp.solve(system, net=jp.LocalMLPs())
    np.testing.assert_allclose(sol.values, value, atol=1e-6)


def heat(mesh, degree):
    u = fem.Field(
        "u", degree=degree, initial=lambda at: jnp.sin(3 * np.pi * at.x[0]), dirichlet={"boundary": 0.0}
    )
    return fem.system(mesh, u, lambda u, v, at: u.dt * v.val + 0.02 * u.grad @ v.grad)


def test_a_space_time_mesh():
    sol = solved(heat(jp.Mesh.box(0, 1, 10).extrude(np.linspace(0, 1, 6)), 6), 1e-4)

    def exact(x):
        return np.sin(3 * np.pi * x[:, 0]) * np.exp(-0.18 * np.pi**2 * x[:, 1])

    assert error(sol, exact, SQUARE) < 1e-4


@pytest.mark.parametrize(("cells", "degree"), [(20, 1), (12, 6)])
def test_a_march_of_fixed_steps_follows_the_classical_one(cells, degree, tmp_path):
    system = heat(jp.Mesh.box(0, 1, cells), degree)
    times = np.linspace(0, 1, 13)
    march = jp.March(times, jp.Auto(1e-4, refine=False), scheme="bdf2")
    sol = jp.solve(system, march, net=jp.LocalMLPs())
    direct = jp.solve(system, jp.March(times, jp.Direct()))
    distance = np.linalg.norm(sol.values - direct.values) / np.linalg.norm(direct.values)
    assert distance < 1e-4 and sol.report.distance < 2e-4
    assert error(sol, direct, SQUARE) < (1e-4 if degree > 1 else 3e-2)
    sol.save(tmp_path / "march")
    with jax.enable_x64(True):
        traced = jax.jit(jp.load(tmp_path / "march"))(SQUARE[:40])
        np.testing.assert_allclose(traced, sol(SQUARE[:40]), atol=1e-10)


def test_a_march_changes_its_mesh_but_not_its_domain():
    def marched(end):
        march = jp.March([0, 0.1, 0.2], remesh=lambda t: heat(jp.Mesh.box(0, end, 15), 3))
        return jp.solve(heat(jp.Mesh.box(0, 1, 12), 3), march, net=jp.LocalMLPs())

    wanted = np.sin(3 * np.pi * LINE) * np.exp(-0.036 * np.pi**2)
    np.testing.assert_allclose(marched(1)(np.c_[LINE, 0 * LINE + 0.2]), wanted, atol=2e-2)
    with pytest.raises(jp.InputError, match="another domain"):
        marched(2)


def test_other_optimisers_train_it_too(line):
    net = jp.LocalMLPs(subdomains=8)
    sol = jp.solve(line, [jp.Train(300, optax.adam(1e-2)), jp.LeastSquares()], net=net)
    assert error(sol, front, LINE) < 2e-2
    system = heat(jp.Mesh.box(0, 1, 12), 2)
    times = np.linspace(0, 1, 5)
    march = jp.solve(system, jp.March(times, [jp.Train(50), jp.LeastSquares()], window=2), net=net)
    np.testing.assert_allclose(march.values, jp.solve(system, jp.March(times, jp.Direct())).values, atol=2e-2)


def test_what_it_cannot_do_is_refused(line):
    with pytest.raises(jp.InputError, match="window=1"):
        jp.solve(heat(jp.Mesh.box(0, 1, 8), 1), jp.March([0, 1, 2], window=2), net=jp.LocalMLPs())
    with pytest.raises(jp.InputError, match="more than"):
        solved(line, 1e-3, net=jp.LocalMLPs(subdomains=1000))
    with pytest.raises(jp.InputError, match="positive whole number for width="):
        jp.LocalMLPs(width=0)
    with pytest.raises(jp.InputError, match="no boxes"):
        jp.LocalMLPs()(jnp.zeros(2))
    assert not jax.tree.leaves(nnx.state(jp.LocalMLPs()))


def test_the_shares_sum_to_one_and_the_overlap_is_a_bound():
    x = np.tanh(RNG.normal(size=(3000, 3)))
    components = np.arange(len(x)) % 2
    boxes = Boxes.balanced(x, components, 37)
    covers = boxes.covers(x, components)
    rows = np.concatenate([cover.rows for cover in covers.values()])
    shares = np.concatenate([cover.shares for cover in covers.values()])
    np.testing.assert_allclose(np.bincount(rows, shares), 1)
    assert 4 <= np.bincount(rows).max() <= boxes.overlap()
    np.testing.assert_allclose(boxes.shares(5, x[covers[5].rows]), covers[5].shares)


def test_a_cut_from_another_process_keeps_its_half_and_the_function_in_it(monkeypatch):
    monkeypatch.setattr(Processes, "gathered", lambda self, array: [array, array])
    _, cut = Processes(count=2).shared(lambda part: [Cut(1, (False, True))], 2, NO_CUT)
    box = Boxes(np.zeros(2), np.ones(2), 0)
    layers = random_layers([2, 3, 1], np.random.default_rng(0))
    ((half, inherited),) = halved(box, layers, cut)
    np.testing.assert_array_equal(half.centres, [0, 0.5])
    np.testing.assert_allclose(forward(inherited, half.local(SQUARE)), forward(layers, box.local(SQUARE)))


def test_an_accelerators_batch_gives_each_job_its_own_result():
    results = batched(lambda a, b: {"sum": a + b}, [(np.float32(k), np.ones(2)) for k in range(5)])
    np.testing.assert_array_equal([result["sum"][0] for result in results], [1, 2, 3, 4, 5])
