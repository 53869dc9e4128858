"""Shape optimisation: the section that is stiffest in torsion for its area, which is known to be a disc."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import minimize

import jaxprec as jp
from jaxprec import fem


def geometry(x, args):
    """A polynomial map that keeps the rectangle's two mirror symmetries."""
    powers = jnp.vander((x / np.array([1.5, 1])) ** 2, 3)
    return x * jnp.exp(args["shape"] @ jnp.outer(*powers).ravel() / 10)


system = fem.system(
    jp.Mesh.box([-1.5, -1], [1.5, 1], 10, cell="quad"),
    fem.Field("prandtl", degree=2, dirichlet={"boundary": 0.0}),
    lambda u, v, at: u.grad @ v.grad - 2 * v.val,
    args={"shape": np.zeros((2, 9))},
    geometry=geometry,
)
solve = jp.differentiable(system, throw=False)  # a folded cell gives NaN, from which the search backs off


@jax.jit
@jax.value_and_grad
def shortfall(shape):
    """Of the torsion constant, from a disc's of the same area."""
    volume, area = solve({"shape": shape.reshape(2, 9)}).integrate(lambda u, at: (u.val, 1.0))
    return jnp.nan_to_num(1 - 4 * np.pi * volume / area**2, nan=1.0)


with jax.enable_x64(True):
    best = minimize(lambda x: jax.tree.map(np.nan_to_num, shortfall(x)), np.zeros(18), jac=True, tol=1e-4)
    print(f"The rectangle falls {shortfall(np.zeros(18))[0]:.2%} short of a disc, the result {best.fun:.2%}.")
    result = solve({"shape": best.x.reshape(2, 9)})
    plt.tricontourf(*result.points.T, result.values)
plt.gca().set(aspect="equal", title="Prandtl's stress function on the stiffest section")
plt.savefig("torsion.png")
