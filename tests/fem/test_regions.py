"""Values by region, fields on a region, unknown numbers, and solutions as data."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxprec as jp
from jaxprec import fem
from jaxprec.linalg import to_scipy

ENDS = {"left": 0.0, "right": 1.0}


def wall(cells=4):
    mesh = jp.Mesh.box([0, 0], [1, 1], cells)
    is_steel = mesh.geometry.mean(axis=1)[:, 0] < 0.5
    line = np.flatnonzero(mesh.points[:, 0] == 0.5)
    return jp.Mesh(
        mesh.points,
        mesh.cells,
        {**mesh.boundaries, "contact": np.c_[line[:-1], line[1:]]},
        {"steel": np.flatnonzero(is_steel), "wood": np.flatnonzero(~is_steel)},
    )


def middle(solution):
    return float(solution([0.5, 0.3])[0])


@pytest.mark.parametrize(
    ("k", "args"),
    [
        ({"steel": 9.0, "wood": 1.0}, None),
        ({"steel": "k", ...: np.eye(2)}, {"k": 9.0}),
        ("k", {"k": {"steel": 9, "wood": 1}}),
        ("k", {"k": {"steel": 9.0, ...: 1.0}}),
        (lambda at: jnp.where(at.inside("wood"), at.args["k"]["wood"], 9), {"k": {"wood": 1.0}}),
    ],
)
def test_a_coefficient_goes_by_region(k, args, tmp_path):
    heat = fem.heat(k)
    system = fem.system(wall(), fem.Field("T", dirichlet=ENDS), heat, args=args)
    jp.solve(system, jp.Auto(1e-6)).save(tmp_path / "T")
    solution = jp.load(tmp_path / "T")
    assert middle(solution) == pytest.approx(0.1)
    np.testing.assert_allclose(solution.flux([[0.2, 0.4], [0.9, 0.4]], heat.flux)[:, 0], -1.8, rtol=1e-5)


def test_an_arg_by_region_is_replaced_and_differentiated():
    u = fem.Field("T", dirichlet=ENDS)
    system = fem.system(wall(), u, fem.heat("k"), args={"k": {"steel": 1.0, "wood": 1.0}})
    assert middle(jp.solve(system.at(k={"steel": 3.0, "wood": 1.0}), jp.Direct())) == pytest.approx(0.25)
    solve = jp.differentiable(system)
    slope = jax.grad(lambda k: solve({"k": {"steel": k, "wood": 1.0}})(np.array([0.5, 0.3]))[0])(3.0)
    assert slope == pytest.approx(-1 / 16, rel=1e-4)
    matrix = jax.jit(lambda k: fem.assemble(wall(), u, fem.heat({"steel": k, ...: 1.0}))[0].todense())(3.0)
    np.testing.assert_allclose(
        matrix, to_scipy(system.at(k={"steel": 3.0, ...: 1.0}).matrix).toarray(), atol=1e-5
    )


@pytest.mark.parametrize(
    ("k", "message"),
    [({"steel": 1.0}, "leave out 16 cells, in 'wood'"), ({"steel": 1.0, "wod": 1.0}, "no region 'wod'")],
)
@pytest.mark.parametrize("is_arg", [False, True])
def test_a_missing_region_is_named(k, message, is_arg):
    with pytest.raises(jp.InputError, match=message):
        fem.system(wall(), fem.Field("T"), fem.heat("k" if is_arg else k), args={"k": k} if is_arg else None)


@pytest.mark.parametrize("term", ["on", "between"])
def test_a_wall_with_a_contact_resistance(term, tmp_path):
    fields = [
        fem.Field("steel", on="steel", dirichlet={"left": 400.0}),
        fem.Field("wood", on="wood", dirichlet={"right": 300.0}),
    ]
    system = fem.system(
        wall(),
        fields,
        lambda u, v, at: 50 * u[0].grad @ v[0].grad + 2 * u[1].grad @ v[1].grad,
        **{term: {"contact": lambda u, v, at: (u[0].val - u[1].val) * (v[0].val - v[1].val) / 0.14}},
    )
    flow = 100 / (0.5 / 50 + 0.14 + 0.5 / 2)
    solution = jp.solve(system, jp.Auto(1e-6))
    solution.save(tmp_path / "T")
    sides = [400 - flow / 100, 300 + flow / 4]
    np.testing.assert_allclose(jp.load(tmp_path / "T")([[0.5, 0.3], [0, 1]]), [sides, [400, 0]], rtol=1e-6)
    np.testing.assert_allclose(solution.integrate(lambda u, at: [u[0].val, u[1].val], "contact"), sides)
    np.testing.assert_allclose(system.reaction(solution, "left"), [flow, 0])


def test_a_discontinuous_field_takes_another_term_on_an_interface():
    def rest(u, v, at):
        return 20 / at.h * u.jump * v.jump - (u.grad_avg * v.jump + v.grad_avg * u.jump) @ at.normal

    u = fem.Field("T", continuous=False, dirichlet=ENDS)
    between = {...: rest, "contact": lambda u, v, at: u.jump * v.jump / 3}
    system = fem.system(wall(), u, fem.heat(1.0), between=between)
    solution = jp.solve(system, jp.Direct())
    np.testing.assert_allclose(solution([[0.4, 0.3], [0.6, 0.3]])[:, 0], [0.1, 0.9])
    assert system.reaction(solution, "right")[0] == pytest.approx(0.25)


def test_a_field_on_a_region_is_refined_and_marched():
    def decayed(x, t):
        return jnp.exp(-4 * np.pi**2 * t) * jnp.sin(2 * np.pi * x)

    u = fem.Field(
        "T", on="steel", dirichlet={"left": 0.0, "contact": 0.0}, initial=lambda at: decayed(at.x[0], 0)
    )
    solution = jp.solve(
        fem.system(wall(), u, fem.heat(1.0, capacity=1.0)), jp.March([0, 0.02], jp.Auto(1e-4))
    )
    values = solution([[0.2, 0.3, 0.02], [0.7, 0.3, 0.02]])[:, 0]
    np.testing.assert_allclose(values, [decayed(0.2, 0.02), 0], atol=1e-4)


def test_a_multiplier_holds_the_mean(tmp_path):
    def form(fields, tests, at):
        (u, multiplier), (v, weight) = fields, tests
        return (
            u.grad @ v.grad
            + (multiplier.val - 3 - jnp.cos(np.pi * at.x[0])) * v.val
            + (u.val - 2) * weight.val
        )

    solution = jp.solve(fem.system(wall(), [fem.Field("u"), fem.Number("m")], form), jp.Auto(1e-6))
    solution.save(tmp_path / "u")
    solution.export(tmp_path / "u.vtu")
    np.testing.assert_allclose(jp.load(tmp_path / "u")([0, 0.3]), [2 + np.pi**-2, 3], rtol=1e-6)


def test_a_floating_conductor_carries_its_charge():
    level = fem.Number("level")
    fields = [fem.Field("phi", dirichlet={"left": 0.0, "right": level}), level]
    system = fem.system(
        wall(),
        fields,
        lambda u, v, at: u[0].grad @ v[0].grad,
        on={"right": lambda u, v, at: -6 * at.x[1] * v[0].val},
    )
    np.testing.assert_allclose(
        jp.solve(system)([[1, 0], [1, 0.9], [0.5, 0]]), [[3, 3], [3, 3], [1.5, 3]], rtol=1e-6
    )
    with pytest.raises(jp.InputError, match="among the system's fields"):
        fem.system(wall(), fields[0], fem.heat(1.0))


def test_a_solution_from_another_mesh_is_a_coefficient_an_arg_and_a_value():
    def projected(function, shape=()):
        u = fem.Field("u", degree=2, shape=shape)
        form = lambda u, v, at: jnp.vdot(v.val, u.val - function(at.x))  # noqa: E731
        return jp.solve(fem.system(jp.Mesh.box([0, 0], [1, 1], 3), u, form), jp.Direct())

    k = projected(lambda x: 1 + x[0])
    slope = projected(lambda x: jnp.array([2 * x[0], 0]), (2,))
    u = fem.Field("T", dirichlet={"left": k, "right": k})
    assert middle(jp.solve(fem.system(wall(), u, fem.heat(k)))) == pytest.approx(np.log2(3), rel=1e-6)
    system = fem.system(wall(), u, lambda u, v, at: (u.grad - at.args["g"]) @ v.grad, args={"g": slope})
    assert middle(jp.solve(system)) == pytest.approx(1.25, rel=1e-6)
    other = projected(lambda x: jnp.array([-2 * x[0], 0]), (2,))
    assert middle(jp.solve(system.at(g=other))) == pytest.approx(1.75, rel=1e-6)


@pytest.mark.parametrize("is_grid", [False, True])
def test_values_at_the_nodes_start_a_march(is_grid):
    noise = np.random.default_rng(0).random(6)
    if is_grid:
        field = jp.fdm.Field("c", initial=jp.PerNode(noise))
        system = jp.fdm.system(jp.Grid.box(0, 1, 5), field, lambda u, at: u.dt + u.val)
    else:
        field = fem.Field("c", initial=jp.PerNode(noise))
        system = fem.system(jp.Mesh.box(0, 1, 5), field, lambda u, v, at: (u.dt + u.val) * v.val)
    np.testing.assert_allclose(
        jp.solve(system, jp.March([0, 1], jp.Direct(), tol=1e-6)).values[-1], noise / np.e, atol=1e-5
    )
