"""A solution as a function, as a file and as a picture."""

import json
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import meshio
import numpy as np
import pytest
from flax import nnx

import jaxprec as jp
from jaxprec import fdm, fem
from jaxprec.solution import plot

POINTS = np.random.default_rng(0).uniform(0.1, 0.9, (20, 2))
TIMES = np.linspace(0, 1, 8)


class UsersNet(nnx.Module):
    """A network whose last layer does not come last by name."""

    def __init__(self, inputs, seed=0):
        rngs = nnx.Rngs(seed)
        self.z_first = nnx.Linear(inputs, 9, rngs=rngs)
        self.a_last = nnx.Linear(9, 1, rngs=rngs)

    def __call__(self, x):
        return self.a_last(jnp.sin(3 * self.z_first(x) + jnp.arange(9)))


@pytest.fixture(scope="module")
def solutions(poisson, heat):
    net = jp.MLP(2, 1, width=40, depth=1, features=jp.Fourier.log_spaced(2, 2, 0.5, 1.0), frequency=1.0)
    grid = fdm.system(
        jp.Grid.box([0, 0], 1, 5), fdm.Field("u", dirichlet={"boundary": 0.0}), lambda u, at: u.laplacian + 1
    )
    return {
        "network": jp.solve(poisson, jp.LeastSquares(), net=net),
        "marched": jp.solve(heat, jp.March(TIMES, jp.LeastSquares(), window=3), net=jp.MLP(1, 1, depth=1)),
        "direct": jp.solve(poisson, jp.Direct()),
        "direct march": jp.solve(heat, jp.March(TIMES, jp.Direct())),
        "grid": jp.solve(grid, jp.Direct()),
    }


def test_saving_and_loading_lose_nothing(solutions, tmp_path):
    for name, solution in solutions.items():
        solution.save(tmp_path / name)
        loaded = jp.load(tmp_path / name)
        np.testing.assert_array_equal(loaded(POINTS), solution(POINTS))
        np.testing.assert_array_equal(loaded.values, solution.values)
        np.testing.assert_array_equal(loaded.points, solution.points)
        assert loaded.report == solution.report


@pytest.mark.usefixtures("quick_subprocesses")
def test_loading_in_a_fresh_process(solutions, tmp_path):
    solutions["marched"].save(tmp_path / "run")
    code = f"import sys, jaxprec; print(jaxprec.load(sys.argv[1])({POINTS.tolist()}).tolist())"
    printed = subprocess.run(
        [sys.executable, "-c", code, tmp_path / "run"], check=True, capture_output=True
    ).stdout
    np.testing.assert_allclose(json.loads(printed), solutions["marched"](POINTS), atol=1e-5)


@pytest.mark.parametrize("name", ["steady", "marched", "direct"])
def test_files_of_format_1_still_open(name):
    """The files hold u = x (1 - x), and for the march u = x (1 - x) + t."""
    solution = jp.load(Path(__file__).parent / "format-1" / name)
    x, t = POINTS[:, :1], POINTS[:, 1:] * (name == "marched")
    np.testing.assert_allclose(solution(POINTS if name == "marched" else x), x * (1 - x) + t, atol=1e-3)


def test_files_of_format_2_still_open():
    """The files hold solutions of −(k u')' = 2, and the same march."""
    folder = Path(__file__).parent / "format-2"
    x, t = np.hsplit(POINTS, 2)
    family, inverse, marched = (jp.load(folder / name) for name in ("family", "inverse", "marched"))
    assert family.args == {"k": jp.Range(1, 2, log=True), "f": 2}
    np.testing.assert_allclose(family(x, k=1.5), x * (1 - x) / 1.5, atol=1e-3)
    np.testing.assert_allclose(inverse(x), x * (1 - x) / 2, atol=1e-3)
    np.testing.assert_allclose(inverse.args["k"](x), 2, atol=1e-2)
    assert (inverse.report.observations, inverse.report.noise) == (30, [1e-4])
    np.testing.assert_allclose(marched(POINTS), x * (1 - x) + t, atol=1e-3)


