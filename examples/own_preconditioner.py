"""A preconditioner of your own: one two-grid cycle, on aggregates of neighbouring unknowns.

Its factory goes wherever a method takes `preconditioner=`. A plain function of the matrix would do as well.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from jax.experimental.sparse import BCOO
from scipy.sparse.csgraph import reverse_cuthill_mckee

import jaxprec as jp
from jaxprec import fem
from jaxprec.extend import Preconditioner, PreconditionerFactory


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Cycle(Preconditioner):
    matrix: BCOO
    smoother: jax.Array  # (n,) damped Jacobi
    aggregate: jax.Array  # (n,) the coarse unknown of each fine one
    coarse_inverse: jax.Array

    def solve(self, b):
        def smoothed(x):
            return x + ((b - self.matrix @ x).T * self.smoother).T

        x = smoothed(jnp.zeros_like(b))
        coarse = jax.ops.segment_sum(b - self.matrix @ x, self.aggregate, len(self.coarse_inverse))
        return smoothed(x + (self.coarse_inverse @ coarse)[self.aggregate])

    @property
    def T(self):
        return Cycle(self.matrix.T, self.smoother, self.aggregate, self.coarse_inverse.T)

    @property
    def shape(self):
        return self.matrix.shape


@dataclass(frozen=True)
class TwoGrid(PreconditionerFactory):
    size: int = 2  # of an aggregate

    def build(self, A, drop_tol=None):
        aggregate = np.argsort(reverse_cuthill_mckee(A)) // self.size
        restriction = sp.csr_array((np.ones(A.shape[0]), (aggregate, np.arange(A.shape[0]))))
        coarse_inverse = np.linalg.inv((restriction @ A @ restriction.T).toarray())
        return Cycle(BCOO.from_scipy_sparse(A), 2 / 3 / A.diagonal(), aggregate, coarse_inverse)


if __name__ == "__main__":
    u = fem.Field("u", dirichlet={"boundary": 0.0})
    system = fem.system(jp.Mesh.box([0, 0], [1, 1], 16), u, lambda u, v, at: u.grad @ v.grad - v.val)
    solution = jp.solve(system, jp.Auto(1e-2, preconditioner=TwoGrid()), net=jp.MLP(2, 1, width=16, depth=2))
    print(solution.report)
