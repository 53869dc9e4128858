"""Files as gmsh itself writes them."""

import numpy as np
import pytest

from jaxprec.errors import InputError
from jaxprec.fem.space import Space
from jaxprec.mesh import Mesh
from jaxprec.mesh.formats import msh

pytestmark = pytest.mark.filterwarnings("error")

# A 2 x 1 plate. Its hole's centre, point 5, is a node of no cell.
PLATE = """
Mesh.MeshSizeMax = 0.25;
Point(1) = {0, 0, 0}; Point(2) = {2, 0, 0}; Point(3) = {2, 1, 0}; Point(4) = {0, 1, 0};
Point(5) = {1, 0.5, 0}; Point(6) = {1.25, 0.5, 0}; Point(7) = {0.75, 0.5, 0};
Line(1) = {1, 2}; Line(2) = {2, 3}; Line(3) = {3, 4}; Line(4) = {4, 1};
Circle(5) = {6, 5, 7}; Circle(6) = {7, 5, 6};
Curve Loop(1) = {1:4}; Curve Loop(2) = {5, 6}; Plane Surface(1) = {1, 2};
"""
NAMES = """
Physical Point("centre") = {5};
Physical Curve("left", 1) = {4}; Physical Curve("côtés courts", 2) = {2, -4};
Physical Curve("hole", 3) = {5, 6};
Physical Surface("plate", 1) = {1}; Physical Surface("steel", 2) = {1};
"""
BALL = 'SetFactory("OpenCASCADE"); Mesh.MeshSizeMax = 0.5; Sphere(1) = {0, 0, 0, 1};'
SKIN = 'Physical Surface("skin") = {1}; Physical Volume("ball") = {1};'
versions = pytest.mark.parametrize("version", [2.2, 4.1, 4.2])


def length(mesh, name):
    return np.linalg.norm(np.diff(mesh.points[mesh.boundaries[name]], axis=1), axis=-1).sum()


def assert_same(mesh, other):
    np.testing.assert_allclose(mesh.points, other.points, atol=1e-15)
    np.testing.assert_equal(
        (mesh.cells, mesh.boundaries, mesh.regions), (other.cells, other.boundaries, other.regions)
    )


@versions
@pytest.mark.parametrize("binary", [0, 1])
def test_each_name_selects_its_own_elements_once(save, volume, capfd, version, binary):
    mesh = Mesh.read(save(PLATE + NAMES, MshFileVersion=version, Binary=binary))
    assert capfd.readouterr() == ("", "")
    assert set(mesh.boundaries) == {"boundary", "left", "côtés courts", "hole"}
    assert [length(mesh, name) for name in ("left", "côtés courts")] == pytest.approx([1, 2])
    radii = np.linalg.norm(mesh.points - [1, 0.5], axis=1)
    assert radii.min() == pytest.approx(0.25)
    np.testing.assert_allclose(radii[mesh.boundaries["hole"]], 0.25)
    sides = len(mesh.boundaries["hole"])
    assert volume(mesh) == pytest.approx(2 - sides / 2 * 0.25**2 * np.sin(2 * np.pi / sides))
    np.testing.assert_equal(mesh.regions, dict.fromkeys(["plate", "steel"], np.arange(len(mesh.cells))))


@versions
@pytest.mark.parametrize("form", ["binary", "crlf", "decomposed", "path"])
def test_every_form_of_a_file_gives_the_same_mesh(save, version, form):
    clean = Mesh.read(save(PLATE + NAMES))
    path = save(PLATE + NAMES, MshFileVersion=version, Binary=form == "binary")
    if form == "crlf":
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    if form == "decomposed":
        path.write_bytes(path.read_bytes().replace("é".encode(), "e\u0301".encode()))
    if form == "path":
        path = str(path.rename(path.with_name("plaque trouée v1.2.MSH")))
    assert_same(Mesh.read(path), clean)


@versions
def test_unnamed_groups_go_by_number_even_where_they_overlap(save, version):
    groups = "Physical Curve(7) = {4}; Physical Curve(8) = {4, 1}; Physical Surface(7) = {1};"
    mesh = Mesh.read(save(PLATE + groups, MshFileVersion=version))
    assert [length(mesh, "7"), length(mesh, "8")] == pytest.approx([1, 3])
    assert len(mesh.facets(8)[0]) == len(mesh.boundaries["8"])
    assert len(mesh.regions["region 7"]) == len(mesh.cells)


