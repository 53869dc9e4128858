"""The four heat equations."""

from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxprec as jp
from jaxprec import fdm, fem
from jaxprec.fem.form import WeakForm
from jaxprec.fem.integrand import Jet
from jaxprec.problems import paper
from jaxprec.problems.builders import (
    LOOSE_ILU,
    local_mlps,
    local_recipe,
    quick_march,
)
from jaxprec.problems.case import Case, Recipe, mesh
from jaxprec.problems.random_data import two_phases
from jaxprec.problems.recipes import by_gauss_newton
from jaxprec.system import At


def _square(cells: int | list[int] | jp.Grid, time_cells: int | None, cell: str | None = None) -> jp.Mesh:
    """A mesh of the unit square, extruded to t = 5 if it has `time_cells`."""
    grid = cells if isinstance(cells, jp.Grid) else jp.Grid.box([0, 0], [1, 1], cells)
    square = jp.Mesh.from_grid(grid, cell=cell)
    return square.extrude(np.linspace(0, 5, time_cells + 1)) if time_cells else square


def varying(
    cells: int | list[int] | jp.Grid,
    *,
    degree: int = 1,
    time_cells: int | None = None,
    cell: str | None = None,
    quadrature: int | None = None,
) -> jp.System:
    """u_t − ∇·(a∇u) = f, where a is 2 or 1 by the sign of a random field."""

    def form(u: Jet, v: Jet, at: At) -> Array:
        f = 200 * jnp.sin(jnp.pi * jnp.array([at.x[0], 5 * at.x[1], at.t])).prod()
        return (u.dt - f) * v.val + two_phases(at.x, 2) * u.grad @ v.grad

    u = fem.Field("u", degree=degree, initial=0.0, dirichlet={"boundary": 0.0})
    return fem.system(_square(cells, time_cells, cell), u, form, quadrature=quadrature)


def anisotropic(
    cells: int | list[int], *, degree: int = 1, time_cells: int | None = None, cell: str | None = None
) -> jp.System:
    """u_t = u_xx/(500π)² + u_yy/π², from sin(20πx) sin(πy)."""

    def initial(at: At) -> Array:
        return jnp.sin(20 * jnp.pi * at.x[0]) * jnp.sin(jnp.pi * at.x[1])

    diffusivity = (np.pi * np.array([500, 1])) ** -2.0
    return fem.system(
        _square(cells, time_cells, cell),
        fem.Field("u", degree=degree, initial=initial, dirichlet={"boundary": 0.0}),
        lambda u, v, at: u.dt * v.val + (diffusivity * u.grad) @ v.grad,
    )


def exchanger(mesh_name: str, *, degree: int = 1, time_cells: int | None = None) -> jp.System:
    """u_t = Δu on a plate that 17 holes heat."""

    def robin(outside: float) -> WeakForm:
        return lambda u, v, at: (u.val - outside) * v.val

    plate = mesh(mesh_name)
    return fem.system(
        plate.extrude(np.linspace(0, 3, time_cells + 1)) if time_cells else plate,
        fem.Field("u", degree=degree, initial=0.0),
        lambda u, v, at: u.dt * v.val + u.grad @ v.grad,
        on={"large": robin(5), "small": robin(1), "outer": robin(0.1)},
    )


def _mode(at: At, along_y: int = 3) -> Array:
    return jnp.sin(4 * jnp.pi * at.x[0]) * jnp.sin(along_y * jnp.pi * at.x[1])


def _source(u: Array, at: At) -> Array:
    return 5 * jnp.sin(u**2) * (1 + 2 * jnp.sin(jnp.pi * at.t / 4)) * _mode(at, 2)


def long_time(cells: int) -> jp.System:
    """u_t = 0.001 Δu + 5 sin(u²) f, which settles on a cycle of period 8."""
    return fem.system(
        _square(cells, None),
        fem.Field("u", initial=_mode, dirichlet={"boundary": 0.0}),
        lambda u, v, at: (u.dt - _source(u.val, at)) * v.val + 0.001 * u.grad @ v.grad,
    )


