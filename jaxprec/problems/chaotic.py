"""The Gray-Scott and Kuramoto-Sivashinsky equations."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxprec as jp
from jaxprec import fdm, fem
from jaxprec.fem.integrand import Jet
from jaxprec.problems import paper
from jaxprec.problems.builders import (
    LOOSE_ILU,
    local_mlps,
    quick_march,
)
from jaxprec.problems.case import Case, Recipe
from jaxprec.system import At

ALPHA, BETA, GAMMA = 100 / 16, 100 / 16**2, 100 / 16**4


def _spot(at: At, centre: float) -> Array:
    return jnp.exp(-80 * ((at.x[0] - 0.05 * centre) ** 2 + (at.x[1] - 0.02 * centre) ** 2))


SPECIES = [
    fem.Field("u", initial=lambda at: 1 - _spot(at, -1)),
    fem.Field("v", initial=lambda at: _spot(at, 1)),
]


def gray_scott(axis: np.ndarray, degree: int = 1, cell: str | None = None) -> jp.System:
    """Two reacting species, with no flux through the boundary."""

    def form(fields: Sequence[Jet], tests: Sequence[Jet], at: At) -> Array:
        (u, v), (p, q) = fields, tests
        reaction = u.val * v.val**2
        first = (u.dt - 0.04 * (1 - u.val) + reaction) * p.val + 1e-5 * u.grad @ p.grad
        return first + (v.dt + 0.1 * v.val - reaction) * q.val + 5e-6 * v.grad @ q.grad

    return fem.system(
        jp.Mesh.from_grid(jp.Grid(axis, axis), cell=cell),
        [replace(field, degree=degree) for field in SPECIES],
        form,
    )


def flame(cells: int, accuracy: int) -> jp.System:
    """u_t + α u u_x + β u_xx + γ u_xxxx = 0, by differences: Lagrange elements have no fourth derivative."""
    return fdm.system(
        jp.Grid.box(0, 2 * np.pi, cells),
        fdm.Field(
            "u", initial=lambda at: jnp.cos(at.x[0]) * (1 + jnp.sin(at.x[0])), periodic=[("left", "right")]
        ),
        lambda u, at: u.dt + ALPHA * u.val * u.d(0) + BETA * u.d(0, 0) + GAMMA * u.d(0, 0, 0, 0),
        accuracy=accuracy,
    )


AROUND_SPOTS = np.r_[-1, -0.55, np.linspace(-0.36, 0.36, 11), 0.55, 1]  # an axis that is finest at the spots

CASES = [
    Case.shipped(
        "gs",
        "Gray-Scott patterns",
        file="grayscott.dat",
        paper=Recipe(
            partial(gray_scott, np.linspace(-1, 1, 129)),
            paper.march(200, 200, 1, paper.train(1e-1, 1000), first=20_000),
            paper.mlp([2, 2], paper.LARGE, 2),
        ),
        tuned=Recipe(
            partial(gray_scott, AROUND_SPOTS, 6, "quad"),
            jp.March(np.linspace(0, 200, 11), jp.Auto(2e-3, refine=False, preconditioner=LOOSE_ILU)),
            local_mlps,
        ),
        quick=quick_march(partial(gray_scott, AROUND_SPOTS, 3, "quad"), 200),
    ),
    Case.shipped(
        "ks",
        "The chaotic Kuramoto-Sivashinsky equation",
        file="Kuramoto_Sivashinsky.dat",
        paper=Recipe(
            partial(flame, 500, 2),
            paper.march(1, 1, 250, paper.train(1e-4, 15_000), first=15_000),
            paper.mlp([2 * np.pi], paper.LARGE),
        ),
        tuned=Recipe(
            partial(flame, 384, 12),
            jp.March(np.linspace(0, 1, 11), jp.Auto(6e-6, refine=False), tol=1e-7),
            local_mlps,
        ),
        quick=quick_march(partial(flame, 128, 6), 1),
    ),
]
