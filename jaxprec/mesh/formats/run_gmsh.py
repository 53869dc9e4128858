"""A script, `python run_gmsh.py source out [size order]`, that writes a plain gmsh file of version 4.1.

gmsh keeps one global model, takes over Ctrl-C and exits when a script says so. It gets its own process.
"""

import sys
from typing import Any


def main(source: str, out: str, size: str = "", order: str = "") -> None:
    """Convert the file `source`, or mesh it if a `size` and an `order` are given."""
    import gmsh

    gmsh.initialize(readConfigFiles=False)
    gmsh.option.setNumber("General.Verbosity", 1)
    gmsh.option.setNumber("Mesh.ElementOrder", 2 if order == "0" else 1)  # which the script may overrule
    gmsh.open(source)
    if size:
        _generate(gmsh, float(size), int(order))
    else:
        gmsh.option.setNumber("Mesh.SaveAll", 1)
    for name, value in {"MshFileVersion": 4.1, "Binary": 1, "SaveParametric": 0}.items():
        gmsh.option.setNumber(f"Mesh.{name}", value)
    gmsh.write(out)


def _generate(gmsh: Any, size: float, order: int) -> None:
    """Mesh the open model. A `size` or an `order` of zero leaves that to the script."""
    option = gmsh.option
    mesh = gmsh.model.mesh
    meshed_types = mesh.getElementTypes(gmsh.model.getDimension())  # by the script's own `Mesh 2;`
    meshed_degrees = [mesh.getElementProperties(kind)[2] for kind in meshed_types]
    degree = order or int(max([*meshed_degrees, option.getNumber("Mesh.ElementOrder")]))
    option.setNumber("Mesh.ElementOrder", degree)
    if size:
        option.setNumber("Mesh.MeshSizeMax", size / max(1, option.getNumber("Mesh.MeshSizeFactor")))
        if len(mesh.getElementTypes()):
            mesh.generate(1)  # gmsh would keep the curves and surfaces that it has meshed
    if size or not meshed_degrees:
        mesh.generate(3)
    elif set(meshed_degrees) != {degree}:
        mesh.setOrder(degree)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception as error:  # gmsh raises no other kind
        sys.exit(str(error))
