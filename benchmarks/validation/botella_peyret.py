"""The lid-driven cavity at Reynolds number 1000.

At the lid's corners the pressure has no finite norm. So, as in the publication, the fields are what remains
once the creeping flow in those corners is subtracted.
"""

import jax
import jax.numpy as jnp
import numpy as np

import jaxprec as jp
from jaxprec import fem

PUBLISHED = {
    "Least u on x = 0.5": "-0.3885698",
    "Least v on y = 0.5": "-0.5270771",
    "Largest v on y = 0.5": "0.3769447",
}


def corner_flows(x):
    """The sum of Taylor's Stokes flows in the two corners, each of which moves with the lid."""
    angle = jnp.arctan2(jnp.array([x[0], 1 - x[0]]), 1 - x[1])  # from each side wall
    sin, cos = jnp.sin(angle), jnp.cos(angle)
    along = np.pi / 2 * (angle - sin * cos) - sin**2
    upwards = angle + sin * cos - np.pi / 2 * sin**2
    return jnp.array([along[0] + along[1], upwards[0] - upwards[1]]) / (np.pi**2 / 4 - 1)


def form(fields, tests, at):
    (u, p), (v, q) = fields, tests
    convection = (u.grad + jax.jacfwd(corner_flows)(at.x)) @ (u.val + corner_flows(at.x))
    stokes = at.args["nu"] * (u.grad * v.grad).sum() - p.val * jnp.trace(v.grad) - q.val * jnp.trace(u.grad)
    return convection @ v.val + stokes


def system(cells=12, degree=4):
    walls = {"top": lambda at: jnp.array([1, 0]) - corner_flows(at.x)}
    walls |= dict.fromkeys(["left", "right", "bottom"], lambda at: -corner_flows(at.x))
    fields = [
        fem.Field("u", shape=(2,), degree=degree, dirichlet=walls),
        fem.Field("p", degree=degree - 1, pin=((0.5, 0.5), 0.0)),
    ]
    mesh = jp.Mesh.box([0, 0], [1, 1], cells, grading=0.98, cell="quad")
    return fem.system(mesh, fields, form, args={"nu": 1e-3})


def run(method=None, **mesh):
    cavity = system(**mesh)
    sol = jp.solve(cavity, method, start=jp.solve(cavity.at(nu=1 / 400), method))
    line = np.c_[np.linspace(0, 1, 2001), np.full(2001, 0.5)]
    on_column, on_row = (sol(x)[:, :2] + jax.vmap(corner_flows)(x) for x in (line[:, ::-1], line))
    u, v = on_column[:, 0], on_row[:, 1]
    return sol, [u.min(), v.min(), v.max()]
