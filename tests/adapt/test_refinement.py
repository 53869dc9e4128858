"""`Auto(tol)` from a coarse mesh meets the tolerance against closed forms, and knows its error."""

import jax
import jax.numpy as jnp
import meshio
import numpy as np
import pytest

import jaxprec as jp
from benchmarks.accuracy.__main__ import true_error
from benchmarks.accuracy.adaptive import NIST
from benchmarks.accuracy.problems import SMOOTH
from jaxprec import fdm, fem, memory

PI = np.pi

pytestmark = pytest.mark.usefixtures("double_precision")


def solved_to_tolerance(system, exact, tol):
    """The solution, which must meet `tol`, say so, and estimate its error within a factor of five."""
    solution = jp.solve(system, jp.Auto(tol))
    error = true_error(exact, solution)
    assert solution.report.stopped == "tolerance" and error < tol
    assert 1 / 5 < solution.report.error / error < 5
    return solution


def manufactured(mesh, exact, reaction=lambda u: 0 * u, **field):
    def form(u, v, at):
        source = reaction(exact(at.x)) - jnp.trace(jax.hessian(exact)(at.x))
        return u.grad @ v.grad + (reaction(u.val) - source) * v.val

    field = {"dirichlet": {"boundary": lambda at: exact(at.x)}} | field
    return fem.system(mesh, fem.Field("u", **field), form)


def bump(x):
    return jnp.exp(-150 * jnp.sum((x - 0.4) ** 2)) + x[0]


def crack(x):
    """Harmonic, and singular in the middle of the bottom side."""
    return ((x[0] - 0.5) ** 2 + x[1] ** 2 + 1e-300) ** 0.25 * jnp.cos(jnp.arctan2(x[1], x[0] - 0.5) / 2)


def cracked(mesh, form=None, **options):
    u = fem.Field("u", dirichlet={"boundary": lambda at: crack(at.x)})
    return fem.system(mesh, u, form or fem.heat(1.0), **options)


@pytest.mark.parametrize(
    ("name", "tol"), [("Slit", 1e-6), ("Kellogg", 1e-3), ("Peak", 1e-3), ("Layer, 0.001", 1e-3)]
)
def test_nists_benchmarks(name, tol):
    solved_to_tolerance(NIST[name].system(), NIST[name].exact, tol)


def test_the_answer_keeps_the_systems_nodes_and_shows_its_own_mesh(tmp_path):
    system = cracked(jp.Mesh.box([0, 0], [1, 1], 4))
    solution = solved_to_tolerance(system, crack, 1e-5)
    np.testing.assert_allclose(solution.values, jax.vmap(crack)(system.points), atol=1e-4)
    mesh, errors = solution.mesh, solution.errors_by_cell
    assert len(errors) == len(mesh.cells) == solution.report.cells > 32
    assert np.linalg.norm(errors) == pytest.approx(solution.report.error)
    assert solution.plot_error().axes

    x = np.random.default_rng(0).uniform(size=(50, 2))
    solution.save(tmp_path / "u")
    np.testing.assert_allclose(jax.jit(jp.load(tmp_path / "u"))(x), solution(x), atol=1e-11)
    solution.export(tmp_path / "u.vtu")
    assert meshio.read(tmp_path / "u.vtu").cell_data["error"][0].max() == pytest.approx(errors.max())


def test_an_interval():
    def front(x):
        return jnp.tanh(300 * (x[0] - 0.37))

    solved_to_tolerance(manufactured(jp.Mesh.box(0, 1, 4), front), front, 1e-7)


def test_quadrilaterals():
    solved_to_tolerance(cracked(jp.Mesh.box([0, 0], [1, 1], 4, cell="quad")), crack, 1e-5)


@pytest.mark.parametrize("cell", [None, "hex"])
def test_a_solid_with_a_singular_edge(cell):
    solved_to_tolerance(cracked(jp.Mesh.box([0, 0, 0], [1, 1, 0.5], [2, 2, 1], cell=cell)), crack, 2e-3)


