"""Exodus II files, from Cubit and MOOSE. meshio drops their side sets and the names of their blocks."""

from pathlib import Path

import numpy as np

from jaxprec.mesh.cell_types import NAMES, shape_of
from jaxprec.mesh.formats import text
from jaxprec.mesh.groups import Block, Contents, Group

# By the first letters of a block's type: its dimension, and meshio's names for its numbers of nodes.
LINES = (1, {2: "line", 3: "line3"})
TRIANGLES, QUADRILATERALS = {3: "triangle", 6: "triangle6"}, {4: "quad", 8: "quad8", 9: "quad9"}
SHAPES: dict[str, tuple[int, dict[int, str]]] = {
    **dict.fromkeys(["BAR", "BEA", "TRU", "EDG"], LINES),
    "TRI": (2, TRIANGLES),
    "SHE": (2, TRIANGLES | QUADRILATERALS),
    **dict.fromkeys(["SPH", "CIR"], (0, {1: "vertex"})),
    "QUA": (2, QUADRILATERALS),
    "TET": (3, {4: "tetra", 10: "tetra10"}),
    "WED": (3, {6: "wedge", 15: "wedge15", 18: "wedge18"}),
    "PYR": (3, {5: "pyramid", 13: "pyramid13", 14: "pyramid14"}),
    "HEX": (3, {8: "hexahedron", 20: "hexahedron20", 27: "hexahedron27"}),
}
# The nodes in VTK's order, where that is not Exodus's.
COLUMNS = {
    "HEX": [*range(12), *range(16, 20), *range(12, 16), 23, 24, 25, 26, 21, 22, 20],
    "WED": [*range(9), 12, 13, 14, 9, 10, 11, 15, 16, 17],
}
SIDES = {
    "interval": [[0], [1]],
    "triangle": [[0, 1], [1, 2], [2, 0]],
    "quadrilateral": [[0, 1], [1, 2], [2, 3], [3, 0]],
    "tetrahedron": [[0, 1, 3], [1, 2, 3], [0, 3, 2], [0, 2, 1]],
    "wedge": [[0, 1, 4, 3], [1, 2, 5, 4], [0, 3, 5, 2], [0, 2, 1], [3, 4, 5]],
    "pyramid": [[0, 1, 4], [1, 2, 4], [2, 3, 4], [3, 0, 4], [0, 3, 2, 1]],
    "hexahedron": [[0, 1, 5, 4], [1, 2, 6, 5], [2, 3, 7, 6], [0, 4, 7, 3], [0, 3, 2, 1], [4, 5, 6, 7]],
}


def load(path: Path) -> Contents:
    """Blocks, side sets and node sets become groups, under their names and numbers."""
    import netCDF4

    with netCDF4.Dataset(path) as file:
        file.set_auto_mask(False)
        file.set_auto_chartostring(False)
        data = {key: v[:] for key, v in file.variables.items() if not key.startswith("vals_")}
        first = {key: v[0] for key, v in file.variables.items() if key.startswith("vals_") and len(v)}
        types = {key: v.elem_type.upper() for key, v in file.variables.items() if key.startswith("connect")}

    def names(key: str) -> list[str]:
        return [text.decode(row.tobytes().partition(b"\0")[0]).strip() for row in data.get(key, [])]

    def parts(kind: str, prefix: str) -> list[tuple[int, str, int]]:
        """The place, name and number of each block or set that has members."""
        numbers, given = data.get(f"{kind}_prop1", []), dict(enumerate(names(f"{kind}_names"), 1))
        return [
            (k, given.get(k) or str(n), int(n)) for k, n in enumerate(numbers, 1) if f"{prefix}{k}" in data
        ]

    coordinates = (
        data["coord"] if "coord" in data else [data[f"coord{x}"] for x in "xyz" if f"coord{x}" in data]
    )
    blocks: list[Block] = []
    left_out, faces = [], []
    groups = [Group(name, None, data[f"node_ns{k}"] - 1, n) for k, name, n in parts("ns", "node_ns")]

    def add(block: Block, name: str, number: int) -> None:
        start = sum(len(other.data) for other in blocks if other.dim == block.dim)
        groups.append(Group(name, block.dim, start + np.arange(len(block.data)), number))
        blocks.append(block)

    for k, name, number in (listed := parts("eb", "connect")):
        kind, nodes = types[f"connect{k}"], data[f"connect{k}"] - 1
        dim, known = SHAPES.get(kind[:3], (3, {}))
        if kind[:3] in COLUMNS and nodes.shape[1] in known:
            nodes = nodes[:, COLUMNS[kind[:3]][: nodes.shape[1]]]
        # A shell has two faces, and then its edges. A triangle in space is one.
        faces.append(2 * (kind[:3] in ("SHE", "TRI") and len(coordinates) == 3))
        add(Block(known.get(nodes.shape[1], kind), dim, nodes), name, number)
    dim = max(block.dim for block in blocks)
    if dim and all(shape_of(block.type) for block in blocks if block.dim == dim):  # any other mesh is refused
        sides_of = _sides(blocks, faces, dim)
        for k, name, number in parts("ss", "elem_ss"):
            if ((facets := sides_of[data[f"elem_ss{k}"] - 1, data[f"side_ss{k}"] - 1]) < 0).any():
                left_out.append(f"The side set {name!r} holds faces of shells or beams, and is left out.")
            else:
                add(Block(NAMES[dim - 1, facets.shape[1]], dim - 1, facets), name, number)
    cell_data = {
        name: [first.get(f"vals_elem_var{j}eb{k}") for k in places[: len(blocks)]]
        for places in [[k for k, _, _ in listed] + [0] * len(blocks)]
        for j, name in enumerate(names("name_elem_var"), 1)
    }
    at_nodes = first.get("vals_nod_var", [v for key, v in first.items() if key.startswith("vals_nod_var")])
    point_data = {
        name: first.get(f"vals_nod_var{j}", values)
        for j, (name, values) in enumerate(zip(names("name_nod_var"), at_nodes, strict=False), 1)
    }
    points = np.transpose(coordinates)
    return Contents(points, blocks, groups, cell_data, True, warnings=left_out, point_data=point_data)


def _sides(blocks: list[Block], faces: list[int], dim: int) -> np.ndarray:
    """The vertices of each side of each element, through all blocks, (elements, 6, j).

    They are -1 for the first `faces` of a block's sides, and for elements of a dimension below `dim`. A
    triangle among quadrilaterals repeats a vertex.
    """
    tables = {k: SIDES[str(shape_of(block.type))] for k, block in enumerate(blocks) if block.dim == dim}
    width = max(len(side) for table in tables.values() for side in table)
    sides = [np.full((len(block.data), 6, width), -1) for block in blocks]
    for k, table in tables.items():
        columns = [[*side, side[-1]][:width] for side in table]
        sides[k][:, faces[k] : faces[k] + len(table)] = blocks[k].data[:, columns]
    return np.concatenate(sides)
