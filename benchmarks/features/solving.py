"""The classical methods, their derivatives, and inverse problems. Each call states its problem anew."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
import skfem
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares
from scipy.sparse.linalg import eigsh, splu
from skfem.helpers import dot, grad

import jaxprec as jp
from benchmarks.features import inputs
from benchmarks.features.row import Call, Row
from jaxprec import fdm, fem

TIMES = np.linspace(0, 1, 51)
U = fem.Field("u", degree=2, dirichlet=inputs.HELD)


def factored(matrix: Any) -> Any:
    """SuperLU at its best for a symmetric matrix."""
    return splu(matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})


def with_basis(function: Any, scale: float, dim: int = 2) -> Call:
    """A call of `function(basis, free unknowns)`, which includes making scikit-fem's basis."""

    def call() -> object:
        basis = inputs.peer_basis(mesh)
        return function(basis, basis.complement_dofs(basis.get_dofs()))

    mesh = inputs.peer_mesh(inputs.mesh(scale, dim))
    return call


def solve(state: Any, method: Any, scale: float, dim: int = 2) -> Call:
    mesh = inputs.mesh(scale, dim)
    return lambda: jp.solve(state(mesh), method).values


def peer_linear(basis: skfem.Basis, free: np.ndarray) -> np.ndarray:
    return factored(inputs.stiffness.assemble(basis)[free][:, free]).solve(inputs.load.assemble(basis)[free])


def bratu(mesh: jp.Mesh) -> jp.System:
    return fem.system(mesh, U, lambda u, v, at: u.grad @ v.grad - 5 * jnp.exp(u.val) * v.val)


def peer_newton(basis: skfem.Basis, free: np.ndarray) -> np.ndarray:
    source = skfem.LinearForm(lambda v, w: 5 * np.exp(w.u) * v)
    slope = skfem.BilinearForm(lambda u, v, w: 5 * np.exp(w.u) * u * v)
    K = inputs.stiffness.assemble(basis)
    u = basis.zeros()
    step = np.ones(1)
    while abs(step).max() > 1e-10:
        at_points = basis.interpolate(u)
        jacobian = K - slope.assemble(basis, u=at_points)
        residual = K @ u - source.assemble(basis, u=at_points)
        step = factored(jacobian[free][:, free]).solve(residual[free])
        u[free] -= step
    return u


def peer_bdf2(basis: skfem.Basis, free: np.ndarray) -> list[np.ndarray]:
    K, M = (form.assemble(basis)[free][:, free] for form in (inputs.stiffness, inputs.mass))
    inverse = factored(1.5 * M + 0.1 * TIMES[1] * K)
    levels = [np.sin(np.pi * basis.doflocs).prod(axis=0)[free]] * 2
    for _ in TIMES[1:]:
        levels.append(inverse.solve(M @ (2 * levels[-1] - levels[-2] / 2)))
    return levels


def chosen_steps(scale: int) -> Call:
    grid = inputs.grid(scale)
    u = fdm.Field("u", initial=inputs.bump, dirichlet=inputs.HELD)
    march = jp.March(TIMES, jp.Direct(), tol=1e-6)
    return lambda: jp.solve(fdm.system(grid, u, lambda u, at: u.dt - 0.1 * u.laplacian), march).values


def peer_chosen_steps(scale: int) -> Call:
    x = inputs.grid(scale).axes[0][1:-1]
    line = sp.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(len(x), len(x))) * 0.1 / x[0] ** 2
    A = sp.kronsum(line, line, "csc")
    start = np.outer(*[np.sin(np.pi * x)] * 2).ravel()
    return partial(solve_ivp, lambda t, u: A @ u, (0, 1), start, "Radau", TIMES, jac=A, rtol=1e-6, atol=1e-8)


def at_final_degree(scale: float) -> Call:
    mesh = inputs.mesh(scale)
    (degree,) = jp.solve(inputs.poisson(mesh, 1)).report.degrees.values()
    return lambda: inputs.direct(inputs.poisson(mesh, degree)).values


def eigenmodes(scale: int) -> Call:
    mesh = inputs.mesh(scale)
    forms = lambda u, v, at: u.grad @ v.grad, lambda u, v, at: u.val * v.val
    return lambda: jp.eigenmodes(*(fem.system(mesh, U, form) for form in forms), 6)[0]


def peer_eigenmodes(basis: skfem.Basis, free: np.ndarray) -> object:
    K, M = (form.assemble(basis)[free][:, free] for form in (inputs.stiffness, inputs.mass))
    return eigsh(K, 6, M, sigma=0, OPinv=sp.linalg.LinearOperator(K.shape, factored(K).solve))


def condition_number(scale: int) -> Call:
    mesh = inputs.mesh(scale)
    return lambda: jp.condition_number(inputs.poisson(mesh))


def peer_condition_number(basis: skfem.Basis, free: np.ndarray) -> object:
    A = inputs.stiffness.assemble(basis)[free][:, free]
    b = inputs.load.assemble(basis)[free]
    solve = factored(A).solve
    inverse = sp.linalg.LinearOperator(A.shape, solve, partial(solve, trans="T"))
    norm = sp.linalg.svds(inverse, 1, tol=1e-3, return_singular_vectors=False)
    return norm * np.linalg.norm(b) / np.linalg.norm(solve(b))


