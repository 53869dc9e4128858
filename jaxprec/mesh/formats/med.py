"""MED files, from Salome and gmsh.

meshio reads the mesh and the number of each element's family. It fails on a family that is in no group, on a
name with an accent and on elements without families, so the families are taken out and read here. It
lacks the full quadratic cells, but reads them under the names of the serendipity ones.
"""

from dataclasses import replace
from io import BytesIO
from pathlib import Path

import meshio
import numpy as np

from jaxprec.mesh.formats import others, text
from jaxprec.mesh.groups import Block, Contents, Group, by_dimension

STAND_INS = {"QU9": "QU8", "H27": "H20", "P18": "P15"}
# By meshio's name and the true number of nodes: the type, and its nodes in VTK's order.
FULL = {
    ("wedge15", 18): ("wedge18", [*range(18)]),
    ("quad8", 9): ("quad9", [*range(9)]),
    ("hexahedron20", 27): ("hexahedron27", [*range(20), 24, 22, 21, 23, 20, 25, 26]),
}


def load(path: Path) -> Contents:
    """Groups of elements and of nodes keep their names."""
    import h5py

    families: dict[tuple[str, str], list[int]] = {}  # of each group of elements ("ELEME") or nodes ("NOEUD")
    with h5py.File(copy := BytesIO(path.read_bytes()), "r+") as file:
        places: list[str] = []
        file.visit(places.append)
        for place in places:
            parts = place.split("/")
            if parts[-2:] == ["GRO", "NOM"]:
                family = file["/".join(parts[:-2])]
                for row in file[place][()].reshape(family["GRO"].attrs["NBR"], -1):
                    name = text.decode(row.tobytes().partition(b"\0")[0]).strip()
                    families.setdefault((parts[-4], name), []).append(family.attrs["NUM"])
            elif parts[-2:-1] == ["MAI"] and "FAM" not in file[place]:
                file[place]["FAM"] = np.zeros(file[place]["NOD"].attrs["NBR"], int)
        for place in places:
            if place.endswith(("/ELEME", "/NOEUD")):
                del file[place]
            elif "/MAI/" in place and place[-3:] in STAND_INS:
                file.move(place, place[:-3] + STAND_INS[place[-3:]])
    raw = others.contents(mesh := meshio.med.read(copy))
    tags: dict[str, list[tuple[int | None, np.ndarray]]] = {
        "ELEME": list(by_dimension(raw.blocks, mesh.cell_data.pop("cell_tags"))),
        "NOEUD": [(None, mesh.point_data.pop("point_tags", []))],
    }
    groups = [
        Group(name, dim, np.flatnonzero(np.isin(values, numbers)))
        for (kind, name), numbers in families.items()
        for dim, values in tags.get(kind, [])
    ]
    return replace(raw, blocks=list(map(_restored, raw.blocks)), groups=groups)


def _restored(block: Block) -> Block:
    kind, columns = FULL.get((block.type, block.data.shape[1]), (block.type, slice(None)))
    return Block(kind, block.dim, block.data[:, columns])
