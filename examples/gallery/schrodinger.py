"""The nonlinear Schrödinger equation i h_t + h_xx / 2 + |h|² h = 0, in its real and imaginary parts.

From 2 sech x, two solitons breathe together (Satsuma and Yajima, 1974). Their closed form holds the ends.
"""

import jax.numpy as jnp

import jaxprec as jp
from jaxprec import fem


def breather(x, t):
    numerator = 4 * jnp.exp(0.5j * t) * (jnp.cosh(3 * x) + 3 * jnp.exp(4j * t) * jnp.cosh(x))
    h = numerator / (jnp.cosh(4 * x) + 4 * jnp.cosh(2 * x) + 3 * jnp.cos(4 * t))
    return jnp.stack([h.real, h.imag], axis=-1)


def given(at):
    return breather(at.x[0], at.t)


def residual(h, at):
    real, imaginary = h.laplacian / 2 + (h.val @ h.val) * h.val
    return h.dt - jnp.array([-imaginary, real])


field = fem.Field("h", shape=(2,), degree=4, initial=given, dirichlet={"boundary": given})
system = fem.strong(jp.Mesh.box(-5, 5, 30), field, residual)


def solved(tol=1e-4):
    times = jnp.linspace(0, jnp.pi / 2, 41)
    return jp.solve(system, jp.March(times, jp.Auto(tol), tol=tol), net=jp.LocalMLPs())


if __name__ == "__main__":
    solution = solved()
    print(solution)
    solution.plot().savefig("schrodinger.png", dpi=80)
