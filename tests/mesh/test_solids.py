"""Wedges, pyramids and mixtures, as gmsh writes them in each format, and what a reader must not skip."""

import meshio
import numpy as np
import pytest

import jaxprec as jp
from jaxprec import fem
from jaxprec.elements import cube

SCRIPT = """
Point(1) = {0, 0, 0}; Point(2) = {1, 0, 0}; Point(3) = {1, 1, 0}; Point(4) = {0, 1, 0}; Point(5) = {2, 0, 0};
Line(1) = {1, 2}; Line(2) = {2, 3}; Line(3) = {3, 4}; Line(4) = {4, 1}; Line(5) = {2, 5}; Line(6) = {5, 3};
Curve Loop(1) = {1, 2, 3, 4}; Plane Surface(1) = {1}; Curve Loop(2) = {5, 6, -2}; Plane Surface(2) = {2};
Transfinite Curve{1:6} = 3; Transfinite Surface{1}; Recombine Surface{1};
layered[] = Extrude{0, 0, 1}{Surface{1, 2}; Layers{2}; Recombine;};
free[] = Extrude{0, 0, 1}{Surface{layered[0]};};
Physical Volume("layered", 1) = {layered[1], layered[7]}; Physical Volume("free", 2) = {free[1]};
Physical Surface("floor", 3) = {1, 2};
"""


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    gmsh = pytest.importorskip("gmsh")
    folder = tmp_path_factory.mktemp("solids")
    (folder / "mixed.geo").write_text(SCRIPT)
    gmsh.initialize(readConfigFiles=False, interruptible=False)
    gmsh.option.setNumber("General.Verbosity", 0)
    gmsh.open(str(folder / "mixed.geo"))
    gmsh.model.mesh.generate(3)
    assert len(gmsh.model.mesh.getElementTypes(3)) == 4
    for name, order, is_incomplete in ("straight", 1, 0), ("serendipity", 2, 1), ("full", 2, 0):
        gmsh.option.setNumber("Mesh.SecondOrderIncomplete", is_incomplete)
        gmsh.model.mesh.setOrder(1)
        gmsh.model.mesh.setOrder(order)
        tags, x, _ = gmsh.model.mesh.getNodes()
        if order == 2:
            for tag, point in zip(tags, x.reshape(-1, 3), strict=True):
                gmsh.model.mesh.setNode(tag, bent(point), [])
        suffixes = [".msh"] if name == "full" else [".msh", ".inp", ".vtk", ".bdf", ".med"]
        for suffix in suffixes:
            gmsh.option.setNumber("Mesh.BdfFieldFormat", 2)
            gmsh.option.setNumber("Mesh.SaveElementTagType", 2)
            gmsh.write(str(folder / f"{name}{suffix}"))
        gmsh.model.mesh.clear()
        gmsh.option.setNumber("Mesh.ElementOrder", 1)
        gmsh.model.mesh.generate(3)
    gmsh.finalize()
    return folder


def bent(x):
    """A curved shear, which keeps every volume."""
    return [x[0] + 0.1 * x[2] ** 2, x[1], x[2]]


@pytest.mark.parametrize(
    "name",
    [
        *(f"straight{suffix}" for suffix in (".msh", ".inp", ".vtk", ".bdf", ".med")),
        *(f"serendipity{suffix}" for suffix in (".msh", ".inp", ".vtk", ".med")),
        "full.msh",
    ],
)
def test_mixed_solids_keep_their_parts_and_pass_the_patch_test(written, name):
    if name == "serendipity.vtk":
        pytest.importorskip("gmsh", minversion="5")
    mesh = jp.Mesh.read(written / name)
    assert mesh.reference_cell.name == "tetrahedron"
    assert mesh.degree == (1 if name.startswith("straight") else 2)
    slope = np.array([1.0, -2.0, 0.5])
    u = fem.Field("u", degree=mesh.degree, dirichlet={"boundary": lambda at: at.x @ slope})
    solution = jp.solve(fem.system(mesh, u, fem.heat(1.0)), jp.Direct())
    np.testing.assert_allclose(solution.values, solution.points @ slope, atol=1e-9)
    parts = [1, 2, 3] if name.endswith((".vtk", ".bdf")) else ["layered", "free", "floor"]
    if name.endswith(".inp"):
        parts = parts[:2]
    sizes = [solution.integrate(lambda u, at: 1.0, on=part) for part in parts]
    np.testing.assert_allclose(sizes, [1.5, 1, 1.5][: len(sizes)], rtol=1e-5)


