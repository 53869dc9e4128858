"""Exodus II files, from Cubit and MOOSE. meshio drops their side sets and the names of their blocks."""

from pathlib import Path

import numpy as np

from jaxprec.mesh.cell_types import NAMES, shape_of
from jaxprec.mesh.formats import text
from jaxprec.mesh.groups import Block, Contents, Group, next_members

TRIANGLES = {3: "triangle", 6: "triangle6"}
QUADRILATERALS = {4: "quad", 8: "quad8", 9: "quad9"}
# By the first letters of a block's type: its dimension, and meshio's names for its numbers of nodes.
SHAPES: dict[str, tuple[int, dict[int, str]]] = {
    **dict.fromkeys(["BAR", "BEA", "TRU", "EDG"], (1, {2: "line", 3: "line3"})),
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
# The vertices of the sides 1, 2, ... of each cell.
SIDES = {
    "interval": [[0], [1]],
    "triangle": [[0, 1], [1, 2], [2, 0]],
    "quadrilateral": [[0, 1], [1, 2], [2, 3], [3, 0]],
    "tetrahedron": [[0, 1, 3], [1, 2, 3], [0, 3, 2], [0, 2, 1]],
    "wedge": [[0, 1, 4, 3], [1, 2, 5, 4], [0, 3, 5, 2], [0, 2, 1], [3, 4, 5]],
    "pyramid": [[0, 1, 4], [1, 2, 4], [2, 3, 4], [3, 0, 4], [0, 3, 2, 1]],
    "hexahedron": [[0, 1, 5, 4], [1, 2, 6, 5], [2, 3, 7, 6], [0, 4, 7, 3], [0, 3, 2, 1], [4, 5, 6, 7]],
}


class _Variables:
    """The variables of a file.

    Attributes:
        model: the arrays that do not change in time.
        results: the others, at the first time.
        element_types: for each variable that lists a block's nodes, the type of its elements.
    """

    def __init__(self, path: Path) -> None:
        import netCDF4

        with netCDF4.Dataset(path) as file:
            file.set_auto_mask(False)
            file.set_auto_chartostring(False)
            items = file.variables.items()
            self.model = {key: v[:] for key, v in items if not key.startswith("vals_")}
            self.results = {key: v[0] for key, v in items if key.startswith("vals_") and len(v)}
            self.element_types = {key: v.elem_type.upper() for key, v in items if key.startswith("connect")}

    def names(self, key: str) -> list[str]:
        """The names in the variable `key`, or none if the file lacks it."""
        return [text.padded_name(row) for row in self.model.get(key, [])]

    def parts(self, kind: str, prefix: str) -> list[tuple[int, str, int]]:
        """The index from 1, the name and the number of each block or set that has members.

        `kind` is "eb" for blocks, "ss" for side sets or "ns" for node sets. The variable that lists a part's
        members is called `prefix` and then its index.
        """
        names = dict(enumerate(self.names(f"{kind}_names"), 1))
        return [
            (k, names.get(k) or str(number), int(number))
            for k, number in enumerate(self.model.get(f"{kind}_prop1", []), 1)
            if f"{prefix}{k}" in self.model
        ]

    def points(self) -> np.ndarray:
        """The nodes' coordinates, (n, d)."""
        if "coord" in self.model:
            return np.transpose(self.model["coord"])
        return np.transpose([self.model[f"coord{x}"] for x in "xyz" if f"coord{x}" in self.model])

    def cell_data(self, indices: list[int]) -> dict[str, list[np.ndarray | None]]:
        """Each result on the elements, for the blocks with these `indices`."""
        data = {}
        for j, name in enumerate(self.names("name_elem_var"), 1):
            data[name] = [self.results.get(f"vals_elem_var{j}eb{k}") for k in indices]
        return data

    def point_data(self) -> dict[str, np.ndarray]:
        """Each result at the nodes. A file has one variable for all of them, or one for each."""
        separate = [values for key, values in self.results.items() if key.startswith("vals_nod_var")]
        pairs = zip(self.names("name_nod_var"), self.results.get("vals_nod_var", separate), strict=False)
        return {
            name: self.results.get(f"vals_nod_var{j}", values) for j, (name, values) in enumerate(pairs, 1)
        }


def load(path: Path) -> Contents:
    """Read an Exodus file. Blocks, side sets and node sets become groups, under their names and numbers."""
    file = _Variables(path)
    points = file.points()
    blocks: list[Block] = []
    groups = []
    for k, name, number in file.parts("ns", "node_ns"):
        groups.append(Group(name, None, file.model[f"node_ns{k}"] - 1, number))

    def add(block: Block, name: str, number: int) -> None:
        groups.append(Group(name, block.dim, next_members(blocks, block), number))
        blocks.append(block)

    indices = []
    face_counts = []
    for k, name, number in file.parts("eb", "connect"):
        element_type = file.element_types[f"connect{k}"]
        add(_block(element_type, file.model[f"connect{k}"] - 1), name, number)
        indices.append(k)
        # A shell's sides are its two faces, and then its edges. A triangle in space is a shell.
        is_shell = element_type[:3] in ("SHE", "TRI") and points.shape[-1] == 3
        face_counts.append(2 if is_shell else 0)
    warnings = []
    dim = max(block.dim for block in blocks)
    if dim and all(shape_of(block.type) for block in blocks if block.dim == dim):  # any other mesh is refused
        sides = _sides(blocks, face_counts, dim)
        for k, name, number in file.parts("ss", "elem_ss"):
            facets = sides[file.model[f"elem_ss{k}"] - 1, file.model[f"side_ss{k}"] - 1]
            if (facets < 0).any():
                warnings.append(f"The side set {name!r} holds faces of shells or beams, and is left out.")
            else:
                add(Block(NAMES[dim - 1, facets.shape[1]], dim - 1, facets), name, number)
                indices.append(0)  # no block has this index, so a side set has no cell data
    return Contents(
        points,
        blocks,
        groups,
        cell_data=file.cell_data(indices),
        point_data=file.point_data(),
        structural=True,
        warnings=warnings,
    )


def _block(element_type: str, nodes: np.ndarray) -> Block:
    """Elements with their `nodes` in VTK's order. A type that we lack keeps Exodus's name."""
    shape = element_type[:3]
    count = nodes.shape[1]
    dim, names = SHAPES.get(shape, (3, {}))
    if shape in COLUMNS and count in names:
        nodes = nodes[:, COLUMNS[shape][:count]]
    return Block(names.get(count, element_type), dim, nodes)


def _sides(blocks: list[Block], face_counts: list[int], dim: int) -> np.ndarray:
    """The vertices of each side of each element, through all blocks, (elements, 6, j).

    They are -1 for a shell's faces, of which each block has `face_counts`, and for elements of a dimension
    below `dim`. A triangle among quadrilaterals repeats a vertex.
    """
    tables = {k: SIDES[str(shape_of(block.type))] for k, block in enumerate(blocks) if block.dim == dim}
    width = max(len(side) for table in tables.values() for side in table)
    sides = [np.full((len(block.data), 6, width), -1) for block in blocks]
    for k, table in tables.items():
        columns = [[*side, side[-1]][:width] for side in table]
        sides[k][:, face_counts[k] : face_counts[k] + len(table)] = blocks[k].data[:, columns]
    return np.concatenate(sides)
