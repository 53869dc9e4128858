"""Writers for the files that ParaView reads: VTU, and time series as PVD or XDMF."""

import contextlib
import re
import shutil
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, ParseError, SubElement, parse

import meshio
import numpy as np
from meshio.xdmf.common import meshio_to_xdmf_type

from jaxprec import files
from jaxprec.mesh.formats.text import quoted

Frames = Iterable[tuple[float, meshio.Mesh]]
"""Each time, with its point data on one mesh of one type of cell."""

LONGEST_TEXT = 10**7  # that libxml2, and so VTK's XDMF readers, accept in one element
ATTRIBUTES = {1: "Scalar", 3: "Vector", 6: "Tensor6", 9: "Tensor"}  # VTK misreads XDMF's others
SHARED_MESH = 'xpointer(//Grid[@Name="mesh"]/*[self::Topology or self::Geometry])'


def write_vtu(path: Path, mesh: meshio.Mesh) -> None:
    named = {quoted(name): values for name, values in mesh.point_data.items()}
    meshio.write(path, meshio.Mesh(mesh.points, mesh.cells, named, mesh.cell_data), file_format="vtu")


def write_series(path: Path, frames: Frames, overwrite: bool) -> None:
    """Write a time series. Its data go to a new folder and its index last, so an earlier one stays whole."""
    replaced = _data_files(path) if overwrite else []
    with contextlib.ExitStack() as on_failure:
        with files.writing(path, overwrite) as draft:
            folder = _new_folder(path)
            on_failure.callback(shutil.rmtree, folder)
            index = (_pvd if path.suffix.lower() == ".pvd" else _xdmf)(frames, folder)
            ElementTree(index).write(draft, "utf-8", xml_declaration=True)
            for written in (*folder.iterdir(), folder):
                files.flush(written)
        on_failure.pop_all()
    for file in replaced:
        if file.parent != folder:
            file.unlink(missing_ok=True)
    for emptied in {folder, *(file.parent for file in replaced)}:
        with contextlib.suppress(OSError):  # it still holds files
            emptied.rmdir()


def _new_folder(path: Path) -> Path:
    for k in count():
        folder = path.with_name(f"{path.name}.data{k or ''}")
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


def _data_files(path: Path) -> list[Path]:
    """The data files that `write_series` made for the index now at `path`, if there is one."""
    try:
        names = [element.get("file") or element.text or "" for element in parse(path).iter()]
    except (OSError, ParseError):
        return []
    ours = re.compile(rf"{re.escape(path.name)}\.data\d*/\d+\.(vtu|bin)")
    return [path.parent / name for name in names if ours.fullmatch(name)]


def _pvd(frames: Frames, folder: Path) -> Element:
    """Write each frame to `folder`, and return their index."""
    root = Element("VTKFile", type="Collection", version="0.1")
    collection = SubElement(root, "Collection")
    for k, (time, mesh) in enumerate(frames):
        write_vtu(folder / f"{k:04}.vtu", mesh)
        SubElement(collection, "DataSet", timestep=repr(time), file=f"{folder.name}/{k:04}.vtu")
    return root


def _xdmf(frames: Frames, folder: Path) -> Element:
    """The frames as XDMF. Meshio's own writer adds a grid that VTK takes for a second body."""
    binaries: list[str] = []

    def add(parent: Element, array: np.ndarray) -> None:
        """Add an array as text, or, from the first that is too long for that, as a file in `folder`."""
        array = array.astype("<f8" if array.dtype.kind == "f" else "<i4")
        item = SubElement(parent, "DataItem", Dimensions=" ".join(map(str, array.shape)), Format="XML")
        item.set("DataType", "Float" if array.dtype.kind == "f" else "Int")
        item.set("Precision", str(array.itemsize))
        if not binaries and 2 * array.size < LONGEST_TEXT:
            item.text = " ".join(map(repr, array.ravel().tolist()))
        if not item.text or len(item.text) >= LONGEST_TEXT:
            binaries.append(f"{folder.name}/{len(binaries):04}.bin")
            array.tofile(folder.parent / binaries[-1])
            item.text = binaries[-1]
            item.attrib.update(Format="Binary", Endian="Little")

    root = Element("Xdmf", Version="3.0")
    domain = SubElement(root, "Domain")
    series = SubElement(domain, "Grid", Name="series", GridType="Collection", CollectionType="Temporal")
    for time, mesh in frames:
        grid = SubElement(series, "Grid", GridType="Uniform")
        (cells,) = mesh.cells
        if len(series) == 1:
            grid.set("Name", "mesh")
            sizes = {"NumberOfElements": str(len(cells)), "NodesPerElement": str(cells.data.shape[1])}
            topology = SubElement(grid, "Topology", sizes, TopologyType=meshio_to_xdmf_type[cells.type][0])
            add(topology, cells.data)
            add(SubElement(grid, "Geometry", GeometryType="XYZ"), mesh.points)
        else:
            SubElement(grid, "{http://www.w3.org/2003/XInclude}include", xpointer=SHARED_MESH)
        SubElement(grid, "Time", Value=repr(time))
        for name, values in mesh.point_data.items():
            parts = {name: values}
            if values[0].size not in ATTRIBUTES:
                parts = {f"{name}[{k}]": column for k, column in enumerate(values.T)}
            for label, part in parts.items():
                kind = ATTRIBUTES[part[0].size]
                add(SubElement(grid, "Attribute", Name=label, AttributeType=kind, Center="Node"), part)
    return root
