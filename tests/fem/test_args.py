"""Values for each cell or node, arrays and pytrees as args."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxprec as jp
from jaxprec import fdm, fem

MESH = jp.Mesh.box([0, 0], [1, 1], 10)
CENTRES = MESH.geometry.mean(axis=1)
LAYERS = np.where(CENTRES[:, 0] < 0.5, 1, 100)
POINTS = np.random.default_rng(0).random((200, 2))


class Load(NamedTuple):
    source: object
    table: object


def conduction(u, v, at):
    load = at.args["load"]
    return at.args["k"] * u.grad @ v.grad - load.source * load.table[1] * v.val


@pytest.fixture(scope="module")
def wall():
    u = fem.Field("u", dirichlet={"left": 0.0, "right": lambda at: at.args["g"]})
    args = {"k": jp.PerCell(1.0 * LAYERS), "g": jp.PerNode(np.ones(len(MESH.points)))}
    return fem.system(MESH, u, conduction, args=args | {"load": Load(1.0, [0.0, 1.0])})


def layered(x):
    """-(k u')' = 1, with u = 0 and 1 at the ends."""
    flux = (1 + 1 / 8 + 3 / 800) / 0.505
    inner = flux * np.minimum(x, 0.5) - np.minimum(x, 0.5) ** 2 / 2
    return inner + (flux * (x - 0.5) - (x**2 - 0.25) / 2) * (x > 0.5) / 100


def test_data_gives_the_matrix_of_the_same_functions():
    mesh = jp.Mesh.box([0, 0], [1, 1], 4, grading=0.3, cell="quad")
    mesh = jp.Mesh(mesh.points, mesh.cells, mesh.boundaries, node_sets={"tip": [[13]]})
    nodes = fem.space.Space(mesh, 2).points
    tensors = np.array([[[2, 1], [0, 3.0]], [[5, 0], [1, 1.0]]])

    def system(tensor, wind, square, args):
        return fem.system(
            mesh,
            fem.Field("u", degree=2, dirichlet={"left": square}),
            lambda u, v, at: v.grad @ tensor(at) @ u.grad + (wind(at) @ u.grad - square(at)) * v.val,
            on={
                "top": lambda u, v, at: tensor(at)[0, 0] * u.val * v.val,
                "tip": lambda u, v, at: wind(at)[1] * v.val,
            },
            args=args,
        )

    kinds = (mesh.geometry.mean(axis=1)[:, 0] > 0.5).astype(int)
    data = {"kind": jp.PerCell(kinds), "b": jp.PerNode(mesh.points + 1), "f": jp.PerNode(nodes[:, 1] ** 2)}
    from_data = system(
        lambda at: at.args["tensors"][at.args["data"]["kind"]],
        lambda at: at.args["data"]["b"],
        lambda at: at.args["data"]["f"],
        {"data": data, "tensors": tensors},
    )
    expected = system(
        lambda at: jnp.where(at.x[0] > 0.5, tensors[1], tensors[0]),
        lambda at: at.x + 1,
        lambda at: at.x[1] ** 2,
        {},
    )
    np.testing.assert_allclose(from_data.matrix.data, expected.matrix.data, atol=1e-12)
    np.testing.assert_allclose(from_data.rhs, expected.rhs, atol=1e-12)


def test_new_values_compile_nothing(wall, caplog):
    with jax.log_compiles():
        other = wall.at(k=jp.PerCell(3 * LAYERS), g=2 * MESH.points[:, 1], load=Load(2, [0, 3]))
    assert "Compiling" not in caplog.text
    is_free = (wall.points[:, 0] > 0) & (wall.points[:, 0] < 1)
    np.testing.assert_allclose(other.rhs[is_free], 6 * wall.rhs[is_free])
    np.testing.assert_allclose(other.rhs[wall.points[:, 0] == 1], np.linspace(0, 2, 11), atol=1e-12)
    assert [np.shape(leaf) for leaf in jax.tree.leaves(wall.args["k"])] == [(200,)]


def test_a_jump_between_cells_is_an_interface(wall, tmp_path):
    jp.solve(wall).save(tmp_path / "wall")
    sol = jp.load(tmp_path / "wall")
    with jax.enable_x64(True):
        np.testing.assert_allclose(sol(POINTS)[:, 0], layered(POINTS[:, 0]), atol=1e-8)
        flux = sol.flux(POINTS, lambda u, at: at.args["k"] * u.grad[0] + at.args["load"].source * at.x[0])
    np.testing.assert_allclose(flux, flux[0], rtol=1e-6)


def test_a_value_that_differs_in_every_cell_is_the_same_at_a_higher_degree(wall):
    rough = wall.at(k=np.exp(np.random.default_rng(0).normal(size=200)))
    second, fourth = (jp.solve(rough, jp.Auto(steps=extra)) for extra in (1, 3))
    change = np.linalg.norm(second(POINTS) - fourth(POINTS)) / np.linalg.norm(fourth(POINTS))
    assert fourth.report.error < change < second.report.error < 0.1


def test_nodal_values_start_a_march_on_a_grid():
    grid = jp.Grid.box(0, 1, 20)
    x = grid.points[:, 0]
    u = fdm.Field("u", initial=lambda at: at.args["start"])
    args = {"start": jp.PerNode(np.sin(x)), "rate": jp.PerNode(x**2)}
    system = fdm.system(grid, u, lambda u, at: u.dt - at.args["rate"], args=args)
    sol = jp.solve(system, jp.March([0, 0.5, 1], jp.Direct()))
    np.testing.assert_allclose(sol.values[-1], np.sin(x) + x**2, atol=1e-12)
    with pytest.raises(jp.InputError, match="PerCell has no one value"):
        jp.solve(system.at(rate=jp.PerCell(x[1:])), jp.March([0, 1], jp.Direct()))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"k": jp.PerCell(np.ones(121))}, "121 values, but the mesh has 200 cells. For values at its points"),
        ({"k": jp.PerNode(np.ones(200))}, "200 values, but the mesh has 121 points"),
        (
            {"k": jp.PerCell(np.where(LAYERS > 1, np.nan, 1))},
            r"NaN or infinite in 100 places, first at \[100",
        ),
        ({"k": jp.PerCell(2.0)}, "PerCell of one number"),
        ({"k": jp.PerCell([[1, 2], [3]])}, "is no array"),
        ({"k": np.ones((200, 2))}, r"has shape \(\), not \(200, 2\)"),
        ({"k": "steel"}, "It takes names"),
        ({"load": {"source": 1.0}}, "must keep its structure"),
        ({"load": Load(jp.Range(1, 2), [0, 1])}, "It takes names"),
        ({"g": jp.PerCell(LAYERS)}, "A Dirichlet value reads the arg 'g' at nodes"),
    ],
)
def test_bad_values_are_refused(wall, args, message):
    with pytest.raises(jp.InputError, match=message):
        wall.at(**args)
