"""Quadrilaterals and hexahedra: from files and arrays, and their geometry."""

import itertools

import numpy as np
import pytest
from scipy.spatial import KDTree

from jaxprec.elements import Lagrange, cube, quadrature
from jaxprec.errors import InputError
from jaxprec.mesh import Mesh, curved, store
from jaxprec.mesh.locate import locate

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
dims = pytest.mark.parametrize("dim", [2, 3])

# A quarter of a ring, in 3D turned about the x axis, so that edges along every direction of a cell bend.
RING = """Point(1) = {0, 0, 0}; Point(2) = {0, 1, 0}; Point(3) = {0, 2, 0}; Line(1) = {2, 3};
Transfinite Curve{1} = 3; a[] = Extrude {{0, 0, 1}, {0, 0, 0}, -1} {Curve{1}; Layers{3}; Recombine;};"""
SECTORS = {
    2: RING + 'Physical Surface("body", 1) = {a[1]}; Physical Curve("start", 2) = {1};',
    3: RING + "b[] = Extrude {{1, 0, 0}, {0, 0, 0}, 1} {Surface{a[1]}; Layers{2}; Recombine;};"
    'Physical Volume("body", 1) = {b[1]}; Physical Surface("start", 2) = {a[1]};',
}
SIZES = {2: 3 / 2, 3: 7 / 3 * np.sin(1)}


def sizes(mesh):
    xi, weights = quadrature.on_cell(mesh.reference_cell, 7)
    return abs(curved.determinants(mesh.element, mesh.geometry, xi)) @ weights


def box(dim, cells=3, lower=0, upper=1):
    return Mesh.box(np.broadcast_to(lower, dim), upper, cells, cell={2: "quad", 3: "hex"}[dim])


def turned(cells, dim):
    """Each cell under one of the cube's symmetries."""
    rng = np.random.default_rng(0)
    corners = cube(dim).vertices
    images = [abs(corners[:, rng.permutation(dim)] - rng.integers(2, size=dim)) for _ in cells]
    return np.take_along_axis(cells, KDTree(corners).query(images)[1], axis=1)


@dims
@pytest.mark.parametrize(("order", "serendipity"), [(1, 0), (2, 1), (2, 0)])
def test_every_format_gives_the_same_cells(gmsh, save, tmp_path, dim, order, serendipity):
    mesh = Mesh.read(save(SECTORS[dim], ElementOrder=order, SecondOrderIncomplete=serendipity))
    assert (mesh.reference_cell, mesh.degree) == (cube(dim), order)
    assert sizes(mesh).sum() == pytest.approx(SIZES[dim], rel={1: 0.08, 2: 1e-3}[order])
    assert len(mesh.facets("start")[0]) == {2: 2, 3: 6}[dim] and len(mesh.region("body")) == len(mesh.cells)
    gmsh.option.setNumber("Mesh.SaveGroupsOfNodes", 1)
    gmsh.option.setNumber("Mesh.BdfFieldFormat", 2)
    others = {(1, 0): ["bdf", "su2", "mesh"], (2, 1): ["bdf", "unv"], (2, 0): []}[order, serendipity]
    for suffix in ["inp", "vtk", "med", *others]:
        path = tmp_path / f"mesh.{suffix}"
        gmsh.write(str(path))
        other = Mesh.read(path)
        np.testing.assert_allclose(sizes(other), sizes(mesh), rtol=1e-6, err_msg=suffix)
        if suffix in ("inp", "med", "su2"):
            assert len(other.facets("start")[0]) == len(mesh.facets("start")[0])


# The sides of the unit square and cube in the order of each format's manual, as an axis and a level.
SIDES = {
    (2, "inp"): [(1, 0), (0, 1), (1, 1), (0, 0)],
    (2, "exo"): [(1, 0), (0, 1), (1, 1), (0, 0)],
    (3, "inp"): [(2, 0), (2, 1), (1, 0), (0, 1), (1, 1), (0, 0)],
    (3, "exo"): [(1, 0), (0, 1), (1, 1), (0, 0), (2, 0), (2, 1)],
}