def test_files_of_format_3_still_open():
    """Polynomial patches, of −(k u')' = 0 with k = 1 and then 3, and of the same march."""
    folder = Path(__file__).parent / "format-3"
    x, t = np.hsplit(POINTS, 2)
    layered, marched = (jp.load(folder / name) for name in ("layered", "marched"))
    np.testing.assert_allclose(layered(x), np.minimum(1.5 * x, 0.5 + x / 2), atol=1e-6)
    np.testing.assert_allclose(marched(POINTS), x * (1 - x) + t, atol=1e-6)


def test_files_of_format_5_still_open():
    """u = √x on a refined interval, and x (1 − x) + t by Runge-Kutta steps at a raised degree."""
    folder = Path(__file__).parent / "format-5"
    x, t = np.hsplit(POINTS, 2)
    refined, marched = (jp.load(folder / name) for name in ("refined", "marched"))
    np.testing.assert_allclose(refined(x), np.sqrt(x), atol=1e-4)
    np.testing.assert_allclose(marched(POINTS), x * (1 - x) + t, atol=1e-6)
    assert refined.values.shape == (5,) and len(refined.mesh.cells) == refined.report.cells > 4


def test_an_own_network_is_marched_stored_and_checked(heat, tmp_path):
    solution = jp.solve(heat, jp.March(TIMES, jp.LeastSquares(), window=7), net=UsersNet(1))
    # One trunk, which no window changed, and a head for each level.
    assert solution.report.parameters == 18 + 8 * 10
    solution.save(tmp_path / "run")
    loaded = jp.load(tmp_path / "run", net=UsersNet(1, seed=5))
    np.testing.assert_array_equal(loaded(POINTS), solution(POINTS))
    with pytest.raises(jp.InputError, match="net=<that module>"):
        jp.load(tmp_path / "run")
    with pytest.raises(jp.InputError, match="not the one"):
        jp.load(tmp_path / "run", net=jp.MLP(1, 1))


def test_no_file_is_lost_or_misread(solutions, tmp_path):
    path = tmp_path / "run"
    solutions["direct"].save(path)
    with pytest.warns(UserWarning, match="kept as"):
        solutions["network"].save(path)
    assert jp.load(tmp_path / "run-1").net is None
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(jp.InputError, match="damaged"):
        jp.load(path)
    np.savez(tmp_path / "new.npz", header=json.dumps({"format": "solution", "version": 99}))
    with pytest.raises(jp.InputError, match="version 99"):
        jp.load(tmp_path / "new.npz")
    np.savez(tmp_path / "code.npz", header=np.array([print], object))
    with pytest.raises(jp.InputError, match="not a jaxprec solution"):
        jp.load(tmp_path / "code.npz")


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("name", ["network", "marched"])
def test_a_solution_is_a_jax_function(solutions, name, x64):
    solution = solutions[name]
    points = np.array([[0.3, 0.2], [0.6, 0.8]])
    with jax.enable_x64(x64):
        np.testing.assert_allclose(jax.jit(jax.vmap(solution))(points), solution(points), atol=1e-4)
        slopes = np.stack([solution(points + h) - solution(points - h) for h in 0.01 * np.eye(2)], -1) / 0.02
        np.testing.assert_allclose(jax.grad(lambda x: solution(x).sum())(points), slopes[:, 0], atol=1e-2)
        np.testing.assert_allclose(solution.grad(points), slopes, atol=1e-2)
        flux = solution.flux(points, lambda u, at: -at.x[0] * u.grad[0])
        np.testing.assert_allclose(flux, -points[:, 0] * slopes[:, 0, 0], atol=1e-2)


