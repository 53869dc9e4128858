"""Schäfer and Turek's case 2D-2: the same channel at Reynolds number 100, where the cylinder sheds vortices.

It turns for a moment at the start, so that it sheds soon. The forces are those of the last period.
"""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
from scipy.interpolate import CubicSpline

import jaxprec as jp
from jaxprec import fem

PUBLISHED = {"Largest drag": "3.22 to 3.24", "Largest lift": "0.98 to 1.01", "Strouhal": "0.295 to 0.305"}
HEIGHT, DIAMETER, MEAN = 0.41, 0.1, 1.0


def inflow(at):
    y = at.x[1] / HEIGHT
    return 6 * MEAN * y * (1 - y), 0.0


def spin(at):
    return 30 * jnp.sin(jnp.pi * jnp.minimum(at.t / 0.2, 1)) * jnp.array([0.2 - at.x[1], at.x[0] - 0.2])


def system(degree, size=0.06):
    walls = {"inlet": inflow, "walls": 0.0, "cylinder": spin}
    velocity = fem.Field("u", shape=(2,), degree=degree, dirichlet=walls, initial=inflow)
    mesh = jp.Mesh.from_geo(Path(__file__).with_name("channel.geo"), size=size)
    return fem.system(
        mesh, [velocity, fem.Field("p", degree=degree - 1)], fem.navier_stokes(1e-3, steady=False)
    )


def run():
    coarse, channel, sol = system(degree=3), system(degree=4), None
    for flow, times, scheme in [
        (coarse, np.linspace(0, 0.2, 11), "bdf2"),
        (coarse, np.linspace(0.2, 3.6, 281), "crank-nicolson"),
        (channel, np.linspace(3.6, 3.61, 4), "bdf2"),  # which damps what the change of degree has left
        (channel, np.linspace(3.61, 4.81, 241), "crank-nicolson"),
    ]:
        inner = jp.Newton(1, jp.Direct()) if sol else jp.Direct()  # the abrupt start needs more Newton steps
        sol = jp.solve(flow, jp.March(times, inner, scheme=scheme), start=sol)
    drag, lift = -2 * channel.reaction(sol, "cylinder")[:, :2].T / (MEAN**2 * DIAMETER)
    start, _, end = CubicSpline(times, lift).roots(extrapolate=False)[-3:]
    period = np.linspace(start, end, 1000)
    largest = [CubicSpline(times, force)(period).max() for force in (drag, lift)]
    return sol, [*largest, DIAMETER / MEAN / (end - start)]
