"""Algebraic multigrid: against PyAMG, its rate of convergence, and where a solve chooses it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse as sp
from pyamg.multilevel import MultilevelSolver
from pyamg.relaxation.smoothing import change_smoothers
from scipy.sparse.linalg import LinearOperator, gmres, spsolve

import jaxprec as jp
from jaxprec import fem, linalg
from jaxprec.linalg import aggregation, cheapest
from jaxprec.linalg.reduced import Reduced

pytestmark = pytest.mark.usefixtures("x64")


def iterations(A, P):
    """The steps that GMRES takes to come within 1e-6 of a known solution."""
    expected = np.random.default_rng(0).standard_normal(A.shape[0])
    operator = LinearOperator(A.shape, lambda x: linalg.solve_on_host(P, A @ x), dtype=float)
    residuals = []
    recording = {"callback": residuals.append, "callback_type": "pr_norm"}
    x, _ = gmres(operator, operator @ expected, rtol=1e-9, restart=200, maxiter=1, **recording)
    assert np.linalg.norm(x - expected) < 1e-6 * np.linalg.norm(expected)
    return len(residuals)


def drifting(laplacian, m):
    """A Laplacian with upwind convection, which makes it nonsymmetric."""
    return sp.csr_array(laplacian(m) + sp.diags_array([0.3, -0.3], offsets=[0, -1], shape=(m * m, m * m)))


def beam(held):
    u = fem.Field("u", shape=(2,), dirichlet={"left": held})
    return fem.system(
        jp.Mesh.box([0, 0], [8, 1], [80, 10], cell="quad"), u, fem.elasticity(1.0, 0.3, plane="stress")
    )


def test_the_cycle_is_pyamgs_on_the_same_hierarchy(backend, laplacian, assert_close):
    A = drifting(laplacian, 24)
    reduced = Reduced.of(A)
    levels = []
    for matrix, P in aggregation.levels(reduced.matrix, aggregation.Unknowns.of(A, None, np.zeros(576))):
        level = MultilevelSolver.Level()
        level.A = matrix
        level.P = P
        level.R = None if P is None else P.T
        levels.append(level)
    theirs = MultilevelSolver(levels)
    change_smoothers(theirs, *(("gauss_seidel", {"sweep": way}) for way in ("forward", "backward")))
    b = np.random.default_rng(0).standard_normal(576)
    assert len(levels) == 2
    assert_close(
        jp.amg(A, backend=backend).solve(b)[reduced.free], theirs.aspreconditioner() @ b[reduced.free]
    )


def test_multigrid_transposes_batches_and_updates(laplacian, assert_close):
    A = drifting(laplacian, 24)
    P = jp.amg(A)
    b, c = np.random.default_rng(0).standard_normal((2, 576, 3))
    assert np.vdot(c, P.solve(b)) == pytest.approx(np.vdot(P.T.solve(c), b), rel=1e-12)
    assert_close(jax.grad(lambda b: jnp.vdot(c, P.solve(b)))(b), P.T.solve(c))
    assert_close(jax.jit(jax.vmap(type(P).solve, (None, 1), 1))(P, b), P.solve(b))
    assert_close(2 * P.T.update(2 * A.T).solve(b), P.T.solve(b))


def test_the_iterations_hardly_grow_with_the_mesh(laplacian):
    coarse, fine = (iterations(A, jp.amg(A)) for A in (laplacian(10, 3), laplacian(30, 3)))
    assert fine <= min(coarse + 6, 20)


def test_rotations_make_a_beam_converge():
    system = beam(0.0)
    A = linalg.to_scipy(system.matrix)
    count = iterations(A, jp.amg(A, points=system.points, components=system.components))
    assert count < 25 and 1.5 * count < iterations(A, jp.amg(A, components=system.components))


def test_a_body_that_can_slide_is_singular():
    system = beam((0.0, None))
    with pytest.raises(jp.SingularError):
        jp.amg(system.matrix, points=system.points, components=system.components)


def test_a_periodic_flow_takes_the_block_preconditioner():
    u = fem.Field(
        "u", shape=(2,), degree=2, dirichlet={"bottom": 0.0, "top": 1.0}, periodic=[("left", "right")]
    )
    fields = [u, fem.Field("p", pin=((0.5, 0.5), 0.0))]
    system = fem.system(jp.Mesh.box([0, 0], [1, 1], 12), fields, fem.navier_stokes(0.1))
    A = linalg.to_scipy(system.jacobian(np.ones(system.size)))
    assert iterations(A, jp.amg(A, points=system.points, components=system.components)) < 70


@pytest.mark.parametrize(
    ("given", "message"),
    [({"points": np.zeros((3, 2))}, "a row for each"), ({"components": np.zeros(4)}, "4 integers")],
)
def test_bad_input(given, message):
    with pytest.raises(jp.InputError, match=message):
        jp.amg(np.eye(4), **given)


@pytest.fixture
def all_is_large(monkeypatch):
    monkeypatch.setattr(cheapest, "WIDE", 1)
    monkeypatch.setattr(cheapest, "COSTLY", 0)


def test_a_long_bar_is_costlier_to_factor_than_a_plate_with_as_wide_a_cut(monkeypatch):
    def is_costly(*lengths):
        mesh = jp.Mesh.box([0, 0, 0], lengths, lengths, cell="hex")
        system = fem.system(mesh, fem.Field("u", dirichlet={"left": 0.0}), fem.heat(1.0))
        return cheapest.factors_are_costly(linalg.to_scipy(system.matrix), system.points)

    monkeypatch.setattr(cheapest, "WIDE", 1)
    monkeypatch.setattr(cheapest, "COSTLY", 40)
    assert is_costly(40, 8, 8)
    assert not is_costly(26, 26, 2)


def cube(square):
    u = fem.Field("u", dirichlet={"boundary": lambda at: jnp.exp(at.x[0]) * jnp.sin(at.x[1])})
    mesh = jp.Mesh.box([0, 0, 0], 1, 9)
    return fem.system(mesh, u, lambda u, v, at: u.grad @ v.grad - square * u.val * v.val)


@pytest.mark.parametrize(("square", "chosen"), [(0, "AMG"), (900, None)], ids=["Laplace", "Helmholtz"])
def test_direct_iterates_where_multigrid_converges_and_says_so(square, chosen, all_is_large):
    system = cube(square)
    solution = jp.solve(system, jp.Direct())
    assert solution.report.preconditioner == chosen and ("AMG" in str(solution)) == bool(chosen)
    np.testing.assert_allclose(
        solution.values, spsolve(linalg.to_scipy(system.matrix), system.rhs), atol=1e-8
    )


def test_the_default_outdoes_the_mesh_with_multigrid(all_is_large):
    solution = jp.solve(cube(0))
    x = np.random.default_rng(0).uniform(size=(200, 3))
    error = np.std(solution(x)[:, 0] - np.exp(x[:, 0]) * np.sin(x[:, 1]))
    assert solution.report.preconditioner == "AMG" and error < 1e-6 and solution.report.error < 1e-5


def test_a_runge_kutta_march_takes_multigrid_by_name():
    u = fem.Field("u", initial=lambda at: jnp.sin(jnp.pi * at.x).prod(), dirichlet={"boundary": 0.0})
    heat = fem.system(jp.Mesh.box([0, 0], 1, 16), u, lambda u, v, at: u.dt * v.val + 0.1 * u.grad @ v.grad)
    solution = jp.solve(heat, jp.March([0, 0.5], jp.Auto(preconditioner=jp.amg), scheme=jp.RadauIIA(4)))
    assert solution([0.5, 0.5, 0.5]) == pytest.approx(np.exp(-0.1 * np.pi**2), rel=1e-5)
