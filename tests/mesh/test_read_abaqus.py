"""Input files as Abaqus/CAE writes them, and as people edit them."""

import numpy as np
import pytest

from jaxprec.errors import InputError
from jaxprec.fem.space import Space
from jaxprec.mesh import Mesh

pytestmark = pytest.mark.filterwarnings("error")

# A 2 x 1 strip of four triangles, whose numbers start anywhere and have gaps.
STRIP = """*Heading
** Job name: strip
*Part, name=Strip
*Node
 11, 0., 0.
 12, 1., 0.
 13, 2., 0.
*NODE, NSET=Top
 21, 0., 1.
** a remark among the data
 22, 1., 1.

 23, 2., 1.
*Element, type=CPE3
 1, 11, 12, 22
 3, 11, 22, 21
*Element, type=CPE3H, elset=Steel
 5, 12, 13,
    23
 7, 12, 23, 22
*Elset, elset=Rubber, generate
 1, 3, 2
*Elset, elset=All
 STEEL, rubber
*Nset, nset=All
 11, 12, 13,
*Nset, nset=ALL
 top
*End Part
*Assembly, name=Assembly
*Instance, name=Strip-1, part=Strip
*End Instance
*Nset, nset="Fixed end", instance=Strip-1
 11, 21
*Elset, elset="Fixed end", instance=Strip-1
 3,
*Elset, elset=_Load_S2, internal
 Strip-1.5,
*Surface, type=ELEMENT, name=Load
_Load_S2, S2
*End Assembly
*Step
*Node Output
U, RF
*End Step
"""


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **options):
        path = tmp_path / "job.inp"
        path.write_bytes(text.encode(encoding))
        return Mesh.read(path, **options)

    return read


@pytest.mark.parametrize("text", [STRIP, "\ufeff" + STRIP.replace("\n", " \r\n")], ids=["plain", "windows"])
def test_sets_and_surfaces_select_their_own_parts(read, text):
    mesh = read(text)
    np.testing.assert_equal(mesh.regions, {"Rubber": [0, 1], "Steel": [2, 3], "All": [0, 1, 2, 3]})
    middles = {name: mesh.points[facets].mean(axis=1).tolist() for name, facets in mesh.boundaries.items()}
    assert len(middles.pop("boundary")) == 6
    assert middles == {"Top": [[0.5, 1], [1.5, 1]], "Fixed end": [[0, 0.5]], "Load": [[2, 0.5]]}


@pytest.mark.parametrize(("face", "opposite"), [(1, 3), (2, 2), (3, 0), (4, 1)])
def test_the_faces_of_a_tetrahedron(read, face, opposite):
    nodes = "*NODE\n1, 0, 0, 0\n2, 1, 0, 0\n3, 0, 1, 0\n4, 0, 0, 1\n"
    mesh = read(f"{nodes}*ELEMENT, TYPE=C3D4\n9, 1, 2, 3, 4\n*SURFACE, NAME=face\n9, S{face}\n")
    assert mesh.facets("face")[1].tolist() == [opposite]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("CPE3H", "CPS4R", "'CPS4R'"),
        (" 21, 0., 1.", " 11, 0., 1.", "node 11 twice"),
        (" 7, 12, 23, 22", " 7, 12, 24, 22", "node 24"),
        ("STEEL, rubber", "STEEL, wood", "set wood"),
        ("*End Part", "*Include, input=more.inp", "INCLUDE.*'more.inp', which is missing"),
        ("*End Part", "*Include, input=job.inp", "includes itself"),
        ("*End Part", "*Ngen\n11, 13", "NGEN at line 29"),
        ("12, 1., 0.", "12, <width>, 0.", "NODE at line 4 of job.inp.*WI"),
        ("part=Strip", "part=Bar", "part Bar"),
        ("_Load_S2, S2", "_Load_S2, S4", "face S4"),
        (", name=Load", "", "lacks the parameter NAME"),
        ("CPE3H", "C3D6", "'C3D6'"),
    ],
)
def test_what_would_be_misread_is_refused(read, old, new, cause):
    with pytest.raises(InputError, match=rf"job\.inp.*{cause}"):
        read(STRIP.replace(old, new))


