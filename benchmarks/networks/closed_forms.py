"""Closed forms for `LocalMLPs`. Those of `SEEN` showed faults that were mended. The others changed nothing.

Each is a function of the degree, or of a grid's accuracy. At `FINE` its mesh is good for 1e-6.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.numpy import cos, exp, pi, sin

import jaxprec as jp
from benchmarks.accuracy.problems import Function, corner, hooke, stated
from jaxprec import fdm, fem

FINE = 6


@dataclass(frozen=True)
class ClosedForm:
    """`exact` maps a point to the components. The domain is the part of its bounding box that it `holds`."""

    system: jp.System
    exact: Function
    holds: Function = lambda x: np.ones(len(x), bool)

    def points(self, count: int = 50_000) -> np.ndarray:
        nodes = self.system.points
        x = np.random.default_rng(1).uniform(nodes.min(axis=0), nodes.max(axis=0), (count, nodes.shape[1]))
        return x[self.holds(x)]


def manufactured(mesh: jp.Mesh, degree: int, exact: Function, *laws: Function) -> ClosedForm:
    return ClosedForm(stated(mesh, exact, *laws, degree=degree).system, exact)


def quads(low: list[float], high: list[float], cells: int) -> jp.Mesh:
    return jp.Mesh.box(low, high, cells, cell="quad")


def eriksson_johnson(degree: int) -> ClosedForm:
    diffusion = 0.02
    fast, slow = (1 + np.array([1, -1]) * np.hypot(1, 2 * np.pi * diffusion)) / (2 * diffusion)

    def exact(x: jax.Array) -> jax.Array:
        return (exp(slow * (x[0] - 1)) - exp(fast * (x[0] - 1))) * cos(pi * x[1])

    grid = jp.Grid(1 - np.linspace(1, 0, 25) ** 2, np.linspace(0, 1, 7))
    mesh = jp.Mesh.from_grid(grid, cell="quad")
    return manufactured(mesh, degree, exact, lambda x, u, g: diffusion * g, lambda x, u, g: g[0])


def liouville(degree: int) -> ClosedForm:
    return manufactured(
        quads([-0.65, -0.65], [0.65, 0.65], 20),
        degree,
        lambda x: jnp.log(8 / (1 - x @ x) ** 2),
        lambda x, u, g: g,
        lambda x, u, g: exp(u),
    )


def spiral(degree: int) -> ClosedForm:
    viscosity = 0.1
    inflow = 3 * viscosity

    def exact(x: jax.Array) -> jax.Array:
        r = jnp.hypot(*x)
        velocity = jnp.array([-x[1], x[0]]) / r**3 - inflow * x / r**2
        return jnp.append(velocity, -1 / (4 * r**4) - inflow**2 / (2 * r**2))

    u = fem.Field("u", shape=(2,), degree=degree, dirichlet={"boundary": lambda at: exact(at.x)[:2]})
    p = fem.Field("p", degree=degree - 1, pin=((2, 1), -1 / 100 - inflow**2 / 10))
    return ClosedForm(fem.system(quads([0.6, -0.5], [2, 1], 14), [u, p], fem.navier_stokes(viscosity)), exact)


def catenoid(degree: int) -> ClosedForm:
    return manufactured(
        quads([1.1, -1], [3, 1.5], 24),
        degree,
        lambda x: jnp.arccosh(jnp.linalg.norm(x)),
        lambda x, u, g: g / jnp.sqrt(1 + g @ g),
    )


def wang(degree: int) -> ClosedForm:
    shear, wavenumber = 2.0, 4.0

    def exact(x: jax.Array) -> jax.Array:
        amplitude, phase = exp(-wavenumber * x[1]), wavenumber * x[0]
        pressure = shear * amplitude * cos(phase) * (x[1] + 1 / wavenumber) - amplitude**2 / 2
        return jnp.array([shear * x[1] - amplitude * cos(phase), amplitude * sin(phase), pressure])

    u = fem.Field("u", shape=(2,), degree=degree, dirichlet={"boundary": lambda at: exact(at.x)[:2]})
    p = fem.Field("p", degree=degree - 1, pin=((0, 0), shear / wavenumber - 0.5))
    return ClosedForm(fem.system(quads([0, 0], [2, 1], 10), [u, p], fem.navier_stokes(0.05)), exact)


def dislocation(degree: int) -> ClosedForm:
    ratio = 0.3

    def exact(x: jax.Array) -> jax.Array:
        a, b = x - np.array([0.3, -0.15])
        square = a**2 + b**2
        along = jnp.arctan2(b, a) + a * b / (2 * (1 - ratio) * square)
        across = ((1 - 2 * ratio) * jnp.log(square) + (a**2 - b**2) / square) / (4 * (ratio - 1))
        return jnp.array([along, across])

    return manufactured(quads([0, 0], [1, 1], 16), degree, exact, hooke(ratio))


def front(degree: int) -> ClosedForm:
    def exact(x: jax.Array) -> jax.Array:
        return jnp.arctan(25 * (x[1] - 0.5 - 0.15 * sin(5 * x[0])))

    return manufactured(quads([0, 0], [1, 1], 40), degree, exact)


def l_shape(degree: int) -> ClosedForm:
    def holds(x: np.ndarray) -> np.ndarray:
        return (x[:, 0] < 0) | (x[:, 1] > 0)

    side = np.r_[0, np.geomspace(1e-5, 1, 13)]
    axis = np.r_[-side[:0:-1], side]
    square = jp.Mesh.from_grid(jp.Grid(axis, axis), cell="quad")
    cells = square.cells[holds(square.points[square.cells].mean(axis=1))]
    vertices, cells = np.unique(cells, return_inverse=True)
    mesh = jp.Mesh(square.points[vertices], cells)
    u = fem.Field("u", degree=degree, dirichlet={"boundary": lambda at: corner(at.x)})
    return ClosedForm(fem.system(mesh, u, lambda u, v, at: u.grad @ v.grad), corner, holds)


def yukawa(degree: int) -> ClosedForm:
    def exact(x: jax.Array) -> jax.Array:
        r = jnp.linalg.norm(x - np.array([0.4, 1.5, 0.7]))
        return exp(-2 * r) / r

    mesh = jp.Mesh.box([0, 0, 0], [1, 1, 1], 5, cell="hex")
    return manufactured(mesh, degree, exact, lambda x, u, g: g, lambda x, u, g: 4 * u)


def plume(degree: int) -> ClosedForm:
    def pulse(x: jax.Array, t: jax.Array | float) -> jax.Array:
        return exp(-((x[0] - t) ** 2) / (0.04 * (t + 0.5))) / jnp.sqrt(t + 0.5)

    def form(u: Any, v: Any, at: Any) -> jax.Array:
        return (u.dt + u.grad[0]) * v.val + 0.01 * u.grad @ v.grad

    held = {"boundary": lambda at: pulse(at.x, at.t)}
    u = fem.Field("u", degree=degree, initial=lambda at: pulse(at.x, 0.0), dirichlet=held)
    mesh = jp.Mesh.box(-0.6, 1.6, 36).extrude(np.linspace(0, 1, 19))
    return ClosedForm(fem.system(mesh, u, form), lambda x: pulse(x[:1], x[1]))


def ripples(accuracy: int) -> ClosedForm:
    def exact(x: jax.Array) -> jax.Array:
        return cos(12 * x @ x) * exp(-2 * x @ x) + x[0] * x[1]

    def equation(u: Any, at: Any) -> jax.Array:
        return u.laplacian - jnp.trace(jax.hessian(exact)(at.x))

    u = fdm.Field("u", dirichlet={"boundary": lambda at: exact(at.x)})
    grid = jp.Grid.box([-0.3, -0.3], 1, 130)
    return ClosedForm(fdm.system(grid, u, equation, accuracy=accuracy + accuracy % 2), exact)


def turning_point(degree: int) -> ClosedForm:
    diffusion = 1e-4
    return manufactured(
        jp.Mesh.box(-1, 1, 400),
        degree,
        lambda x: cos(pi * x[0]) + jax.scipy.special.erf(x[0] / np.sqrt(2 * diffusion)),
        lambda x, u, g: diffusion * g,
        lambda x, u, g: -x[0] * g[0],
    )


SEEN = {"Liouville's equation, Δu = eᵘ": liouville, "A spiral flow with suction": spiral}
PROBLEMS: dict[str, Callable[[int], ClosedForm]] = {
    "Eriksson and Johnson's layer": eriksson_johnson,
    "A catenoid, as a minimal surface": catenoid,
    "Wang's shear flow": wang,
    "A solid near an edge dislocation": dislocation,
    "A wavy front": front,
    "An L-shape's corner, r^⅔": l_shape,
    "A screened charge, in 3D": yukawa,
    "A plume, in space and time": plume,
    "Ripples, on a grid": ripples,
    "A turning point, in 1D": turning_point,
    **SEEN,
}
