"""The unit square with its left side and its two halves, as other programs write it."""

import sys

import meshio
import numpy as np
import pytest

from jaxprec.errors import InputError
from jaxprec.mesh import Mesh

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SQUARE = np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]])
HALVES = [[0, 1, 2], [0, 2, 3]]
LEFT = [[0, 3]]


@pytest.fixture
def read(tmp_path):
    def read(name, text, **options):
        (tmp_path / name).write_bytes(text.encode())
        return Mesh.read(tmp_path / name, **options)

    return read


def check(mesh, left, lower=None, upper=None):
    np.testing.assert_equal(mesh.points[mesh.cells], SQUARE[HALVES])
    assert mesh.points[mesh.boundaries[left]].tolist() == [[[0, 0], [0, 1]]]
    if lower is not None:
        assert [mesh.region(lower).tolist(), mesh.region(upper).tolist()] == [[0], [1]]


def test_med_families_become_their_groups(tmp_path):
    h5py = pytest.importorskip("h5py")
    cells = [("line", LEFT), ("triangle", HALVES)]
    tags = {"cell_tags": [[-1], [-2, -3]]}
    raw = meshio.Mesh(SQUARE, cells, point_data={"point_tags": [0, 0, 1, 0]}, cell_data=tags)
    raw.cell_tags = {-1: ["inlet"], -2: ["steel", "all"], -3: ["foam", "all"]}
    raw.point_tags = {1: ["tip"]}
    path = tmp_path / "mesh.med"
    raw.write(path)
    with h5py.File(path, "r+") as file:
        families = file["FAS/mesh/ELEME"]
        inlet = next(family for family in families.values() if family.attrs["NUM"] == -1)
        inlet["GRO/NOM"][0] = np.frombuffer("entrée".encode().ljust(80), "i1")
        families.create_group("in no group").attrs["NUM"] = -4
    mesh = Mesh.read(path)
    check(mesh, "entrée", "steel", "foam")
    assert mesh.region("all").tolist() == [0, 1] and mesh.node_sets["tip"].tolist() == [[2]]


def test_su2_markers_keep_their_names(read, capfd):
    text = "% a = b\nNDIME = 2\nNELEM= 2\n5 0 1 2 0\n5\t0\t2\t3\t1\n"
    text += "NPOIN= 4 4\n0 0 0\n1 0 1\n1 1 2\n0 1 3\nNMARK= 3\n"
    text += "MARKER_TAG= 2\nMARKER_ELEMS= 1\n3 1 2\nMARKER_TAG= none\nMARKER_ELEMS= 0\n"
    text += "MARKER_TAG= inlet\nMARKER_ELEMS= 1\n3 3 0\nFFD_NBOX= 1\nFFD_CORNER_POINTS= 1\n0 0\n"
    mesh = read("mesh.su2", text.replace("\n", "\r\n"))
    check(mesh, "inlet")
    assert mesh.boundaries["2"].tolist() == [[1, 2]] and capfd.readouterr() == ("", "")
    with pytest.raises(InputError, match="several zones"):
        read("zones.su2", text + text)


BULK = """grid,1,,,0.,0. $ a comment, with a comma
GRID    2               10.-1   0.      0.
GRID*   3                               1.0D+0          1.0             *G3
*G3     0.0
GRID\t4\t\t0.\t1.
CELAS1,9,1,1,1,2,1
CBAR,3,5,1,4,0.,0.,1.
CTRIA3  1       7       1       2       3       45.     0.
+                       .1      .1      .1
CTRIA3,2,,1,3,4
"""


@pytest.mark.parametrize(
    "text", [BULK, f"SOL 101\nCEND\nbegin bulk\n{BULK}ENDDATA\nGRID,1", "INCLUDE 'Bulk.dat'"]
)
def test_nastran_properties_become_groups(read, tmp_path, text):
    (tmp_path / "Bulk.dat").write_text(BULK)
    check(read("mesh.bdf", text, allow="omissions"), "5", 7, 2)