def test_a_nonlinear_problem():
    solved_to_tolerance(manufactured(jp.Mesh.box([0, 0], [1, 1], 4), bump, lambda u: 10 * u**3), bump, 1e-4)


def test_periodic_sides():
    def ridge(x):
        return jnp.exp(30 * (jnp.cos(2 * PI * (x[0] - 0.05)) - 1) - 40 * x[1] ** 2)

    held = {side: lambda at: ridge(at.x) for side in ("top", "bottom")}
    system = manufactured(jp.Mesh.box([0, 0], [1, 1], 4), ridge, dirichlet=held, periodic=[("left", "right")])
    assert solved_to_tolerance(system, ridge, 1e-5).report.cells > 32


def test_values_for_each_cell_and_node_follow():
    mesh = jp.Mesh.box([0, 0], [1, 1], 4)
    args = {"k": jp.PerCell(np.arange(32.0) + 1), "g": jp.PerNode(mesh.points[:, 0])}

    def form(u, v, at):
        """The load vanishes if both args are read in the right place."""
        row, column = jnp.floor(4 * at.x[::-1])
        square = jnp.array([4 * row + column, 4 * column + row])  # in either order of numbering
        is_other_cell = abs(at.args["k"] - 1.5 - 2 * square).min() > 1
        wrong = at.args["g"] - at.x[0] + is_other_cell
        return u.grad @ v.grad - 100 * wrong * v.val

    solved_to_tolerance(cracked(mesh, form, args=args), crack, 1e-5)


def test_a_complex_problem():
    def wave(x):
        return jnp.exp(9j * x[0]) * bump(x)

    def form(u, v, at):
        source = -jnp.trace(jax.jacfwd(jax.jacfwd(wave))(at.x)) + 5j * wave(at.x)
        return u.grad @ v.grad + (5j * u.val - source) * v.val

    u = fem.Field("u", dirichlet={"boundary": lambda at: wave(at.x)})
    solution = jp.solve(fem.system(jp.Mesh.box([0, 0], [1, 1], 4), u, form), jp.Auto(1e-4))
    x = np.random.default_rng(0).uniform(size=(3000, 2))
    assert np.linalg.norm(solution(x)[:, 0] - jax.vmap(wave)(x)) < 1e-4 * np.linalg.norm(jax.vmap(wave)(x))


def plume(x):
    return jnp.exp(-((x[0] - x[1]) ** 2) / (0.004 * (x[1] + 0.5))) / jnp.sqrt(x[1] + 0.5)


def drifting(mesh):
    def given(at):
        return plume(jnp.array([at.x[0], at.t]))

    u = fem.Field("u", initial=given, dirichlet={"boundary": given})
    return fem.system(mesh, u, lambda u, v, at: (u.dt + u.grad[0]) * v.val + 0.001 * u.grad @ v.grad)


def test_a_march():
    """The estimate is of the worst time."""
    solution = jp.solve(drifting(jp.Mesh.box(-0.5, 1, 6)), jp.March([0, 0.5], jp.Auto(1e-4)))
    points = np.stack(np.meshgrid(np.linspace(-0.5, 1, 500), np.linspace(0, 0.5, 200)), axis=-1)
    exact = jax.vmap(jax.vmap(plume))(points).reshape(200, -1)
    misses = solution(points.reshape(-1, 2)).reshape(200, -1) - exact
    error = (np.linalg.norm(misses, axis=1) / np.linalg.norm(exact, axis=1)).max()
    assert solution.report.stopped == "tolerance" and error < 1e-4
    assert 1 / 3 < solution.report.error / error < 3


def test_a_space_time_mesh():
    solved_to_tolerance(drifting(jp.Mesh.box(-0.5, 1, 6).extrude([0, 0.25, 0.5])), plume, 1e-3)


