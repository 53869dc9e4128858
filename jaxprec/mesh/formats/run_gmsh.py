"""A script, `python run_gmsh.py source out [size order]`, that writes a plain gmsh file of version 4.1.

gmsh keeps one global model, takes over Ctrl-C and exits when a script says so. It gets its own process.
"""

import sys


def main(source: str, out: str, size: str = "", order: str = "") -> None:
    """With a `size` and an `order`, the source is meshed. Zero leaves either to it."""
    import gmsh

    gmsh.initialize(readConfigFiles=False)
    option, mesh = gmsh.option, gmsh.model.mesh
    option.setNumber("General.Verbosity", 1)
    option.setNumber("Mesh.ElementOrder", 2 if order == "0" else 1)  # which the script may overrule
    gmsh.open(source)
    if size:
        meshed = mesh.getElementTypes(gmsh.model.getDimension())  # by the script's own `Mesh 2;`
        own = [mesh.getElementProperties(kind)[2] for kind in meshed]
        degree = int(order) or int(max([*own, option.getNumber("Mesh.ElementOrder")]))
        option.setNumber("Mesh.ElementOrder", degree)
        if float(size):
            option.setNumber(
                "Mesh.MeshSizeMax", float(size) / max(1, option.getNumber("Mesh.MeshSizeFactor"))
            )
            if len(mesh.getElementTypes()):
                mesh.generate(1)  # gmsh would keep the curves and surfaces that it has meshed
        if float(size) or not own:
            mesh.generate(3)
        elif set(own) != {degree}:
            mesh.setOrder(degree)
    else:
        option.setNumber("Mesh.SaveAll", 1)
    for name, value in {"MshFileVersion": 4.1, "Binary": 1, "SaveParametric": 0}.items():
        option.setNumber(f"Mesh.{name}", value)
    gmsh.write(out)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Exception as error:  # gmsh raises no other kind
        sys.exit(str(error))
