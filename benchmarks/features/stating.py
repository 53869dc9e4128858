"""Starting up, meshes, and stating a problem."""

import subprocess
import sys
from functools import partial

import meshio
import numpy as np
import scipy.sparse as sp
import skfem

import jaxprec as jp
from benchmarks.features import inputs
from benchmarks.features.row import Call, Row

LIBRARIES = "import jax, scipy.sparse.linalg"
MESH = 20  # times the scale, which makes 50,000 triangles


def python(*arguments: str) -> Call:
    return partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)


def written(scale: int, suffix: str) -> str:
    mesh = inputs.mesh(MESH * scale)
    options = {"file_format": "gmsh", "binary": False} if suffix == "msh" else {}
    padded = np.pad(mesh.points, ((0, 0), (0, 1)))
    meshio.write_points_cells(f"mesh.{suffix}", padded, [("triangle", mesh.cells)], **options)
    return f"mesh.{suffix}"


def read(suffix: str, scale: int) -> Call:
    return partial(jp.Mesh.read, written(scale, suffix))


def peer_read(suffix: str, scale: int) -> Call:
    def call() -> np.ndarray:
        file = meshio.read(f"mesh.{suffix}", "gmsh" if suffix == "msh" else None)
        return skfem.MeshTri(file.points[:, :2].T.copy(), file.cells[0].data.T.copy()).boundary_facets()

    written(scale, suffix)
    return call


def refine(scale: int) -> Call:
    return inputs.mesh(MESH * scale / 4).refined


def peer_refine(scale: int) -> Call:
    mesh = inputs.peer_mesh(inputs.mesh(MESH * scale / 4))
    return lambda: mesh.refined().boundary_facets()


def assemble(dim: int, scale: int) -> Call:
    mesh = inputs.mesh(scale, dim)
    return lambda: inputs.poisson(mesh).matrix.data


def peer_assemble(dim: int, scale: int) -> Call:
    def call() -> object:
        basis = inputs.peer_basis(mesh)
        return skfem.enforce(
            inputs.stiffness.assemble(basis), inputs.load.assemble(basis), D=basis.get_dofs()
        )

    mesh = inputs.peer_mesh(inputs.mesh(scale, dim))
    return call


def differences(scale: int) -> Call:
    grid = inputs.grid(10 * scale)
    return lambda: inputs.poisson_on_grid(grid).matrix.data


def peer_differences(scale: int) -> Call:
    def call() -> object:
        line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=grid.shape)
        return skfem.enforce(sp.csr_matrix(sp.kronsum(line, line)), D=grid.boundaries["boundary"])

    grid = inputs.grid(10 * scale)
    return call


ROWS = [
    Row(
        "Import",
        lambda _: python("-c", "import jaxprec as jp; jp.solve, jp.fem.system"),
        "Importing JAX and SciPy",
        lambda _: python("-c", LIBRARIES),
        (1,),
    ),
    Row(
        "The command `list`",
        lambda _: python("-m", "jaxprec.bench", "list"),
        "Importing those and Flax",
        lambda _: python("-c", f"{LIBRARIES}, flax.nnx"),
        (1,),
    ),
    *(
        Row(f"Read .{suffix}", partial(read, suffix), "meshio and scikit-fem", partial(peer_read, suffix))
        for suffix in ("msh", "vtu", "inp")
    ),
    Row("Refine a mesh", refine, "scikit-fem", peer_refine),
    *(
        Row(f"Assemble in {d}D", partial(assemble, d), "scikit-fem", partial(peer_assemble, d))
        for d in (2, 3)
    ),
    Row("Assemble on a grid", differences, "SciPy's `kronsum`", peer_differences),
]