def test_curved_pyramids_in_gmshs_own_order_are_refused(written):
    """That is how gmsh lists their nodes in Nastran's format."""
    with pytest.raises(jp.InputError, match="fold"):
        jp.Mesh.read(written / "serendipity.bdf")


def test_curved_pyramids_under_the_straight_type_are_refused(tmp_path):
    """That is how gmsh 4 writes them in VTK's format."""
    corners = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0.5, 0.5, 1]])
    edges = [[0, 1], [1, 2], [2, 3], [3, 0], [0, 4], [1, 4], [2, 4], [3, 4]]
    points = " ".join(map(str, np.r_[corners, corners[edges].mean(1)].flat))
    text = (
        f"# vtk DataFile Version 2.0\npyramid\nASCII\nDATASET UNSTRUCTURED_GRID\nPOINTS 13 double\n{points}\n"
    )
    text += f"CELLS 1 14\n13 {' '.join(map(str, range(13)))}\nCELL_TYPES 1\n14\n"
    (tmp_path / "mesh.vtk").write_text(text)
    with pytest.raises(jp.InputError, match="damaged"):
        jp.Mesh.read(tmp_path / "mesh.vtk")


def test_a_wedge_from_arrays_keeps_its_data_and_its_quadrilateral():
    points = [[x, y, z] for z in (0, 1) for x, y in ((0, 0), (1, 0), (0, 1))]
    mesh = jp.Mesh.from_arrays(points, [range(6)], {"side": [[0, 1, 4, 3]]}, cell_data={"k": [7.0]})
    assert mesh.cell_data["k"].tolist() == [7] * 3 and len(mesh.boundaries["side"]) == 2


def test_a_flat_mesh_in_another_plane_keeps_its_lengths():
    square = jp.Mesh.box([0, 0], [2, 1], 2)
    with pytest.warns(UserWarning, match="askew"):
        mesh = jp.Mesh.from_arrays(np.insert(square.points, 1, 5.0, axis=1), square.cells)
    np.testing.assert_allclose(mesh.points, square.points, atol=1e-14)
    with pytest.warns(UserWarning, match="askew"):
        mesh = jp.Mesh.from_arrays(square.points @ [[0.6, 0, 0.8], [0, 1, 0]], square.cells)
    np.testing.assert_allclose(mesh.points, square.points, atol=1e-14)


@pytest.mark.parametrize("suffix", [".vtu", ".msh"])
def test_saved_cells_have_positive_volumes(tmp_path, suffix):
    path = tmp_path / f"cube{suffix}"
    jp.Mesh.box([0, 0, 0], [1, 1, 1], 2).save(path)
    saved = meshio.read(path, "vtu" if suffix == ".vtu" else "gmsh")
    x = saved.points[saved.cells_dict["tetra"]]
    assert (np.linalg.det(x[:, 1:] - x[:, :1]) > 0).all()


def test_the_plain_constructor_cannot_pass_a_folded_mesh_to_a_system():
    box = jp.Mesh.box([0, 0], [1, 1], 4)
    points = np.where((box.points == 0.5).all(axis=1, keepdims=True), [0.9, 0.55], box.points)
    with pytest.raises(jp.InputError, match="overlap"):
        fem.system(jp.Mesh(points, box.cells), fem.Field("u"), lambda u, v, at: u.val * v.val)


def bodies(gap, joint):
    return f"""*Part, name=P
*Node
1, 0, 0
2, 1, 0
3, 1, 1
4, 0, 1
*Element, type=DC2D4, elset=all
1, 1, 2, 3, 4
*Surface, name=L
all, S4
*Surface, name=R
all, S2
*End Part
*Instance, name=a, part=P
*End Instance
*Instance, name=b, part=P
{1 + gap}, 0, 0
*End Instance
{joint}
"""


def test_a_tie_joins_nodes_that_coincide(tmp_path):
    path = tmp_path / "tied.inp"
    path.write_text(bodies(0, "*Tie, name=T\nb.L, a.R"))
    assert len(jp.Mesh.read(path).points) == 6


