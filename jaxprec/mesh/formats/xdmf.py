"""XDMF files. meshio reads a file of one grid, so it is handed each grid by itself."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree as ET

import meshio
import numpy as np
from meshio.xdmf.main import XdmfReader

from jaxprec.errors import InputError
from jaxprec.mesh.formats import others
from jaxprec.mesh.groups import Contents, tagged


def load(path: Path) -> Contents:
    """Read all the grids of a file as one mesh. Of a series in time, only the first is read.

    DOLFINx writes each set of tags as a further grid on the same points, with cell data named like the grid.
    Those become groups, unless two mark elements of one dimension.
    """
    root = ET.parse(path).getroot()
    grids = [grid for domain in root.findall("Domain") for grid in _uniform(domain)]
    grids.sort(key=lambda grid: not _has_cells(grid))
    if not grids or not _has_cells(grids[0]):
        raise InputError("It has no unstructured grid.")
    meshes = [XdmfReader(path).read_xdmf3(_alone(grid, grids[0], root)) for grid in grids]
    raw = others.contents(_merged(meshes))
    if raw.groups:
        return raw
    groups = []
    for name in _sole_tags(grids[1:], meshes[1:]):
        groups += tagged(raw.blocks, raw.cell_data[name], least=0)
    return replace(raw, groups=groups)


def _has_cells(grid: ET.Element) -> bool:
    """Whether a grid lists cells of its own, and does not only refer to another's."""
    return grid.find("Topology/DataItem") is not None


def _merged(meshes: list[meshio.Mesh]) -> meshio.Mesh:
    """One mesh of all the `meshes`. Each one whose points are the first's shares them."""
    points = meshes[0].points
    cells = []
    starts = []
    for mesh in meshes:
        start = 0
        if not np.array_equal(mesh.points, meshes[0].points):
            start = len(points)
            points = np.vstack([points, mesh.points])
        starts.append(start)
        cells += [(block.type, block.data.astype(int) + start) for block in mesh.cells]
    merged = meshio.Mesh(points, cells, field_data=meshes[0].field_data)
    for key in dict.fromkeys(key for mesh in meshes for key in mesh.cell_data):
        merged.cell_data[key] = []
        for mesh in meshes:
            merged.cell_data[key].extend(mesh.cell_data.get(key, [None] * len(mesh.cells)))
    for mesh, start in zip(meshes[::-1], starts[::-1], strict=True):  # so that the earlier grids' values win
        for key, values in mesh.point_data.items():
            rows = merged.point_data.setdefault(key, np.full((len(points), *values.shape[1:]), np.nan))
            rows[start : start + len(values)] = values
    return merged


def _sole_tags(grids: list[ET.Element], meshes: list[meshio.Mesh]) -> list[str]:
    """The names of the `grids` that hold DOLFINx's tags, and are the only such in their dimension."""
    tags = []
    for grid, mesh in zip(grids, meshes, strict=True):
        name = grid.get("Name")
        if name is None or name not in mesh.cell_data:
            continue
        if _has_cells(grid) and mesh.cell_data[name][0].dtype.kind in "iu":
            tags.append((mesh.cells[0].dim, name))
    counts = Counter(dim for dim, _ in tags)
    return [name for dim, name in tags if counts[dim] == 1]


def _uniform(parent: ET.Element) -> Iterator[ET.Element]:
    """The grids at the leaves of collections."""
    children = parent.findall("Grid")
    if parent.get("CollectionType", "").lower() == "temporal":
        children = children[:1]
    for grid in children:
        if grid.find("Grid") is None:
            yield grid
        else:
            yield from _uniform(grid)


def _alone(grid: ET.Element, first: ET.Element, root: ET.Element) -> ET.Element:
    """A document of one grid. The topology or geometry that it only refers to is the `first` grid's."""
    document = ET.Element("Xdmf")
    alone = ET.SubElement(ET.SubElement(document, "Domain"), "Grid")
    for tag in ("Topology", "Geometry"):
        parts = grid.findall(tag) + first.findall(tag)
        part = next(part for part in parts if part.find("DataItem") is not None)
        kind = part.get("Type") or part.get(f"{tag}Type") or "XYZ"
        copy = ET.SubElement(alone, tag, Type=kind.title() if tag == "Topology" else kind.upper())
        copy.append(_data(part, root))
    point_count = _row_count(alone.findall("Geometry/DataItem")[0])
    for attribute in grid.findall("Attribute[DataItem]"):
        centre = attribute.get("Center", "Node")
        item = _data(attribute, root)
        # With an ItemType it holds the coefficients of an element, or a part of another array.
        is_plain = not attribute.get("ItemType") and item.get("ItemType", "Uniform") == "Uniform"
        if centre == "Cell" or (centre == "Node" and is_plain and _row_count(item) == point_count):
            ET.SubElement(alone, "Attribute", attribute.attrib, Center=centre).append(item)
    alone.extend(part for part in grid.findall("Information") if (part.text or "").strip().startswith("<"))
    return document


def _row_count(item: ET.Element) -> str:
    """The first of a DataItem's dimensions, as it is written."""
    dimensions = item.get("Dimensions", "").split()
    return dimensions[0] if dimensions else ""


def _data(part: ET.Element, root: ET.Element) -> ET.Element:
    """The DataItem of `part`, or the one that it refers to."""
    item = part.findall("DataItem")[0]
    reference = item.get("Reference")
    if reference:
        xpath = (item.text or "").strip() if reference == "XML" else reference
        item = root.findall("." + xpath.removeprefix("/Xdmf"))[0]
    item.attrib.setdefault("Format", "XML")
    if item.get("Format") == "XML":  # so that no digit is lost to the default of four bytes
        item.set("Precision", "8")
    return item