def check_sides(mesh, suffix):
    for number, (axis, level) in enumerate(SIDES[mesh.dim, suffix], 1):
        assert (mesh.points[mesh.boundaries[str(number)], axis] == level).all()


@dims
def test_the_faces_of_abaqus_and_a_scale(dim, tmp_path):
    nodes = "".join(f"{k}, {', '.join(map(str, 1e3 * x))}\n" for k, x in enumerate(cube(dim).vertices, 1))
    element = {2: "CPS4R\n1, 1, 2, 3, 4", 3: "C3D8R\n1, 1, 2, 3, 4, 5, 6, 7, 8"}[dim]
    faces = "".join(f"*Surface, name={k}\n1, S{k}\n" for k in range(1, 2 * dim + 1))
    path = tmp_path / "part.inp"
    path.write_text(f"*Node\n{nodes}*Element, type={element}\n{faces}")
    check_sides(Mesh.read(path, scale=1e-3), "inp")
    with pytest.raises(InputError, match="scale must be a positive number"):
        Mesh.read(path, scale=0)


@pytest.mark.parametrize(("dim", "kind"), [(2, "QUAD4"), (3, "HEX8"), (3, "HEX20"), (3, "HEX27")])
def test_the_nodes_and_sides_of_exodus(dim, kind, tmp_path):
    netcdf = pytest.importorskip("netCDF4")
    x = cube(dim).vertices
    if dim == 3:
        bottom = [(1, 2), (2, 3), (3, 4), (4, 1)]
        upright = [(1, 5), (2, 6), (3, 7), (4, 8)]
        top = [(5, 6), (6, 7), (7, 8), (8, 5)]
        edges = bottom + upright + top
        faces = [0.5 + step * np.eye(3)[axis] for axis in (2, 0, 1) for step in (-0.5, 0.5)]
        x = np.vstack([x, x[np.array(edges) - 1].mean(axis=1), [0.5] * 3, faces])[: int(kind[3:])]
    arrays = {"coord": x.T, "connect1": [np.arange(len(x)) + 1], "eb_prop1": [9]}
    arrays["ss_prop1"] = np.arange(2 * dim) + 1
    for k in arrays["ss_prop1"]:
        arrays |= {f"elem_ss{k}": [1], f"side_ss{k}": [k]}
    path = tmp_path / "part.exo"
    with netcdf.Dataset(path, "w") as file:
        for name, array in arrays.items():
            axes = [file.createDimension(f"{name}_{k}", n) for k, n in enumerate(np.shape(array))]
            file.createVariable(name, np.asarray(array).dtype, axes)[:] = array
        file["connect1"].elem_type = kind
    mesh = Mesh.read(path)
    check_sides(mesh, "exo")
    assert mesh.degree == 1  # a node out of place would bend the cell


@pytest.mark.parametrize(("order", "serendipity"), [(1, 0), (2, 1), (2, 0)])
def test_quadrilaterals_among_triangles_are_cut(save, order, serendipity):
    geo = RING + "b[] = Extrude {{0, 0, 1}, {0, 0, 0}, -1} {Curve{a[0]}; Layers{3};};"
    geo += 'Physical Surface("quads") = {a[1]}; Physical Surface("rest") = {b[1]}; Physical Curve(7) = {1};'
    with pytest.warns(UserWarning, match="mixes triangles with 6 quadrilaterals"):
        mesh = Mesh.read(save(geo, ElementOrder=order, SecondOrderIncomplete=serendipity))
    assert mesh.cells.shape == (24, 3) and len(mesh.facets(7)[0]) == 2
    for name in ("quads", "rest"):
        assert sizes(mesh)[mesh.region(name)].sum() == pytest.approx(1.5, rel={1: 0.02, 2: 1e-4}[order])


@pytest.mark.parametrize("start", range(4))
def test_a_collapsed_quadrilateral_is_a_triangle_and_a_dart_is_cut_inside(start):
    points = [[0, 0], [2, 0], [0.5, 0.5], [0, 2], [2, 2]]
    with pytest.warns(UserWarning, match="mixes"):
        mesh = Mesh.from_arrays(points, np.roll([[0, 1, 2, 3], [1, 4, 2, 2]], start, axis=1))
    np.testing.assert_allclose(sizes(mesh), [0.5, 0.5, 1.5])


