import math
import subprocess
import sys

import numpy as np
import pytest
import skfem

import jaxprec as jp
from jaxprec import fem
from jaxprec.elements import Lagrange, barycentric, quadrature, simplex
from jaxprec.fem.space import Space

dims = pytest.mark.parametrize("dim", [1, 2, 3])


def shuffled_box(dim):
    box = jp.Mesh.box([0] * dim, 1, 2, grading=0.3)
    return jp.Mesh(box.points, np.random.default_rng(0).permuted(box.cells, axis=1), box.boundaries)


@dims
@pytest.mark.parametrize("degree", [1, 2, 3, 5])
def test_the_basis_reproduces_polynomials_and_their_gradients(dim, degree):
    element = Lagrange(simplex(dim), degree)
    assert len(element.nodes) == math.comb(dim + degree, dim)
    np.testing.assert_allclose(element.tabulate(element.nodes)[0], np.eye(len(element.nodes)), atol=1e-13)
    xi = np.random.default_rng(0).random((5, dim))
    values, grads = element.tabulate(xi)
    slope = np.arange(1.0, dim + 1)
    nodal = (1 + element.nodes @ slope) ** degree
    linear = 1 + xi @ slope
    np.testing.assert_allclose(values @ nodal, linear**degree)
    np.testing.assert_allclose(nodal @ grads, np.outer(degree * linear ** (degree - 1), slope))
    for entities, dofs in zip(element.cell.entities, element.entity_dofs, strict=True):
        for vertices, nodes in zip(entities, dofs, strict=True):
            for weights in barycentric(element.nodes[nodes]):
                np.testing.assert_equal(np.flatnonzero(weights > 1e-9), vertices)


def test_the_cubic_triangle_is_scikit_fems():
    ours, theirs = Lagrange(simplex(2), 3), skfem.ElementTriP3()
    xi = np.random.default_rng(0).random((4, 2))
    values, grads = ours.tabulate(xi)
    for k, node in enumerate(theirs.doflocs):
        j = abs(ours.nodes - node).sum(axis=1).argmin()
        value, grad = theirs.lbasis(xi.T, k)
        np.testing.assert_allclose(np.c_[values[:, j], grads[:, j]], np.c_[value, grad.T], atol=1e-12)


@dims
def test_quadrature_and_normals_satisfy_the_divergence_theorem(dim):
    cell = simplex(dim)
    exact = 5 * math.factorial(4) / math.factorial(4 + dim)
    points, weights = quadrature.on_cell(cell, 4)
    assert weights @ (5 * points[:, 0] ** 4) == pytest.approx(exact)
    points, weights = quadrature.on_facets(cell, 5)
    assert cell.normals[:, 0] @ points[..., 0] ** 5 @ weights == pytest.approx(exact)


@dims
@pytest.mark.parametrize("degree", [2, 4])
def test_neighbours_share_their_nodes_however_they_are_turned(dim, degree):
    mesh = shuffled_box(dim)
    space = Space(mesh, degree)
    assert len(space.points) == (2 * degree + 1) ** dim
    nodes = barycentric(space.element.nodes) @ mesh.geometry
    np.testing.assert_allclose(space.points[space.cell_nodes], nodes, atol=1e-14)
    np.testing.assert_equal(space.nodes("left"), np.flatnonzero(space.points[:, 0] < 1e-12))


class Renumbered:
    """An outside element: the cubic triangle with its nodes in reverse."""

    inner = Lagrange(simplex(2), 3)
    cell = inner.cell
    degree = 3
    nodes = inner.nodes[::-1]
    entity_dofs = tuple(9 - dofs for dofs in inner.entity_dofs)

    def tabulate(self, xi):
        values, grads = self.inner.tabulate(xi)
        return values[..., ::-1], grads[..., ::-1, :]


@pytest.mark.parametrize("element", [Renumbered.inner, Renumbered()], ids=["lagrange", "outside"])
def test_a_cubic_element_solves_for_a_cubic_exactly(element, tmp_path):
    u = fem.Field("u", element=element, dirichlet={"boundary": lambda at: at.x[0] ** 2 * at.x[1]})
    system = fem.system(shuffled_box(2), u, lambda u, v, at: u.grad @ v.grad + 2 * at.x[1] * v.val)
    solution = jp.solve(system, jp.Direct())
    points = np.random.default_rng(0).random((20, 2))
    if isinstance(element, Lagrange):
        solution.save(tmp_path / "cubic")
        solution = jp.load(tmp_path / "cubic")
    else:
        with pytest.raises(jp.InputError, match="Only Lagrange"):
            solution.save(tmp_path / "cubic")
    np.testing.assert_allclose(np.ravel(solution(points)), points[:, 0] ** 2 * points[:, 1], atol=1e-6)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: Lagrange(simplex(2), 0), "whole number from 1"),
        (lambda: Space(shuffled_box(1), Renumbered()), "triangle.*interval"),
        (lambda: fem.Field("u", degree=2, element=Renumbered()), "degree=2"),
    ],
)
def test_a_bad_element_is_refused(build, cause):
    with pytest.raises(jp.InputError, match=cause):
        build()


def test_a_mesh_needs_no_reader_until_a_file_is_read():
    code = "import sys, jaxprec as jp; jp.Mesh.box(0, 1, 2).extrude([0, 1]);"
    code += "jp.Mesh.from_arrays([0, 1], [[0, 1]]); print({'meshio', 'gmsh', 'jax'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
