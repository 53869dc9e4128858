"""One package's value and gradient on one case, in a process of its own. It prints its times as JSON.

The unit square or cube has multilinear cells, each with its own conductivity or Young's modulus. Every
component is 0 on the left and 1 on the right. The objective is the mean square of the nodal values, and the
gradient is in all the cells' coefficients. All is float64, and iterations go to 1e-10 or better.
"""

import json
import sys
import time
from collections.abc import Callable
from itertools import product

import numpy as np

POISSON, CALLS = 0.3, 2
Gradient = Callable[[np.ndarray], tuple[float, np.ndarray]]


def cube(dim: int, cells: int) -> tuple[np.ndarray, np.ndarray]:
    """The points, and the cells in VTK's order."""
    points = np.array(list(product(np.linspace(0, 1, cells + 1), repeat=dim)))
    numbers = np.arange(len(points)).reshape((cells + 1,) * dim)
    square = [(0, 0), (1, 0), (1, 1), (0, 1)]
    corners = square if dim == 2 else [(*corner, z) for z in (0, 1) for corner in square]
    return points, np.stack([numbers[tuple(slice(k, k + cells) for k in c)].ravel() for c in corners], axis=1)


def jaxprec(points: np.ndarray, cells: np.ndarray, size: int, setting: str) -> Gradient:
    import jax

    import jaxprec as jp

    jax.config.update("jax_enable_x64", True)
    plane = "strain" if points.shape[1] == 2 else None
    held = {(lambda x: x[..., 0] < 1e-9): 0.0, (lambda x: x[..., 0] > 1 - 1e-9): 1.0}
    system = jp.fem.system(
        jp.Mesh(points, cells),
        jp.fem.Field("u", shape=(size,) if size > 1 else (), dirichlet=held),
        jp.fem.elasticity("k", POISSON, plane=plane) if size > 1 else jp.fem.heat("k"),
        args={"k": jp.PerCell(np.ones(len(cells)))},
    )
    solve = jp.differentiable(system)
    return jax.jit(jax.value_and_grad(lambda k: (solve({"k": k}).values ** 2).mean()))


def feax(points: np.ndarray, cells: np.ndarray, size: int, setting: str) -> Gradient:
    import feax as fe
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    dim = points.shape[1]

    def stress(slope: jax.Array, young: jax.Array) -> jax.Array:
        strain = (slope + slope.T) / 2
        return (
            young / (1 + POISSON) * (strain + POISSON / (1 - 2 * POISSON) * jnp.trace(strain) * jnp.eye(dim))
        )

    class Problem(fe.problem.Problem):
        def get_tensor_map(self) -> Callable[..., jax.Array]:
            return stress if size > 1 else lambda slope, k: k * slope

    kind = "QUAD4" if dim == 2 else "HEX8"
    problem = Problem(fe.mesh.Mesh(points, cells, kind), vec=size, dim=dim, ele_type=kind)
    ends = {0.0: lambda x: jnp.isclose(x[0], 0), 1.0: lambda x: jnp.isclose(x[0], 1)}
    sides = [fe.DirichletBCSpec(where, "all", value) for value, where in ends.items()]
    held, structure = fe.DirichletBCConfig(sides).create_bc(problem), fe.TracedStructure.from_problem(problem)
    options = {
        "cholmod": lambda: fe.DirectSolverOptions(solver="cholmod"),
        "cholmod, reused": lambda: fe.DirectSolverOptions(solver="cholmod", reuse_factorization=True),
        "jacobi": lambda: fe.KrylovSolverOptions(solver="cg", atol=0.0, use_jacobi_preconditioner=True),
        "amg": lambda: fe.AMGSolverOptions(solver="cg", tol=1e-10, atol=0.0),
    }[setting]()
    example = fe.TracedParams(volume_vars=(jnp.ones(len(cells)),))
    solver = fe.create_solver(
        problem,
        held,
        options,
        linear=True,
        traced_params=example,
        traced_structure=structure,
        return_solution=False,
    )
    start = fe.zero_like_initial_guess(problem, held)

    @jax.jit
    @jax.value_and_grad
    def objective(k: jax.Array, structure: object) -> jax.Array:
        return (solver(fe.TracedParams(volume_vars=(k,)), start, traced_structure=structure) ** 2).mean()

    return lambda k: objective(k, structure)


def torchfem(points: np.ndarray, cells: np.ndarray, size: int, setting: str) -> Gradient:
    import torch
    import torchfem
    from torchfem import materials

    torch.set_default_dtype(torch.float64)
    is_plane = points.shape[1] == 2
    if size > 1:
        kind, name = (torchfem.Planar if is_plane else torchfem.Solid), "C"
        law = materials.IsotropicElasticityPlaneStrain if is_plane else materials.IsotropicElasticity3D
    else:
        kind, name = (torchfem.PlanarHeat if is_plane else torchfem.SolidHeat), "KAPPA"
        law = materials.IsotropicConductivity2D if is_plane else materials.IsotropicConductivity3D
    model = kind(torch.tensor(points), torch.tensor(cells), law(1.0, POISSON) if size > 1 else law(1.0))
    model.constraints[(points[:, 0] == 0) | (points[:, 0] == 1)] = True
    (model.displacements if size > 1 else model.temperatures)[points[:, 0] == 1] = 1.0
    unit = getattr(model.material, name).clone()
    options = {"method": "direct"} if setting == "direct" else {"method": "cg", "preconditioner": setting}

    def gradient(given: np.ndarray) -> tuple[float, np.ndarray]:
        k = torch.tensor(given, requires_grad=True)
        setattr(model.material, name, k.reshape(-1, *[1] * (unit.ndim - 1)) * unit)
        value = (model.solve(differentiable_parameters=k, **options)[0] ** 2).mean()
        return value.item(), torch.autograd.grad(value, k)[0].numpy()

    return gradient


def main(package: str, setting: str, dim: str, size: str, count: str, launched: str) -> None:
    points, cells = cube(int(dim), int(count))
    for module in {"jaxprec": ["jaxprec.fem", "jaxprec.implicit.function"]}.get(package, [package]):
        __import__(module)
    ends = [float(launched), time.time()]
    gradient = globals()[package](points, cells, int(size), setting)
    ends.append(time.time())
    for call in range(1 + CALLS):  # each with other coefficients, from 1 to 10
        k = 10 ** (0.5 + 0.5 * np.sin(7 * points[cells].mean(axis=1) + call).prod(axis=1))
        value, slopes = map(np.asarray, gradient(k))
        ends.append(time.time())
    imports, setup, first, *warm = np.diff(ends).tolist()
    found = {"imports": imports, "setup": setup, "first": first, "warm": float(np.median(warm))}
    print(json.dumps(found | {"value": float(value), "slopes": slopes[:: 1 + len(k) // 500].tolist()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
