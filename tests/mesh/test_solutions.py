"""However a mesh is stored, turned, scaled or placed, a problem on it has the same solution."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxprec as jp
from jaxprec import fem

SQUARE = """
Mesh.MeshSizeMax = 0.3; SetFactory("OpenCASCADE"); Rectangle(1) = {0, 0, 0, 1, 1};
Physical Curve("left", 1) = {4}; Physical Curve("rest", 2) = {1:3}; Physical Curve("right", 3) = {2};
Physical Surface("plate", 1) = {1}; Physical Surface("steel", 2) = {1};
"""


def error(mesh, fixed, scale=1.0, offset=0.0):
    """Of u = s² + st + 1 in the unit square's coordinates, which quadratic elements hold exactly.

    A doubled cell or facet, or a normal that points inwards, would spoil it.
    """

    def flux(u, v, at):
        s, t = (at.x - offset) / scale
        return -jnp.array([2 * s + t, s]) @ at.normal / scale * v.val

    system = fem.system(
        mesh,
        fem.Field("u", degree=2, dirichlet={fixed: 1.0}),
        lambda u, v, at: u.grad @ v.grad + 2 / scale**2 * v.val,
        on={"rest": flux},
    )
    s, t = places = np.random.default_rng(0).random((2, 50))
    values = jp.solve(system, jp.Direct())(offset + scale * places.T)
    return abs(np.ravel(values) - (s**2 + s * t + 1)).max()


@pytest.mark.parametrize(("version", "fixed"), [(2.2, "left"), (4.1, 1), (4.1, lambda x: x[0] < 1e-9)])
def test_overlapping_groups_count_once(save, version, fixed):
    assert error(jp.Mesh.read(save(SQUARE, MshFileVersion=version)), fixed) < 1e-6


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-6, 0), (1e6, 0), (1, 1e6)])
def test_mixed_orientations_at_any_scale_and_place(scale, offset):
    box = jp.Mesh.box([0, 0], [1, 1], 3, grading=0.3)
    cells = np.random.default_rng(0).permuted(box.cells, axis=1)
    rest = np.vstack([box.boundaries[side] for side in ("bottom", "right", "top")])
    mesh = jp.Mesh.from_arrays(
        offset + scale * box.points, cells, {"left": box.boundaries["left"], "rest": rest}
    )
    assert error(mesh, "left", scale, offset) < 1e-6


def test_a_point_carries_a_value_and_an_inner_boundary_a_flux():
    """u = 3 at a corner, and a source of n_x on the line x = 1/2 that leaves through the right side."""
    box = jp.Mesh.box([0, 0], [1, 1], 4)
    line = np.flatnonzero(box.points[:, 0] == 0.5)
    cells = np.random.default_rng(0).permutation(box.cells)
    mesh = jp.Mesh(
        box.points, cells, {**box.boundaries, "line": np.c_[line[:-1], line[1:]]}, node_sets={"tip": [0]}
    )
    on = {"line": lambda u, v, at: -at.normal[0] * v.val, "right": lambda u, v, at: v.val}
    system = fem.system(mesh, fem.Field("u", dirichlet={"tip": 3.0}), lambda u, v, at: u.grad @ v.grad, on=on)
    exact = 3 - np.maximum(mesh.points[:, 0] - 0.5, 0)
    np.testing.assert_allclose(np.ravel(jp.solve(system, jp.Direct()).values), exact, atol=1e-6)
