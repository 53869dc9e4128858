"""Awkward meshes, written with meshio."""

import re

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
        path = tmp_path / "mesh.vtu"
        meshio.write(path, meshio.Mesh(points, cells, **data))
        return path

    return write


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-6, 0), (1e6, 0), (1, 1e6)])
def test_round_off_in_z_is_dropped_at_any_scale(write, scale, offset):
    points = (SQUARE + np.outer([1, -1, 0, 2], [0, 0, 1e-9])) * scale + offset
    np.testing.assert_equal(Mesh.read(write(points, HALVES)).points, points[:, :2])


@pytest.mark.parametrize("scale", [1, 1e-9])
def test_a_curved_surface_is_refused(write, scale):
    with pytest.raises(InputError, match="not flat"):
        Mesh.read(write((SQUARE + np.outer([0, 0, 0, 1], [0, 0, 0.01])) * scale, HALVES))


def test_a_node_in_no_cell_is_dropped_wherever_it_is(write):
    mesh = Mesh.read(write(np.vstack([[5, 5, 5], SQUARE]), [("triangle", [[1, 2, 3], [1, 3, 4]])]))
    np.testing.assert_equal(mesh.points[mesh.cells], SQUARE[HALVES[0][1], :2])


def test_cells_may_turn_either_way(write, volume):
    mesh = Mesh.read(write(SQUARE, [("triangle", [[0, 1, 2], [0, 3, 2]])]))
    assert (volume(mesh), len(mesh.boundaries["boundary"])) == (1, 4)


def test_a_seam_is_refused_unless_it_is_merged_or_meant(write):
    points = np.vstack([SQUARE, SQUARE[[0, 2]] + 1e-12])
    cells = [("triangle", [[0, 1, 2], [4, 5, 3]]), ("line", [[4, 3]])]
    path = write(points, cells, cell_data={"gmsh:physical": [[1, 1], [2]]})
    with pytest.raises(InputError, match=r'2 pairs of coincident nodes.*merge=True.*allow="cracks"'):
        Mesh.read(path)
    assert len(Mesh.read(path, allow="cracks").boundaries["boundary"]) == 6
    mesh = Mesh.read(path, merge=True)
    assert len(mesh.points) == len(mesh.boundaries["boundary"]) == 4
    assert mesh.points[mesh.boundaries["2"]].tolist() == [[[0, 0], [0, 1]]]


@pytest.mark.parametrize(
    ("extra", "cells", "cause"),
    [
        ([[0.5, 0, 0]], [*HALVES, ("triangle", [[0, 4, 1]])], "Cell 2 has zero size"),
        ([[2, 0, 0], [2, 1, 0]], [*HALVES, ("triangle6", [[1, 4, 5, 2, 0, 3]])], "of one degree"),
        ([[0.5, 0.6, 0], [1, 0.5, 0], [0.5, 0.5, 0]], [("triangle6", [[0, 1, 2, 4, 5, 6]])], "fold over"),
        ([[np.nan, 0, 0]], [("triangle", [[0, 1, 4]])], "not finite"),
        ([[2, 0, 0]], [("triangle", [[0, 1, 9]])], "does not have"),
        ([[2, 0, 0]], [("vertex", [[0]])], "no cells"),
    ],
)
def test_bad_cells_are_refused_with_the_file_and_the_cause(write, extra, cells, cause):
    with pytest.raises(InputError, match=rf"mesh\.vtu.*{cause}"):
        Mesh.read(write(np.vstack([SQUARE, extra]), cells))


@pytest.mark.parametrize(
    "name", ["notes.msh", "notes.vtu", "notes.vtk", "notes.xdmf", "notes.inp", "notes.mesh", "notes.txt"]
)
def test_a_foreign_file_is_an_ordinary_error(tmp_path, name):
    path = tmp_path / name
    path.write_text("Not a mesh.\n")
    with pytest.raises(InputError, match=name):
        Mesh.read(path)


