"""Problems with closed forms. Sources and boundary data are derived from each by differentiation."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.numpy import cos, exp, pi, sin

import jaxprec as jp
from benchmarks.accuracy import meshes
from benchmarks.accuracy.meshes import box, meshed
from jaxprec import fem

Function = Callable[..., Any]


@dataclass(frozen=True)
class Problem:
    """`exact` maps the point, with any time last, to the components. `law` is the flux, from x, u and ∇u."""

    system: jp.System
    exact: Function
    law: Function = lambda x, u, grad: grad
    march: dict[str, Any] = field(default_factory=dict)


def stated(
    mesh: jp.Mesh,
    exact: Function,
    law: Function = lambda x, u, grad: grad,
    rest: Function = lambda x, u, grad: 0 * u,
    *,
    held: Any = "boundary",
    degree: int = 1,
    **conditions: Any,
) -> Problem:
    """−∇·law + rest = f, with the exact value on `held` and the exact flux elsewhere."""

    def flux(x: jax.Array) -> jax.Array:
        return law(x, exact(x), jax.jacfwd(exact)(x))

    def form(u: Any, v: Any, at: Any) -> jax.Array:
        x = at.x
        source = rest(x, exact(x), jax.jacfwd(exact)(x)) - jnp.trace(jax.jacfwd(flux)(x), axis1=-2, axis2=-1)
        return jnp.vdot(law(x, u.val, u.grad), v.grad) + jnp.vdot(rest(x, u.val, u.grad) - source, v.val)

    shape = jax.eval_shape(exact, np.ones(mesh.dim)).shape
    u = fem.Field("u", shape=shape, degree=degree, dirichlet={held: lambda at: exact(at.x)}, **conditions)
    natural = {"boundary": lambda u, v, at: -jnp.vdot(flux(at.x) @ at.normal, v.val)}
    return Problem(fem.system(mesh, u, form, on=None if held == "boundary" else natural), exact, law)


def evolving(
    mesh: jp.Mesh, exact: Function, order: int, rest: Function, times: np.ndarray, **march: Any
) -> Problem:
    """∂ₜu or ∂ₜ²u, − Δu + rest = f."""
    rate = jax.grad(exact, 1)
    inertia = rate if order == 1 else jax.grad(rate, 1)

    def form(u: Any, v: Any, at: Any) -> jax.Array:
        x, t = at.x, at.t
        source = (
            inertia(x, t) - jnp.trace(jax.hessian(exact)(x, t)) + rest(exact(x, t), jax.grad(exact)(x, t))
        )
        return ((u.dt if order == 1 else u.dtt) + rest(u.val, u.grad) - source) * v.val + u.grad @ v.grad

    def value(at: Any) -> jax.Array:
        return exact(at.x, at.t)

    u = fem.Field("u", initial=value, initial_rate=lambda at: rate(at.x, at.t), dirichlet={"boundary": value})
    return Problem(fem.system(mesh, u, form), lambda x: exact(x[:-1], x[-1]), march={"times": times, **march})


def vortex(mesh: jp.Mesh, viscosity: float) -> Problem:
    """A forced flow on Taylor-Hood elements."""

    def velocity(x: jax.Array) -> jax.Array:
        return jnp.array([sin(pi * x[0]) * cos(2 * pi * x[1]), -cos(pi * x[0]) * sin(2 * pi * x[1]) / 2])

    def pressure(x: jax.Array) -> jax.Array:
        return cos(3 * x[0]) * exp(x[1])

    def force(at: Any) -> jax.Array:
        laplacian = jnp.trace(jax.hessian(velocity)(at.x), axis1=1, axis2=2)
        return jax.jacfwd(velocity)(at.x) @ velocity(at.x) + jax.grad(pressure)(at.x) - viscosity * laplacian

    u = fem.Field("u", shape=(2,), degree=2, dirichlet={"boundary": lambda at: velocity(at.x)})
    system = fem.system(mesh, [u, fem.Field("p", pin=((0, 0), 1.0))], fem.navier_stokes(viscosity, force))
    return Problem(system, lambda x: jnp.append(velocity(x), pressure(x)))


def hooke(ratio: float) -> Function:
    return lambda x, u, grad: grad + grad.T + 2 * ratio / (1 - 2 * ratio) * jnp.trace(grad) * jnp.eye(len(x))


def corner(x: jax.Array) -> jax.Array:
    """Harmonic, and zero along the two sides of the L's re-entrant corner."""
    return (x @ x + 1e-300) ** (1 / 3) * sin(2 / 3 * (0.75 * pi + jnp.arctan2(-x[0] - x[1], x[1] - x[0])))


