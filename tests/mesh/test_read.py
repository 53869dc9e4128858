"""Awkward meshes, written with meshio."""

import meshio
import numpy as np
import pytest

from jaxprec.errors import InputError
from jaxprec.mesh import Mesh

SQUARE = np.array([[0.0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]])
HALVES = [("triangle", [[0, 1, 2], [0, 2, 3]])]


@pytest.fixture
def write(tmp_path):
    def write(points, cells, **data):
        meshio.write(path := tmp_path / "mesh.vtu", meshio.Mesh(points, cells, **data))
        return path

    return write


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-6, 0), (1e6, 0), (1, 1e6)])
def test_round_off_in_z_is_dropped_at_any_scale(write, scale, offset):
    points = (SQUARE + np.outer([1, -1, 0, 2], [0, 0, 1e-9])) * scale + offset
    np.testing.assert_equal(Mesh.read(write(points, HALVES)).points, points[:, :2])


@pytest.mark.parametrize("scale", [1, 1e-9])
def test_a_curved_surface_is_refused(write, scale):
    with pytest.raises(InputError, match="not parallel to the xy plane"):
        Mesh.read(write((SQUARE + np.outer([0, 0, 0, 1], [0, 0, 0.01])) * scale, HALVES))


def test_a_node_in_no_cell_is_dropped_wherever_it_is(write):
    mesh = Mesh.read(write(np.vstack([[5, 5, 5], SQUARE]), [("triangle", [[1, 2, 3], [1, 3, 4]])]))
    np.testing.assert_equal(mesh.points[mesh.cells], SQUARE[HALVES[0][1], :2])


def test_cells_may_turn_either_way(write, volume):
    mesh = Mesh.read(write(SQUARE, [("triangle", [[0, 1, 2], [0, 3, 2]])]))
    assert (volume(mesh), len(mesh.boundaries["boundary"])) == (1, 4)


def test_a_seam_draws_a_warning_and_can_be_merged(write):
    points = np.vstack([SQUARE, SQUARE[[0, 2]] + 1e-12])
    cells = [("triangle", [[0, 1, 2], [4, 5, 3]]), ("line", [[4, 3]])]
    path = write(points, cells, cell_data={"gmsh:physical": [[1, 1], [2]]})
    with pytest.warns(UserWarning, match="2 pairs of coincident nodes.*merge=True") as caught:
        assert len(Mesh.read(path).boundaries["boundary"]) == 6
    assert caught[0].filename == __file__
    mesh = Mesh.read(path, merge=True)
    assert len(mesh.points) == len(mesh.boundaries["boundary"]) == 4
    assert mesh.points[mesh.boundaries["2"]].tolist() == [[[0, 0], [0, 1]]]


@pytest.mark.parametrize(
    ("extra", "cells", "cause"),
    [
        ([[0.5, 0, 0]], [*HALVES, ("triangle", [[0, 4, 1]])], "Cell 2 has zero size"),
        ([[2, 0, 0], [2, 1, 0]], [*HALVES, ("quad", [[1, 4, 5, 2]])], "'quad', 'triangle'"),
        ([[0.5, 0.6, 0], [1, 0.5, 0], [0.5, 0.5, 0]], [("triangle6", [[0, 1, 2, 4, 5, 6]])], "fold over"),
        ([[np.nan, 0, 0]], [("triangle", [[0, 1, 4]])], "not finite"),
        ([[2, 0, 0]], [("triangle", [[0, 1, 9]])], "does not have"),
        ([[2, 0, 0]], [("vertex", [[0]])], "no cells"),
    ],
)
def test_bad_cells_are_refused_with_the_file_and_the_cause(write, extra, cells, cause):
    with pytest.raises(InputError, match=rf"mesh\.vtu.*{cause}"):
        Mesh.read(write(np.vstack([SQUARE, extra]), cells))


@pytest.mark.parametrize("name", ["notes.msh", "notes.vtu", "notes.vtk", "notes.txt"])
def test_a_foreign_file_is_an_ordinary_error(tmp_path, name):
    (path := tmp_path / name).write_text("Not a mesh.\n")
    with pytest.raises(InputError, match=name):
        Mesh.read(path)


def test_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        Mesh.read(tmp_path / "absent.msh")
