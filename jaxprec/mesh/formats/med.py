"""MED files, from Salome and gmsh.

meshio reads the mesh and the number of each element's family. It fails on a family that is in no group, on a
name with an accent and on elements without families, so the families are taken out and read here. It
lacks the full quadratic cells, but reads them under the names of the serendipity ones. It reads every table
by columns, where MED 6 may store one by rows.
"""

from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import Any

import meshio
import numpy as np

from jaxprec.mesh.formats import others, text
from jaxprec.mesh.groups import Block, Contents, Group, by_dimension

STAND_INS = {"QU9": "QU8", "H27": "H20", "P18": "P15"}  # the serendipity cell for each full quadratic one
FULL_INTERLACE = 0  # the attribute "ILC" of a table that is stored by rows
# By meshio's name and the true number of nodes: the type, and its nodes in VTK's order.
FULL = {
    ("wedge15", 18): ("wedge18", [*range(18)]),
    ("quad8", 9): ("quad9", [*range(9)]),
    ("hexahedron20", 27): ("hexahedron27", [*range(20), 24, 22, 21, 23, 20, 25, 26]),
}


def load(path: Path) -> Contents:
    """Read a MED file. Groups of elements and of nodes keep their names."""
    import h5py

    copy = BytesIO(path.read_bytes())
    with h5py.File(copy, "r+") as file:
        places: list[str] = []
        file.visit(places.append)
        families = _families(file, places)
        _store_by_columns(file, places)
        _adapt_for_meshio(file, places)
    mesh = meshio.med.read(copy)
    raw = others.contents(mesh)
    tags: dict[str, list[tuple[int | None, np.ndarray]]] = {
        "ELEME": list(by_dimension(raw.blocks, mesh.cell_data.pop("cell_tags"))),
        "NOEUD": [(None, mesh.point_data.pop("point_tags", []))],
    }
    groups = []
    for (kind, name), numbers in families.items():
        for dim, values in tags.get(kind, []):
            groups.append(Group(name, dim, np.flatnonzero(np.isin(values, numbers))))
    return replace(raw, blocks=list(map(_restored, raw.blocks)), groups=groups)


def _families(file: Any, places: list[str]) -> dict[tuple[str, str], list[int]]:
    """The numbers of the families in each group, by its kind ("ELEME" or "NOEUD") and its name.

    `places` holds the paths of all the objects in the HDF5 `file`.
    """
    families: dict[tuple[str, str], list[int]] = {}
    for place in places:
        parts = place.split("/")
        if parts[-2:] == ["GRO", "NOM"]:
            family = file["/".join(parts[:-2])]
            for row in file[place][()].reshape(family["GRO"].attrs["NBR"], -1):
                families.setdefault((parts[-4], text.padded_name(row)), []).append(family.attrs["NUM"])
    return families


def _store_by_columns(file: Any, places: list[str]) -> None:
    """Transpose the coordinates, the elements' nodes and the fields' values, if they are stored by rows."""
    for place in places:
        if place.endswith(("/COO", "/NOD", "/CO")) and file[place].attrs.get("ILC") == FULL_INTERLACE:
            table = file[place]
            if place.endswith("/CO"):
                field = file["CHA"][place.split("/")[1]]
                rows = table[()].reshape(-1, field.attrs["NCO"])
            else:
                rows = table[()].reshape(table.attrs["NBR"], -1)
            table[...] = rows.ravel(order="F")


def _adapt_for_meshio(file: Any, places: list[str]) -> None:
    """Give every element a family, remove the families' groups, and rename the full quadratic cells."""
    for place in places:
        if place.split("/")[-2:-1] == ["MAI"] and "FAM" not in file[place]:
            file[place]["FAM"] = np.zeros(file[place]["NOD"].attrs["NBR"], int)
    for place in places:
        if place.endswith(("/ELEME", "/NOEUD")):
            del file[place]
        elif "/MAI/" in place and place[-3:] in STAND_INS:
            file.move(place, place[:-3] + STAND_INS[place[-3:]])


def _restored(block: Block) -> Block:
    """A block under its true type, if meshio read it under a stand-in's."""
    kind, columns = FULL.get((block.type, block.data.shape[1]), (block.type, slice(None)))
    return Block(kind, block.dim, block.data[:, columns])