@pytest.mark.parametrize(
    "joint",
    [
        "*Tie, name=T\nb.L, a.R",
        "*Equation\n2\nb.1, 11, 1., a.2, 11, -1.",
        "*MPC\nTIE, b.1, a.2",
        "*Contact Pair, interaction=I\nb.L, a.R",
        "*Element, type=SPRINGA\n9, a.2, b.1",
    ],
)
def test_other_joints_are_refused_unless_they_may_be_left_out(tmp_path, joint):
    path = tmp_path / "joined.inp"
    path.write_text(bodies(0.001, joint))
    with pytest.raises(jp.InputError, match='allow="omissions"'):
        jp.Mesh.read(path)
    assert len(jp.Mesh.read(path, allow="omissions").points) == 8


def bulk(tmp_path, points, cards):
    grids = "".join(f"GRID,{k},,{x:.1f},{y:.1f},0.\n" for k, (x, y) in enumerate(points, 1))
    path = tmp_path / "mesh.bdf"
    path.write_text(f"BEGIN BULK\n{grids}{cards}ENDDATA\n")
    return jp.Mesh.read(path)


def test_nastran_cards_are_followed_or_refused(tmp_path):
    quad = "CQUAD4,1,1,1,2,3,4\n"
    square = [(0, 0), (1, 0), (1, 1), (0, 1)]
    cylinder = "CORD2C,1,,5.,0.,0.,5.,0.,1.\n,6.,0.,0.\nGRDSET,,1\n"
    sector = bulk(tmp_path, [(1, 0), (2, 0), (2, 90), (1, 90)], cylinder + quad)
    np.testing.assert_allclose(sector.points, [[6, 0], [7, 0], [5, 2], [5, 1]], atol=1e-14)
    mixed = bulk(tmp_path, [*square, (2, 0), (2, 1), (2.1, 0.5)], quad + "CQUAD,2,2,2,5,6,3,,7\n")
    assert mixed.degree == 2 and mixed.geometry[..., 0].max() == pytest.approx(2.1)
    for card, message in ("RBE2,5,1,123,2\n", "RBE2"), ("BEGIN SUPER=1\n", "afresh"), ("CFOO,1\n", "CFOO"):
        with pytest.raises(jp.InputError, match=message):
            bulk(tmp_path, square, quad + card)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.vtu", "$MeshFormat\n2.2 0 8\n$EndMeshFormat\n", r"gmsh's format.*\*\.msh"),
        ("a.msh", "*Heading\n*Node\n1, 0, 0\n", "Abaqus's format"),
        ("a.inp", "BEGIN BULK\nGRID,1,,0.,0.,0.\n", "Nastran's format"),
        ("a.mesh", "MFEM mesh v1.0\n\ndimension\n2\n", "MFEM's format"),
        ("a.mesh", "MeshVersionFormatted 2\nDimension 3\nTetrahedraP2\n0\nEnd\n", "curved Medit"),
        ("a.geo", "Point(1) = {0, 0, 0};\n", "from_geo"),
    ],
)
def test_a_sound_file_is_refused_for_its_real_reason(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(jp.InputError, match=message):
        jp.Mesh.read(tmp_path / name)


@pytest.mark.parametrize("kind", ["F3D8", "SC8R", "CSS8", "COH3D8", "GK3D8", "EC3D8R"])
def test_a_hexahedron_under_another_name(tmp_path, kind):
    nodes = "".join(f"{k},{x},{y},{z}\n" for k, (x, y, z) in enumerate(cube(3).vertices, 1))
    path = tmp_path / "brick.inp"
    path.write_text(f"*Node\n{nodes}*Element, type={kind}\n1,1,2,3,4,5,6,7,8\n")
    assert jp.Mesh.read(path).cells.shape == (1, 8)


def test_a_vtu_of_version_2(tmp_path):
    path = tmp_path / "square.vtu"
    jp.Mesh.box([0, 0], [1, 1], 2).save(path)
    path.write_bytes(path.read_bytes().replace(b'version="0.1"', b'version="2.2"'))
    assert b'"2.2"' in path.read_bytes() and len(jp.Mesh.read(path).cells) == 8
