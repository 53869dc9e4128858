"""The three cases that the suite calls waves."""

from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxprec as jp
from jaxprec import fdm, fem
from jaxprec.fem.integrand import Jet
from jaxprec.problems import paper
from jaxprec.problems.builders import local_recipe, quick_march, windowed_march
from jaxprec.problems.case import Case, Recipe
from jaxprec.problems.random_data import two_phases
from jaxprec.problems.recipes import by_gauss_newton
from jaxprec.system import At
from jaxprec.typing import PyTree


def _plucked(degree: int) -> fem.Field:
    def initial(at: At) -> Array:
        return jnp.sin(jnp.pi * at.x[0]) + 0.5 * jnp.sin(4 * jnp.pi * at.x[0])

    return fem.Field("u", degree=degree, initial=initial, dirichlet={"boundary": 0.0})


def string(cells: int, degree: int = 2) -> jp.System:
    """u_tt = 4 u_xx, from rest."""
    return fem.system(
        jp.Mesh.box(0, 1, cells), _plucked(degree), lambda u, v, at: u.dtt * v.val + 4 * u.grad @ v.grad
    )


def string_in_space_time() -> jp.System:
    """`string` in the paper's form. That assumes rest at the final time, which happens to hold here."""
    domain = jp.Mesh.box(0, 1, 100).extrude(np.linspace(0, 1, 101))
    at_rest: PyTree = {"final": lambda u, v, at: 0 * v.val}
    return fem.system(domain, _plucked(1), lambda u, v, at: 4 * u.grad @ v.grad - u.dt * v.dt, on=at_rest)


def rough_medium(axis: np.ndarray, degree: int = 1, cell: str | None = None) -> jp.System:
    """u_tt = ∇·(c∇u) with no flux through the boundary. The stand-in c is 12 or 1, at random."""

    def form(u: Jet, v: Jet, at: At) -> Array:
        return u.dtt * v.val + two_phases((at.x + 1) / 2, 12) * u.grad @ v.grad

    u = fem.Field(
        "u", degree=degree, initial=lambda at: jnp.exp(-((at.x[0] + 0.5) ** 2 + at.x[1] ** 2) / 0.18)
    )
    return fem.system(jp.Mesh.from_grid(jp.Grid(axis, axis), cell=cell), u, form)


def _boundary_values(x: Array, y: Array, t: Array | float) -> Array:
    """Wave2d-MS's values on the sides and at t = 0."""
    x, y = jnp.pi * x, jnp.pi * y
    return (jnp.sin(x) * jnp.sinh(y) + jnp.sinh(3 * x) * jnp.sin(2 * y)) * jnp.cos(jnp.pi * t)


def slab(cells: int, time_cells: int) -> jp.System:
    """u_tt + u_xx + 2 u_yy = 0, which is elliptic in space-time, with u_t = 0 at t = 100."""
    return fem.system(
        jp.Mesh.box([0, 0], 1, cells).extrude(np.linspace(0, 100, time_cells + 1)),
        fem.Field(
            "u",
            initial=lambda at: _boundary_values(at.x[0], at.x[1], 0),
            dirichlet={"boundary": lambda at: _boundary_values(at.x[0], at.x[1], at.t)},
        ),
        lambda u, v, at: u.dt * v.dt + (np.array([1, 2]) * u.grad) @ v.grad,
    )


def slab_by_differences(cells: list[int], accuracy: int) -> jp.System:
    """`slab` by finite differences, with time as the grid's third axis."""
    sides = dict.fromkeys(["left", "right", "bottom", "top", "back"], lambda at: _boundary_values(*at.x))
    return fdm.system(
        jp.Grid.box([0, 0, 0], [1, 1, 100], cells, grading=[0.5, 0, 0]),
        fdm.Field("u", dirichlet=sides),
        lambda u, at: u.d(2, 2) + u.d(0, 0) + 2 * u.d(1, 1),
        on={"front": lambda u, at: u.d(2)},
        accuracy=accuracy,
    )


def _plane_by_time(seed: int) -> jp.Separable:
    """A network in space times one in time.

    The frequencies in time stay below what the grid resolves, as the loss cannot tell a wave from its alias.
    """
    in_time = jp.MLP(1, 4, width=256, depth=1, frequency=130.0, seed=seed + 1)
    return jp.Separable(jp.MLP(2, 4, width=16, depth=3, frequency=2.0, seed=seed), in_time)


CASES = [
    Case.shipped(
        "wave1d-c",
        "A vibrating string",
        paper=Recipe(string_in_space_time, paper.train(1e-3), paper.mlp([1, 1], paper.SMALL)),
        tuned=local_recipe(partial(string, 8), 6e-8, end=1),
        pinn=by_gauss_newton,
        quick=Recipe(
            partial(string, 20),
            windowed_march(np.linspace(0, 1, 201), 100, 100),
            partial(jp.MLP, 1, 1, depth=2),
        ),
    ),
    Case.shipped(
        "wave2d-cg",
        "A pulse in a rough two-phase medium",
        stand_in=True,
        paper=Recipe(
            partial(rough_medium, np.linspace(-1, 1, 41)),
            paper.march(5, 50, 5, paper.train(1e-4, 1000), first=500_000, scheme="three-level"),
            paper.mlp([2, 2], paper.LARGE),
        ),
        tuned=local_recipe(
            partial(rough_medium, np.linspace(-1, 1, 49), 2, "quad"), 0.1, end=5, refine=False
        ),
        quick=quick_march(partial(rough_medium, np.linspace(-1, 1, 25)), 5),
    ),
    Case.shipped(
        "wave2d-ms",
        "Boundary values that swing fifty times, in an equation that is elliptic in space-time",
        paper=Recipe(
            partial(slab, 10, 1000),
            paper.train(1e-1),
            paper.fourier_mlp([1, 1, 100]),
            direct=jp.Direct(1e-2),
        ),
        tuned=local_recipe(partial(slab_by_differences, [14, 10, 350], 6), 6e-4, refine=False),
        classical=Recipe(partial(slab_by_differences, [14, 10, 400], 8), jp.Direct()),
        quick=Recipe(partial(slab_by_differences, [7, 6, 300], 2), jp.Train(300), _plane_by_time),
    ),
]
