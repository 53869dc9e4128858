"""Abaqus's types of element: their shapes, the order of their nodes, and their faces."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from jaxprec.errors import InputError
from jaxprec.mesh.cell_types import NAMES, shape_of

# The families of elements of each dimension. The number after a family counts its nodes.
FAMILIES = {
    1: r"T[23]D|DC?C1D|AC1D|R2D|RB[23]D|RAX|D?SAX(?=2)|F2D|FAX",
    2: r"CPS|CPEG?|CG?AX|DC?C(?:2D|AX)|AC(?:2D|AX)|EMC2D|COH(?:2D|AX)|(?:SF)?M3D|R3D|F3D|STRI|D?S",
    3: r"(?:A|DC?|EM?)?C3D|Q3D|COH3D|GK3D|CSS|SC",
}
BEAMS = r"(?:B|PIPE|FRAME)[23]([123D])\w*|SAX(1)"
SHELLS = r"(?:SF)?M3D.*|[RF]3D[34].*|D?S[^C].*"
DISCRETE = r"MASS|ROTARYI|HEATCAP|(?:SPRING|DASHPOT|CONN|D?GAP|JOINT|DCOUP|ITS|ITT).*"  # they fill no space
LINKS = r"(?:SPRING|DASHPOT)[2A]|(?:CONN|D?GAP|JOINT|DCOUP).*"  # the discrete elements that join nodes
# The nodes in VTK's order, where that is not Abaqus's.
COLUMNS = {"line3": [0, 2, 1], "hexahedron27": [*range(20), 26, 24, 23, 25, 21, 22, 20]}
# The vertices of the faces S1, S2, ... of each cell. Shells call them E1, and beams END1.
FACES = {
    "interval": [[0], [1]],
    "triangle": [[0, 1], [1, 2], [2, 0]],
    "quadrilateral": [[0, 1], [1, 2], [2, 3], [3, 0]],
    "tetrahedron": [[0, 1, 2], [0, 3, 1], [1, 3, 2], [2, 3, 0]],
    "wedge": [[0, 1, 2], [3, 5, 4], [0, 3, 4, 1], [1, 4, 5, 2], [2, 5, 3, 0]],
    "pyramid": [[0, 1, 2, 3], [0, 4, 1], [1, 4, 2], [2, 4, 3], [3, 4, 0]],
    "hexahedron": [[0, 1, 2, 3], [4, 7, 6, 5], [0, 4, 5, 1], [1, 5, 6, 2], [2, 6, 7, 3], [3, 7, 4, 0]],
}


class Element(NamedTuple):
    """One element of a model.

    Attributes:
        type: meshio's name, or Abaqus's for a shape that we lack. Empty for a discrete element.
        dim: its dimension, which is 0 for a discrete element.
        nodes: its nodes in VTK's order, as places in the model.
        is_shell: whether a surface can be made of the element itself, and not only of its faces.
    """

    type: str
    dim: int
    nodes: Sequence[int]
    is_shell: bool = False

    @property
    def faces(self) -> list[list[int]]:
        """The vertices of each face. A shape that we lack has none."""
        table = FACES.get(shape_of(self.type) or "", [])
        return [[self.nodes[j] for j in face] for face in table]


def dimension_and_nodes(name: str) -> tuple[int, int]:
    """The dimension and the number of nodes of a type of element. Both are 0 for springs, masses and such."""
    if re.fullmatch(DISCRETE, name):
        return 0, 0
    beam = re.fullmatch(BEAMS, name)
    if beam:
        return 1, 3 if beam[1] == "2" else 2
    if name in ("F3D6", "F3D8"):  # CalculiX's fluid cells. Abaqus's F3D3 and F3D4 are facets
        return 3, int(name[-1])
    for dim, family in FAMILIES.items():
        match = re.fullmatch(rf"(?:{family})(\d+)(?:[A-Z]+\d?)?", name.replace("STRI65", "STRI6"))
        if match:
            count = 3 if name.startswith(("SAX2", "DSAX2")) else int(match[1])
            if dim < 3 or (dim, count) in NAMES:  # other surfaces may only be a skin or a tool
                return dim, count
    raise InputError(
        f"Its elements of type {name!r} are not intervals, triangles, quadrilaterals, "
        "tetrahedra, pyramids, wedges or hexahedra."
    )
