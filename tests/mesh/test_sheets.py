"""The normal on facets inside a mesh."""

import numpy as np
import pytest

from jaxprec.errors import InputError
from jaxprec.mesh import Mesh


def centres_and_normals(dim, inside, keep=lambda x: True, seed=0):
    """The centres and normals of the facets around the cells that are `inside`, in a scrambled box."""
    box = Mesh.box([-2] * dim, 2, 4)
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(box.points))
    points = box.points[order]
    cells = rng.permutation(rng.permuted(order.argsort()[box.cells], axis=1))
    chosen = cells[[inside(x) for x in points[cells].mean(axis=1)]]
    every = np.sort(chosen[:, box.reference_cell.facets].reshape(-1, dim))
    facets, sharing = np.unique(every, axis=0, return_counts=True)
    facets = [facet for facet in facets[sharing == 1] if keep(points[facet].mean(axis=0))]
    mesh = Mesh(points, cells, {"sheet": facets})
    owners, sides = mesh.facets("sheet")
    corners = mesh.geometry[owners]
    gradients = np.linalg.inv(np.concatenate([np.ones((len(corners), dim + 1, 1)), corners], axis=2))[:, 1:]
    outward = -gradients[np.arange(len(sides)), :, sides]
    centres = (corners.sum(axis=1) - corners[np.arange(len(sides)), sides]) / dim
    return centres, outward / np.linalg.norm(outward, axis=1, keepdims=True)


def inner(x):
    return abs(x).max() < 1.99


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(("dim", "axis"), [(1, 0), (2, 0), (2, 1), (3, 0), (3, 1), (3, 2)])
def test_a_flat_sheet_faces_along_its_axis(dim, axis, seed):
    _, normals = centres_and_normals(dim, lambda x: x[axis] > 0, inner, seed)
    np.testing.assert_allclose(normals, np.tile(np.eye(dim)[axis], (len(normals), 1)), atol=1e-12)


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize(
    ("inside", "keep", "sign"),
    [
        (lambda x: abs(x).max() < 1 and x.min() < 0, inner, 1),
        (lambda x: abs(x[:2]).max() < 1, inner, 1),
        (lambda x: x[0] > -1 and abs(x[1]) < 1, inner, -1),
        (lambda x: x[0] > -1 and abs(x[1]) < 1, lambda x: True, 1),
        (lambda x: abs(x[0]) < 1 and (0 < x[1] < 1 or x[1] < -1), lambda x: True, 1),
    ],
    ids=["closed-with-a-notch", "pipe", "open-to-the-right", "with-outer-facets", "two-sheets"],
)
def test_a_bent_sheet_keeps_one_side(dim, inside, keep, sign, seed):
    centres, normals = centres_and_normals(dim, inside, keep, seed)
    assert all(inside(x) for x in centres - 0.01 * sign * normals)
    assert not any(inside(x) and abs(x).max() < 2 for x in centres + 0.01 * sign * normals)


def test_each_arm_of_a_cross_is_a_sheet():
    centres, normals = centres_and_normals(2, lambda x: x[0] * x[1] > 0, inner)
    np.testing.assert_allclose(normals, centres == 0, atol=1e-12)


def test_a_moebius_strip_takes_values_but_has_no_normal():
    strip = [[k, (k + 1) % 5, (k + 2) % 5] for k in range(5)]
    points = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [0.2, 0.2, 0.2]]
    mesh = Mesh(points, [[*np.delete(range(4), k), 4] for k in range(4)], {"strip": strip})
    assert len(mesh.entities("strip")[0][0]) == 5
    with pytest.raises(InputError, match="one-sided"):
        mesh.facets("strip")