@pytest.mark.parametrize("suffix", ["msh", "geo", "vtu", "inp"])
def test_a_missing_or_empty_file(tmp_path, suffix):
    path = tmp_path / f"absent.{suffix}"
    with pytest.raises(FileNotFoundError, match="absent"):
        Mesh.read(path)
    path.touch()
    with pytest.raises(InputError, match="is empty"):
        Mesh.read(path)


@pytest.mark.parametrize(
    ("name", "key", "options"),
    [
        ("mesh.vtu", "gmsh:physical", {}),
        ("mesh.vtk", "CellEntityIds", {}),
        ("mesh.xdmf", "gmsh:physical", {"data_format": "XML"}),
        ("mesh.xdmf", "gmsh:physical", {"data_format": "HDF"}),
        ("mesh.mesh", "medit:ref", {}),
        ("mesh.meshb", "medit:ref", {}),
    ],
)
def test_tags_become_numbered_boundaries_and_regions(tmp_path, name, key, options):
    if options.get("data_format") == "HDF":
        pytest.importorskip("h5py")
    cells = [*HALVES, ("line", [[0, 3], [1, 2], [0, 1]])]
    tags = [[5, 6], [1, 2, 0]]
    meshio.write(tmp_path / name, meshio.Mesh(SQUARE, cells, cell_data={key: tags}), **options)
    mesh = Mesh.read(tmp_path / name)
    assert set(mesh.boundaries) == {"boundary", "1", "2"}
    assert mesh.points[mesh.boundaries["2"]].tolist() == [[[1, 0], [1, 1]]]
    np.testing.assert_equal(mesh.regions, {"5": [0], "6": [1]})


def test_other_cell_data_marks_groups_on_request(write):
    path = write(SQUARE, HALVES, cell_data={"material": [[7.0, 0.0]], "stress": [[1.0, 0.5]]})
    assert not Mesh.read(path).regions
    np.testing.assert_equal(Mesh.read(path, tags="material").regions, {"7": [0], "0": [1]})
    with pytest.raises(InputError, match="only 'material', 'stress'"):
        Mesh.read(path, tags="materials")
    with pytest.raises(InputError, match=r"whole numbers.*0\.5"):
        Mesh.read(path, tags="stress")


def test_no_piece_of_a_vtu_file_is_skipped(write):
    path = write(SQUARE, HALVES)
    path.write_text(re.sub(r"(?s)<Piece.*</Piece>", r"\g<0>\g<0>", path.read_text()))
    with pytest.raises(InputError, match="2 of its 4 cells"):
        Mesh.read(path)


def test_arrays_are_tidied_like_a_file():
    points = np.vstack([[5, 5, 5], SQUARE])
    cells = [[1, 2, 3], [3, 2, 1], [1, 3, 4]]
    mesh = Mesh.from_arrays(points, cells, {"top": [[4, 3]], 2: [[2, 3]]}, {"upper": [2]})
    np.testing.assert_equal(mesh.points[mesh.cells], SQUARE[HALVES[0][1], :2])
    assert mesh.points[mesh.boundaries["top"]].tolist() == [[[1, 1], [0, 1]]]
    assert mesh.points[mesh.boundaries["2"]].tolist() == [[[1, 0], [1, 1]]]
    assert mesh.region("upper").tolist() == [1]


def test_arrays_with_a_seam():
    x = [0, 1, 1, 3]
    cells = [[0, 1], [2, 3]]
    with pytest.raises(InputError, match="merge=True"):
        Mesh.from_arrays(x, cells)
    mesh = Mesh.from_arrays(x, cells, {"tip": [[3]]}, merge=True)
    assert len(mesh.points) == 3 and mesh.points[mesh.boundaries["tip"]].item() == 3


@pytest.mark.parametrize(
    ("points", "cells", "cause"),
    [
        (SQUARE, [[0, 1, 3, 2]], "twisted.*VTK's order"),
        (SQUARE, [0, 1, 2], "one row each"),
        (SQUARE, [[1, 2, 3], [1, 3, 4]], "between 0 and 3"),
        (SQUARE.T, [[0, 1, 2]], r"shape \(n, d\)"),
    ],
)
def test_bad_arrays_are_refused(points, cells, cause):
    with pytest.raises(InputError, match=cause):
        Mesh.from_arrays(points, cells)