def conducting(mesh: jp.Mesh, k: Any) -> jp.System:
    return fem.system(mesh, U, fem.heat("k", source=5.0), args={"k": k})


def gradient(scale: int) -> Call:
    mesh = inputs.mesh(scale)
    k = np.ones(len(mesh.cells))
    solved = jp.differentiable(conducting(mesh, jp.PerCell(k)))
    random = np.random.default_rng(0)
    slopes = jax.jit(jax.grad(lambda k: solved({"k": k}).values.sum()))
    return lambda: slopes(k * random.uniform(1, 2))


def peer_gradient(scale: int) -> Call:
    def call() -> np.ndarray:
        inverse = factored(inputs.stiffness.assemble(basis)[free][:, free])
        u, adjoint = basis.zeros(), basis.zeros()
        u[free], adjoint[free] = inverse.solve(np.c_[load, np.ones(len(free))]).T
        return slopes.elemental(basis, u=u, adjoint=adjoint)

    basis = inputs.peer_basis(inputs.peer_mesh(inputs.mesh(scale)))
    free = basis.complement_dofs(basis.get_dofs())
    load = inputs.load.assemble(basis)[free]
    slopes = skfem.Functional(lambda w: -dot(grad(w.u), grad(w.adjoint)))
    return call


def torsion(scale: float) -> Any:
    """An integral of the solution, as a function of two numbers that bend the mesh."""

    def geometry(x: Any, args: Any) -> Any:
        return x + args["bend"] * x * x[::-1]

    system = fem.system(inputs.mesh(scale), U, inputs.laplace, args={"bend": np.zeros(2)}, geometry=geometry)
    solved = jp.differentiable(system)
    return lambda bend: solved({"bend": bend}).integrate(lambda u, at: u.val)


def shape_hessian(transform: Any, scale: int) -> Call:
    hessian = transform(jax.hessian(torsion(scale / 10)))
    random = np.random.default_rng(0)
    return lambda: hessian(random.uniform(0, 0.1, 2))


def differenced_gradients(transform: Any, scale: int) -> Call:
    slopes = transform(jax.grad(torsion(scale / 10)))
    return lambda: [slopes(0.05 + step) for step in 1e-3 * np.r_[np.eye(2), -np.eye(2)]]


def measurements(mesh: jp.Mesh) -> tuple[np.ndarray, np.ndarray]:
    x = inputs.points(50)
    return x, inputs.direct(conducting(mesh, 3.0))(x) + np.random.default_rng(0).normal(0, 1e-3, (50, 1))


def invert(scale: int) -> Call:
    mesh = inputs.mesh(scale)
    method = jp.Invert(jp.Observations(*measurements(mesh)), jp.Direct())
    return lambda: jp.solve(conducting(mesh, jp.Unknown(1.0, positive=True)), method).values


def peer_invert(scale: int) -> Call:
    def misfit(logarithm: np.ndarray) -> np.ndarray:
        return (inputs.direct(system.at(k=np.exp(logarithm[0])))(x) - values).ravel()

    mesh = inputs.mesh(scale)
    system = conducting(mesh, 1.0)
    x, values = measurements(mesh)
    return partial(least_squares, misfit, [0.0])


def as_it_is(function: Any) -> Any:
    return function


PEER = "scikit-fem and SuperLU"
ROWS = [
    Row(
        "`Direct` in 2D", partial(solve, inputs.poisson, jp.Direct()), PEER, partial(with_basis, peer_linear)
    ),
    Row(
        "`Direct` in 3D",
        lambda scale: solve(inputs.poisson, jp.Direct(), scale / 2, 3),
        PEER,
        lambda scale: with_basis(peer_linear, scale / 2, 3),
    ),
    Row("`Direct`, nonlinear", partial(solve, bratu, jp.Direct()), PEER, partial(with_basis, peer_newton)),
    Row(
        "`March`, 50 fixed steps",
        partial(solve, inputs.heat, jp.March(TIMES, jp.Direct())),
        PEER,
        partial(with_basis, peer_bdf2),
    ),
    Row("`March` to a tolerance", chosen_steps, "SciPy's Radau", peer_chosen_steps),
    Row(
        "`Auto`",
        lambda scale: solve(partial(inputs.poisson, degree=1), None, scale / 2),
        "`Direct` at the degree that it ends on",
        lambda scale: at_final_degree(scale / 2),
    ),
    Row("`eigenmodes`", eigenmodes, "Those and ARPACK", partial(with_basis, peer_eigenmodes)),
    Row(
        "`condition_number`", condition_number, "Those and `svds`", partial(with_basis, peer_condition_number)
    ),
    Row("A gradient in each cell", gradient, "The adjoint, in scikit-fem", peer_gradient),
    *(
        Row(
            f"A shape's Hessian{suffix}",
            partial(shape_hessian, transform),
            "Differences of four gradients",
            partial(differenced_gradients, transform),
        )
        for suffix, transform in {"": as_it_is, ", under `jit`": jax.jit}.items()
    ),
    Row("`Invert`", invert, "SciPy's `least_squares` of `Direct`", peer_invert),
]