def long_time_by_differences(cells: int, accuracy: int) -> jp.System:
    """`long_time`, by finite differences."""
    return fdm.system(
        jp.Grid.box([0, 0], [1, 1], cells),
        fdm.Field("u", initial=_mode, dirichlet={"boundary": 0.0}),
        lambda u, at: u.dt - 0.001 * u.laplacian - _source(u.val, at),
        accuracy=accuracy,
    )


PIXEL_EDGES = np.r_[0, np.arange(2.5, 255, 4) / 255, 1]  # of every fourth of the coefficient's pixels
PIXEL_GRID = jp.Grid(PIXEL_EDGES, PIXEL_EDGES)  # on which a rule of four points has one in each pixel
SHALLOW_MLP = partial(jp.MLP, 2, 1, depth=2)
STRIPE_FEATURES = jp.Fourier.gaussian(2, 32, [20, 1])

CASES = [
    Case.shipped(
        "heat2d-vc",
        "Heat flow through a rough two-phase medium",
        file="heat_darcy.dat",
        paper=Recipe(
            partial(varying, [20, 100], time_cells=100),
            paper.train(1e-1),
            paper.fourier_mlp([1, 1, 5]),
            direct=jp.Direct(1e-2),
        ),
        tuned=local_recipe(
            partial(varying, PIXEL_GRID, degree=2, cell="quad", quadrature=7), 1.8e-3, end=5, refine=False
        ),
        quick=quick_march(partial(varying, 30), 5),
    ),
    Case.shipped(
        "heat2d-ms",
        "Fine stripes that decay in a strongly anisotropic medium",
        paper=Recipe(
            partial(anisotropic, [500, 20], time_cells=20),
            paper.train(1e-1, 50_000),
            paper.mlp([1, 1, 5], paper.LARGE),
            direct=jp.Direct(1e-2),
        ),
        tuned=local_recipe(partial(anisotropic, [40, 2], degree=7, cell="quad"), 3e-5, end=5, refine=False),
        pinn=partial(by_gauss_newton, features=jp.Fourier.gaussian(3, 16, [20, 1, 0.3]), frequency=1.0),
        quick=Recipe(
            partial(anisotropic, [120, 8]),
            jp.March(np.linspace(0, 5, 21), jp.Train(300), window=20, coupled=True),
            partial(SHALLOW_MLP, features=STRIPE_FEATURES, frequency=1.0),
        ),
    ),
    Case.shipped(
        "heat2d-cg",
        "A plate heated through 17 holes",
        file="heat_complex.dat",
        paper=Recipe(
            partial(exchanger, "heat2d-cg", time_cells=13),
            paper.train(1e-1),
            paper.mlp([16, 24, 3], paper.LARGE),
            direct=jp.Direct(1e-2),
        ),
        tuned=local_recipe(partial(exchanger, "heat2d-cg-curved"), 7e-4, end=3),
        quick=Recipe(
            partial(exchanger, "heat2d-cg-coarse", degree=2),
            jp.March(np.linspace(0, 3, 11), jp.Train(300), window=10, coupled=True),
            partial(SHALLOW_MLP, depth=3, frequency=8.0),
        ),
    ),
    Case.shipped(
        "heat2d-lt",
        "A nonlinear source, over twelve of its cycles",
        file="heat_longtime.dat",
        paper=Recipe(
            partial(long_time, 20),
            paper.march(100, 2000, 1, paper.train(1e-4, 1000), first=100_000),
            paper.mlp([1, 1], paper.LARGE),
        ),
        tuned=Recipe(
            partial(long_time_by_differences, 68, 4),
            jp.March(
                np.linspace(0, 100, 11), jp.Auto(1.5e-2, refine=False, preconditioner=LOOSE_ILU), tol=4e-2
            ),
            local_mlps,
        ),
        quick=quick_march(partial(long_time_by_differences, 24, 2), 100),
    ),
]