@versions
def test_a_name_may_serve_in_two_dimensions(save, version):
    groups = 'Physical Curve("a") = {4}; Physical Surface("a") = {1};'
    mesh = Mesh.read(save(PLATE + groups, MshFileVersion=version))
    assert length(mesh, "a") == pytest.approx(1)
    assert len(mesh.regions["region a"]) == len(mesh.cells)
    assert mesh.region("a") is None


@versions
def test_a_named_group_answers_to_its_number_too(save, version):
    mesh = Mesh.read(save(PLATE + NAMES + 'Physical Surface("all", 9) = {1};', MshFileVersion=version))
    for number, name in enumerate(["left", "côtés courts", "hole"], start=1):
        assert mesh.region(number) is None  # although the whole plate is number 1 and number 2 as well
        np.testing.assert_equal(mesh.facets(number), mesh.facets(name))
    assert len(mesh.region(9)) == len(mesh.cells)


@versions
def test_a_number_shared_by_a_boundary_and_part_of_the_domain_is_not_guessed(save, volume, version):
    inset = "Plane Surface(2) = {2}; Physical Curve(1) = {4};"
    inset += "Physical Surface(1) = {2}; Physical Surface(2) = {1};"
    mesh = Mesh.read(save(PLATE + inset, MshFileVersion=version))
    assert length(mesh, "boundary 1") == pytest.approx(1)
    assert volume(mesh, mesh.region("region 1")) + volume(mesh, mesh.region(2)) == pytest.approx(2)
    assert mesh.region(1) is None
    with pytest.raises(InputError, match=r"'boundary 1'.*'region 1'"):
        mesh.facets(1)


@versions
def test_without_groups_the_boundary_comes_from_the_topology(save, version):
    mesh = Mesh.read(save(PLATE, MshFileVersion=version))
    assert list(mesh.boundaries) == ["boundary"] and not mesh.regions
    assert length(mesh, "boundary") == pytest.approx(6 + np.pi / 2, rel=0.01)


@pytest.mark.parametrize("binary", [0, 1])
def test_save_all_is_read_in_version_4(save, binary):
    clean = Mesh.read(save(PLATE + NAMES))
    assert_same(Mesh.read(save(PLATE + NAMES, SaveAll=1, Binary=binary)), clean)


@pytest.mark.parametrize(
    ("geo", "options", "cause"),
    [
        (PLATE + NAMES, {"SaveAll": 1, "MshFileVersion": 2.2}, "Mesh.SaveAll = 0"),
        (PLATE + 'Physical Curve("edge") = {1:4};', {}, "Physical Surface"),
        (BALL + 'Physical Surface("skin") = {1};', {}, "Physical Volume"),
        (PLATE, {"ElementOrder": 3}, "degree above 2"),
    ],
    ids=["save-all-2.2", "no-surface", "no-volume", "cubic"],
)
def test_what_cannot_be_used_is_refused_with_the_cause(save, geo, options, cause):
    with pytest.raises(InputError, match=cause):
        Mesh.read(save(geo, **options))