@pytest.mark.parametrize("transformation", [jax.vmap, jax.jacfwd])
@pytest.mark.parametrize("name", ["network", "marched"])
def test_a_compiled_network_keeps_full_precision_when_it_is_transformed(solutions, name, transformation):
    compiled = jax.jit(solutions[name])
    program = jax.jit(transformation(compiled)).lower(POINTS).as_text()
    products = [line for line in program.splitlines() if "dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)


def test_levels_are_the_values_and_other_times_are_refused(solutions):
    for solution in (solutions["marched"], solutions["direct march"]):
        for t, values in zip(solution.times, solution.values, strict=True):
            np.testing.assert_allclose(
                solution(np.insert(solution.points, 1, t, axis=1))[:, 0], values, atol=1e-5
            )
        with pytest.raises(jp.InputError, match=r"time 1\.1 is outside .* 0 to 1"):
            solution([0.5, 1.1])
        with pytest.raises(jp.InputError, match="Time is the last column"):
            solution([[0.5]])
    assert np.isnan(jax.jit(solutions["marched"])(jnp.array([0.5, 1.1])))


def linear_field(dim, name="u"):
    """u = x on quadratic elements."""
    u = fem.Field(name, shape=(dim,), degree=2)
    return jp.solve(
        fem.system(jp.Mesh.box([0] * dim, 1, 2), u, lambda u, v, at: (u.val - at.x) @ v.val), jp.Direct()
    )


@pytest.mark.parametrize("dim", [2, 3])
def test_export_to_vtu(dim, tmp_path):
    name = 'a "<b>" & c'
    linear_field(dim, name).export(tmp_path / "u.vtu")
    mesh = meshio.read(tmp_path / "u.vtu")
    np.testing.assert_allclose(mesh.point_data[name], mesh.points, atol=1e-9)
    nodes = mesh.points[mesh.cells[0].data]
    edges = [(0, 1), (1, 2), (2, 0), (0, 3), (1, 3), (2, 3)][: 3 * dim - 3]  # in VTK's order
    np.testing.assert_allclose(nodes[:, dim + 1 :], nodes[:, edges].mean(axis=2), atol=1e-12)


def test_export_to_a_time_series(solutions, tmp_path):
    solutions["marched"].export(tmp_path / "u.xdmf")
    with meshio.xdmf.TimeSeriesReader(tmp_path / "u.xdmf") as series:
        series.read_points_cells()
        times, data, _ = zip(*map(series.read_data, range(series.num_steps)), strict=True)
    np.testing.assert_allclose(times, TIMES)
    np.testing.assert_allclose([level["u"] for level in data], solutions["marched"].values, atol=1e-5)
    with pytest.raises(jp.InputError, match=r"\.xdmf"):
        solutions["marched"].export(tmp_path / "u.vtu")


def test_plots_show_the_solution(solutions, monkeypatch):
    monkeypatch.setattr(plot, "DETAIL", 1000)
    x, y = linear_field(1).plot().axes[0].lines[0].get_data()
    np.testing.assert_allclose(x, y, atol=1e-9)
    slices = linear_field(3, r"$\bad{$").plot(at=[0.3, 1.0])
    slices.canvas.draw()
    np.testing.assert_allclose(slices.axes[4].collections[0].get_array(), 0.3)
    for solution in solutions.values():
        assert solution.plot().axes[0].collections[0].get_array().max() == pytest.approx(
            solution.values.max(), rel=0.05
        )
    history = solutions["marched"].report.history
    np.testing.assert_array_equal(
        solutions["marched"].plot_convergence().axes[0].lines[0].get_ydata(), np.transpose(history)[2]
    )
    plt.close("all")


def test_gradients_keep_their_digits_far_from_the_origin():
    system = fem.system(
        jp.Mesh.box(1e6, 1e6 + 1, 20),
        fem.Field("u", degree=2),
        lambda u, v, at: (u.val - (at.x[0] - 1e6) ** 2) * v.val,
    )
    solution = jp.solve(system, jp.LeastSquares(), net=jp.MLP(1, 1, depth=1))
    assert float(solution.grad([1e6 + 0.22])[0, 0]) == pytest.approx(0.44, abs=5e-3)


def test_a_direct_solution_is_traced_in_both_precisions(solutions):
    solution = solutions["direct"]
    single = jax.jit(solution)
    np.testing.assert_allclose(single(POINTS), solution(POINTS), atol=1e-5)
    with jax.enable_x64(True):
        np.testing.assert_allclose(jax.jit(lambda x: solution(x))(POINTS), solution(POINTS), atol=1e-12)
    assert solution.integrate(lambda u, at: abs(u.val - solution(at.x)[0])) < 1e-12
