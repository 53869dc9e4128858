"""Difference weights and the grid's interpolant, against the textbook and polynomials."""

import math

import numpy as np
import pytest

from jaxprec import fdm
from jaxprec.errors import InputError
from jaxprec.fdm.stencils import derivative


@pytest.mark.parametrize(
    ("order", "accuracy", "row", "expected"),
    [
        (1, 2, 0, [-1.5, 2, -0.5]),
        (2, 2, 0, [2, -5, 4, -1]),
        (2, 2, 1, [1, -2, 1]),
        (2, 4, 2, np.array([-1, 16, -30, 16, -1]) / 12),
        (3, 2, 2, [-0.5, 1, 0, -1, 0.5]),
        (4, 2, 2, [1, -4, 6, -4, 1]),
    ],
)
def test_even_grids_have_the_textbook_stencils(order, accuracy, row, expected):
    stencil = derivative(fdm.Grid(1e6 + 0.1 * np.arange(9)), [order], accuracy, [False])[[row]]
    assert stencil.indices.max() < len(expected)
    np.testing.assert_allclose(stencil.toarray()[0, : len(expected)] * 0.1**order, expected, atol=1e-7)


@pytest.mark.parametrize("accuracy", [2, 4, 6, 8])
@pytest.mark.parametrize("order", [1, 2, 3, 4])
@pytest.mark.parametrize("jitter", [0, 0.4])
def test_every_row_is_exact_for_the_polynomials_that_its_accuracy_requires(order, accuracy, jitter):
    x = np.arange(16) + np.random.default_rng(0).uniform(-jitter, jitter, 16)
    matrix = derivative(fdm.Grid(x), [order], accuracy, [False]).toarray()
    for degree in range(order + accuracy):
        terms = matrix * (x - x[:, None]) ** degree
        error = terms.sum(axis=1) - math.factorial(order) * (degree == order)
        assert (abs(error) <= 1e-11 * abs(terms).sum(axis=1)).all()


@pytest.mark.parametrize("accuracy", [2, 4, 6])
@pytest.mark.parametrize("dim", [1, 2, 3])
def test_the_interpolant_is_exact_for_polynomials_below_its_order(tmp_path, dim, accuracy):
    def fields(x):
        return np.stack([((x + shift) ** (accuracy - 1)).prod(axis=1) for shift in (1, 2, 3)], axis=1)

    grid = fdm.Grid.box(0, [1, 2, 3][:dim], [7, 8, 9][:dim], grading=0.3)
    np.savez(tmp_path / "grid.npz", **fdm.Interpolant(grid, (2, 1), accuracy).to_arrays())
    with np.load(tmp_path / "grid.npz") as arrays:
        interpolant = fdm.Interpolant.from_arrays(arrays)
    nodal = fields(grid.points)
    values = np.concatenate([nodal[:, :2].ravel(), nodal[:, 2]])
    points = np.vstack(
        [np.random.default_rng(0).random((50, dim)) * grid.points[-1], grid.points[[0, 3, -1]]]
    )
    np.testing.assert_allclose(interpolant(values, points), fields(points), rtol=1e-9)
    for stray in (-0.01, np.nan):
        with pytest.raises(InputError, match="1 of the points lie outside"):
            interpolant(values, np.vstack([points, np.full(dim, stray)]))
