"""The problems that the rows share. At scale 1 each has about 5,000 unknowns of degree 2."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import skfem
from skfem.helpers import dot, grad

import jaxprec as jp
from jaxprec import fdm, fem

HELD = {"boundary": 0.0}


def side(scale: float, dim: int = 2) -> int:
    """The cells along a side."""
    return round((5000 * scale) ** (1 / dim) / 2)


def mesh(scale: float, dim: int = 2, cell: str | None = None) -> jp.Mesh:
    """The unit box, with its inner vertices moved at random."""
    box = jp.Mesh.box([0] * dim, [1] * dim, side(scale, dim), cell=cell)
    is_inner = ((box.points > 0) & (box.points < 1)).all(axis=1, keepdims=True)
    moves = np.random.default_rng(0).uniform(-0.15, 0.15, box.points.shape) / side(scale, dim)
    return jp.Mesh(box.points + is_inner * moves, box.cells, box.boundaries)


def laplace(u: Any, v: Any, at: Any) -> Any:
    return u.grad @ v.grad - 5 * v.val


def poisson(on: jp.Mesh, degree: int = 2) -> jp.System:
    return fem.system(on, fem.Field("u", degree=degree, dirichlet=HELD), laplace)


def bump(at: Any) -> Any:
    return jnp.sin(np.pi * at.x).prod()


def heat(on: jp.Mesh, degree: int = 2) -> jp.System:
    u = fem.Field("u", degree=degree, initial=bump, dirichlet=HELD)
    return fem.system(on, u, lambda u, v, at: u.dt * v.val + 0.1 * u.grad @ v.grad)


def grid(scale: float, dim: int = 2) -> jp.Grid:
    return jp.Grid.box([0] * dim, [1] * dim, 2 * side(scale, dim))


def poisson_on_grid(on: jp.Grid, accuracy: int = 2) -> jp.System:
    return fdm.system(on, fdm.Field("u", dirichlet=HELD), lambda u, at: -u.laplacian - 5, accuracy=accuracy)


def direct(system: jp.System) -> jp.Solution:
    return jp.solve(system, jp.Direct())


def points(count: int, dim: int = 2) -> np.ndarray:
    return np.random.default_rng(1).random((count, dim))


def peer_mesh(on: jp.Mesh) -> skfem.Mesh:
    kind = skfem.MeshTri if on.dim == 2 else skfem.MeshTet
    return kind(on.points.T.copy(), on.cells.T.copy())


def peer_basis(on: skfem.Mesh) -> skfem.Basis:
    return skfem.Basis(on, skfem.ElementTriP2() if on.dim() == 2 else skfem.ElementTetP2())


stiffness = skfem.BilinearForm(lambda u, v, w: dot(grad(u), grad(v)))
mass = skfem.BilinearForm(lambda u, v, w: u * v)
load = skfem.LinearForm(lambda v, w: 5 * v)


def peer_solution(basis: skfem.Basis) -> np.ndarray:
    return skfem.solve(*skfem.condense(stiffness.assemble(basis), load.assemble(basis), D=basis.get_dofs()))
