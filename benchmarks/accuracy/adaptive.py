"""Problems that need a mesh of their own, each from a coarse and even one.

The first are from Mitchell's collection at NIST. Each is written once, for JAX and for NGSolve: `u` takes a
module of functions and the two coordinates. Where the source is smooth it is derived from u.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxprec as jp
from jaxprec import fem

PI = np.pi
Function = Callable[[Any, Any, Any], Any]


@dataclass(frozen=True)
class Problem:
    """−∇·(k ∇u) + wind · ∇u + c u = f on a square of 4 x 4 boxes, less any that `keeps` drops."""

    u: Function
    low: float = 0.0
    k: Function = lambda m, x, y: 1.0
    c: Function = lambda m, x, y: 0.0
    wind: tuple[float, float] = (0.0, 0.0)
    is_harmonic: bool = False
    angle: float = 0.0  # of a re-entrant corner at the origin
    tolerances: tuple[float, ...] = (1e-3, 1e-6)

    def mesh(self) -> jp.Mesh:
        box = jp.Mesh.box([self.low] * 2, [1, 1], 4)
        if not self.angle:
            return box
        points = box.points
        cells = np.vstack([_about_origin(points, cell) for cell in box.cells.reshape(-1, 2, 3)])
        centres = points[cells].mean(axis=1)
        cells = cells[np.arctan2(centres[:, 1], centres[:, 0]) % (2 * PI) < self.angle]
        if self.angle == 2 * PI:  # the slit's lower side has points of its own, a hair below
            on_slit = (points[:, 1] == 0) & (points[:, 0] > 0)
            is_below = points[cells][..., 1].sum(axis=1, keepdims=True) < 0
            cells = np.where(is_below & on_slit[cells], cells + len(points), cells)
            points = np.r_[points, points * [1, 0] - [0, 1e-200]]
        used, cells = np.unique(cells, return_inverse=True)
        return jp.Mesh(points[used], cells.reshape(-1, 3), allow="cracks")

    def exact(self, x: jax.Array) -> jax.Array:
        return self.u(Jax, *x)

    def system(self) -> jp.System:
        def form(u: Any, v: Any, at: Any) -> jax.Array:
            k, c, wind = self.k(Jax, *at.x), self.c(Jax, *at.x), jnp.array(self.wind)
            source = 0.0
            if not self.is_harmonic:
                source = -k * jnp.trace(jax.hessian(self.exact)(at.x)) + wind @ jax.grad(self.exact)(at.x)
                source += c * self.exact(at.x)
            return k * u.grad @ v.grad + (wind @ u.grad + c * u.val - source) * v.val

        return fem.system(
            self.mesh(), fem.Field("u", dirichlet={"boundary": lambda at: self.exact(at.x)}), form
        )


class Jax:
    """The functions that NGSolve has too, by its names."""

    sin, cos, exp, sqrt, atan, atan2, log = (
        jnp.sin,
        jnp.cos,
        jnp.exp,
        jnp.sqrt,
        jnp.arctan,
        jnp.arctan2,
        jnp.log,
    )

    @staticmethod
    def IfPos(test: jax.Array, then: Any, otherwise: Any) -> jax.Array:
        return jnp.where(test > 0, then, otherwise)


def _about_origin(points: np.ndarray, pair: np.ndarray) -> np.ndarray:
    """A box's two triangles, with its diagonal turned to point along the rays from the origin."""
    corners = np.unique(pair)
    if points[corners].mean(axis=0).prod() > 0:
        return pair
    return corners[[[0, 1, 2], [1, 2, 3]]]


def _radius(m: Any, x: Any, y: Any) -> Any:
    return m.sqrt(x * x + y * y + 1e-100)


def _angle(m: Any, x: Any, y: Any) -> Any:
    """From 0 to 2π."""
    return m.atan2(y, x) + m.IfPos(-y, 2 * PI, 0)


def corner(angle: float) -> Problem:
    def u(m: Any, x: Any, y: Any) -> Any:
        return _radius(m, x, y) ** (PI / angle) * m.sin(PI / angle * _angle(m, x, y))

    return Problem(u, -1, is_harmonic=True, angle=angle)


def layer(width: float) -> Problem:
    def u(m: Any, x: Any, y: Any) -> Any:
        return (1 - m.exp((x - 1) / width)) * (1 - m.exp((y - 1) / width)) * m.cos(PI * (x + y))

    return Problem(u, -1, k=lambda m, x, y: width, wind=(2, 1))


