"""A refined mesh conforms, fills the same domain, and keeps its parts, its data and its cells' shapes."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxprec as jp
from jaxprec import fem
from jaxprec.mesh import topology

KINDS = [(1, None), (2, None), (2, "quad"), (3, None), (3, "hex")]


def box(dim, cell, cells=2):
    return jp.Mesh.box([0] * dim, [1] * dim, cells, cell=cell)


def measure(mesh, on=None):
    u = fem.Field("u", degree=mesh.degree)
    ones = jp.solve(fem.system(mesh, u, lambda u, v, at: (u.val - 1) * v.val), jp.Direct())
    return float(ones.integrate(lambda u, at: u.val, on=on))


def towards_origin(mesh, times):
    for _ in range(times):
        mesh = mesh.refined((abs(mesh.points[mesh.cells]).sum(axis=-1) < 1e-12).any(axis=1))
    return mesh


def least_quality(mesh):
    corners = mesh.points[mesh.cells]
    longest = np.linalg.norm(corners[:, :, None] - corners[:, None], axis=-1).max(axis=(1, 2))
    return (abs(np.linalg.det(corners[:, 1:] - corners[:, :1])) / longest**mesh.dim).min()


def is_on_the_box(mesh):
    """Whether each facet of one cell alone lies in a side, as none does at a hanging node."""
    corners = mesh.points[topology.outer_facets(mesh.reference_cell, mesh.cells)]
    return ((corners == 0).all(axis=1) | (corners == 1).all(axis=1)).any(axis=1).all()


@pytest.mark.parametrize(("dim", "cell"), KINDS)
def test_every_edge_is_halved(dim, cell):
    coarse = box(dim, cell)
    fine = coarse.refined()
    assert len(fine.cells) == 2**dim * len(coarse.cells) and len(fine.points) == 5**dim
    assert fine.reference_cell == coarse.reference_cell and is_on_the_box(fine)


@pytest.mark.parametrize(("dim", "cell"), KINDS)
def test_random_marks_leave_a_mesh_that_conforms_and_keeps_its_sides(dim, cell):
    rng = np.random.default_rng(dim)
    mesh = box(dim, cell)
    for _ in range(3):
        mesh = mesh.refined(rng.choice(len(mesh.cells), 2))
    assert is_on_the_box(mesh)
    assert measure(mesh) == pytest.approx(1) and measure(mesh, "left") == pytest.approx(1)


@pytest.mark.parametrize("dim", [2, 3])
def test_refinement_is_local_and_keeps_the_cells_in_shape(dim):
    coarse = box(dim, None)
    fine = towards_origin(coarse, 12)
    assert np.ptp(fine.points[fine.cells], axis=1).max(axis=1).min() < 2e-4
    assert len(fine.cells) < 2.5 * len(towards_origin(coarse, 6).cells)
    assert least_quality(fine) > least_quality(coarse) / 2


def test_curved_cells_stay_curved():
    mesh = jp.Mesh.from_geo("examples/plate.geo")
    assert mesh.degree == 2
    for fine in mesh.refined(), mesh.refined(np.arange(0, len(mesh.cells), 7)):
        assert measure(fine) == pytest.approx(measure(mesh), rel=1e-11)
        assert measure(fine, "holes") == pytest.approx(measure(mesh, "holes"), rel=1e-9)


def test_regions_and_data_follow():
    plain = box(2, None, 4)
    is_right = plain.points[plain.cells].mean(axis=1)[:, 0] > 0.5
    mesh = jp.Mesh(
        plain.points,
        plain.cells,
        regions={"steel": np.flatnonzero(is_right)},
        cell_data={"k": 1.0 + is_right},
        point_data={"T": plain.points @ [2, 3]},
    )
    fine = mesh.refined(np.arange(0, 32, 3))
    is_right = fine.points[fine.cells].mean(axis=1)[:, 0] > 0.5
    np.testing.assert_array_equal(fine.regions["steel"], np.flatnonzero(is_right))
    np.testing.assert_array_equal(fine.cell_data["k"], 1.0 + is_right)
    np.testing.assert_allclose(fine.point_data["T"], fine.points @ [2, 3])


@pytest.mark.parametrize("dim", [2, 3])
def test_periodic_sides_still_match(dim):
    mesh = towards_origin(box(dim, None, 3), 2)
    u = fem.Field("u", degree=2, periodic=[("left", "right")])
    system = fem.system(mesh, u, lambda u, v, at: (u.val - jnp.cos(2 * np.pi * at.x[0] + 1)) * v.val)
    sol = jp.solve(system, jp.Direct())
    x = np.random.default_rng(0).uniform(size=(20, dim - 1))
    np.testing.assert_allclose(sol(np.c_[np.zeros(20), x]), sol(np.c_[np.ones(20), x]), atol=1e-10)


@pytest.mark.parametrize("marked", [[8], [True, False], [0.5], "left"])
def test_bad_marks_are_refused(marked):
    with pytest.raises(jp.InputError):
        box(2, None).refined(marked)
