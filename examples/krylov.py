"""An incomplete LU as the preconditioner of JAX's cg, gmres and bicgstab, and a gradient through it."""

import jax
import jax.numpy as jnp
import scipy.sparse as sp
from jax.experimental.sparse import BCOO
from jax.scipy.sparse.linalg import bicgstab, cg, gmres

import jaxprec as jp

jax.config.update("jax_enable_x64", True)

m = 100
second = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(m, m))
A = BCOO.from_scipy_sparse(sp.kronsum(second, second))  # −Δ on a grid of m² points
b = jnp.ones(m * m)
P = jp.ilu(A)
print(P)


@jax.jit(static_argnums=0)
def solve(method, A, b, P):
    """Eight iterations. P is an argument, so new factors of similar size need no new compilation."""
    limits = {"restart": 8, "maxiter": 1} if method is gmres else {"maxiter": 8}
    return method(A, b, M=None if P is None else P.solve, tol=1e-12, **limits)[0]


for method in (cg, gmres, bicgstab):
    plain, helped = (jnp.linalg.norm(A @ solve(method, A, b, M) - b) / jnp.linalg.norm(b) for M in (None, P))
    print(f"{method.__name__:9} residual {plain:.0e} alone, {helped:.0e} with the ILU")

# The adjoint solve is preconditioned too. A is symmetric and b is all ones, so this gradient equals x.
gradient = jax.grad(lambda b: solve(cg, A, b, P).sum())(b)
print(f"gradient error {jnp.abs(gradient - solve(cg, A, b, P)).max():.0e}")
