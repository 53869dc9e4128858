"""The Lorenz system's three parameters, from 25 readings and guesses of 1. The one axis is the time."""

import jax.numpy as jnp
import numpy as np
from scipy.integrate import solve_ivp

import jaxprec as jp
from jaxprec import fem

TRUTH = {"sigma": 10, "rho": 15, "beta": 8 / 3}
START = -8.0, 7.0, 27.0


def rate(state, sigma, rho, beta):
    x, y, z = state
    return [sigma * (y - x), x * (rho - z) - y, x * y - beta * z]


times = np.linspace(0, 3, 26)[1:]
readings = solve_ivp(lambda t, y: rate(y, **TRUTH), (0, 3), START, t_eval=times, rtol=1e-10, atol=1e-10).y.T
system = fem.strong(
    jp.Mesh.box(0, 3, 100),
    fem.Field("y", shape=(3,), degree=4, dirichlet={"left": START}),
    lambda y, at: y.d(0) - jnp.array(rate(y.val, **at.args)),
    args=dict.fromkeys(TRUTH, jp.Unknown(1.0)),
)


def solved(tol=1e-4):
    return jp.solve(system, jp.Invert(jp.Observations(times, readings), jp.Auto(tol)), net=jp.LocalMLPs())


if __name__ == "__main__":
    solution = solved()
    print(solution)
    solution.plot().savefig("lorenz.png", dpi=60)