@versions
@pytest.mark.parametrize("binary", [0, 1])
def test_a_truncated_file_is_refused(save, version, binary):
    path = save(PLATE + NAMES, MshFileVersion=version, Binary=binary)
    content = path.read_bytes()
    for size in (0, 20, len(content) // 2, content.index(b"$EndElements") - 3):
        path.write_bytes(content[:size])
        with pytest.raises(InputError, match=r"mesh\.msh"):
            Mesh.read(path)


@versions
@pytest.mark.parametrize(("geo", "centre", "radius"), [(PLATE, [1, 0.5], 0.25), (BALL, [0, 0, 0], 1)])
def test_second_order_cells_bend_with_the_geometry(save, version, geo, centre, radius):
    mesh = Mesh.read(save(geo, MshFileVersion=version, ElementOrder=2))
    ends = mesh.points[mesh.cells[:, mesh.reference_cell.entities[1]]]
    bulge = np.linalg.norm(mesh.midpoints - ends.mean(axis=2), axis=-1)
    assert (bulge < 0.15 * np.linalg.norm(ends[:, :, 0] - ends[:, :, 1], axis=-1)).all()
    assert 0 < (bulge > 0).mean() < 0.5
    np.testing.assert_allclose(np.linalg.norm(mesh.midpoints[bulge > 0] - centre, axis=1), radius)


def test_an_interval_with_named_ends(save, volume):
    geo = """Point(1) = {0, 0, 0}; Point(2) = {3, 0, 0}; Line(1) = {1, 2};
    Physical Point("tip") = {2}; Physical Curve("rod") = {1};"""
    mesh = Mesh.read(save(geo, ElementOrder=2))
    assert (mesh.dim, mesh.degree) == (1, 1)  # no edge is bent
    assert volume(mesh) == pytest.approx(3)
    assert mesh.points[mesh.boundaries["tip"]].item() == 3


@pytest.mark.parametrize(
    ("suffix", "left"),
    [
        ("inp", "left"),
        ("mesh", "4"),
        ("vtk", "1"),
        ("bdf", "4"),
        ("su2", "left"),
        ("med", "left"),
        ("unv", "left"),
    ],
)
def test_other_formats_that_gmsh_exports(save, volume, suffix, left):
    geo = PLATE + 'Physical Curve("left") = {4}; Physical Surface("plate") = {1};'
    clean, mesh = Mesh.read(save(geo)), Mesh.read(save(geo, f"mesh.{suffix}"))
    assert volume(mesh) == pytest.approx(volume(clean), rel=1e-5)  # Nastran's fields hold 8 characters
    assert length(mesh, left) == pytest.approx(1)


def test_a_binary_vtk_export_is_read_like_its_text(save):
    assert_same(*(Mesh.read(save(BALL + SKIN, "mesh.vtk", Binary=binary)) for binary in (0, 1)))


@pytest.mark.parametrize(("geo", "name"), [(PLATE + NAMES, "hole"), (BALL + SKIN, "skin")])
def test_curved_cells_in_an_abaqus_export(save, geo, name):
    clean, mesh = (Mesh.read(save(geo, file, ElementOrder=2)) for file in ("mesh.msh", "mesh.inp"))
    np.testing.assert_allclose(mesh.geometry, clean.geometry, atol=1e-12)
    np.testing.assert_equal(mesh.boundaries[name], clean.boundaries[name])


def test_a_script_is_meshed_and_leaves_the_callers_gmsh_model_alone(save, gmsh, tmp_path, capfd):
    clean = Mesh.read(save(PLATE + NAMES))
    nodes = len(gmsh.model.mesh.getNodes()[0])
    path = tmp_path / "-plaque trouée.geo"
    path.write_text(PLATE + NAMES, encoding="utf-8")
    assert_same(Mesh.from_geo(path, order=1), clean)
    fine = Mesh.from_geo(path, size=0.05, order=2)
    assert fine.degree == 2 and len(fine.boundaries["left"]) == 20
    assert len(gmsh.model.mesh.getNodes()[0]) == nodes
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("geo", "options", "cause"),
    [
        (PLATE + "Lime(9) = {1, 3};", {}, r"bad\.geo.*syntax error"),
        (PLATE + "Exit;", {}, "could not mesh"),
        (PLATE + NAMES.strip(), {}, "line break"),
        (PLATE, {"size": -1}, "positive"),
        (PLATE, {"order": 3}, "order 1 or 2"),
    ],
    ids=["syntax", "exit", "last-line", "size", "order"],
)
def test_a_bad_script_is_refused_with_the_cause(gmsh, tmp_path, geo, options, cause):
    path = tmp_path / "bad.geo"
    path.write_text(geo)
    with pytest.raises(InputError, match=cause):
        Mesh.from_geo(path, **options)


def summary(mesh):
    """The centres of the members of each part, which do not depend on the mesh's numbering."""
    parts = mesh.boundaries | mesh.node_sets | {name: mesh.cells[k] for name, k in mesh.regions.items()}
    return {name: sorted(mesh.points[rows].mean(axis=1).round(9).tolist()) for name, rows in parts.items()}