NODES = "*Node\n1, 0., 0.\n2, 1., 0.\n3, 1., 1.\n4, 0., 1.\n"
SQUARE = NODES + "*Element, type=CPS3, elset=plate\n1, 1, 2, 3\n2, 1, 3, 4\n"
LEFT, RIGHT, BOTTOM, TOP = [0, 0.5], [1, 0.5], [0.5, 0], [0.5, 1]


def middles(mesh, name):
    return sorted(mesh.points[mesh.boundaries[name]].mean(axis=1).round(12).tolist())


def assembly(part, placement="", rest=""):
    instance = f"*Instance, name=P-1, part=P\n{placement}*End Instance\n"
    return f"*Part, name=P\n{part}*End Part\n*Assembly, name=A\n{instance}{rest}*End Assembly\n"


@pytest.mark.parametrize(
    "spelling",
    [
        "*NSET,NSET=side\n1,4",
        " * n set , n set = side \n 1 ,\t4 ,,\n",
        '*Nset, nset="side"\n1,\n** between\n4\n',
        "*Nset,\n** between\n nset=side,\n generate\n1, 4, 3\n",
        "*Nset, nset=side,\n1, 4\n",
        "*Nset, ns=side, gen\n1, 1\n4, 999999999999\n",
        '*Nset, nset="a, b"\n1\n*Nset, nset=b\n4\n*Nset, nset=side\n"A, B", B\n',
        "*Nset, nset=side\n1\n*Nset, nset=SIDE, unsorted\n4\n",
        "*Element, type=T2D2, elset=side\n3, 1, 4\n",
        "*Element, type=B21, elset=bar\n3, 1, 4, 2\n*Nset, nset=side, elset=bar\n",
        "*Element, type=T2D2\n3, 1, 4\n*Surface, name=side\n3, SPOS\n",
        "*Surf, name=side, type=elem\n2, s3\n",
        "*Surface definition, name=side\n2, S3\n",
        "*Nset, nset=n\n1\n*Surface, name=side, type=NODE\nn, 1.\n4\n",
        "*Surf, name=a\nplate\n*Surf, name=b\n1,\n2, S2\n*Surface, name=side, combine=difference\na, b\n",
        "*Surface, name=a\n,\n*Surface, name=b\nplate, S3\n*Surface, name=side, combine=inter\na, b\n",
        "*Surface, name=side\nlater, S3\n*Elset, elset=later\n2\n",
    ],
)
def test_every_spelling_of_a_side(read, spelling):
    mesh = read(SQUARE + spelling)
    assert middles(mesh, "side") == [LEFT] and len(mesh.cells) == 2


@pytest.mark.parametrize(
    "nodes",
    [
        "*Node\n1\n2, 1.D0\n3, 10.-1, .1d+1, 0, 0., 0., 1.\n4, , 1\n",
        "*Node\n1, 0, 0\n*Node, system=C\n2, 1, 0\n3, 1.4142135623730951, 45\n4, 1, 90\n",
        "*System\n1, 0, 0, 1, 5, 0\n*Node\n1, 0, 1\n2, 0, 0\n3, 1, 0\n*System\n*Node\n4, 0, 1\n",
        "*System\n0, 0, 0, 0, 2, 0\n3, 1, 0\n*Node\n1\n2, 0, 1\n3, 1, 1\n*System\n0, 1\n*Node\n4\n",
        NODES + "*Orientation, name=fibre, system=CYLINDRICAL\n1., 0., 0., 0., 1., 0.\n",
    ],
    ids=["fortran", "cylindrical", "two-point-frame", "three-point-frame", "orientation"],
)
def test_every_spelling_of_the_nodes_even_after_the_elements(read, nodes):
    mesh = read(SQUARE.removeprefix(NODES) + nodes)
    np.testing.assert_allclose(mesh.points, [[0, 0], [1, 0], [1, 1], [0, 1]], atol=1e-15)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_any_encoding_keeps_its_accents(read, encoding, end):
    text = f"** at 20 °C…\n{SQUARE}*Nset, nset=entrée\n1, 4\n"
    assert middles(read(text.replace("\n", end), encoding), "entrée") == [LEFT]


