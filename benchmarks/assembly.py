"""Assembly against scikit-fem's, on triangles and on hexahedra: `python -m benchmarks.assembly`.

Each starts from its own mesh object, and ends with Poisson's matrix and load vector of degree 1 under a
Dirichlet condition. Both take their default quadrature. Our time includes tracing and compiling.
"""

import argparse
from collections.abc import Callable
from time import perf_counter, process_time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import skfem
from skfem.helpers import dot, grad

import jaxprec as jp
from jaxprec import fem

CELLS = {
    "triangles": (2, None, skfem.MeshTri, skfem.ElementTriP1),
    "hexahedra": (3, "hex", skfem.MeshHex, skfem.ElementHex1),
}


def ours(mesh: jp.Mesh) -> Any:
    u = fem.Field("u", dirichlet={"boundary": 0.0})
    system = fem.system(mesh, u, lambda u, v, at: u.grad @ v.grad - jnp.sin(at.x[0]) * v.val)
    return system.matrix


def theirs(mesh: skfem.Mesh, element: type[skfem.Element]) -> Any:
    basis = skfem.Basis(mesh, element())
    A = skfem.BilinearForm(lambda u, v, w: dot(grad(u), grad(v))).assemble(basis)
    b = skfem.LinearForm(lambda v, w: np.sin(w.x[0]) * v).assemble(basis)
    return skfem.enforce(A, b, D=mesh.boundary_nodes())[0]


def timed(function: Callable[..., Any], *arguments: object) -> tuple[np.ndarray, float]:
    """The seconds on the clock and of all processors, and the matrix's norm."""
    started = np.array([perf_counter(), process_time()])
    matrix = jax.block_until_ready(function(*arguments))
    return np.array([perf_counter(), process_time()]) - started, float(np.linalg.norm(matrix.data))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--unknowns", type=float, default=1e6)
    parser.add_argument("--cells", nargs="+", choices=CELLS, default=list(CELLS))
    options = parser.parse_args()
    jax.config.update("jax_enable_compilation_cache", False)
    print(
        "| Cells | Unknowns | jaxprec, s | scikit-fem, s | Ratio | Ratio of CPU time |\n" + "|---" * 6 + "|"
    )
    for name in options.cells:
        dim, cell, kind, element = CELLS[name]
        side = round(options.unknowns ** (1 / dim))
        mesh = jp.Mesh.box([0] * dim, 1, side - 1, cell=cell)
        other = kind.init_tensor(*[np.linspace(0, 1, side)] * dim)
        other.boundary_nodes()  # which builds its facets, as our mesh has
        (own, norm), (peer, expected) = timed(ours, mesh), timed(theirs, other, element)
        np.testing.assert_allclose(norm, expected, rtol=1e-9)
        ratios = own / peer
        print(f"| {name} | {side**dim} | {own[0]:.1f} | {peer[0]:.1f} | {ratios[0]:.2f} | {ratios[1]:.2f} |")


if __name__ == "__main__":
    main()
