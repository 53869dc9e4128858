"""NAFEMS T3: a steel bar, one end of which is heated and cooled again."""

import jax.numpy as jnp
import numpy as np

import jaxprec as jp
from jaxprec import fem

PUBLISHED = {"T at 0.08 m and 32 s": "36.603"}


def system(cells=20):
    ends = {"left": 0.0, "right": lambda at: 100 * jnp.sin(jnp.pi * at.t / 40)}
    temperature = fem.Field("T", degree=2, initial=0.0, dirichlet=ends)
    return fem.system(jp.Mesh.box(0, 0.1, cells), temperature, fem.heat(35.0, capacity=7200 * 440.5))


def run(method=None, steps=64, **mesh):
    sol = jp.solve(system(**mesh), jp.March(np.linspace(0, 32, steps + 1), method))
    return sol, [sol([0.08, 32.0])[0]]
