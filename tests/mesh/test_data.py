"""Cell and point data follow the tidying of a mesh, and `Mesh.save` keeps them with the parts."""

from dataclasses import replace

import meshio
import numpy as np
import pytest

import jaxprec as jp
from jaxprec.problems.case import mesh as shipped

# Point 0 is in no cell. The quadrilateral is cut in two, and the triangle is listed twice.
POINTS = np.array([[9, 9, 0], [0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [2, 0, 0.0]])
CELLS = [("line", [[1, 4]]), ("quad", [[1, 2, 3, 4]]), ("triangle", [[2, 5, 3]] * 2)]


def assert_follows(mesh):
    np.testing.assert_array_equal(mesh.point_data["T"], mesh.points @ [1, 10])
    np.testing.assert_array_equal(mesh.cell_data["k"], np.where(mesh.geometry.mean(1)[:, 0] < 1, 2.5, 7))


@pytest.mark.parametrize("suffix", [".vtu", ".vtk", ".xdmf", ".msh"])
def test_a_files_data_follows_dropped_nodes_and_cut_cells(tmp_path, suffix):
    data = {"k": [[0.0], [2.5], [7.0, 7.0]]}
    given = meshio.Mesh(POINTS, CELLS, {"T": POINTS @ [1, 10, 0]}, data)
    path = tmp_path / f"a{suffix}"
    given.write(path, "gmsh22" if suffix == ".msh" else None)
    with pytest.warns(UserWarning, match="cut into two"):
        assert_follows(jp.Mesh.read(path))


@pytest.mark.parametrize("version", [2.2, 4.1, 4.2])
@pytest.mark.parametrize("binary", [0, 1])
def test_gmsh_views_are_placed_by_their_numbers(tmp_path, version, binary):
    gmsh = pytest.importorskip("gmsh", minversion="5" if version == 4.2 else None)
    gmsh.initialize(interruptible=False)
    try:
        for option, value in {"General.Terminal": 0, "Mesh.MshFileVersion": version}.items():
            gmsh.option.setNumber(option, value)
        gmsh.option.setNumber("Mesh.Binary", binary)
        gmsh.model.occ.fragment(*[[(2, gmsh.model.occ.addRectangle(x, 0, 0, 1, 1))] for x in (0, 1)])
        gmsh.model.occ.synchronize()
        gmsh.model.mesh.generate(2)
        nodes, x, _ = gmsh.model.mesh.getNodes()
        cells = gmsh.model.mesh.getElementsByType(2)[0]
        centres = gmsh.model.mesh.getBarycenters(2, -1, 0, 1)
        k = np.where(centres[::3] < 1, 2.5, 7)
        views = [("T", "NodeData", nodes, x.reshape(-1, 3) @ [1, 10, 0]), ("k", "ElementData", cells, k)]
        for place, (name, kind, numbers, values) in enumerate(views):
            view = gmsh.view.add(name)
            gmsh.view.addHomogeneousModelData(view, 0, gmsh.model.getCurrent(), kind, numbers, values)
            gmsh.option.setNumber("PostProcessing.SaveMesh", not place)
            gmsh.option.setNumber("PostProcessing.Binary", binary)
            gmsh.view.write(view, str(tmp_path / "a.msh"), append=bool(place))
    finally:
        gmsh.finalize()
    mesh = jp.Mesh.read(tmp_path / "a.msh")
    np.testing.assert_allclose(mesh.point_data["T"], mesh.points @ [1, 10], atol=1e-13)
    np.testing.assert_array_equal(mesh.cell_data["k"], np.where(mesh.geometry.mean(1)[:, 0] < 1, 2.5, 7))


def test_data_given_with_arrays_is_checked_and_tidied():
    cells = [[1, 2, 3], [2, 5, 3], [1, 2, 3], [1, 3, 4]]
    data = {"T": POINTS @ [1, 10, 0]}
    mesh = jp.Mesh.from_arrays(POINTS, cells, cell_data={"k": [2.5, 7, 2.5, 2.5]}, point_data=data)
    assert_follows(mesh)
    assert len(mesh.extrude([0, 1, 2]).cell_data["k"]) == 18
    with pytest.raises(jp.InputError, match="a row for each of 4 cells"):
        jp.Mesh.from_arrays(POINTS, cells, cell_data={"k": [1, 2, 3]})


@pytest.mark.parametrize("suffix", [".vtu", ".msh"])
@pytest.mark.parametrize("kind", ["curved", "hex", "tetrahedra", "intervals"])
def test_a_saved_mesh_is_read_back(tmp_path, kind, suffix):
    if kind == "curved":
        mesh = shipped("poisson2d-c-coarse")
    elif kind == "intervals":
        mesh = jp.Mesh.box(0, 1, 3)
    else:
        mesh = jp.Mesh.box([0, 0, 0], 1, 3, cell="hex" if kind == "hex" else None)
    mesh = replace(
        mesh,
        regions={"Kühler <1>": [0, 1], "7": [1, 2]},
        numbers={4: "Kühler <1>"},
        node_sets={"tip": [[1]]} if mesh.dim > 1 else {},
        cell_data={"k": np.random.default_rng(0).random((len(mesh.cells), 3))},
        point_data={"T": np.sin(mesh.points[:, 0])},
    )
    path = tmp_path / f"a{suffix}"
    mesh.save(path)
    read = jp.Mesh.read(path)
    np.testing.assert_array_equal(np.sort(read.geometry, axis=1), np.sort(mesh.geometry, axis=1))
    np.testing.assert_array_equal(np.sort(read.cells), np.sort(mesh.cells))  # some are turned over
    assert read.boundaries.keys() == mesh.boundaries.keys()
    for name, facets in mesh.boundaries.items():
        np.testing.assert_equal(np.sort(read.boundaries[name]), np.sort(facets))
    for name in ("points", "regions", "node_sets", "cell_data", "point_data"):
        np.testing.assert_equal(getattr(read, name), getattr(mesh, name))
    np.testing.assert_array_equal(read.region(4), [0, 1])
    with pytest.raises(jp.InputError, match=r"\.msh or \.vtu"):
        mesh.save(tmp_path / "a.stl")
