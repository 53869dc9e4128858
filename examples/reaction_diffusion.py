"""Reaction-diffusion: a population spreads from one spot (the Fisher-KPP equation)."""

import jax.numpy as jnp
import numpy as np

import jaxprec as jp
from jaxprec import fem


def colony(at):
    return 0.8 * jnp.exp(-30 * jnp.sum((at.x - 0.35) ** 2))


def form(u, v, at):
    """u_t = 0.01 Δu + 2 u (1 - u), with no flux through the boundary."""
    return (u.dt - 2 * u.val * (1 - u.val)) * v.val + 0.01 * u.grad @ v.grad


system = fem.system(jp.Mesh.box([0, 0], [1, 1], 40), fem.Field("density", initial=colony), form)
times = np.linspace(0, 2, 41)

if __name__ == "__main__":
    solution = jp.solve(system, jp.March(times))
    print(solution)
    solution.plot().savefig("reaction_diffusion.png")
    solution.export("reaction_diffusion.xdmf")