def kellogg(m: Any, x: Any, y: Any) -> Any:
    tau, rho, sigma = 0.1, PI / 4, -14.92256510455152
    theta = _angle(m, x, y)
    pairs = [
        (PI / 2 - sigma, PI / 2 - rho),
        (rho, PI - sigma),
        (sigma, PI + rho),
        (PI / 2 - rho, 3 * PI / 2 + sigma),
    ]
    first, second, third, fourth = (np.cos(a * tau) * m.cos((theta - b) * tau) for a, b in pairs)
    upper, lower = m.IfPos(theta - PI / 2, second, first), m.IfPos(theta - 3 * PI / 2, fourth, third)
    return _radius(m, x, y) ** tau * m.IfPos(theta - PI, lower, upper)


SHIFT = 1 / (10 * PI)

NIST = {
    "Polynomial": Problem(lambda m, x, y: 2**40 * (x * (1 - x) * y * (1 - y)) ** 10),
    "Corner, 5π/4": corner(5 * PI / 4),
    "Corner, 3π/2": corner(3 * PI / 2),
    "Corner, 7π/4": corner(7 * PI / 4),
    "Slit": corner(2 * PI),
    "Peak": Problem(lambda m, x, y: m.exp(-1000 * ((x - 0.5) ** 2 + (y - 0.5) ** 2))),
    "Layer, 0.1": layer(0.1),
    "Layer, 0.001": layer(1e-3),
    "Boundary singularity": Problem(lambda m, x, y: (x + 1e-100) ** 0.6),
    "Oscillatory": Problem(
        lambda m, x, y: m.sin(1 / (SHIFT + _radius(m, x, y))),
        c=lambda m, x, y: -1 / (SHIFT + _radius(m, x, y)) ** 4,
    ),
    "Wave front": Problem(lambda m, x, y: m.atan(50 * (_radius(m, x - 0.5, y - 0.5) - 0.25))),
    "Interior line": Problem(
        lambda m, x, y: m.cos(PI * y / 2) + m.IfPos(x, (x * x + 1e-100) ** 1.005, 0), -1
    ),
    "Kellogg": Problem(
        kellogg,
        -1,
        k=lambda m, x, y: m.IfPos(x * y, 161.4476387975881, 1),
        is_harmonic=True,
        tolerances=(1e-3,),
    ),
}

MORE = {
    "A source just outside": Problem(lambda m, x, y: m.log(_radius(m, x - 0.3, y + 0.002)), is_harmonic=True),
    "Two bumps on a slope": Problem(
        lambda m, x, y: (
            x
            + 1 / (1 + 900 * _radius(m, x - 0.31, y - 0.62) ** 2)
            - m.exp(-90 * _radius(m, x - 0.8, y - 0.2) ** 2)
        )
    ),
    "A cusp on a side": Problem(
        lambda m, x, y: _radius(m, x - 0.5, y) ** 0.35 * m.cos(0.35 * m.atan2(y, x - 0.5) + 1),
        is_harmonic=True,
    ),
    "A reaction layer": Problem(
        lambda m, x, y: 1 - m.exp(-x / 0.004) * (1 + y * y), k=lambda m, x, y: 0.004**2, c=lambda m, x, y: 1.0
    ),
    "A wave from a point": Problem(
        lambda m, x, y: m.cos(25 * _radius(m, x + 0.05, y - 0.4)) / m.sqrt(_radius(m, x + 0.05, y - 0.4)),
        c=lambda m, x, y: -625.0,
    ),
}

# Those above helped to choose the method's constants. These were written later. The chirp and the two cusps
# then showed faults, which were mended.
OWN = {
    "A dipole under a corner": Problem(
        lambda m, x, y: (x + 0.01) / _radius(m, x + 0.01, y + 0.02) ** 2, is_harmonic=True
    ),
    "A slanted front": Problem(lambda m, x, y: 1 / (1 + m.exp(40 * (y - 0.3 - 0.5 * x * x)))),
    "Two cusps": Problem(
        lambda m, x, y: (
            _radius(m, x, y) ** 0.45 * m.sin(0.45 * m.atan2(y, x) + 2)
            + _radius(m, x - 0.75, y) ** 0.8 * m.cos(0.8 * m.atan2(y, x - 0.75))
        ),
        is_harmonic=True,
    ),
    "A chirp": Problem(lambda m, x, y: m.sin(22 * x * x * (1 + y)) * m.exp(-y), c=lambda m, x, y: 30 * x),
    "A plume in a wind": Problem(
        lambda m, x, y: m.exp(-((y - 0.45) ** 2) / (0.02 * (x + 0.1))) / m.sqrt(x + 0.1),
        k=lambda m, x, y: 0.005,
        wind=(1, 0),
    ),
}