def test_included_files_may_nest_and_may_hold_data_alone(read, tmp_path):
    folder = tmp_path / "My parts"
    folder.mkdir()
    (folder / "nodes.inp").write_text("*Node, input=My parts/first.txt\n*Node\n*Include, input=last.txt\n")
    (folder / "first.txt").write_text("1, 0, 0\n2, 1, 0\n")
    (folder / "last.txt").write_text("3, 1, 1")
    mesh = read('*Include,\ninput="My parts\\nodes.inp"\n4, 0, 1\n' + SQUARE.removeprefix(NODES))
    assert mesh.points.tolist() == [[0, 0], [1, 0], [1, 1], [0, 1]]


def test_a_part_and_the_assembly_have_their_own_names_and_numbers(read):
    rest = "*Nset, nset=Set-1, instance=P-1\n1, 4\n*Node, nset=RP\n1, 2., 2.\n"
    rest += "*Nset, nset=both\nset-1, A.P-1.2\n*Element, type=SPRINGA\n1, 1, P-1.3\n"
    mesh = read(
        assembly(SQUARE + "*Nset, nset=Set-1\n2, 3\n*Element, type=MASS\n3, 3\n", rest=rest),
        allow="omissions",
    )
    assert [middles(mesh, name) for name in ("Set-1", "P-1.Set-1", "both")] == [
        [LEFT],
        [RIGHT],
        [LEFT, BOTTOM],
    ]
    assert mesh.points.max() == 1 and len(mesh.cells) == 2
    with pytest.raises(InputError, match="'RP' is not on the mesh"):
        mesh.entities("RP")


def test_instances_are_translated_and_then_turned(read):
    second = '*Instance, name="P 2", part=p\n2., 0., 0.\n2., 0., 0., 2., 0., 1., 90.\n*End Instance\n'
    text = assembly(SQUARE + "*Nset, nset=base\n1, 2\n", rest=second + '*Surface, name=s\n"P 2".2, S3\n')
    with pytest.raises(InputError, match="merge=True"):
        read(text)
    mesh = read("*Part, name=unused\n*Node\n1, 9, 9\n*End Part\n" + text, merge=True)
    assert len(mesh.points) == 6
    assert [middles(mesh, name) for name in ("P-1.base", "P 2.base", "s")] == [
        [BOTTOM],
        [[2, 0.5]],
        [[1.5, 0]],
    ]
    assert mesh.region("P 2").tolist() == mesh.region("P 2.plate").tolist() == [2, 3]


def test_an_instance_may_hold_the_mesh_itself(read):
    assert read(assembly("", "0., 3.\n" + SQUARE)).points.min(axis=0).tolist() == [0, 3]


def test_a_node_set_holds_all_its_nodes_and_no_others(read):
    sets = "*Nset, nset=corner\n21\n*Nset, nset=middle\n12, 22\n*Nset, nset=mixed\n11, 21, 13\n"
    sets += "*Nset, nset=Steel\n11\n*Nset, nset=Load\n23\n"
    sets = sets.replace("\n1", ", instance=Strip-1\n1").replace("\n2", ", instance=Strip-1\n2")
    space = Space(read(STRIP.replace("*End Assembly", sets)), 2)
    expected = {
        "corner": [[0, 1]],
        "middle": [[1, 0], [1, 0.5], [1, 1]],
        "mixed": [[0, 0], [0, 0.5], [0, 1], [2, 0]],
        "Steel": [[0, 0]],
        "nodes Load": [[2, 1]],
    }
    assert {name: sorted(space.points[space.nodes(name)].tolist()) for name in expected} == expected
    assert space.mesh.region("Strip-1.Steel").tolist() == [2, 3]


def test_a_surface_that_is_left_out_is_named(read):
    with pytest.warns(UserWarning, match="surface die"):
        assert len(read(SQUARE + "*Surface, type=SEGMENTS, name=die\nSTART, 0, 0\n").cells) == 2


def test_undefined_numbers_and_loose_beams_are_refused_unless_they_may_be_left_out(read):
    with pytest.raises(InputError, match="such as 77"):
        read(SQUARE + "*Nset, nset=a\n1, 4, 77\n")
    with pytest.raises(InputError, match="'tool' are no side"):
        read(SQUARE + "*Node\n5, 2, 2\n*Element, type=R2D2, elset=tool\n3, 3, 5\n")
    assert middles(read(SQUARE + "*Nset, nset=a\n1, 4, 77\n", allow="omissions"), "a") == [LEFT]
