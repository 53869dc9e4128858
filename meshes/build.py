"""Rebuild the meshes that the package ships: `python meshes/build.py [name ...]`. Needs gmsh."""

import argparse
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import gmsh
import numpy as np

from jaxprec.mesh import Mesh, store

SOURCES = Path(__file__).parent
SHIPPED = SOURCES.parent / "jaxprec" / "problems" / "meshes"


@dataclass(frozen=True)
class Recipe:
    """How to mesh a `.geo` file.

    Attributes:
        source: the file's stem.
        size: the length of the cells' edges.
        order: 2 for curved cells.
        per_turn: if not zero, cells shrink at curved boundaries so that this many fit around a circle.
        constants: values for the file's `DefineConstant`s.
    """

    source: str
    size: float
    order: int = 1
    per_turn: int = 0
    constants: Mapping[str, float] = field(default_factory=dict)


RECIPES = {
    "poisson2d-c": Recipe("poisson2d-c", 0.01),
    "poisson2d-cg": Recipe("poisson2d-cg", 0.02),
    "poisson3d-cg": Recipe("poisson3d-cg", 0.04),
    "poisson2d-c-curved": Recipe("poisson2d-c", 0.03, order=2, per_turn=60),
    "poisson2d-cg-curved": Recipe("poisson2d-cg", 0.04, order=2, per_turn=36),
    "poisson3d-cg-curved": Recipe("poisson3d-cg", 0.075, order=2, constants={"split": 1}),
    "poisson2d-c-coarse": Recipe("poisson2d-c", 0.08, order=2),
    "poisson2d-cg-coarse": Recipe("poisson2d-cg", 0.16, order=2),
    "poisson3d-cg-coarse": Recipe("poisson3d-cg", 0.095),
    "ns2d-cg": Recipe("ns2d-cg", 0.05),
    "ns2d-cg-graded": Recipe("ns2d-cg", 0.095, constants={"corner": 0.004}),
    "ns2d-cg-coarse": Recipe("ns2d-cg", 0.2),
    "heat2d-cg": Recipe("heat2d-cg", 0.15),
    "heat2d-cg-curved": Recipe("heat2d-cg", 1.2, order=2, per_turn=14),
    "heat2d-cg-coarse": Recipe("heat2d-cg", 2.7, order=2),
}


def generate(recipe: Recipe, path: Path) -> None:
    """Mesh the recipe's source into the gmsh file `path`."""
    gmsh.initialize(readConfigFiles=False)
    try:
        options = {
            "General.Verbosity": 2,
            "Mesh.Binary": 1,
            "Mesh.MeshSizeMin": 0 if recipe.per_turn else recipe.size,
            "Mesh.MeshSizeMax": recipe.size,
            "Mesh.MeshSizeFromCurvature": recipe.per_turn,
            "Mesh.ElementOrder": recipe.order,
        }
        for name, value in options.items():
            gmsh.option.setNumber(name, value)
        for name, value in recipe.constants.items():
            gmsh.parser.setNumber(name, [value])
        gmsh.merge(str(SOURCES / f"{recipe.source}.geo"))
        dim = gmsh.model.getDimension()
        gmsh.model.mesh.generate(dim)
        cells = np.concatenate(gmsh.model.mesh.getElements(dim)[1])
        if min(gmsh.model.mesh.getElementQualities(cells, "minSJ")) <= 0:
            raise SystemExit(f"{recipe} gives an inverted cell. Try a slightly different size.")
        gmsh.write(str(path))
    finally:
        gmsh.finalize()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="name", help=f"default: {', '.join(RECIPES)}")
    names = parser.parse_args().names or list(RECIPES)
    if unknown := set(names) - RECIPES.keys():
        parser.error(f"no mesh is called {', '.join(unknown)}; choose from {', '.join(RECIPES)}")
    for name in names:
        with TemporaryDirectory() as folder:
            generate(RECIPES[name], path := Path(folder, "mesh.msh"))
            mesh = Mesh.read(path)
        np.savez_compressed(SHIPPED / f"{name}.npz", allow_pickle=False, **store.to_arrays(mesh))
        print(f"{name}: {mesh}")


if __name__ == "__main__":
    main()
