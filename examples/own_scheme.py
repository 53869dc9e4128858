"""A time scheme of your own: the backward differentiation formula of any order, on uneven steps.

A scheme says how u and its time derivatives are combined from the latest time levels. It works with every
method, and in an inverse problem.
"""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

import jaxprec as jp
from jaxprec import fem
from jaxprec.extend import Scheme


@dataclass(frozen=True)
class BDF(Scheme):
    depth: int  # the earlier levels that a step reads, which here is also the order

    def coefficients(self, lengths):
        """u is the new level, and u_t the slope there of the polynomial through the levels so far."""
        h = lengths[-1]
        times = np.append(-np.cumsum(lengths[::-1])[::-1], 0) / h  # of the levels, from the new one
        powers = np.vander(times, increasing=True)
        table = np.zeros((3, self.depth + 1))  # the rows are u, u_t and u_tt
        table[0, -1] = 1
        table[1, -len(times) :] = np.linalg.inv(powers)[1] / h
        return table, h  # the equations hold at the end of the step


def error(scheme, steps):
    """Of u = exp(-t) (1 + x), at t = 1. The first steps are of a lower order, so they are short."""
    times = np.linspace(0, 1, steps + 1) ** 2
    solution = jp.solve(system, jp.March(times, jp.Direct(), scheme=scheme))
    return abs(solution.values[-1] - np.exp(-1) * (1 + solution.points[:, 0])).max()


u = fem.Field("u", initial=lambda at: 1 + at.x[0], dirichlet={"left": lambda at: jnp.exp(-at.t)})
system = fem.system(jp.Mesh.box(0, 1, 4), u, lambda u, v, at: (u.dt + u.val) * v.val)

if __name__ == "__main__":
    for order in (1, 2, 3):
        coarse, fine = error(BDF(order), 20), error(BDF(order), 40)
        print(f"BDF{order}: error {fine:.1e}, observed order {np.log2(coarse / fine):.1f}")
