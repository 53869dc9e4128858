"""VTK, which ParaView is built on, reads every export back."""

import itertools
from xml.etree import ElementTree

import meshio
import numpy as np
import pytest
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkFiltersParallel import vtkIntegrateAttributes
from vtkmodules.vtkFiltersVerdict import vtkCellSizeFilter
from vtkmodules.vtkIOXdmf2 import vtkXdmfReader
from vtkmodules.vtkIOXML import vtkXMLUnstructuredGridReader

import jaxprec as jp
from jaxprec import fem
from jaxprec.solution import paraview

NAME = 'θ "<b>" & c'
TIMES = [0, 0.5, 2]


def read(path, time=None):
    if path.suffix == ".pvd":  # only ParaView itself has a reader for the index
        steps = {
            float(step.get("timestep")): step.get("file") for step in ElementTree.parse(path).iter("DataSet")
        }
        return read(path.parent / steps[time])
    reader = vtkXdmfReader() if path.suffix == ".xdmf" else vtkXMLUnstructuredGridReader()
    reader.SetFileName(str(path))
    reader.UpdateInformation()
    reader.Update() if time is None else reader.UpdateTimeStep(time)
    return reader.GetOutputDataObject(0)


def filtered(kind, grid):
    algorithm = kind()
    algorithm.SetInputData(grid)
    algorithm.Update()
    return algorithm.GetOutput()


def field(grid, name):
    return vtk_to_numpy(grid.GetPointData().GetArray(name))


def points(grid):
    return vtk_to_numpy(grid.GetPoints().GetData())


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize(("dim", "degree"), list(itertools.product([1, 2, 3], [1, 2])))
def test_cells_are_positive_and_fill_the_unit_cube(dim, degree, tmp_path):
    box = jp.Mesh.box([0] * dim, 1, 2)
    mesh = jp.Mesh.from_arrays(box.points, np.random.default_rng(0).permuted(box.cells, axis=1))
    u = fem.Field(NAME, degree=degree, initial=1.0)
    system = fem.system(mesh, u, lambda u, v, at: (u.dt - at.x[0]) * v.val)  # u = 1 + t x
    solution = jp.solve(system, jp.March([0, 2], jp.Direct()))
    for path in (tmp_path / "u.pvd", tmp_path / "u.xdmf"):
        solution.export(path)
        if (dim, degree) != (1, 2):  # the filter skips quadratic lines
            assert field(filtered(vtkIntegrateAttributes, read(path, 0)), NAME) == pytest.approx(1)
        grid = read(path, 2)
        assert grid.GetNumberOfPoints() == (2 * degree + 1) ** dim
        np.testing.assert_allclose(field(grid, NAME), 1 + 2 * points(grid)[:, 0])
        sizes = (
            filtered(vtkCellSizeFilter, grid).GetCellData().GetArray(["Length", "Area", "Volume"][dim - 1])
        )
        np.testing.assert_allclose(vtk_to_numpy(sizes), 1 / len(mesh.cells))
        cells = vtk_to_numpy(grid.GetCells().GetConnectivityArray()).reshape(len(mesh.cells), -1)
        corners = points(grid)[cells[:, : dim + 1], :dim]
        assert (np.linalg.det(corners[:, 1:] - corners[:, :1]) > 0).all()  # VTK's areas have no sign


@pytest.fixture(scope="module")
def march():
    u = fem.Field("u", shape=(4,), initial=0.0)
    system = fem.system(jp.Mesh.box([0, 0], 1, 3), u, lambda u, v, at: (u.dt - np.arange(4.0)) @ v.val)
    return jp.solve(system, jp.March(TIMES, jp.Direct()))


def assert_is_the_march(path):
    for time in TIMES:
        grid = read(path, time)
        u = field(grid, "u") if path.suffix == ".pvd" else np.c_[*(field(grid, f"u[{k}]") for k in range(4))]
        np.testing.assert_allclose(u, np.tile(time * np.arange(4), (16, 1)), atol=1e-12)


@pytest.mark.parametrize(("name", "data"), [("a & b.pvd", ["a & b.pvd.data"]), ("u.xdmf", [])])
def test_four_components(name, data, march, tmp_path):
    march.export(tmp_path / name)
    assert names(tmp_path) == [name, *data]
    assert_is_the_march(tmp_path / name)


@pytest.mark.parametrize("suffix", [".pvd", ".xdmf"])
def test_an_earlier_series_is_kept_whole_or_replaced_whole(suffix, march, tmp_path, monkeypatch):
    monkeypatch.setattr(paraview, "LONGEST_TEXT", 100)
    path = tmp_path / f"u{suffix}"
    march.export(path)
    with pytest.warns(UserWarning, match="is kept as"):
        march.export(path)
    march.export(path, overwrite=True)
    assert names(tmp_path) == [f"u-1{suffix}", path.name, f"{path.name}.data", f"{path.name}.data2"]
    assert_is_the_march(path)
    assert_is_the_march(tmp_path / f"u-1{suffix}")


@pytest.mark.parametrize("name", ["u.pvd", "u.xdmf"])
def test_a_failed_export_leaves_nothing(name, tmp_path):
    def frames():
        yield 0.0, meshio.Mesh(np.eye(3), [("triangle", [[0, 1, 2]])], {"u": np.ones(3)})
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        paraview.write_series(tmp_path / name, frames(), overwrite=False)
    assert not names(tmp_path)


def test_an_xdmf_with_more_than_ten_megabytes_in_an_array(tmp_path):
    x = np.random.default_rng(0).random((200_001, 3))
    mesh = meshio.Mesh(x, [("triangle", np.arange(len(x)).reshape(-1, 3))], {"u": x[:, 0]})
    paraview.write_series(tmp_path / "u.xdmf", [(0.0, mesh), (1.0, mesh)], overwrite=False)
    grid = read(tmp_path / "u.xdmf", 1)
    np.testing.assert_array_equal(field(grid, "u"), x[:, 0])
    np.testing.assert_allclose(points(grid), x, rtol=1e-6)
    assert grid.GetNumberOfCells() == 66_667