@pytest.mark.parametrize(
    "options",
    [
        {"SaveParametric": 1, "Binary": 1},
        {"SaveParametric": 1, "MshFileVersion": 2.2},
        {"SaveTopology": 1, "MshFileVersion": 2.2},
        {"SaveWithoutOrphans": 1, "SaveGroupsOfNodes": 1, "SaveElementTagType": 2},
        {
            "FirstNodeTag": 100,
            "FirstElementTag": 50,
            "MshFileVersion": 2.2,
            "PreserveNumberingMsh2": 1,
            "Binary": 1,
        },
        {"MshFileVersion": 4.0},
    ],
    ids=lambda options: "-".join(f"{key}={value}" for key, value in options.items()),
)
def test_every_way_of_saving_gives_the_same_mesh(save, options):
    geo = PLATE + NAMES.replace("{5};", "{3};", 1)
    clean = Mesh.read(save(geo))
    assert summary(Mesh.read(save(geo, **options))) == summary(clean)


def test_without_gmsh_the_message_names_the_settings(save, monkeypatch):
    monkeypatch.setattr(msh, "find_spec", lambda name: None)
    path = save(PLATE, SaveParametric=1)
    with pytest.raises(InputError, match=r"pip install gmsh.*SaveParametric = 0"):
        Mesh.read(path)
    with pytest.raises(ModuleNotFoundError, match=r"source\.geo.*pip install gmsh"):
        Mesh.from_geo(path.with_name("source.geo"))


@pytest.mark.parametrize(("version", "binary"), [(4.2, 0), (4.2, 1), (4.1, 0), (4.1, 1), (2.2, 0)])
@pytest.mark.parametrize("ghosts", [0, 1])
def test_a_partitioned_mesh_is_read_whole(save, gmsh, version, binary, ghosts):
    path = save(PLATE + NAMES, MshFileVersion=version, Binary=binary, PartitionCreateGhostCells=ghosts)
    clean = Mesh.read(path)
    gmsh.model.mesh.partition(3)
    gmsh.write(str(path))
    assert summary(Mesh.read(path)) == summary(clean)
    if version > 4:
        gmsh.option.setNumber("Mesh.PartitionSplitMeshFiles", 1)
        gmsh.write(str(path))
        for part in 1, 2, 3:
            with pytest.raises(InputError, match="one of 3 partitions"):
                Mesh.read(path.with_stem(f"mesh_{part}"))


def test_a_partition_that_lists_only_its_own_entities_is_refused(save, gmsh):
    path = save(PLATE + NAMES, MshFileVersion=4.2)
    gmsh.model.mesh.partition(2)
    gmsh.option.setNumber("Mesh.PartitionSplitMeshFiles", 1)
    gmsh.option.setNumber("Mesh.PartitionSplitLocalBrep", 1)
    gmsh.write(str(path))
    with pytest.raises(InputError, match="one of 2 partitions"):
        Mesh.read(path.with_stem("mesh_2"))


def test_overlapping_partitions_are_refused(save, gmsh):
    path = save(PLATE + NAMES, MshFileVersion=4.2)
    gmsh.model.mesh.partition(2)
    gmsh.model.mesh.createOverlaps(1)
    gmsh.write(str(path))
    with pytest.raises(InputError, match="partitions overlap"):
        Mesh.read(path)


def test_polygons_are_not_skipped(save, gmsh):
    path = save(PLATE, MshFileVersion=4.2)
    gmsh.model.mesh.addNodes(2, 1, [1001, 1002, 1003], [3, 0, 0, 3.5, 0.5, 0, 3, 1, 0])
    gmsh.model.mesh.addPolygons(1, [], [2, 1001, 1002, 1003, 3], [5])
    gmsh.write(str(path))
    with pytest.raises(InputError, match="polygons"):
        Mesh.read(path)


@pytest.mark.parametrize("binary", [0, 1])
def test_embedded_entities_need_no_gmsh(save, monkeypatch, binary):
    geo = """SetFactory("OpenCASCADE"); Box(1) = {0, 0, 0, 1, 1, 1}; Mesh.MeshSizeMin = 0.5;
    Point(9) = {0, 0.5, 0.5}; Point{9} In Surface{1}; Point(10) = {0.5, 0.5, 0.5}; Point{10} In Volume{1};
    Physical Surface("sides") = {1, 2}; Physical Volume("cube") = {1};"""
    clean = Mesh.read(save(geo, MshFileVersion=4.1))
    path = save(geo, MshFileVersion=4.2, Binary=binary)
    monkeypatch.setattr(msh, "find_spec", lambda name: None)
    assert_same(Mesh.read(path), clean)


