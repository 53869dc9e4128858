"""An optimisation method of your own: nonlinear conjugate gradients on the preconditioned loss.

`minimise` supplies the stopping tests, the callbacks and the checkpoints. The method then also works in a
list, and inside Newton, March, Family and Invert.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

import jaxprec as jp
from jaxprec import fem
from jaxprec.extend import Method, minimise


@dataclass(frozen=True)
class ConjugateGradients(Method):
    steps: int
    preconditioner: object = jp.ilu
    tol: float = 0.0

    def run(self, problem, iterate, state):
        objective, start = problem.objective(iterate, self.preconditioner)
        return minimise(
            problem, objective, start, state, init, update, steps=self.steps, chunk=50, tol=self.tol
        )


def init(objective):
    """The last gradient and the last direction."""
    weights = ravel_pytree(objective.params)[0]
    return jnp.ones_like(weights), jnp.zeros_like(weights)


@jax.jit
def update(objective, params, memory, first, stop):
    weights, unravel = ravel_pytree(params)

    def step(_, carry):
        weights, last, direction = carry
        residuals, tangent = jax.linearize(lambda w: objective.residuals(unravel(w)), weights)
        (gradient,) = jax.linear_transpose(tangent, weights)(residuals)
        beta = jnp.maximum(gradient @ (gradient - last) / (last @ last + 1e-30), 0)  # Polak and Ribière
        direction = beta * direction - gradient
        length = -(gradient @ direction) / (jnp.sum(tangent(direction) ** 2) + 1e-30)  # exact if linear
        return weights + length.astype(weights.dtype) * direction, gradient, direction

    weights, *memory = jax.lax.fori_loop(first, stop, step, (weights, *memory))
    return unravel(weights), tuple(memory)


if __name__ == "__main__":
    u = fem.Field("u", dirichlet={"boundary": 0.0})
    system = fem.system(jp.Mesh.box([0, 0], [1, 1], 16), u, lambda u, v, at: u.grad @ v.grad - v.val)
    solution = jp.solve(system, ConjugateGradients(2000), net=jp.MLP(2, 1, width=16, depth=2, frequency=2.0))
    print(solution.report)
