import numpy as np
import pytest

from jaxprec.elements import barycentric, simplex
from jaxprec.errors import InputError
from jaxprec.mesh import Grid, Mesh, topology
from jaxprec.mesh.grid import SIDES
from jaxprec.mesh.locate import locate

dims = pytest.mark.parametrize("dim", [1, 2, 3])
POINTS = [[0, 0], [1, 0], [1, 1], [0, 1]]
CELLS = [[0, 1, 2], [0, 2, 3]]


def box(dim):
    return Mesh.box([-1, 0, 2][:dim], [1, 3, 3][:dim], [4, 3, 2][:dim], grading=0.4)


@dims
def test_a_box_is_filled_and_its_sides_make_up_its_boundary(volume, dim):
    mesh = box(dim)
    assert volume(mesh) == pytest.approx(np.prod([2, 3, 1][:dim]))
    for axis, names in enumerate(SIDES[:dim]):
        for name, end in zip(names, (min, max), strict=True):
            cell, local = mesh.facets(name)
            vertices = mesh.cells[cell[:, None], simplex(dim).facets[local]]
            assert (mesh.points[vertices, axis] == end(mesh.points[:, axis])).all()
    assert sum(map(len, mesh.boundaries.values())) == 2 * len(mesh.boundaries["boundary"])


def test_edges_are_numbered_once():
    mesh = box(2)
    edges = topology.number(mesh.cells[:, mesh.reference_cell.entities[1]])
    assert len(mesh.points) - (edges.max() + 1) + len(mesh.cells) == 1  # Euler's formula


@pytest.mark.parametrize("select", [box(2).facets, Grid.box([-1, 0], [1, 3], 3).nodes], ids=["mesh", "grid"])
def test_boundaries_by_name_and_by_predicate(select):
    by_predicate, by_name = select(lambda x: x[0] > 0.999), select("right")
    np.testing.assert_equal(np.sort(by_predicate), np.sort(by_name))
    with pytest.raises(InputError, match=r"Did you mean 'right'.*'bottom'"):
        select("rihgt")
    with pytest.raises(InputError, match=r"matches no part.*'left'"):
        select(lambda x: x[0] > 5)


def test_the_repr_gives_the_size_the_extent_and_the_parts():
    mesh = Mesh(POINTS, CELLS, {"base": [[0, 1]]}, {"upper": [1]}, numbers={5: "base"})
    assert repr(mesh) == (
        "Mesh(4 points, 2 triangles in [0, 1] x [0, 1]; facets in 'base' (number 5): 1, 'boundary': 4; "
        "cells in 'upper': 1)"
    )


def test_a_number_lasts_through_time():
    swept = Mesh(POINTS, CELLS, {"base": [[0, 1]]}, numbers={5: "base"}).extrude([0, 1])
    np.testing.assert_equal(swept.facets(5), swept.facets("base"))


def test_regions_and_inner_facets():
    mesh = Mesh(POINTS, CELLS, {"cut": [[2, 0]], "stray": [[1, 3]], 4: [[0, 1]]}, {"upper": [1, 1], 4: [0]})
    assert mesh.region("upper").tolist() == [1] and mesh.region("cut") is None
    assert len(mesh.facets("cut")[0]) == 1
    with pytest.raises(InputError, match="no side of a cell"):
        mesh.facets("stray")
    with pytest.raises(InputError, match="both a boundary and a region"):
        mesh.region(4)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([0, 1], [[0, 1]]), r"shape \(n, d\)"),
        (([[0], [np.inf]], [[0, 1]]), "Point 1 .* not finite"),
        ((POINTS, [[0, 1]]), r"shape \(k, 3\)"),
        ((POINTS, np.array(CELLS, float)), "integers"),
        ((POINTS, np.add(CELLS, 1)), "between 0 and 3"),
        ((POINTS, CELLS[:1]), "Point 3 .* no cell"),
        ((POINTS, [*CELLS, [0, 1, 1]]), "Cell 2 has zero size"),
        ((POINTS, CELLS + CELLS[:1]), "overlap or repeat"),
        ((POINTS, CELLS, {"left": [0, 3]}), "boundary 'left'"),
        ((POINTS, CELLS, {}, {"core": [2]}), "region 'core'"),
        ((POINTS, CELLS, {}, {}, np.zeros((2, 2, 2))), "midpoints"),
    ],
)
def test_a_bad_mesh_is_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        Mesh(*arguments)


