"""The four Poisson cases."""

import hashlib
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from jax import Array
from platformdirs import user_cache_path

import jaxprec as jp
from jaxprec import fem, files
from jaxprec.fem.integrand import Jet
from jaxprec.problems import multiscale_reference, paper, pinnacle
from jaxprec.problems.builders import local_recipe
from jaxprec.problems.case import Case, Recipe, Sample, mesh
from jaxprec.problems.recipes import by_gauss_newton
from jaxprec.system import At


def classic(mesh_name: str, degree: int) -> jp.System:
    """Δu = 0 on a square with four holes."""
    u = fem.Field("u", degree=degree, dirichlet={"outer": 1.0, "holes": 0.0})
    return fem.system(mesh(mesh_name), u, lambda u, v, at: u.grad @ v.grad)


def boltzmann(mesh_name: str, degree: int) -> jp.System:
    """−Δu + 64u = f on a square with four uneven holes."""

    def form(u: Jet, v: Jet, at: At) -> Array:
        x, y = at.x
        f = 10 * (17 + x**2 + y**2) * jnp.sin(jnp.pi * x) * jnp.sin(4 * jnp.pi * y)
        return u.grad @ v.grad + (64 * u.val - f) * v.val

    return fem.system(
        mesh(mesh_name), fem.Field("u", degree=degree, dirichlet={"outer": 0.2, "holes": 1.0}), form
    )


def two_media_coefficients(x: Array) -> tuple[Array, Array]:
    """k² and f of poisson3d-cg."""
    waves = jnp.sin(jnp.pi * jnp.array([1, 10, 5]) * x)
    r2 = x @ x
    f = 20 * jnp.exp(waves.sum()) * (r2 - 1) / (r2 + 1) + 100 * waves.prod()
    return jnp.where(x[2] < 0.5, 8, 10) ** 2, f


def two_media(mesh_name: str, degree: int) -> jp.System:
    """−Δu + k²u = f in a cube with four cavities, with no flux through the boundary."""

    def form(u: Jet, v: Jet, at: At) -> Array:
        k_squared, f = two_media_coefficients(at.x)
        return u.grad @ v.grad + (k_squared * u.val - f) * v.val

    return fem.system(mesh(mesh_name), fem.Field("u", degree=degree), form)