def test_a_grid_is_halved():
    u = fdm.Field("u", dirichlet={"boundary": lambda at: bump(at.x)})
    system = fdm.system(
        jp.Grid.box([0, 0], [1, 1], 12), u, lambda u, at: u.laplacian - jnp.trace(jax.hessian(bump)(at.x))
    )
    solution = jp.solve(system, jp.Auto(1e-4))
    x = np.random.default_rng(0).uniform(size=(3000, 2))
    error = np.linalg.norm(solution(x)[:, 0] - jax.vmap(bump)(x)) / np.linalg.norm(jax.vmap(bump)(x))
    assert error < 1e-4 and solution.report.stopped == "tolerance" and solution.values.shape == (169,)


def test_a_family_shares_one_refined_mesh():
    def form(u, v, at):
        return u.grad @ v.grad + at.args["c"] * (u.val - crack(at.x)) * v.val

    system = cracked(jp.Mesh.box([0, 0], [1, 1], 4), form, args={"c": jp.Range(0, 5)})
    assert true_error(crack, jp.solve(system, jp.Auto(1e-4)).at(c=3.0)) < 1e-4


def test_a_network_trains_on_a_discretisation_that_is_fine_enough():
    corner = NIST["Corner, 3π/2"]
    solution = jp.solve(corner.system(), jp.Auto(1e-3), net=jp.LocalMLPs())
    error = true_error(corner.exact, solution, corner.mesh())
    assert error < 1e-3 and solution.report.error == pytest.approx(error, rel=0.5)
    assert solution.values.shape == (corner.system().size,) and solution.net is not None


def test_a_checkpoint_keeps_the_refined_answer(tmp_path):
    system = cracked(jp.Mesh.box([0, 0], [1, 1], 4))
    x = np.random.default_rng(0).uniform(size=(20, 2))
    first, again = (jp.solve(system, jp.Auto(1e-4), checkpoint=tmp_path) for _ in range(2))
    np.testing.assert_array_equal(first(x), again(x))
    assert again.report.cells == first.report.cells and "assembly" in again.report.seconds


def test_it_stops_with_its_best_answer_before_memory_runs_out(monkeypatch):
    monkeypatch.setattr(memory, "limit", lambda: 1e7)
    with pytest.warns(RuntimeWarning, match="memory"):
        solution = jp.solve(manufactured(jp.Mesh.box([0, 0], [1, 1], 4), bump), jp.Auto(1e-9), throw=False)
    assert solution.report.stopped == "stalled" and solution.report.error > true_error(bump, solution) / 5


def test_conductors_that_touch_at_a_corner():
    """A checkerboard conducts the geometric mean (Keller 1964). One degree more finds little of its error."""
    mesh = jp.Mesh.box([0, 0], [1, 1], 8)
    k = np.where((mesh.points[mesh.cells].mean(axis=1) - 0.5).prod(axis=1) > 0, 49.0, 1.0)
    u = fem.Field("u", dirichlet={"left": 0.0, "right": 1.0})
    system = fem.system(mesh, u, fem.heat("k"), args={"k": jp.PerCell(k)})
    solution = jp.solve(system, jp.Auto(1e-3, goal=lambda sol: system.reaction(sol, "right")[0]))
    assert solution.report.goal == pytest.approx(7, rel=1e-3)


def test_a_narrow_load_is_found_or_named():
    def form(u, v, at):
        spot = jnp.exp(-jnp.sum((at.x - 0.5) ** 2) / 1e-6) / (PI * 1e-6)
        return u.grad @ v.grad - (spot + 1) * v.val

    system = fem.system(jp.Mesh.box([0, 0], [1, 1], 4), fem.Field("u", dirichlet={"boundary": 0.0}), form)
    assert jp.solve(system).report.stopped != "tolerance"
    assert system.reaction(jp.solve(system, jp.Auto(1e-3)), "boundary") == pytest.approx(-2, rel=2e-3)


@pytest.mark.parametrize("tol", [None, 1e-3])
def test_resonance_is_not_called_tolerance(tol):
    u = fem.Field("u", dirichlet={"left": 0.0, "right": 1.0})
    system = fem.system(jp.Mesh.box(0, 1, 20), u, lambda u, v, at: u.grad @ v.grad - PI**2 * u.val * v.val)
    with pytest.warns(RuntimeWarning):
        assert jp.solve(system, jp.Auto(tol), throw=False).report.stopped == "stalled"


