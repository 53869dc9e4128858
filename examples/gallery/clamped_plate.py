"""A clamped square plate under an even load, Δ²w = 1, by continuous elements with an interior penalty.

The penalty is on the jump of the slope (Engel and others, 2002). At the rim it holds the slope at zero.
"""

import jax.numpy as jnp

import jaxprec as jp
from jaxprec import fem

PENALTY = 30


def hinge(curvatures, kinks, at):
    """The term on a facet, from the mean second derivatives and the jumps of the gradients of w and v."""
    moment, virtual_moment = (at.normal @ hess @ at.normal for hess in curvatures)
    kink, virtual_kink = (jump @ at.normal for jump in kinks)
    return PENALTY / at.h * kink * virtual_kink - moment * virtual_kink - virtual_moment * kink


def between(w, v, at):
    return hinge([(f.plus.hess + f.minus.hess) / 2 for f in (w, v)], [w.grad_jump, v.grad_jump], at)


system = fem.system(
    jp.Mesh.box([0, 0], [1, 1], 8),
    fem.Field("w", degree=3, dirichlet={"boundary": 0.0}),
    lambda w, v, at: jnp.vdot(w.hess, v.hess) - v.val,
    on={"boundary": lambda w, v, at: hinge([w.hess, v.hess], [w.grad, v.grad], at)},
    between=between,
)

if __name__ == "__main__":
    solution = jp.solve(system, jp.Auto(1e-4))
    print(solution)
    print(f"The centre sinks by {solution([0.5, 0.5])[0]:.7f}. The series solution has 0.0012653.")
    solution.plot().savefig("clamped_plate.png", dpi=80)
