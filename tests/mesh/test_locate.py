"""Points are found where they were put, on the host and under jit, in meshes that can mislead a walk."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxprec as jp
from jaxprec.mesh import curved
from jaxprec.mesh.locate import locate, locator_of


def bent(x):
    return x + 0.08 * np.sin(3 * x[..., ::-1])


def awkward(dim, cell, is_curved):
    """A graded, distorted box, with a third of its cells removed at random."""
    random = np.random.default_rng(dim)
    box = jp.Mesh.box([0] * dim, [1] * dim, [12, 9, 4][dim - 1], grading=0.8, cell=cell)
    cells = box.cells[random.random(len(box.cells)) > 1 / 3]
    midpoints = bent(curved.straight_midpoints(box.points[cells])) if is_curved and dim > 1 else None
    used, cells = np.unique(cells, return_inverse=True)
    return jp.Mesh(bent(box.points[used]), cells, midpoints=midpoints)


def placed(mesh, count):
    random = np.random.default_rng(0)
    cells = random.integers(len(mesh.cells), size=count)
    vertices = mesh.reference_cell.vertices
    xi = random.dirichlet(np.full(len(vertices), 0.5), count) @ vertices
    xi = mesh.reference_cell.centre + 0.999 * (xi - mesh.reference_cell.centre)
    return cells, xi, np.einsum("pn,pni->pi", mesh.element.tabulate(xi)[0], mesh.geometry[cells])


@pytest.mark.parametrize("is_curved", [False, True])
@pytest.mark.parametrize(("dim", "cell"), [(1, None), (2, None), (2, "quad"), (3, None), (3, "hex")])
def test_points_are_found_where_they_were_put(dim, cell, is_curved):
    mesh = awkward(dim, cell, is_curved)
    cells, xi, x = placed(mesh, 2500)
    with jax.enable_x64(True):
        traced_cells, traced_xi = jax.device_get(locator_of(mesh).traced(x))
    for found_cells, found_xi in (locate(mesh, x), (traced_cells, traced_xi.T)):
        np.testing.assert_array_equal(found_cells, cells)
        np.testing.assert_allclose(found_xi, xi, atol=1e-10)


def test_a_traced_place_has_derivatives_of_any_order():
    """In the cell x = ξ + ξ²/2, ξ = √(1 + 2x) − 1."""
    mesh = jp.Mesh(np.array([[0.0], [1.5]]), np.array([[0, 1]]), midpoints=np.array([[[0.625]]]))
    functions = [lambda x: locator_of(mesh).traced(x[None, None])[1][0, 0], lambda x: jnp.sqrt(1 + 2 * x) - 1]
    with jax.enable_x64(True):
        for _ in range(4):
            functions = [jax.grad(function) for function in functions]
        ours, exact = (function(jnp.array(0.4)) for function in functions)
        assert float(ours) == pytest.approx(float(exact), rel=1e-9)


def one_quadrilateral(corners):
    return jp.Mesh(np.array(corners, float), np.array([[0, 1, 2, 3]]))


def test_a_point_beyond_a_flat_corner_is_not_put_on_it():
    mesh = one_quadrilateral([[0, 0], [1, 0], [0.5, 0.5], [0, 1]])
    with pytest.raises(jp.InputError, match="2 of the points lie outside"):
        locate(mesh, np.array([[0.9, 0.9], [0.2, 0.2], [1.0, 1.0]]))


def test_the_vertices_of_flat_and_tapered_cells_lie_in_them():
    random = np.random.default_rng(0)
    for a, b in random.uniform(0.2, 0.4, (100, 2)):
        flat = [[0, 0], [1, 0], [a, 1 - a], [0, 1]]
        tapered = [[0, 0], [1, 0], [1 - a, 1], [b, 1]]
        for corners in flat, tapered:
            x = corners @ (np.eye(2) + random.uniform(-0.3, 0.3, (2, 2))) + random.normal(0, 10, 2)
            mesh = one_quadrilateral(x)
            xi = locator_of(mesh).maps.on_host(np.zeros(4, int), x.T, 0)
            np.testing.assert_allclose(xi.T, mesh.reference_cell.vertices, atol=1e-5)


@pytest.mark.parametrize(("x64", "tol"), [(True, 1e-11), (False, 1e-5)])
def test_traced_points_are_found_around_flat_corners(x64, tol):
    """Each square is cut along a diagonal, whose middle is a corner of both halves."""
    box = jp.Mesh.box([0, 0], [1, 1], 3, cell="quad")
    a, b, c, d = box.cells.T
    middles = len(box.points) + np.arange(len(box.cells))
    points = np.r_[box.points, box.geometry.mean(axis=1)]
    locator = locator_of(jp.Mesh(points, np.r_[np.c_[a, b, middles, d], np.c_[c, d, middles, b]]))
    x = np.r_[points, np.random.default_rng(0).random((2000, 2))]
    with jax.enable_x64(x64):
        cells, xi = jax.device_get(locator.traced(x))
    np.testing.assert_allclose(locator.maps.mapped(cells, xi).T, x, atol=tol, rtol=0)
    assert box.reference_cell.depth(xi).min() > -(tol**0.5)
