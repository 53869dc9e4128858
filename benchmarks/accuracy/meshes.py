"""Unstructured meshes, from gmsh."""

import tempfile
from pathlib import Path

import jaxprec as jp

SQUARE = "Rectangle(1) = {0, 0, 0, 1, 1};"
CUBE = "Box(1) = {0, 0, 0, 1, 1, 1};"
DISC = "Disk(1) = {0, 0, 0, 1};"
LESS = "BooleanDifference{Surface{1}; Delete;}{Surface{2}; Delete;}"
RING = DISC + "Disk(2) = {0, 0, 0, 0.4};" + LESS
INCLUSION = DISC + "Disk(2) = {0, 0, 0, 0.5}; BooleanFragments{Surface{1, 2}; Delete;}{}"
PLIES = "Rectangle(1) = {0, 0, 0, 1, 0.4}; Rectangle(2) = {0, 0.4, 0, 1, 0.6}; Coherence;"
L_SHAPE = "Rectangle(1) = {-1, -1, 0, 2, 2}; Rectangle(2) = {0, -1, 0, 1, 1};" + LESS
HEAT_SINK = (
    "Rectangle(1) = {0, 0, 0, 1, 0.1};"
    "For k In {0:5}\n Rectangle(2 + k) = {0.05 + 0.175 * k, 0.05, 0, 0.025, 0.75};\n EndFor\n"
    "BooleanUnion{Surface{1}; Delete;}{Surface{2:7}; Delete;}"
)
GRADED = (  # towards the origin
    '\nField[1] = MathEval; Field[1].F = "2e-4 + 0.15 * Sqrt(x^2 + y^2)"; Background Field = 1;'
    "Mesh.MeshSizeExtendFromBoundary = 0;"
)


def meshed(script: str, size: float, order: int = 1) -> jp.Mesh:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "domain.geo")
        path.write_text(f'SetFactory("OpenCASCADE");\n{script}\n')
        return jp.Mesh.from_geo(path, size=size, order=order)


def box(cells: int, dim: int = 2) -> jp.Mesh:
    return jp.Mesh.box([0] * dim, [1] * dim, cells)