def plies(mesh: jp.Mesh, place: float, degree: int = 1) -> Problem:
    def k(x: jax.Array) -> jax.Array:
        return jnp.where(x[-1] > place, 1e3, 1.0)

    return stated(
        mesh, lambda x: sin(4 * (x[-1] - place)) * exp(x[0]) / k(x), lambda x, u, g: k(x) * g, degree=degree
    )


def inclusion(mesh: jp.Mesh, ratio: float, degree: int = 1) -> Problem:
    """A disc of another conductivity in a uniform field."""

    def exact(x: jax.Array) -> jax.Array:
        return x[0] * (1 + (1 - ratio) / (1 + ratio) * 0.25 / jnp.maximum(x @ x, 0.25))

    return stated(mesh, exact, lambda x, u, g: jnp.where(x @ x < 0.25, ratio, 1.0) * g, degree=degree)


def outflow(mesh: jp.Mesh, width: float) -> Problem:
    def exact(x: jax.Array) -> jax.Array:
        return jnp.prod(x * (1 - exp((x - 1) / width)))

    return stated(mesh, exact, lambda x, u, g: width * g, lambda x, u, g: g.sum())


def ripple(x: jax.Array) -> jax.Array:
    return cos(5 * x[0] - 2 * x[1]) * sin(4 * x[1] + x[0] ** 2)


def swirl(x: jax.Array) -> jax.Array:
    return sin(3 * x[0] + x[1] * x[2]) * cos(2 * x[1] - 2 * x[2])


def bump(x: jax.Array) -> jax.Array:
    return exp(-25 * ((x[0] - 0.6) ** 2 + 1.5 * (x[1] - 0.45) ** 2))


def square(size: float = 0.032) -> jp.Mesh:
    return meshed(meshes.SQUARE, size)


def west(x: np.ndarray) -> bool:
    return bool(x[0] < 1e-9)


def mode(x: jax.Array) -> jax.Array:
    return sin(pi * x[0]) * sin(2 * pi * x[1] + 0.5)


SMOOTH: dict[str, Callable[[], Problem]] = {
    "Poisson": lambda: stated(square(), ripple),
    "Poisson, 10⁴ nodes": lambda: stated(square(0.011), ripple),
    "Poisson, a bump": lambda: stated(box(32), bump),
    "Poisson, 8 half waves": lambda: stated(box(48), lambda x: sin(8 * pi * x[0]) * sin(7 * pi * x[1])),
    "Poisson, near a pole": lambda: stated(square(), lambda x: jnp.log(jnp.hypot(x[0] + 0.15, x[1] - 0.3))),
    "Poisson, a ring": lambda: stated(meshed(meshes.RING, 0.05), ripple),
    "Neumann on three sides": lambda: stated(square(), ripple, held=west),
    "300 K + 0.01 K": lambda: stated(box(32), lambda x: 300 + 0.01 * ripple(x)),
    "Cells stretched 1:20": lambda: stated(
        jp.Mesh.box([0, 0], [1, 0.05], 32), lambda x: ripple(x * np.r_[1, 20])
    ),
    "Varying coefficient": lambda: stated(
        square(), ripple, lambda x, u, g: exp(3 * sin(4 * x[0] * x[1])) * g
    ),
    "Anisotropy 100": lambda: stated(
        box(40), ripple, lambda x, u, g: jnp.array([[50.5, 49.5], [49.5, 50.5]]) @ g
    ),
    "Helmholtz, k = 20": lambda: stated(
        square(0.02), lambda x: sin(12 * x[0] + 16 * x[1]), rest=lambda x, u, g: -400 * u
    ),
    "Convection, cell Péclet 3": lambda: stated(
        square(), ripple, rest=lambda x, u, g: 200 * g @ jnp.array([x[1], 1 - x[0]])
    ),
    "Minimal surface": lambda: stated(
        box(32), lambda x: ripple(x) / 4, lambda x, u, g: g / jnp.sqrt(1 + g @ g)
    ),
    "Cubic reaction": lambda: stated(square(), ripple, rest=lambda x, u, g: 50 * u**3),
    "Plane strain": lambda: stated(
        square(), lambda x: jnp.array([ripple(x), ripple(x[::-1])]), hooke(0.3), held=west
    ),
    "Plane strain, ν = 0.49": lambda: stated(
        box(32), lambda x: jax.grad(ripple)(x)[::-1] * np.r_[1, -1], hooke(0.49)
    ),
    "P2, curved cells": lambda: stated(meshed(meshes.DISC, 0.1, 2), ripple, degree=2),
    "Taylor-Hood, Re 100": lambda: vortex(square(0.06), 1e-2),
    "Interval": lambda: stated(box(60, 1), lambda x: sin(15 * x[0] ** 2)),
    "3D Poisson": lambda: stated(meshed(meshes.CUBE, 0.1), swirl),
    "3D Poisson, 10⁴ nodes": lambda: stated(box(21, 3), swirl),
    "3D elasticity": lambda: stated(
        box(9, 3), lambda x: jnp.array([swirl(jnp.roll(x, k)) for k in range(3)]), hooke(0.3)
    ),
}

