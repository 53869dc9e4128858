"""Terms between cells, and discontinuous fields."""

import jax
import jax.numpy as jnp
import meshio
import numpy as np
import pytest
import skfem
from skfem.helpers import dot, grad

import jaxprec as jp
from jaxprec import fem
from jaxprec.linalg import to_scipy


def shuffled(dim, cells, cell=None):
    """A box with its inner points moved and, for simplices, each cell's vertices in a random order."""
    mesh = jp.Mesh.box([0] * dim, [1] * dim, cells, cell=cell)
    random = np.random.default_rng(0)
    is_inner = ((mesh.points > 0) & (mesh.points < 1)).all(axis=1, keepdims=True)
    points = mesh.points + is_inner * random.uniform(-0.15, 0.15, mesh.points.shape) / cells
    if cell:  # every other cell is turned about its last axis
        rows = mesh.cells.copy()
        rows[::2] = np.roll(rows[::2].reshape(-1, dim - 1, 4), 1, axis=-1).reshape(-1, 2**dim)
    else:
        rows = random.permuted(mesh.cells, axis=1)
    return jp.Mesh(points, rows, mesh.boundaries)


def smooth(x):
    return jnp.exp(x[0]) * jnp.cos(x[-1] + 0.3)


def error(solution, exact=smooth):
    return solution.integrate(lambda u, at: (u.val - exact(at.x)) ** 2) ** 0.5


def penalty(u, v, at, size=40.0):
    consistency = u.grad_avg @ at.normal * v.jump + v.grad_avg @ at.normal * u.jump
    return size / at.h * u.jump * v.jump - consistency


def diffusion(mesh, degree, exact=smooth):
    return fem.system(
        mesh,
        fem.Field("u", degree=degree, continuous=False, dirichlet={"boundary": lambda at: exact(at.x)}),
        lambda u, v, at: u.grad @ v.grad + jnp.trace(jax.hessian(exact)(at.x)) * v.val,
        between=penalty,
    )


def upwind(wind):
    return lambda u, v, at: (wind @ at.normal * u.avg + abs(wind @ at.normal) * u.jump / 2) * v.jump


def transport(cells, degree):
    wind = np.array([1.0, 0.6])

    def boundary_flux(u, v, at):
        speed = wind @ at.normal
        return speed * jnp.where(speed > 0, u.val, smooth(at.x)) * v.val

    return fem.system(
        shuffled(2, cells),
        fem.Field("u", degree=degree, continuous=False),
        lambda u, v, at: -u.val * wind @ v.grad - wind @ jax.grad(smooth)(at.x) * v.val,
        on={"boundary": boundary_flux},
        between=upwind(wind),
    )


@pytest.mark.parametrize("degree", [1, 2, 3])
def test_interior_penalties_converge_at_the_full_order(degree):
    coarse, fine = (error(jp.solve(diffusion(shuffled(2, n), degree), jp.Direct())) for n in (6, 12))
    assert np.log2(coarse / fine) > degree + 0.85


@pytest.mark.parametrize("degree", [0, 1, 2])
def test_upwinding_converges_half_an_order_above_the_degree(degree):
    coarse, fine = (error(jp.solve(transport(n, degree), jp.Direct())) for n in (8, 16))
    assert np.log2(coarse / fine) > degree + 0.5


@pytest.mark.parametrize(("dim", "cell"), [(1, None), (2, "quad"), (3, None), (3, "hex")])
def test_both_sides_agree_on_the_points_of_every_kind_of_facet(dim, cell):
    def quadratic(x):
        return 1 + x @ np.arange(1, dim + 1) + x[0] * x[-1]

    assert error(jp.solve(diffusion(shuffled(dim, 2, cell), 2, quadratic), jp.Direct()), quadratic) < 1e-10


@pytest.mark.parametrize(
    ("degree", "element"), [(0, skfem.ElementTriP0()), (2, skfem.ElementDG(skfem.ElementTriP2()))]
)
def test_the_matrix_is_scikit_fems(degree, element):
    mesh = shuffled(2, 3)
    system = fem.system(
        mesh,
        fem.Field("u", degree=degree, continuous=False),
        lambda u, v, at: u.val * v.val,
        between=lambda u, v, at: u.jump * v.jump - u.grad_avg @ at.normal * v.jump,
    )

    @skfem.BilinearForm
    def between(u, v, w):
        trial, test = (1 - 2 * side for side in w.idx)
        return (trial * u - dot(grad(u), w.n) / 2) * test * v

    theirs = skfem.MeshTri(mesh.points.T.copy(), mesh.cells.T.copy())
    sides = [skfem.InteriorFacetBasis(theirs, element, side=side) for side in (0, 1)]
    basis = skfem.Basis(theirs, element)
    expected = skfem.asm(between, sides, sides) + skfem.BilinearForm(lambda u, v, _: u * v).assemble(basis)
    ours = system.points.reshape(len(mesh.cells), -1, 1, 2)
    nearest = np.linalg.norm(ours - basis.doflocs.T[basis.element_dofs.T][:, None], axis=-1).argmin(axis=-1)
    order = np.take_along_axis(basis.element_dofs.T, nearest, axis=1).ravel()
    np.testing.assert_allclose(
        to_scipy(system.matrix).toarray(), expected.toarray()[order][:, order], atol=1e-12
    )


