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
