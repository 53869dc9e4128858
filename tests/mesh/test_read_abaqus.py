"""Input files as Abaqus/CAE writes them, and as people edit them."""

import numpy as np
import pytest

from jaxprec.errors import InputError
from jaxprec.mesh import Mesh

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
    def read(text):
        (path := tmp_path / "job.inp").write_bytes(text.encode())
        return Mesh.read(path)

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
        ("*End Instance", "5., 0., 0.\n*End Instance", "INSTANCE"),
        ("*End Instance", "*End Instance\n*Instance, name=Strip-2, part=Strip", "INSTANCE"),
        ("*End Part", "*Include, input=more.inp", "INCLUDE"),
    ],
)
def test_what_would_be_misread_is_refused(read, old, new, cause):
    with pytest.raises(InputError, match=rf"job\.inp.*{cause}"):
        read(STRIP.replace(old, new))