def test_nastran_nodes_in_another_frame_are_refused(read):
    with pytest.raises(InputError, match="coordinate system 6"):
        read("mesh.bdf", BULK.replace("grid,1,,", "grid,1,6,"))


def grid(
    name, kind, rows, tags=None, geometry='<xi:include xpointer="xpointer(/Xdmf/Domain/Grid/Geometry)"/>'
):
    def item(values):
        size = " ".join(map(str, np.shape(values)))
        numbers = " ".join(map(str, np.ravel(values)))
        return f'<DataItem Dimensions="{size}" NumberType="Int">{numbers}</DataItem>'

    data = f'<Attribute Name="{name}" Center="Cell">{item(np.c_[tags])}</Attribute>' if tags else ""
    return (
        f'<Grid Name="{name}"><Topology TopologyType="{kind}">{item(rows)}</Topology>{geometry}{data}</Grid>'
    )


def xdmf(*grids):
    points = '<Geometry GeometryType="XY"><DataItem Dimensions="4 2">0 0 1 0 1 1 0 1</DataItem></Geometry>'
    body = grid("mesh", "Triangle", HALVES, geometry=points) + "".join(grids)
    return f'<Xdmf Version="3.0" xmlns:xi="http://www.w3.org/2001/XInclude"><Domain>{body}</Domain></Xdmf>'


def test_the_tags_of_dolfinx_are_grids_of_their_own(read):
    pytest.importorskip("h5py")
    sides = grid("sides", "PolyLine", LEFT, [1])
    materials = grid("materials", "triangle", HALVES[::-1], [4, 0])
    check(read("mesh.xdmf", xdmf(sides, materials)), "1", 0, 4)
    rival = xdmf(sides, materials, grid("walls", "PolyLine", [[1, 2]], [1]))
    with pytest.raises(InputError, match=r"no boundary '1'.*'sides', 'walls'.*tags="):
        read("mesh.xdmf", rival).facets(1)
    check(read("mesh.xdmf", rival, tags="sides"), "1", 0, 4)


def test_a_series_in_time_gives_its_mesh(tmp_path, monkeypatch):
    pytest.importorskip("h5py")
    monkeypatch.chdir(tmp_path)
    with meshio.xdmf.TimeSeriesWriter("series.xdmf") as writer:
        writer.write_points_cells(SQUARE, [("triangle", np.array(HALVES))])
        for time in (0, 1):
            writer.write_data(time, point_data={"u": np.arange(4.0)})
    mesh = Mesh.read("series.xdmf")
    np.testing.assert_equal(mesh.points[mesh.cells], SQUARE[HALVES])