def block_coefficients(a: np.ndarray, c: np.ndarray, x: Array) -> tuple[Array, Array]:
    """a and f of poisson2d-ms, from its tables."""
    index = jnp.clip((x + 10) // 4, 0, 4).astype(int)
    source = jnp.asarray(c)[*index]
    bump = jnp.sin(jnp.pi * ((x + 10) / 4 - index)).prod()
    return jnp.asarray(a)[*index], source[0, 0] + source[1, 1] * bump


def blocks(a: np.ndarray, c: np.ndarray, side: np.ndarray, degree: int, cell: str | None = None) -> jp.System:
    """−∇·(a∇u) = f on 5 x 5 blocks with ∂u/∂n + u = 0. `side` holds one block's grid lines, from 0 to 4."""

    def form(u: Jet, v: Jet, at: At) -> Array:
        conductivity, f = block_coefficients(a, c, at.x)
        return conductivity * u.grad @ v.grad - f * v.val

    def robin(u: Jet, v: Jet, at: At) -> Array:
        return block_coefficients(a, c, at.x)[0] * u.val * v.val

    axis = np.unique(np.arange(-10, 10, 4)[:, None] + side)
    domain = jp.Mesh.from_grid(jp.Grid(axis, axis), cell=cell)
    return fem.system(domain, fem.Field("u", degree=degree), form, on={"boundary": robin})


CASES = [
    Case.shipped(
        "poisson2d-c",
        "Laplace's equation on a plate with four holes",
        file="poisson1_cg_data.dat",
        paper=Recipe(partial(classic, "poisson2d-c", 1), paper.train(1e-3), paper.mlp([1, 1], paper.SMALL)),
        tuned=local_recipe(partial(classic, "poisson2d-c-curved", 1), 5e-6),
        pinn=by_gauss_newton,
        quick=Recipe(
            partial(classic, "poisson2d-c-coarse", 2),
            jp.GaussNewton(60),
            partial(jp.MLP, 2, 1, width=12, depth=3),
        ),
    ),
    Case.shipped(
        "poisson2d-cg",
        "A screened Poisson equation on a plate with uneven holes",
        file="poisson_boltzmann2d.dat",
        paper=Recipe(
            partial(boltzmann, "poisson2d-cg", 1), paper.train(1e-3), paper.mlp([2, 2], paper.SMALL)
        ),
        tuned=local_recipe(partial(boltzmann, "poisson2d-cg-curved", 1), 2e-5),
        pinn=by_gauss_newton,
        quick=Recipe(
            partial(boltzmann, "poisson2d-cg-coarse", 2), jp.Train(500), partial(jp.MLP, 2, 1, depth=3)
        ),
    ),
    Case.shipped(
        "poisson3d-cg",
        "A screened Poisson equation in two media, in a cube with cavities",
        file="poisson_3d.dat",
        paper=Recipe(
            partial(two_media, "poisson3d-cg", 1), paper.train(1e-3), paper.mlp([1, 1, 1], paper.LARGE)
        ),
        tuned=local_recipe(partial(two_media, "poisson3d-cg-curved", 3), 2.5e-3, refine=False),
        quick=Recipe(
            partial(two_media, "poisson3d-cg-coarse", 1), jp.Train(300), partial(jp.MLP, 3, 1, depth=3)
        ),
    ),
]


def multiscale(data: Path | None) -> Case:
    """poisson2d-ms, with PINNacle's tables if the folder `data` has them, and otherwise with our stand-in."""
    given = pinnacle_tables(data)
    a, c = given or multiscale_reference.stand_in()
    case = Case.shipped(
        "poisson2d-ms",
        "Diffusion through 25 blocks whose conductivities span three decades",
        stand_in=True,
        paper=Recipe(
            partial(blocks, a, c, np.linspace(0, 4, 21), 1), paper.train(1e-3), paper.fourier_mlp([20, 20])
        ),
        tuned=local_recipe(partial(blocks, a, c, np.linspace(0, 4, 3), 1), 4e-4),
        quick=Recipe(
            partial(blocks, a, c, jp.Grid.box(0, 4, 8, grading=0.8).axes[0], 1),
            jp.Train(500),
            partial(jp.MLP, 2, 1, depth=3),
        ),
    )
    if not given:
        return case
    return replace(
        case, file="poisson_manyarea.dat", stand_in=False, reference=partial(_cached_reference, a, c)
    )


def pinnacle_tables(data: Path | None) -> tuple[np.ndarray, np.ndarray] | None:
    """PINNacle's tables a and c for poisson2d-ms, or None if the folder `data` lacks them."""
    paths = [data / f"poisson_{name}_coef.dat" for name in "af"] if data else []
    if not any(path.exists() for path in paths):
        return None
    a, c = (pinnacle.table(path)[0] for path in paths)
    if a.shape != (5, 5) or c.size != 100 or not (a > 0).all():
        raise jp.InputError(f"{paths[0]} must hold 5 x 5 positive numbers, and {paths[1]} 100 numbers.")
    return a, c.reshape(5, 5, 2, 2)


def _cached_reference(a: np.ndarray, c: np.ndarray) -> Sample:
    """The reference for these tables. It is computed on first use, and kept in the user's cache folder."""
    digest = hashlib.sha256(a.tobytes() + c.tobytes()).hexdigest()[:16]
    path = user_cache_path("jaxprec") / f"poisson2d-ms-{digest}.npz"
    if not path.exists():
        points, values, _ = multiscale_reference.reference(a, c)
        with files.writing(path, overwrite=True) as draft:
            files.write_archive(
                draft, {"format": "reference", "version": 1}, {"points": points, "values": values}
            )
    _, arrays = files.read_archive(path, "reference", 1)
    return arrays["points"], arrays["values"]
