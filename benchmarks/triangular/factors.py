"""The incomplete factorisations that every figure is taken over. They need only SciPy."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import SuperLU, spilu
from scipy.spatial import Delaunay


def along(axis: int, operator: sp.sparray, m: int, dim: int) -> sp.sparray:
    """A one-dimensional operator applied along one axis of a grid of m**dim points."""
    return functools.reduce(sp.kron, [operator if a == axis else sp.eye_array(m) for a in range(dim)])


def poisson(m: int, dim: int) -> sp.sparray:
    """−Δ by second differences, times h²."""
    second = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(m, m))
    return sum(along(axis, second, m, dim) for axis in range(dim))


def convection(m: int, dim: int, peclet: float = 1000.0) -> sp.sparray:
    """−Δ + peclet w·∇ for a recirculating w, upwinded, times h²."""
    x = np.indices((m,) * dim).reshape(dim, -1) / (m - 1) * 2 - 1
    wind = [2 * x[1] * (1 - x[0] ** 2), -2 * x[0] * (1 - x[1] ** 2), 0.5 * x[0]]
    backward = sp.diags_array([-1.0, 1.0], offsets=[-1, 0], shape=(m, m))
    A = poisson(m, dim)
    for axis in range(dim):
        for sign, difference in ((1, backward), (-1, backward.T)):
            speed = np.maximum(sign * wind[axis], 0) * peclet / m
            A = A + sp.diags_array(speed) @ along(axis, difference, m, dim)
    return A


def oseen(m: int) -> sp.sparray:
    """Linearised flow at Reynolds number 100: a saddle point, with one-sided pressure differences."""
    backward = sp.diags_array([-1.0, 1.0], offsets=[-1, 0], shape=(m, m))
    momentum, (dx, dy) = convection(m, 2, 100.0), (along(axis, backward, m, 2) for axis in range(2))
    return sp.block_array([[momentum, None, dx.T], [None, momentum, dy.T], [dx, dy, None]])


def mesh(m: int) -> sp.sparray:
    """−Δ by linear elements on an unstructured mesh, numbered at random, with identity boundary rows."""
    rng = np.random.default_rng(0)
    points = rng.permutation(np.indices((m, m)).reshape(2, -1).T).astype(float)
    inside = ((points > 0) & (points < m - 1)).all(axis=1)
    points[inside] += rng.uniform(-0.35, 0.35, (inside.sum(), 2))
    cells = Delaunay(points).simplices
    edges = points[np.roll(cells, 1, axis=1)] - points[np.roll(cells, -1, axis=1)]
    local = np.einsum("cid,cjd->cij", edges, edges) / (2 * np.abs(np.linalg.det(edges[:, :2])))[:, None, None]
    A = sp.coo_array((local.ravel(), (np.repeat(cells, 3, axis=1).ravel(), np.tile(cells, 3).ravel())))
    return sp.diags_array(1.0 * inside) @ A + sp.diags_array(1.0 - inside)


def tetrahedra(m: int) -> sp.sparray:
    """The graph Laplacian of an unstructured mesh of m³ nodes, numbered at random, with a small shift."""
    cells = Delaunay(np.random.default_rng(0).random((m**3, 3))).simplices
    where = np.repeat(cells, 4, axis=1).ravel(), np.tile(cells, 4).ravel()
    W = sp.csr_array((np.ones(len(where[0])), where))
    return sp.diags_array(1.001 * W.sum(axis=1)) - W


def elasticity(m: int) -> sp.sparray:
    """−Δu − 2.5 ∇(∇·u) on a square grid, times h²: Poisson's ratio is 0.3."""
    backward = sp.diags_array([-1.0, 1.0], offsets=[-1, 0], shape=(m, m))
    divergence = sp.hstack([along(axis, backward, m, 2) for axis in range(2)])
    return sp.block_diag([poisson(m, 2)] * 2) + 2.5 * divergence.T @ divergence


def layers(m: int) -> sp.sparray:
    """A short time step of diffusion through a rough medium, ten times as fast along its layers."""
    rng, backward = np.random.default_rng(0), sp.diags_array([-1.0, 1.0], offsets=[-1, 0], shape=(m, m))
    k, (dx, dy) = (
        sp.diags_array(rng.lognormal(0, 1, m * m)),
        (along(axis, backward, m, 2) for axis in range(2)),
    )
    return 10 * dx.T @ k @ dx + dy.T @ k @ dy + 0.01 * sp.eye_array(m * m)


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    matrix: Callable[[], sp.sparray]
    drop_tol: float
    held_out: bool = False  # whether the kernels were tuned without it

    def factor(self, A: sp.csc_array) -> SuperLU:
        """SuperLU's factors with `jaxprec.ilu`'s default options, in the precision of `A`."""
        ordering, threshold = ("MMD_AT_PLUS_A", 0.0) if A.diagonal().all() else ("COLAMD", 0.1)
        return spilu(A, self.drop_tol, None, "basic", ordering, threshold, relax=1, panel_size=4)


CASES = (
    Case("mesh2d-10k-loose", lambda: mesh(100), 1e-1),
    Case("mesh2d-10k", lambda: mesh(100), 1e-4),
    Case("mesh2d-100k", lambda: mesh(316), 1e-3),
    Case("poisson2d-10k", lambda: poisson(100, 2), 1e-2),
    Case("poisson2d-100k", lambda: poisson(316, 2), 1e-4),
    Case("poisson2d-1m", lambda: poisson(1000, 2), 1e-2),
    Case("poisson3d-10k", lambda: poisson(22, 3), 1e-4),
    Case("poisson3d-30k", lambda: poisson(31, 3), 1e-3),
    Case("poisson3d-100k", lambda: poisson(46, 3), 1e-2),
    Case("convection2d-40k", lambda: convection(200, 2), 1e-3),
    Case("convection3d-30k", lambda: convection(31, 3), 1e-1),
    Case("oseen2d-20k", lambda: oseen(80), 1e-4),
    Case("mesh3d-20k", lambda: tetrahedra(27), 1e-2, held_out=True),
    Case("elasticity2d-45k", lambda: elasticity(150), 1e-3, held_out=True),
    Case("layers2d-200k", lambda: layers(450), 1e-2, held_out=True),
)