@pytest.mark.parametrize(
    ("general", "plain", "dim"),
    [("CURVE", "line3", 1), ("TRIANGLE", "triangle6", 2), ("TETRAHEDRON", "tetra10", 3)],
)
@pytest.mark.parametrize("degree", [1, 2])
def test_vtk_lagrange_cells(tmp_path, general, plain, dim, degree):
    corners = np.vstack([np.zeros(3), np.eye(3)])[: dim + 1]
    edges = [[0, 1], [1, 2], [2, 0], [0, 3], [1, 3], [2, 3]][: dim * (dim + 1) // 2]
    points = corners if degree == 1 else np.vstack([corners, 1.05 * corners[edges].mean(axis=1)])
    meshio.write_points_cells(
        tmp_path / "mesh.vtu", points, [(f"VTK_LAGRANGE_{general}", [np.arange(len(points))])]
    )
    mesh = Mesh.read(tmp_path / "mesh.vtu")
    nodes = mesh.element.nodes
    assert mesh.degree == degree
    np.testing.assert_allclose(
        mesh.geometry[0], nodes * np.where(np.arange(len(nodes)) > dim, 1.05, 1)[:, None]
    )


def test_netgen_names_its_numbers(tmp_path):
    cells = [("line", LEFT), ("triangle", HALVES)]
    tags = {"netgen:index": [np.array([1]), np.array([1, 2])]}
    names = {"inlet": [1, 1], "steel": [1, 2], "foam": [2, 2]}
    path = tmp_path / "mesh.vol"
    meshio.Mesh(SQUARE, cells, cell_data=tags, field_data=names).write(path)
    check(Mesh.read(path), "inlet", "steel", "foam")


def test_an_unknown_number_points_to_the_cell_data(tmp_path):
    data = {"material": [[1, 2]], "stress": [[0.5, 1]]}
    path = tmp_path / "mesh.vtu"
    meshio.write_points_cells(path, np.c_[SQUARE, [0] * 4], [("triangle", HALVES)], cell_data=data)
    with pytest.raises(InputError, match=r"no boundary '2'.*cell data 'material' can.*tags="):
        Mesh.read(path).facets(2)


def exodus(path, points, **variables):
    """A file with these variables. A block is its type and its nodes."""
    coordinates = {f"coord{x}": values for x, values in zip("xyz", points.T, strict=False)}
    with pytest.importorskip("netCDF4").Dataset(path, "w") as file:
        for key, value in (variables | coordinates).items():
            kind, value = value if key.startswith("connect") else (None, value)
            array = np.array(value, "S33").view("S1").reshape(-1, 33) if "name" in key else np.array(value)
            sizes = [file.createDimension(f"{key}_{k}", size) for k, size in enumerate(array.shape)]
            file.createVariable(key, array.dtype, sizes)[:] = array
            if kind:
                file[key].elem_type = kind
    return path


@pytest.mark.parametrize(
    ("points", "side"), [(SQUARE, 3), (np.c_[SQUARE, [0] * 4], 5)], ids=["plane", "shell"]
)
def test_exodus_blocks_side_sets_and_node_sets(tmp_path, points, side):
    blocks = {"connect1": ("TRI3", [[1, 2, 3]]), "connect2": ("tri", [[1, 3, 4]]), "eb_prop1": [10, 20]}
    sides = {"elem_ss1": [2], "side_ss1": [side], "ss_prop1": [1], "ss_names": ["inlet"]}
    nodes = {"node_ns1": [3], "node_ns2": [2, 3], "ns_prop1": [5, 1], "ns_names": ["tip", ""]}
    data = {"name_elem_var": ["phase"], "vals_elem_var1eb1": [[7.0]], "vals_elem_var1eb2": [[8.0]]}
    path = exodus(tmp_path / "mesh.e", points, **blocks, **sides, **nodes, **data, eb_names=["steel", ""])
    mesh = Mesh.read(path)
    check(mesh, "inlet", "steel", 20)
    np.testing.assert_equal(mesh.facets(1), mesh.facets("inlet"))
    assert mesh.node_sets["tip"].tolist() == [[2]] and mesh.boundaries["nodes 1"].tolist() == [[1, 2]]
    check(Mesh.read(path, tags="phase"), "inlet", 7, 8)


def test_the_sides_of_an_exodus_tetrahedron(tmp_path):
    sides = {f"{key}_ss{k}": [value] for k in (1, 2, 3, 4) for key, value in (("elem", 1), ("side", k))}
    block = {"connect1": ("TETRA4", [[1, 2, 3, 4]]), "eb_prop1": [9], "ss_prop1": [1, 2, 3, 4]}
    mesh = Mesh.read(exodus(tmp_path / "mesh.exo", np.vstack([np.zeros(3), np.eye(3)]), **block, **sides))
    assert [mesh.facets(k)[1].item() for k in (1, 2, 3, 4)] == [2, 0, 1, 3]


@pytest.mark.parametrize(("name", "library"), [("mesh.e", "netCDF4"), ("mesh.med", "h5py")])
def test_a_missing_library_is_named_with_the_file(read, monkeypatch, name, library):
    pytest.importorskip(library)
    with pytest.raises(InputError, match=rf"{name}.*damaged"):
        read(name, "Not a mesh.")
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(ModuleNotFoundError, match=rf"{name}.*pip install {library}"):
        read(name, "Not a mesh.")
