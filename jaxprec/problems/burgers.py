"""Burgers' equation in one and two dimensions."""

from dataclasses import replace
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxprec as jp
from jaxprec import fem
from jaxprec.fem.integrand import Jet
from jaxprec.problems import paper
from jaxprec.problems.builders import LOOSE_ILU, local_mlps, local_recipe, quick_march
from jaxprec.problems.case import Case, Recipe
from jaxprec.problems.random_data import burgers_modes
from jaxprec.problems.recipes import by_soap
from jaxprec.system import At


def shock(cells: int, *, grading: float = 0.0, degree: int = 1, time_cells: int | None = None) -> jp.System:
    """u_t + u u_x = (0.01/π) u_xx from −sin(πx), on a space-time mesh if it has `time_cells`."""
    line = jp.Mesh.box(-1, 1, cells, grading=grading)
    return fem.system(
        line.extrude(np.linspace(0, 1, time_cells + 1)) if time_cells else line,
        fem.Field(
            "u", degree=degree, initial=lambda at: -jnp.sin(jnp.pi * at.x[0]), dirichlet={"boundary": 0.0}
        ),
        lambda u, v, at: (u.dt + u.val * u.grad[0]) * v.val + 0.01 / jnp.pi * u.grad @ v.grad,
    )


def periodic(
    length: float, cells: int, smoothing: float = 0.0, degree: int = 1, cell: str | None = None
) -> jp.System:
    """w_t + (w·∇)w = 0.001 Δw on a periodic square, from random waves of period 1.

    No mesh here resolves the shocks. `smoothing` adds that multiple of h² |∇w| to the viscosity.
    """

    def form(w: Jet, v: Jet, at: At) -> Array:
        viscosity = 0.001 + (smoothing and smoothing * at.h**2 * jnp.sqrt(1 + jnp.sum(w.grad**2)))
        return (w.dt + w.grad @ w.val) @ v.val + viscosity * jnp.vdot(w.grad, v.grad)

    def initial(at: At) -> Array:
        A, B, c, m = burgers_modes()
        phases = 2 * jnp.pi * (np.arange(4)[:, None] * at.x[0] + np.arange(4) * at.x[1])
        return 2 * (A * jnp.sin(phases) + B * jnp.cos(phases)).sum(axis=(1, 2)) / m + c

    return fem.system(
        jp.Mesh.box([0, 0], length, cells, cell=cell),
        fem.Field(
            "w", shape=(2,), degree=degree, initial=initial, periodic=[("left", "right"), ("bottom", "top")]
        ),
        form,
    )


SHOCK_MARCH = jp.March(
    np.linspace(0, 1, 401), jp.Auto(6e-2, refine=False, preconditioner=LOOSE_ILU), scheme=jp.GaussLegendre(1)
)

CASES = [
    Case.shipped(
        "burgers1d-c",
        "A viscous shock",
        file="burgers1d.dat",
        paper=Recipe(
            partial(shock, 500, time_cells=20),
            jp.Newton(10, paper.train(1e-4, 2000), tol=0),
            paper.mlp([2, 1], paper.SMALL),
        ),
        tuned=local_recipe(partial(shock, 16), 5e-7, end=1),
        quick=local_recipe(partial(shock, 60, grading=-0.95, time_cells=12), 1e-2, refine=False),
    ),
    Case.shipped(
        "burgers2d-c",
        "Shocks from random waves on a periodic square",
        file="burgers2d_0.dat",
        paper=Recipe(
            partial(periodic, 4, 112),
            paper.march(1, 50, 10, paper.train(1e-1, 2000), first=40_000),
            paper.mlp([4, 4], paper.LARGE, 2),
        ),
        tuned=Recipe(partial(periodic, 1, 56, 0, 2, "quad"), SHOCK_MARCH, local_mlps, period=1),
        # The mesh serves only the estimate, which on a fine one outlasts the training.
        pinn=partial(by_soap, system=partial(periodic, 1, 12, 0, 2, "quad")),
        quick=replace(quick_march(partial(periodic, 1, 24, 0.3), 1), period=1),
    ),
]