def test_a_tolerance_refines_a_discontinuous_field_which_is_saved_and_exported(tmp_path):
    def corner(x):
        return ((x[0] + 1j * x[1] + 1e-30) ** 0.7).real

    u = fem.Field("u", continuous=False, dirichlet={"boundary": lambda at: corner(at.x)})
    solution = jp.solve(fem.system(shuffled(2, 3), u, fem.heat(1.0), between=penalty), jp.Auto(1e-5))
    assert len(solution.mesh.cells) > 18 and error(solution, corner) < 0.5e-5
    solution.save(tmp_path / "u.npz")
    assert error(jp.load(tmp_path / "u.npz"), corner) == pytest.approx(error(solution, corner), rel=1e-6)


def test_an_export_keeps_the_jumps(tmp_path):
    mesh = shuffled(2, 2)
    u = fem.Field("u", degree=0, continuous=False)
    system = fem.system(
        mesh, u, lambda u, v, at: (u.val - at.args["k"]) * v.val, args={"k": jp.PerCell(np.arange(8.0))}
    )
    solution = jp.solve(system, jp.Direct())
    solution.export(tmp_path / "u.vtu")
    written = meshio.read(tmp_path / "u.vtu")
    np.testing.assert_allclose(
        written.point_data["u"][written.cells[0].data].T, [np.arange(8)] * 3, atol=1e-12
    )
    np.testing.assert_allclose(jax.jit(solution)(mesh.geometry.mean(axis=1))[:, 0], np.arange(8), atol=1e-6)


def test_a_wave_is_carried_through_periodic_sides():
    wind = np.ones(1)
    u = fem.Field(
        "u", degree=3, continuous=False, periodic=[("left", "right")], initial=lambda at: jnp.sin(at.x[0])
    )
    system = fem.system(
        jp.Mesh.box(0, 2 * np.pi, 8),
        u,
        lambda u, v, at: u.dt * v.val - u.val * wind @ v.grad,
        between=upwind(wind),
    )
    x = np.linspace(0.1, 6, 20)
    np.testing.assert_allclose(
        jp.solve(system, jp.March([0, 5]))(np.c_[x, 5 + 0 * x])[:, 0], np.sin(x - 5), atol=1e-5
    )


def test_finite_volumes_are_solved_as_they_are_stated():
    system = fem.system(
        jp.Mesh.box(0, 1, 10),
        fem.Field("u", degree=0, continuous=False),
        lambda u, v, at: -v.val,
        on={"right": lambda u, v, at: u.val * v.val},
        between=upwind(np.ones(1)),
    )
    np.testing.assert_allclose(jp.solve(system).values, np.arange(1, 11) / 10)
    with pytest.raises(jp.InputError, match="no term in its gradient"):
        jp.solve(system, jp.Auto(1e-3))


def test_a_penalty_is_differentiated_and_may_be_complex():
    mesh = shuffled(2, 2)
    u = fem.Field("u", continuous=False)

    def stated(size, **more):
        def between(u, v, at):
            return size(at) * u.jump * v.jump

        return fem.system(
            mesh, u, lambda u, v, at: (u.val - jnp.sin(9 * at.x[0])) * v.val, between=between, **more
        )

    solve = jp.differentiable(stated(lambda at: at.minus.args["c"], args={"c": 1.0}))
    shifted = jp.solve(stated(lambda at: 1 + 1e-6j), jp.Direct())
    with jax.enable_x64(True):
        slopes = jax.jacfwd(lambda c: solve({"c": c}).values)(1.0)
    np.testing.assert_allclose(slopes, shifted.values.imag / 1e-6, atol=1e-8)


@pytest.mark.parametrize(
    ("between", "message"),
    [
        (lambda u, v, at: u.val * v.jump, "no one value"),
        (lambda u, v, at: u.grad @ v.grad_jump, "grad_avg"),
        (lambda u, v, at: u.jump, "not linear in the test"),
        ({"left": penalty}, "goes into on="),
        ({"middle": penalty}, "middle"),
    ],
)
def test_a_bad_term_is_named(between, message):
    with pytest.raises(jp.InputError, match=message):
        fem.system(shuffled(2, 2), fem.Field("u", continuous=False), fem.heat(1.0), between=between)


def test_what_cannot_be_discontinuous_says_why():
    with pytest.raises(jp.InputError, match="one continuous function"):
        jp.solve(diffusion(shuffled(2, 2), 1), net=jp.LocalMLPs())
    with pytest.raises(jp.InputError, match="continuous=False"):
        fem.Field("u", degree=0)
    with pytest.raises(jp.InputError, match="impose the value by a term"):
        diffusion(shuffled(2, 2), 0)
    with pytest.raises(jp.InputError, match="upwind"):
        diffusion(jp.Mesh.box(0, 1, 2).extrude([0, 1]), 1)
