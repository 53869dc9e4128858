"""Ten closed forms, none of which served to choose a constant of `LocalMLPs`. Each mesh is good for 1e-6."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.numpy import cos, exp, pi, sin

import jaxprec as jp
from benchmarks.accuracy import meshes
from benchmarks.accuracy.problems import Function, hooke, stated
from jaxprec import fdm, fem


@dataclass(frozen=True)
class ClosedForm:
    """`exact` maps a point to the components. The domain is its bounding box, less a hole at the origin."""

    system: jp.System
    exact: Function
    hole: float = 0.0

    def points(self, count: int = 50_000) -> np.ndarray:
        nodes = self.system.points
        x = np.random.default_rng(1).uniform(nodes.min(axis=0), nodes.max(axis=0), (count, nodes.shape[1]))
        return x[np.linalg.norm(x, axis=1) >= self.hole]


def manufactured(mesh: jp.Mesh, exact: Function, *laws: Function, degree: int = 6) -> ClosedForm:
    return ClosedForm(stated(mesh, exact, *laws, degree=degree).system, exact)


def quads(low: list[float], high: list[float], cells: int) -> jp.Mesh:
    return jp.Mesh.box(low, high, cells, cell="quad")


def helmholtz() -> ClosedForm:
    def exact(x: jax.Array) -> jax.Array:
        return cos(16 * (0.6 * x[0] + 0.8 * x[1])) + sin(16 * (0.96 * x[0] - 0.28 * x[1])) / 2

    return manufactured(quads([0, 0], [1, 1], 12), exact, lambda x, u, g: g, lambda x, u, g: -256 * u)


def scherk() -> ClosedForm:
    return manufactured(
        quads([-1.2, -1.2], [1.2, 1.2], 14),
        lambda x: jnp.log(cos(x[1]) / cos(x[0])),
        lambda x, u, g: g / jnp.sqrt(1 + g @ g),
    )


def kovasznay() -> ClosedForm:
    decay = 20 - np.sqrt(400 + 4 * np.pi**2)

    def exact(x: jax.Array) -> jax.Array:
        wake, phase = exp(decay * x[0]), 2 * pi * x[1]
        return jnp.array([1 - wake * cos(phase), decay / (2 * pi) * wake * sin(phase), (1 - wake**2) / 2])

    u = fem.Field("u", shape=(2,), degree=6, dirichlet={"boundary": lambda at: exact(at.x)[:2]})
    p = fem.Field("p", degree=5, pin=((1, 1.5), float((1 - np.exp(2 * decay)) / 2)))
    return ClosedForm(fem.system(quads([-0.5, -0.5], [1, 1.5], 10), [u, p], fem.navier_stokes(1 / 40)), exact)


def kirsch() -> ClosedForm:
    def exact(x: jax.Array) -> jax.Array:
        r, angle, kappa = jnp.hypot(*x), jnp.arctan2(x[1], x[0]), 1.8
        along = r * (kappa + 1) * cos(angle) + 2 / r * ((1 + kappa) * cos(angle) + cos(3 * angle))
        across = r * (kappa - 3) * sin(angle) + 2 / r * ((1 - kappa) * sin(angle) + sin(3 * angle))
        return jnp.array([along - 2 / r**3 * cos(3 * angle), across - 2 / r**3 * sin(3 * angle)])

    plate = meshes.meshed("Rectangle(1) = {-4, -4, 0, 8, 8}; Disk(2) = {0, 0, 0, 1};" + meshes.LESS, 0.4)
    return ClosedForm(stated(plate, exact, hooke(0.3), degree=6).system, exact, hole=1.0)


def front() -> ClosedForm:
    return manufactured(quads([0, 0], [1, 1], 36), lambda x: jnp.tanh(30 * (jnp.linalg.norm(x + 0.05) - 0.7)))


def crack() -> ClosedForm:
    side = np.r_[0, np.geomspace(1e-6, 1, 16)]
    mesh = jp.Mesh.from_grid(jp.Grid(np.r_[-side[:0:-1], side], side), cell="quad")

    def exact(x: jax.Array) -> jax.Array:
        return (x @ x + 1e-300) ** 0.25 * sin(jnp.arctan2(abs(x[1]), x[0]) / 2)

    u = fem.Field("u", degree=6, dirichlet={"boundary": lambda at: exact(at.x)})
    return ClosedForm(fem.system(mesh, u, lambda u, v, at: u.grad @ v.grad), exact)


def charge() -> ClosedForm:
    mesh = jp.Mesh.box([0, 0, 0], [1, 1, 1], 6, cell="hex")
    return manufactured(mesh, lambda x: 1 / jnp.linalg.norm(x - np.array([-0.4, 0.3, 0.6])), degree=5)


def nagumo() -> ClosedForm:
    def wave(x: jax.Array, t: jax.Array | float) -> jax.Array:
        return 1 / (1 + exp(-3 * x[0] - 4.5 * t))

    def form(u: Any, v: Any, at: Any) -> jax.Array:
        return (u.dt - 18 * u.val * (1 - u.val) * (u.val - 0.25)) * v.val + u.grad @ v.grad

    u = fem.Field(
        "u", degree=6, initial=lambda at: wave(at.x, 0.0), dirichlet={"boundary": lambda at: wave(at.x, at.t)}
    )
    mesh = jp.Mesh.box(-4, 2, 24).extrude(np.linspace(0, 1, 13))
    return ClosedForm(fem.system(mesh, u, form), lambda x: wave(x[:1], x[1]))


def franke() -> ClosedForm:
    def exact(x: jax.Array) -> jax.Array:
        a, b = 9 * x
        peaks = 0.75 * exp(-((a - 2) ** 2 + (b - 2) ** 2) / 4) + 0.5 * exp(-((a - 7) ** 2 + (b - 3) ** 2) / 4)
        return (
            peaks
            + 0.75 * exp(-((a + 1) ** 2) / 49 - (b + 1) / 10)
            - 0.2 * exp(-((a - 4) ** 2) - (b - 7) ** 2)
        )

    u = fdm.Field("u", dirichlet={"boundary": lambda at: exact(at.x)})
    grid = jp.Grid.box([0, 0], 1, 120)
    system = fdm.system(grid, u, lambda u, at: u.laplacian - jnp.trace(jax.hessian(exact)(at.x)), accuracy=6)
    return ClosedForm(system, exact)


def chirp() -> ClosedForm:
    return manufactured(jp.Mesh.box(0, 1, 300), lambda x: sin(1 / (x[0] + 0.03)) * (1 + x[0]), degree=8)


PROBLEMS: dict[str, Callable[[], ClosedForm]] = {
    "Helmholtz, k = 16": helmholtz,
    "Scherk's minimal surface": scherk,
    "Kovasznay flow, Re 40": kovasznay,
    "Kirsch's plate with a hole": kirsch,
    "A circular front": front,
    "A crack's tip, r^½": crack,
    "A point charge, in 3D": charge,
    "Nagumo's wave, in space and time": nagumo,
    "Franke's function, on a grid": franke,
    "A chirp, in 1D": chirp,
}
