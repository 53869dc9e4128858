"""The Gray-Scott and Kuramoto-Sivashinsky equations."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxprec as jp
from jaxprec import fdm, fem
from jaxprec.fdm.form import Jet as NodalJet
from jaxprec.fem.integrand import Jet
from jaxprec.problems import paper
from jaxprec.problems.case import Case, Recipe, linearised, march, stepwise, wide
from jaxprec.system import At

ALPHA, BETA, GAMMA = 100 / 16, 100 / 16**2, 100 / 16**4


def _spot(at: At, centre: float) -> Array:
    return jnp.exp(-80 * ((at.x[0] - 0.05 * centre) ** 2 + (at.x[1] - 0.02 * centre) ** 2))


SPECIES = [
    fem.Field("u", initial=lambda at: 1 - _spot(at, -1)),
    fem.Field("v", initial=lambda at: _spot(at, 1)),
]


def gray_scott(cells: int, grading: float = 0.0, degree: int = 1, cell: str | None = None) -> jp.System:
    """Two reacting species, with no flux through the boundary."""

    def form(fields: Sequence[Jet], tests: Sequence[Jet], at: At) -> Array:
        (u, v), (p, q) = fields, tests
        reaction = u.val * v.val**2
        first = (u.dt - 0.04 * (1 - u.val) + reaction) * p.val + 1e-5 * u.grad @ p.grad
        return first + (v.dt + 0.1 * v.val - reaction) * q.val + 5e-6 * v.grad @ q.grad

    return fem.system(
        jp.Mesh.box([-1, -1], [1, 1], cells, grading=grading, cell=cell),
        [replace(field, degree=degree) for field in SPECIES],
        form,
    )


def gray_scott_by_differences(cells: int, accuracy: int = 4) -> jp.System:
    """The spots start at the centre. On each side `cells` even cells reach 0.4, and then they widen."""
    step = 0.4 / cells
    outer = np.linspace(0, 1, 15)[1:]
    half = np.r_[step * np.arange(cells + 1), 0.4 + 14 * step * outer + (0.6 - 14 * step) * outer**3]
    axis = np.unique(np.r_[-half, half])

    def equations(fields: Sequence[NodalJet], at: At) -> tuple[Array, Array]:
        u, v = fields
        reaction = u.val * v.val**2
        return (
            u.dt - 1e-5 * u.laplacian - 0.04 * (1 - u.val) + reaction,
            v.dt - 5e-6 * v.laplacian + 0.1 * v.val - reaction,
        )

    def no_flux(fields: Sequence[NodalJet], at: At) -> list[Array]:
        return [field.grad @ at.normal for field in fields]

    return fdm.system(jp.Grid(axis, axis), SPECIES, equations, on={"boundary": no_flux}, accuracy=accuracy)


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


CASES = [
    Case(
        "gs",
        "Gray-Scott patterns",
        file="grayscott.dat",
        paper=Recipe(
            partial(gray_scott, 128),
            paper.march(200, 200, 1, paper.train(1e-1, 1000), first=20_000),
            paper.mlp([2, 2], paper.LARGE, 2),
        ),
        tuned=Recipe(
            partial(gray_scott_by_differences, 40),
            jp.March(200 * np.linspace(0, 1, 61) ** 1.6, scheme="crank-nicolson"),
        ),
        quick=Recipe(
            partial(gray_scott, 28, -0.8),
            stepwise(200, 60, 1e-2, 20),
            partial(jp.MLP, 2, 2, depth=3, frequency=3.0),
        ),
    ),
    Case(
        "ks",
        "The chaotic Kuramoto-Sivashinsky equation",
        file="Kuramoto_Sivashinsky.dat",
        paper=Recipe(
            partial(flame, 500, 2),
            paper.march(1, 1, 250, paper.train(1e-4, 15_000), first=15_000),
            paper.mlp([2 * np.pi], paper.LARGE),
        ),
        tuned=Recipe(partial(flame, 384, 12), march(1, 1e-9, jp.Direct())),
        quick=Recipe(
            partial(flame, 128, 6),
            linearised(np.linspace(0, 1, 251), jp.Refit()),
            partial(wide(1, 1, 250, 30), features=jp.Fourier.periodic(1, [0])),
        ),
    ),
]
