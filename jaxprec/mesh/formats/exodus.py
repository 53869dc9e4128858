"""Exodus II files, from Cubit and MOOSE. meshio drops their side sets and the names of their blocks."""

from pathlib import Path

import numpy as np

from jaxprec.mesh.formats import text
from jaxprec.mesh.groups import Block, Contents, Group

# By the first letters of a block's type: its dimension, and meshio's names for its numbers of nodes.
LINES = (1, {2: "line", 3: "line3"})
SHAPES: dict[str, tuple[int, dict[int, str]]] = {
    **dict.fromkeys(["BAR", "BEA", "TRU", "EDG"], LINES),
    **dict.fromkeys(["TRI", "SHE"], (2, {3: "triangle", 6: "triangle6"})),
    **dict.fromkeys(["SPH", "CIR"], (0, {1: "vertex"})),
    "QUA": (2, {}),
    "TET": (3, {4: "tetra", 10: "tetra10"}),
}
SIDES = {1: [[0], [1]], 2: [[0, 1], [1, 2], [2, 0]], 3: [[0, 1, 3], [1, 2, 3], [0, 3, 2], [0, 2, 1]]}


def load(path: Path) -> Contents:
    """Blocks, side sets and node sets become groups, under their names and numbers."""
    import netCDF4

    with netCDF4.Dataset(path) as file:
        file.set_auto_mask(False)
        file.set_auto_chartostring(False)
        data = {key: v[:] for key, v in file.variables.items() if not key.startswith("vals_")}
        first = {key: v[0] for key, v in file.variables.items() if key.startswith("vals_elem") and len(v)}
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
    left_out = []
    groups = [Group(name, None, data[f"node_ns{k}"] - 1, n) for k, name, n in parts("ns", "node_ns")]

    def add(block: Block, name: str, number: int) -> None:
        start = sum(len(other.data) for other in blocks if other.dim == block.dim)
        groups.append(Group(name, block.dim, start + np.arange(len(block.data)), number))
        blocks.append(block)

    for k, name, number in (listed := parts("eb", "connect")):
        kind, nodes = types[f"connect{k}"], data[f"connect{k}"] - 1
        dim, known = SHAPES.get(kind[:3], (3, {}))
        add(Block(known.get(nodes.shape[1], kind), dim, nodes), name, number)
    dim = max(block.dim for block in blocks)
    # Side sets count the elements through all blocks. Those of a lower dimension have no facets.
    corners = np.vstack(
        [b.data[:, : dim + 1] if b.dim == dim else np.full((len(b.data), dim + 1), -1) for b in blocks]
    )
    if all(block.type.islower() for block in blocks if block.dim == dim):
        for k, name, number in parts("ss", "elem_ss"):
            cells, sides = corners[data[f"elem_ss{k}"] - 1], data[f"side_ss{k}"] - 1
            if (
                dim == 2 and len(coordinates) == 3
            ):  # a triangle in space is a shell: two faces, then its edges
                sides = sides - 2
            if (cells < 0).any() or (sides < 0).any():
                left_out.append(f"The side set {name!r} holds faces of shells or beams, and is left out.")
                continue
            facets = np.take_along_axis(cells, np.array(SIDES[dim])[sides], axis=1)
            add(Block(("vertex", "line", "triangle")[dim - 1], dim - 1, facets), name, number)
    cell_data = {
        name: [
            first.get(f"vals_elem_var{j}eb{k}", np.full(len(b.data), -1))
            for k, b in zip(places, blocks, strict=False)
        ]
        for places in [[k for k, _, _ in listed] + [0] * len(blocks)]
        for j, name in enumerate(names("name_elem_var"), 1)
    }
    return Contents(np.transpose(coordinates), blocks, groups, cell_data, structural=True, warnings=left_out)
