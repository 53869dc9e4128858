"""XDMF files. meshio reads a file of one grid, so it is handed each grid by itself."""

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
    """All grids as one mesh, and of a series in time the first.

    DOLFINx writes each set of tags as a further grid on the same points, with cell data named like the grid.
    Those become groups, unless two mark elements of one dimension.
    """
    root = ET.parse(path).getroot()
    grids = [grid for domain in root.findall("Domain") for grid in _uniform(domain)]
    grids.sort(key=lambda grid: grid.find("Topology/DataItem") is None)
    if not grids or grids[0].find("Topology/DataItem") is None:
        raise InputError("It has no unstructured grid.")
    meshes = {grid: XdmfReader(path).read_xdmf3(_alone(grid, grids[0], root)) for grid in grids}
    points, cells, starts = meshes[grids[0]].points, [], []
    for mesh in meshes.values():
        shift = 0
        if not np.array_equal(mesh.points, meshes[grids[0]].points):
            shift, points = len(points), np.vstack([points, mesh.points])
        starts.append(shift)
        cells += [(block.type, block.data.astype(int) + shift) for block in mesh.cells]
    data = {
        key: [v for m in meshes.values() for v in m.cell_data.get(key, [None] * len(m.cells))]
        for mesh in meshes.values()
        for key in mesh.cell_data
    }
    whole = meshio.Mesh(points, cells, field_data=meshes[grids[0]].field_data)
    whole.cell_data = data
    for mesh, start in reversed(list(zip(meshes.values(), starts, strict=True))):
        for key, values in mesh.point_data.items():
            rows = whole.point_data.setdefault(key, np.full((len(points), *values.shape[1:]), np.nan))
            rows[start : start + len(values)] = values
    raw = others.contents(whole)
    marks = [
        (meshes[grid].cells[0].dim, name)
        for grid in grids[1:]
        if grid.find("Topology/DataItem") is not None and (name := grid.get("Name")) in meshes[grid].cell_data
        if meshes[grid].cell_data[name][0].dtype.kind in "iu"
    ]
    sole = [name for dim, name in marks if [d for d, _ in marks].count(dim) == 1]
    return replace(raw, groups=raw.groups or [g for k in sole for g in tagged(raw.blocks, data[k], least=0)])


def _uniform(parent: ET.Element) -> Iterator[ET.Element]:
    """The grids at the leaves of collections."""
    children = parent.findall("Grid")
    for grid in children[:1] if parent.get("CollectionType", "").lower() == "temporal" else children:
        yield from _uniform(grid) if grid.find("Grid") is not None else [grid]


def _alone(grid: ET.Element, first: ET.Element, root: ET.Element) -> ET.Element:
    """A document of one grid. The topology or geometry that it only refers to is the `first` grid's."""
    document = ET.Element("Xdmf")
    alone = ET.SubElement(ET.SubElement(document, "Domain"), "Grid")
    for tag in ("Topology", "Geometry"):
        part = next(p for g in (grid, first) for p in g.findall(tag) if p.find("DataItem") is not None)
        kind = part.get("Type") or part.get(f"{tag}Type") or "XYZ"
        copy = ET.SubElement(alone, tag, Type=kind.title() if tag == "Topology" else kind.upper())
        copy.append(_data(part, root))
    count = alone.findall("Geometry/DataItem")[0].get("Dimensions", "").split()[:1]
    for attribute in grid.findall("Attribute[DataItem]"):
        centre, item = attribute.get("Center", "Node"), _data(attribute, root)
        # With an ItemType it holds the coefficients of an element, or a part of another array.
        is_plain = not attribute.get("ItemType") and item.get("ItemType", "Uniform") == "Uniform"
        if centre == "Cell" or (
            centre == "Node" and is_plain and item.get("Dimensions", "").split()[:1] == count
        ):
            ET.SubElement(alone, "Attribute", attribute.attrib, Center=centre).append(item)
    alone.extend(part for part in grid.findall("Information") if (part.text or "").strip().startswith("<"))
    return document


def _data(part: ET.Element, root: ET.Element) -> ET.Element:
    """The DataItem of `part`, or the one that it refers to."""
    item = part.findall("DataItem")[0]
    if reference := item.get("Reference"):
        xpath = (item.text or "").strip() if reference == "XML" else reference
        item = root.findall("." + xpath.removeprefix("/Xdmf"))[0]
    item.attrib.setdefault("Format", "XML")
    if item.get("Format") == "XML":  # so that no digit is lost to the default of four bytes
        item.set("Precision", "8")
    return item
