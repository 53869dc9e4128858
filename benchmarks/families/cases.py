"""The families. Each takes the degree of its elements, and some have a closed form."""

import runpy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np

import jaxprec as jp
from jaxprec import fem


@dataclass(frozen=True)
class Case:
    """Without an `exact` solution, each of the `checked` members is solved to the tolerance `truth`."""

    system: Callable[[int], jp.System]
    degree: int
    exact: Callable[..., Any] | None = None
    march: jp.March | None = None
    checked: int = 20
    truth: float = 1e-7


def plate(degree: int) -> jp.System:
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / "design.py"))["plate"](degree)


def cavity(degree: int, cells: int = 20, grading: float = 0.5) -> jp.System:
    walls = {"boundary": 0.0, "top": lambda at: (4 * at.x[0] * (1 - at.x[0]), 0.0)}
    return fem.system(
        jp.Mesh.box([0, 0], [1, 1], cells, grading=grading),
        [
            fem.Field("u", shape=(2,), degree=degree, dirichlet=walls),
            fem.Field("p", degree=degree - 1, pin=((0, 0), 0.0)),
        ],
        fem.navier_stokes(lambda at: 1 / at.args["reynolds"]),
        args={"reynolds": jp.Range(10, 400, log=True)},
    )


def hole(degree: int) -> jp.System:
    """A unit disc at 0, with a hole at 1 whose radius and centre vary."""

    def geometry(x: Any, args: Any) -> Any:
        share = (1 - (radius := jnp.linalg.norm(x))) / 0.7
        return x + share * ((args["radius"] - 0.3) * x / radius + jnp.array([args["right"], args["up"]]))

    return fem.system(
        jp.Mesh.from_geo(Path(__file__).with_name("annulus.geo")),
        fem.Field("u", degree=degree, dirichlet={"boundary": 0.0, "hole": 1.0}),
        fem.heat(1.0),
        args={"radius": jp.Range(0.2, 0.4), "right": jp.Range(-0.2, 0.2), "up": jp.Range(-0.2, 0.2)},
        geometry=geometry,
    )


def around_the_hole(x: Any, radius: Any, right: Any, up: Any) -> Any:
    """A Möbius map of the disc makes the two circles concentric."""
    centre, z = right + 1j * up, x[:, 0] + 1j * x[:, 1]
    b = 1 + right**2 + up**2 - radius**2
    a = 2 * centre / (b + jnp.sqrt(b**2 - 4 * (right**2 + up**2)))
    inside, rim = (jnp.log(abs((w - a) / (1 - a.conj() * w))) for w in (z, centre + radius))
    return (inside / rim)[:, None]


def plume(x: Any, diffusivity: Any, speed: Any) -> Any:
    """A Gaussian that drifts and spreads. Time is the last column."""
    variance = 0.02 + 2 * diffusivity * x[:, 2:]
    squares = (x[:, :1] - 0.35 - speed * x[:, 2:]) ** 2 + (x[:, 1:2] - 0.5) ** 2
    return 0.02 / variance * jnp.exp(-squares / (2 * variance))


def transport(degree: int) -> jp.System:
    def given(at: Any) -> Any:
        return plume(jnp.r_[at.x, at.t][None], at.args["diffusivity"], at.args["speed"])[0, 0]

    return fem.system(
        jp.Mesh.box([0, 0], [1, 1], 24),
        fem.Field("u", degree=degree, initial=given, dirichlet={"boundary": given}),
        lambda u, v, at: (
            (u.dt + at.args["speed"] * u.grad[0]) * v.val + at.args["diffusivity"] * u.grad @ v.grad
        ),
        args={"diffusivity": jp.Range(0.01, 0.1, log=True), "speed": jp.Range(0, 0.4)},
    )


def blocks(degree: int) -> jp.System:
    """The thermal block: a heated square of four materials."""

    def conductivity(at: Any) -> Any:
        return jnp.array([at.args[f"k{n}"] for n in range(4)])[(at.x[0] > 0.5) + 2 * (at.x[1] > 0.5)]

    return fem.system(
        jp.Mesh.box([0, 0], [1, 1], 48),
        fem.Field("u", degree=degree, dirichlet={"boundary": 0.0}),
        fem.heat(conductivity, source=1.0),
        args={f"k{n}": jp.Range(0.1, 1, log=True) for n in range(4)},
    )


CASES = {
    "plate": Case(plate, 1, checked=10, truth=3e-6),
    "blocks": Case(blocks, 1, checked=10, truth=1e-6),
    "cavity": Case(lambda degree: cavity(degree, 20, 0.95), 3, checked=4, truth=4e-4),
    "hole": Case(hole, 2, around_the_hole),
    "transport": Case(transport, 1, plume, jp.March(np.linspace(0, 1, 5), tol=1e-4), checked=10),
}
