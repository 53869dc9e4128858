"""Degrees up to 6 and beyond on every cell: the basis, and a solution's way through files and pictures."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from vtkmodules.util.numpy_support import vtk_to_numpy
from vtkmodules.vtkFiltersVerdict import vtkCellSizeFilter
from vtkmodules.vtkIOXdmf2 import vtkXdmfReader
from vtkmodules.vtkIOXML import vtkXMLUnstructuredGridReader

import jaxprec as jp
from jaxprec import fem
from jaxprec.elements import Lagrange, cube, quadrature, simplex
from jaxprec.elements.lagrange import standard

CELLS = [simplex(1), simplex(2), simplex(3), cube(2), cube(3)]
CUBES = {cube(2): "quad", cube(3): "hex"}
cells = pytest.mark.parametrize("cell", CELLS, ids=lambda cell: cell.name)


@cells
@pytest.mark.parametrize("degree", [3, 6])
def test_the_basis_reproduces_polynomials(cell, degree):
    element = standard(cell, degree)
    slope = np.arange(1.0, cell.dim + 1)
    np.testing.assert_allclose(element.tabulate(element.nodes)[0], np.eye(len(element.nodes)), atol=1e-12)
    xi = quadrature.on_cell(cell, 3)[0]
    values, grads = element.tabulate(xi)
    nodal = (1 + element.nodes @ slope) ** degree
    linear = 1 + xi @ slope
    np.testing.assert_allclose(values @ nodal, linear**degree)
    np.testing.assert_allclose(nodal @ grads, np.outer(degree * linear ** (degree - 1), slope))


@pytest.mark.parametrize(("cell", "degree"), [(simplex(1), 20), (simplex(2), 10), (cube(2), 10)])
def test_interpolation_stays_well_conditioned(cell, degree):
    xi = quadrature.on_cell(cell, 80)[0]

    def lebesgue_constant(element):
        return abs(element.tabulate(xi)[0]).sum(axis=1).max()

    assert lebesgue_constant(standard(cell, degree)) < 10
    assert lebesgue_constant(Lagrange(cell, degree)) > 60


def test_a_file_that_names_no_nodes_has_even_ones():
    even = Lagrange(simplex(1), 5)
    arrays = fem.Interpolant(jp.Mesh.box(0, 1, 1), ((even, 1),)).to_arrays()
    del arrays["lobatto"]
    interpolant = fem.Interpolant.from_arrays(arrays)
    assert interpolant(even.nodes[:, 0] ** 5, np.array([[0.3]])) == pytest.approx(0.3**5)


@pytest.mark.parametrize(
    ("cell", "degree"),
    [(simplex(3), 6), (cube(2), 6), (cube(3), 3)],
)
def test_a_solution_is_saved_drawn_and_exported(cell, degree, tmp_path, monkeypatch):
    monkeypatch.setattr("jaxprec.solution.plot.DETAIL", 100)
    box = jp.Mesh.box([0] * cell.dim, 1, [2, 1, 1][: cell.dim], cell=CUBES.get(cell))
    mesh = jp.Mesh(box.points * [-1, 1, 1][: cell.dim], box.cells)  # mirrored
    slope = np.array([-0.5, 0.3, 0.2])[: cell.dim]
    u = fem.Field("u", degree=degree, initial=0.0)
    system = fem.system(mesh, u, lambda u, v, at: (u.dt - (at.x @ slope) ** degree) * v.val)
    jp.solve(system, jp.March([0, 1], jp.Direct())).save(tmp_path / "u")
    solution = jp.load(tmp_path / "u")
    if cell in CUBES:
        figure = solution.plot(at=[1])
        drawn = figure.axes[0].collections[0].get_array()
        plt.close(figure)
        assert drawn.max() == pytest.approx((0.8 if cell.dim == 2 else 0.9) ** degree, abs=1e-6)
    solution.export(tmp_path / "u.pvd")
    solution.export(tmp_path / "u.xdmf")
    for reader, name in (vtkXMLUnstructuredGridReader(), "u.pvd.data/0001.vtu"), (vtkXdmfReader(), "u.xdmf"):
        reader.SetFileName(str(tmp_path / name))
        reader.UpdateInformation()
        reader.UpdateTimeStep(1)
        grid = reader.GetOutputDataObject(0)
        measure = vtkCellSizeFilter()
        measure.SetInputData(grid)
        measure.Update()
        sizes = vtk_to_numpy(
            measure.GetOutput().GetCellData().GetArray(["Length", "Area", "Volume"][cell.dim - 1])
        )
        np.testing.assert_allclose(sizes, 1 / len(sizes))
        x = vtk_to_numpy(grid.GetPoints().GetData())[:, : cell.dim]
        assert len(x) >= len(system.points)
        np.testing.assert_allclose(
            vtk_to_numpy(grid.GetPointData().GetArray("u")), (x @ slope) ** degree, atol=1e-6
        )
        rows = vtk_to_numpy(grid.GetCells().GetConnectivityArray()).reshape(len(sizes), -1)
        axes = [np.abs(cell.vertices - axis).sum(axis=1).argmin() for axis in np.eye(cell.dim)]
        assert (np.linalg.det(x[rows[:, axes]] - x[rows[:, :1]]) > 0).all()  # VTK's areas have no sign
