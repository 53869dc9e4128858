"""The three Navier-Stokes cases, all with viscosity 0.01 and Taylor-Hood elements."""

from functools import partial

import jax.numpy as jnp
from jax import Array

import jaxprec as jp
from jaxprec import fem
from jaxprec.problems import paper
from jaxprec.problems.builders import local_recipe, quick_march
from jaxprec.problems.case import Case, Recipe, mesh
from jaxprec.system import At

VISCOSITY = 0.01


def _parabola(s: Array) -> tuple[Array, float]:
    return 4 * s * (1 - s), 0.0


def cavity(square: jp.Grid, degree: int = 2, cell: str | None = None) -> jp.System:
    """The lid-driven cavity."""
    walls = {"boundary": 0.0, "top": lambda at: _parabola(at.x[0])}
    fields = [
        fem.Field("u", shape=(2,), degree=degree, dirichlet=walls),
        fem.Field("p", degree=degree - 1, pin=((0, 0), 0.0)),
    ]
    return fem.system(jp.Mesh.from_grid(square, cell=cell), fields, fem.navier_stokes(VISCOSITY))


def step(mesh_name: str, degree: int = 2) -> jp.System:
    """Flow over a backward-facing step, with a free outlet."""
    walls = {"wall": 0.0, "inlet": lambda at: _parabola(at.x[1])}
    fields = [fem.Field("u", shape=(2,), degree=degree, dirichlet=walls), fem.Field("p", degree=degree - 1)]
    return fem.system(mesh(mesh_name), fields, fem.navier_stokes(VISCOSITY))


def channel(
    cells: int | list[int], grading: float = 0.0, degree: int = 2, cell: str | None = None
) -> jp.System:
    """A channel, at rest at first, whose inflow goes back and forth."""

    def inflow(at: At) -> tuple[Array, float]:
        return jnp.sin(jnp.pi * at.x[1]) * jnp.sin(jnp.pi * jnp.array([1, 3, 5]) * at.t).sum(), 0.0

    def force(at: At) -> tuple[float, Array]:
        return 0.0, -jnp.sin(jnp.pi * at.x).prod() * jnp.sin(jnp.pi * at.t)

    walls = {"left": inflow, "bottom": 0.0, "top": 0.0}
    return fem.system(
        jp.Mesh.box([0, 0], [2, 1], cells, grading=grading, cell=cell),
        [
            fem.Field("u", shape=(2,), degree=degree, initial=0.0, dirichlet=walls),
            fem.Field("p", degree=degree - 1),
        ],
        fem.navier_stokes(VISCOSITY, force, steady=False),
    )


NEWTON = jp.Newton(20, paper.train_flow(1000), tol=0)
NET = partial(jp.MLP, 2, 3)

CASES = [
    Case.shipped(
        "ns2d-c",
        "The lid-driven cavity at Reynolds number 100",
        file="lid_driven_a4.dat",
        paper=Recipe(partial(cavity, jp.Grid.box([0, 0], 1, 50)), NEWTON, paper.mlp([1, 1], paper.SMALL, 3)),
        tuned=local_recipe(partial(cavity, jp.Grid.box([0, 0], 1, 8, grading=0.5)), 1.6e-4),
        quick=Recipe(
            partial(cavity, jp.Grid.box([0, 0], 1, 10, grading=0.5)),
            jp.Newton(4, jp.Train(200)),
            partial(NET, depth=3),
        ),
    ),
    Case.shipped(
        "ns2d-cg",
        "Flow over a backward-facing step",
        file="ns_0_obstacle.dat",
        paper=Recipe(partial(step, "ns2d-cg"), NEWTON, paper.mlp([4, 2], paper.SMALL, 3)),
        tuned=local_recipe(partial(step, "ns2d-cg-graded", 3), 3e-4, refine=False),
        quick=Recipe(
            partial(step, "ns2d-cg-coarse"), jp.Newton(8, jp.Train(150), damping=None), partial(NET, depth=3)
        ),
    ),
    Case.shipped(
        "ns2d-lt",
        "A channel with an oscillating inflow",
        file="ns_long.dat",
        paper=Recipe(
            partial(channel, [60, 30]),
            paper.march(5, 50, 1, paper.train_flow(1000), first=100_000),
            paper.mlp([2, 1], paper.LARGE, 3),
        ),
        tuned=local_recipe(partial(channel, [8, 6], 0.6, 3, "quad"), 5e-3, end=5, refine=False),
        quick=quick_march(partial(channel, [8, 6], 0.5), 5),
    ),
]