def test_a_grid_numbers_its_last_axis_fastest():
    grid = Grid([0, 1], [5, 6, 8])
    assert grid.points[:4].tolist() == [[0, 5], [0, 6], [0, 8], [1, 5]]
    assert grid.nodes("top").tolist() == [2, 5]


def test_grading_sets_the_widths_at_the_ends_and_in_the_middle():
    widths = np.diff(Grid.box(0, 1, 200, grading=0.6).axes[0]) * 200
    np.testing.assert_allclose(widths[[0, 100, -1]], [0.4, 1.6, 0.4], rtol=1e-3)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: Grid(), "1, 2 or 3 axes"),
        (lambda: Grid([0]), "two or more"),
        (lambda: Grid([0, 1], [0, 2, 1]), "axis 1 .* increasing"),
        (lambda: Grid.box([0, 0], [1, 1, 1], 4), "differ in length"),
        (lambda: Grid.box(0, 1, 2.5), "whole"),
        (lambda: Grid.box(0, 1, 4, grading=1), "grading"),
    ],
)
def test_a_bad_grid_is_refused(build, cause):
    with pytest.raises(InputError, match=cause):
        build()


@dims
@pytest.mark.parametrize("curved", [False, True])
def test_located_points_map_back_to_themselves(dim, curved):
    mesh = box(dim)
    rng = np.random.default_rng(0)
    low, high = mesh.points.min(axis=0), mesh.points.max(axis=0)
    points = np.vstack([rng.uniform(low, high, (200, dim)), mesh.points])
    if curved:
        middle = mesh.geometry[:, simplex(dim).entities[1]].mean(axis=2)
        mesh = Mesh(mesh.points, mesh.cells, midpoints=middle + 0.005 * np.sin(3 * middle))
    cells, xi = locate(mesh, points)
    mapped = np.einsum("pn,pni->pi", mesh.element.tabulate(xi)[0], mesh.geometry[cells])
    np.testing.assert_allclose(mapped, points, atol=1e-12)
    assert barycentric(xi).min() > (-0.05 if curved else -1e-12)
    with pytest.raises(InputError, match="1 of the points lie outside"):
        locate(mesh, np.array([low, high + 2]))


@pytest.mark.parametrize("select", [box(2).facets, Grid.box([-1, 0], [1, 3], 3).nodes], ids=["mesh", "grid"])
@pytest.mark.parametrize(
    "predicate",
    [lambda x, on_boundary: on_boundary, lambda x: x[:, 0] < 0, lambda x: x < 0, lambda at: at.x[0] < 0],
)
def test_a_predicate_of_another_signature_is_told_what_it_gets(select, predicate):
    with pytest.raises(InputError, match=r"one boundary point at a time.*shape \(2,\)"):
        select(predicate)


def test_a_point_lasts_through_time():
    swept = Mesh(POINTS, CELLS, node_sets={"tip": [2]}).extrude([0, 1, 3])
    assert swept.points[swept.node_sets["tip"]].mean(axis=1).tolist() == [[1, 1, 0.5], [1, 1, 2]]


def test_sets_of_large_vertex_numbers_do_not_overflow():
    rows = np.array([[1, 2, 3, 2**40], [2**40, 3, 2, 1], [0, 2**40, 5, 6], [2**39, 7, 8, 2**40]])
    assert topology.number(rows).tolist() == [1, 1, 0, 2]
