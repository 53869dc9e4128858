"""`hess` and the cell's metric, and the stabilised methods that need them."""

from dataclasses import replace
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxprec as jp
from jaxprec import fem
from jaxprec.elements import Lagrange
from jaxprec.linalg import to_scipy

POINTS = np.random.default_rng(0).random((400, 2))
WIND = np.array([1.0, 0.3])


def supg(u, v, at):
    """SUPG for the solution sin(2 x + 3 y). With the arg "whole" at 0, the residual lacks the diffusion."""
    phase = at.x @ np.array([2, 3])
    h = at.h_along(WIND)
    nu = at.args["nu"]
    convection = WIND @ u.grad - 2.9 * jnp.cos(phase) - 13 * nu * jnp.sin(phase)
    residual = convection - at.args["whole"] * nu * u.laplacian
    tau = 1 / (4 / h + 48 * nu / h**2)
    return nu * u.grad @ v.grad + convection * v.val + tau * residual * (WIND @ v.grad)


@cache
def transport(n):
    """The SUPG system, on cells eight times as long as they are high."""
    u = fem.Field("u", degree=2, dirichlet={"boundary": lambda at: jnp.sin(at.x @ np.array([2, 3]))})
    return fem.system(jp.Mesh.box([0, 0], 1, [n, 8 * n]), u, supg, args={"nu": 1e-3, "whole": 1.0})


def error(sol):
    with jax.enable_x64(True):
        return np.sqrt(np.mean((np.asarray(sol(POINTS))[:, 0] - np.sin(POINTS @ [2, 3])) ** 2))


def test_consistent_supg_keeps_its_order_on_a_stretched_mesh():
    errors = [[error(jp.solve(transport(n).at(whole=c), jp.Direct())) for c in (1, 0)] for n in (8, 32)]
    consistent, inconsistent = np.log2(np.divide(*errors)) / 2
    assert consistent > 2.8 and inconsistent < 2


def test_the_default_solve_has_its_own_second_derivatives():
    system = transport(8).at(nu=0.03)
    assert error(jp.solve(system)) < error(jp.solve(system, jp.Direct())) / 30


@pytest.mark.parametrize("cell", [None, "quad"])
def test_the_hessian_of_a_quadratic_is_exact_on_curved_cells(cell):
    """Elements of degree 4 hold the quadratics on cells of degree 2."""
    mesh = jp.Mesh.box([0, 0], 1, 1, cell=cell)
    x = mesh.element.tabulate(Lagrange(mesh.reference_cell, 2).nodes)[0] @ mesh.geometry
    x += 0.1 * np.sin(3 * x[..., ::-1] + x)
    points = np.zeros_like(mesh.points)
    points[mesh.cells] = x[:, : mesh.cells.shape[1]]
    mesh = replace(mesh, points=points, midpoints=x[:, mesh.cells.shape[1] :])
    H = np.array([[2, 3], [3, -5]])
    system = fem.system(mesh, fem.Field("u", degree=4), lambda u, v, at: jnp.vdot(u.hess - H, v.hess))
    values = (system.points @ H * system.points).sum(axis=1) / 2
    np.testing.assert_allclose(to_scipy(system.matrix) @ values, system.rhs, atol=1e-8)
    assert abs(system.rhs).max() > 1


def test_an_edge_is_the_size_along_itself():
    mesh = jp.Mesh.box([0, 0], [2, 0.1], 1)

    def sizes(u, v, at):
        return (u.val - jnp.array([*map(at.h_along, ([-3, 0], [0, 1e-200], [0, 0]))])) @ v.val

    values = jp.solve(fem.system(mesh, fem.Field("h", shape=(3,)), sizes), jp.Direct()).values
    np.testing.assert_allclose(values.reshape(-1, 3), np.tile([2, 0.1, 0.2**0.5], (4, 1)))