@dims
@pytest.mark.parametrize("degree", [1, 2])
def test_points_are_located_in_distorted_cells_and_after_storing(dim, degree):
    grid = box(dim, [4, 40, 2][:dim])
    cells = turned(grid.cells, dim)
    element = Lagrange(cube(dim), degree)
    x = Lagrange(cube(dim), 1).tabulate(element.nodes)[0] @ grid.points[cells]
    x[..., :2] = (1 + x[..., 1:2] / 10) * np.stack([np.cos(2 * x[..., 0]), np.sin(2 * x[..., 0])], axis=-1)
    points = np.empty_like(grid.points)
    points[cells] = x[:, : 2**dim]
    mesh = Mesh(points, cells, midpoints=x[:, 2**dim :] if degree == 2 else None)
    mesh = store.from_arrays(store.to_arrays(mesh))
    np.testing.assert_equal(mesh.geometry, x)
    rng = np.random.default_rng(0)
    owners = rng.integers(len(cells), size=100)
    xi = rng.random((100, dim))
    located = locate(mesh, np.einsum("pn,pni->pi", element.tabulate(xi)[0], x[owners]))
    np.testing.assert_allclose(np.c_[located], np.c_[owners, xi], atol=1e-10)
    with pytest.raises(InputError, match="1 of the points lie outside"):
        locate(mesh, np.vstack([points[:3], np.zeros(dim)]))


@dims
def test_inner_normals_keep_to_one_side(dim):
    grid = box(dim, 4)
    facets = grid.cells[:, cube(dim).facets].reshape(-1, 2 ** (dim - 1))
    x = grid.points[facets]
    parts = {"wall": (x[..., 1] == 0.5).all(axis=1), "shell": abs(x.mean(axis=1) - 0.5).max(axis=1) == 0.25}
    mesh = Mesh.from_arrays(grid.points, turned(grid.cells, dim), {k: facets[v] for k, v in parts.items()})
    wall, shell = (mesh.geometry[mesh.facets(name)[0]].mean(axis=1) for name in parts)
    assert (wall[:, 1] < 0.5).all() and len(wall) == 4 ** (dim - 1)
    assert (abs(shell - 0.5) < 0.25).all() and len(shell) == dim * 2**dim


@dims
@pytest.mark.parametrize(("lower", "cells", "cause"), [(1, 2, "hanging node"), (0.7, 1, "overlap")])
def test_bodies_that_are_not_joined_are_refused(dim, lower, cells, cause):
    one, other = box(dim, 1), box(dim, cells, [lower, 0, 0][:dim], [2, 1, 1][:dim])
    cells = turned(np.vstack([one.cells, other.cells + len(one.points)]), dim)
    with pytest.raises(InputError, match=cause):
        Mesh.from_arrays(np.vstack([one.points, other.points]), cells, merge=True)


def test_a_dented_cell_draws_a_warning():
    with pytest.warns(UserWarning, match="1 cells of the mesh are not convex"):
        Mesh.from_arrays([[0, 0], [1, 0], [0.45, 0.45], [0, 1]], [[0, 1, 2, 3]])


def test_quadrilaterals_extrude_to_hexahedra():
    mesh = box(2, 2).extrude([0, 1, 3])
    assert "8 hexahedra" in repr(mesh) and sizes(mesh).sum() == pytest.approx(3)
    assert [len(mesh.facets(name)[0]) for name in ("left", "final", "boundary")] == [4, 4, 16]


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: Mesh.box([0, 0], 1, 2, cell="hex"), "'quad' in 2D"),
        (lambda: Mesh.from_arrays([*itertools.product([0, 1], repeat=3)], [range(8)]), "VTK's order"),
        (lambda: Mesh(cube(3).vertices, [[0, 1, 2, 2, 4, 5, 6, 6], [*range(8)]]), "collapsed"),
    ],
)
def test_bad_cubes_are_refused(build, cause):
    with pytest.raises(InputError, match=cause):
        build()