def disc(sides):
    angles = 2 * PI * np.arange(sides) / sides
    points = np.r_[np.c_[np.cos(angles), np.sin(angles)], [[0, 0]]]
    return jp.Mesh(points, np.c_[np.arange(sides), (np.arange(sides) + 1) % sides, np.full(sides, sides)])


@pytest.mark.parametrize("sides", [16, 64])
def test_straight_cells_on_a_disc_count_in_the_error(sides):
    def solved(mesh, tol):
        u = fem.Field("u", dirichlet={"boundary": 0.0})
        return jp.solve(fem.system(mesh, u, fem.heat(1.0, source=4.0)), jp.Auto(tol))

    with pytest.warns(RuntimeWarning, match="curved boundary"):
        solution = solved(disc(sides), 1e-8)
    error = true_error(lambda x: 1 - x @ x, solution)
    assert 1 / 1.5 < solution.report.geometry_error / error < 1.5 and solution.report.parameters < 30_000
    assert 1 / 1.5 < solution.report.error / error < 1.5
    polygon = solved(disc(sides).as_polygon(), 1e-4).report
    assert polygon.stopped == "tolerance" and polygon.geometry_error is None


def quadratic_disc(sides):
    straight = disc(sides)
    midpoints = straight.points[straight.cells[:, [[0, 1], [0, 2], [1, 2]]]].mean(axis=2)
    midpoints[:, 0] /= np.linalg.norm(midpoints[:, 0], axis=1, keepdims=True)
    return jp.Mesh(straight.points, straight.cells, midpoints=midpoints)


def test_quadratic_cells_count_in_a_goal_that_is_far_more_accurate_than_its_field():
    form = fem.heat(1.0, source=lambda at: 4 + 20 * jnp.sin(5 * at.x[0]))
    system = fem.system(quadratic_disc(48), fem.Field("u", dirichlet={"boundary": 0.0}), form)
    with pytest.warns(RuntimeWarning, match="curved boundary"):
        report = jp.solve(system, jp.Auto(1e-7, goal=lambda sol: sol.integrate(lambda u, at: u.val))).report
    assert 1 / 2 < report.goal_error / abs(report.goal / (PI / 2) - 1) < 2


@pytest.mark.parametrize("sides", [6, 24])
def test_quadratic_cells_on_a_disc_count_in_the_error(sides):
    u = fem.Field("u", dirichlet={"boundary": 0.0})
    system = fem.system(quadratic_disc(sides), u, fem.heat(1.0, source=4.0))
    with pytest.warns(RuntimeWarning, match="curved boundary"):
        solution = jp.solve(system, jp.Auto(1e-8))
    assert 1 / 1.5 < solution.report.error / true_error(lambda x: 1 - x @ x, solution) < 1.5


def test_a_networks_reaction_is_taken_on_the_cells_that_it_trained_on(tmp_path):
    """A narrow source, which the user's two cells miss, leaves through both ends."""
    u = fem.Field("u", dirichlet={"left": 0.0, "right": 0.0})
    load = fem.heat(1.0, source=lambda at: jnp.exp(-(((at.x[0] - 0.3) / 0.02) ** 2)) / (0.02 * PI**0.5))
    system = fem.system(jp.Mesh.box(0, 1, 2), u, load)
    network = jp.solve(system, jp.Auto(1e-3), net=jp.LocalMLPs())
    network.save(tmp_path / "network")
    for solution in network, jp.load(tmp_path / "network"):
        np.testing.assert_allclose(system.reaction(solution, "left"), -0.7, rtol=1e-3)


def test_a_degree_that_promises_to_suffice_is_not_skipped():
    """The errors by cell alone would ask for degree 5."""
    problem = SMOOTH["Poisson, a bump"]()
    solution = jp.solve(problem.system, jp.Auto(1e-5))
    assert solution.report.degrees == {"u": 4}
    assert true_error(problem.exact, solution) < 1e-5
