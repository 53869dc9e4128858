import math

import numpy as np
import pytest


@pytest.fixture
def gmsh():
    """A fresh, silent gmsh model."""
    try:
        import gmsh
    except (ImportError, OSError) as error:  # OSError: its system graphics libraries are missing
        pytest.skip(f"gmsh cannot be loaded: {error}")
    gmsh.initialize(readConfigFiles=False)
    gmsh.option.setNumber("General.Terminal", 0)
    yield gmsh
    gmsh.finalize()


@pytest.fixture
def save(gmsh, tmp_path):
    """Meshes `.geo` text, with gmsh's `Mesh.*` options, and returns the file."""

    def save(geo, name="mesh.msh", **options):
        if options.get("MshFileVersion") == 4.2:
            pytest.importorskip("gmsh", minversion="5")
        gmsh.clear()
        source = tmp_path / "source.geo"
        source.write_text(geo + "\n", encoding="utf-8")
        gmsh.merge(str(source))
        for option, value in options.items():
            gmsh.option.setNumber(f"Mesh.{option}", value)
        gmsh.model.mesh.generate(gmsh.model.getDimension())
        gmsh.write(str(tmp_path / name))
        return tmp_path / name

    return save


@pytest.fixture
def volume():
    """The size of a mesh, or of some of its cells, as if they were straight."""

    def volume(mesh, cells=slice(None)):
        corners = mesh.points[mesh.cells[cells]]
        return abs(np.linalg.det(corners[:, 1:] - corners[:, :1])).sum() / math.factorial(mesh.dim)

    return volume
