"""A conductivity k(T), learnt as a network from noisy temperatures in a wall under three heat fluxes."""

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from flax import nnx
from jax.flatten_util import ravel_pytree
from scipy.optimize import least_squares

import jaxprec as jp
from jaxprec import fem

graph, weights = nnx.split(jp.MLP(1, 1, width=4, depth=1, frequency=2.0, activation="tanh"))
start, unravel = ravel_pytree(weights)


def network(weights, temperature):
    return jnp.exp(nnx.merge(graph, unravel(weights))(temperature[None] - 1)[0])


def truth(weights, temperature):
    return 1 + 0.5 * jnp.tanh(4 * (temperature - 1))


def experiments(law):
    """From a law's weights to the readings of 20 sensors in each experiment."""
    system = fem.system(
        jp.Mesh.box(0, 1, 20),
        fem.Field("T", degree=2, dirichlet={"left": 0.0}),
        lambda u, v, at: law(at.args["weights"], u.val) * u.grad @ v.grad,
        on={"right": lambda u, v, at: -at.args["flux"] * v.val},
        args={"weights": np.asarray(start), "flux": 1.0},
    )
    solve, sensors = jp.differentiable(system), np.linspace(0.05, 1, 20)[:, None]
    readings = jax.vmap(lambda weights, flux: solve({"weights": weights, "flux": flux})(sensors), (None, 0))
    return jax.jit(lambda weights: readings(weights, np.array([0.5, 1, 2])).ravel())


measured = experiments(truth)(start) + 0.003 * np.random.default_rng(0).standard_normal(60)
predicted = experiments(network)
fit = least_squares(lambda w: predicted(w) - measured, start, jax.jit(jax.jacfwd(predicted)), max_nfev=40)

T = np.linspace(0.1, 1.9)
learnt, true = (jax.vmap(law, (None, 0))(fit.x, T) for law in (network, truth))
print(f"The learnt conductivity is within {abs(learnt / true - 1).max():.1%} of the true one.")
plt.plot(T, true, "k--", T, learnt)
plt.legend(["true", "learnt"])
plt.gca().set(xlabel="temperature", ylabel="conductivity")
plt.savefig("material_law.png")