def test_a_vector_in_a_med_file_keeps_its_components(gmsh, tmp_path):
    gmsh.model.add("plate")
    gmsh.model.occ.addRectangle(0, 0, 0, 2, 1)
    gmsh.model.occ.synchronize()
    gmsh.model.mesh.generate(2)
    nodes, x, _ = gmsh.model.mesh.getNodes()
    view = gmsh.view.add("x")
    gmsh.view.addHomogeneousModelData(view, 0, "plate", "NodeData", nodes, x, numComponents=3)
    gmsh.view.write(view, str(tmp_path / "mesh.med"))
    mesh = Mesh.read(tmp_path / "mesh.med")
    np.testing.assert_array_equal(mesh.point_data["x"][:, :2], mesh.points)


@versions
@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_a_file_that_an_editor_saved_again(save, version, encoding):
    path = save(PLATE + NAMES, MshFileVersion=version)
    clean = Mesh.read(path)
    text = "\n" + path.read_text("utf-8").replace("\n", " \r\n\r") + "$NodeData\nnot for us\n$EndNodeData"
    path.write_bytes(text.encode(encoding))
    assert_same(Mesh.read(path), clean)


@versions
def test_groups_of_points_and_edges_keep_their_names(save, version):
    geo = """SetFactory("OpenCASCADE"); Box(1) = {0, 0, 0, 1, 1, 1}; Transfinite Curve{:} = 2;
    Physical Point("ends", 8) = {1, 2}; Physical Curve("edge", 1) = {1}; Physical Point(1) = {2};
    Physical Surface("face", 1) = {1}; Physical Volume("cube", 2) = {1};"""
    mesh = Mesh.read(save(geo, MshFileVersion=version))
    space = Space(mesh, 2)
    heights = {name: sorted(space.points[space.nodes(name), 2]) for name in ("ends", 8, "edge", "points 1")}
    assert heights == {"ends": [0, 1], 8: [0, 1], "edge": [0, 0.5, 1], "points 1": [0]}
    np.testing.assert_equal(mesh.facets(1), mesh.facets("face"))
    with pytest.raises(InputError, match="'ends' is a group of points or edges"):
        mesh.facets("ends")
    with pytest.raises(InputError, match=r"'centre' is not on the mesh.*embed"):
        Mesh.read(save(PLATE + NAMES)).entities("centre")
    mesh = Mesh.read(save(PLATE + "Physical Point(1) = {3}; Physical Surface(1) = {1};"))
    assert len(mesh.region(1)) == len(mesh.cells)
    with pytest.raises(InputError, match="Did you mean 'points 1'"):
        mesh.entities(1)


def test_the_size_holds_where_a_script_meshes_itself(save, tmp_path):
    coarse = len(Mesh.read(save(PLATE + NAMES)).boundaries["left"])
    path = tmp_path / "own.geo"
    path.write_text(PLATE + NAMES + "Mesh 2; RefineMesh; SetOrder 2;\n")
    as_scripted = Mesh.from_geo(path)
    assert len(as_scripted.boundaries["left"]) == 2 * coarse and as_scripted.degree == 2
    sized = Mesh.from_geo(path, size=0.05)
    assert len(sized.boundaries["left"]) == 20 and sized.degree == 2
    path.write_text(PLATE + "Transfinite Curve{4} = 2;\n")
    with pytest.warns(UserWarning, match="edge of 1 in spite of size=0.1"):
        Mesh.from_geo(path, size=0.1)


def test_a_boundary_beside_the_mesh_is_refused_only_when_used(save):
    whisker = 'Point(8) = {3, 0, 0}; Line(7) = {2, 8}; Physical Curve("whisker") = {1, 7};'
    with pytest.warns(UserWarning, match="'whisker' touches no cell"):
        mesh = Mesh.read(save(PLATE + NAMES + whisker))
    assert length(mesh, "left") == pytest.approx(1)
    for select in (mesh.facets, mesh.entities):
        with pytest.raises(InputError, match="'whisker' is not on the mesh"):
            select("whisker")