ROUGH: dict[str, Callable[[], Problem]] = {
    "Jump of 10³ along facets": lambda: plies(meshed(meshes.PLIES, 0.032), 0.4),
    "The same in 3D": lambda: plies(box(10, 3), 0.4),
    "Inclusion of 10³, curved cells": lambda: inclusion(meshed(meshes.INCLUSION, 0.1, 2), 1e3, 2),
    "Inclusion of 10⁻³, straight cells": lambda: inclusion(meshed(meshes.INCLUSION, 0.06), 1e-3),
    "Jump of 10³ inside cells": lambda: plies(square(), 0.437),
    "L-shape": lambda: stated(meshed(meshes.L_SHAPE, 0.06), corner),
    "L-shape, P2": lambda: stated(meshed(meshes.L_SHAPE, 0.12), corner, degree=2),
    "L-shape, graded": lambda: stated(meshed(meshes.L_SHAPE + meshes.GRADED, 0.07), corner),
    "Outflow layer, one cell": lambda: outflow(square(), 0.03),
    "Outflow layer, unresolved": lambda: outflow(box(32), 0.004),
    "Reaction layer": lambda: stated(
        square(), lambda x: exp(-60 * x[1]) * cos(3 * x[0]), rest=lambda x, u, g: 3600 * u
    ),
    "Interior front": lambda: stated(
        box(40), lambda x: jnp.arctan(50 * (jnp.hypot(x[0] + 0.05, x[1] + 0.05) - 0.7))
    ),
    "Fins two cells thick": lambda: stated(
        meshed(meshes.HEAT_SINK, 0.015),
        lambda x: 300 + 30 * exp(-2 * x[1]) * (1 + 0.3 * cos(25 * x[0]) * x[1]),
        held=lambda x: x[1] < 1e-9,
    ),
}

MARCHES: dict[str, Callable[[], Problem]] = {
    "Heat, 80 steps": lambda: evolving(
        square(), lambda x, t: mode(x) * exp(-5 * pi**2 * t), 1, lambda u, g: 0, np.linspace(0, 0.02, 81)
    ),
    "Heat, 10 long steps": lambda: evolving(
        box(32), lambda x, t: ripple(x) * sin(4 * t + 1), 1, lambda u, g: 0, np.linspace(0, 1, 11)
    ),
    "Wave, 400 steps": lambda: evolving(
        square(), lambda x, t: mode(x) * cos(5**0.5 * pi * t), 2, lambda u, g: 0, np.linspace(0, 0.8, 401)
    ),
    "Burgers, 50 steps": lambda: evolving(
        box(32),
        lambda x, t: ripple(x - t),
        1,
        lambda u, g: 10 * u * g.sum(),
        np.linspace(0, 0.1, 51),
        scheme="crank-nicolson",
    ),
}
