"""Random points in a box integrate without bias."""

import numpy as np
import pytest

import jaxprec as jp
from jaxprec.mesh.sampling import CellSampler, grid_points

GRID = jp.Grid(np.r_[0, np.geomspace(1e-4, 1, 12)], np.linspace(0, 2, 5))
LOW, HIGH = np.array([-1, 0.3]), np.array([0.7, 1.1])
INTEGRAL = 0.7**2 / 2 * (1.1**2 - 0.3**2) / 2  # of xy


@pytest.mark.parametrize(("cell", "reference_volume"), [(None, 0.5), ("quad", 1.0)])
def test_in_cells(cell, reference_volume):
    sampler = CellSampler(jp.Mesh.from_grid(GRID, cell=cell))
    points, _, _, volumes = sampler(LOW, HIGH, 20_000, np.random.default_rng(0))
    assert reference_volume * volumes @ points.prod(axis=1) == pytest.approx(INTEGRAL, rel=0.03)
    assert (points[:, 0] < 1e-3).mean() > 0.1
    assert not len(sampler(HIGH + 5, HIGH + 6, 10, np.random.default_rng(0))[0])


def test_on_a_grid():
    points, volumes = grid_points(GRID, LOW, HIGH, 20_000, np.random.default_rng(0))
    assert volumes @ points.prod(axis=1) == pytest.approx(INTEGRAL, rel=0.03)
