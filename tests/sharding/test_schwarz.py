"""The Schwarz method on simulated devices in one process."""

import jax
import numpy as np
import pytest
from split_solves import poisson, results, start

import jaxprec as jp
from jaxprec.linalg.coarse import Hats
from jaxprec.linalg.partition import Partition


def test_the_iterations_hardly_grow_and_exchange_no_whole_vector(tmp_path, quick_subprocesses):
    (found,) = results(start("iterations", tmp_path, 16))
    for name in "Poisson", "elasticity":
        (few, *_), (many, *_) = found[name]
        assert 0 < many <= 1.5 * few
        assert all(kind == "Schwarz" and miss < 1e-8 for _, kind, miss in found[name])
    assert found["is manual"]  # so the compiler adds no exchange of its own
    assert len(found["exchanged"]) >= 4 and max(found["exchanged"]) < 0.15


def test_it_is_a_rough_inverse_with_its_transpose(tmp_path, quick_subprocesses):
    (found,) = results(start("preconditioner", tmp_path, 3))
    inverse, by_transpose, slope, A = map(np.array, found)
    np.testing.assert_allclose(by_transpose, inverse, atol=1e-10)
    np.testing.assert_allclose(slope, inverse[7], atol=1e-10)
    assert 1e-4 < abs(np.linalg.eigvals(inverse @ A) - 1).max() < 0.5


def test_one_device_takes_the_same_code():
    system = poisson()
    P = jp.schwarz(system.matrix, points=system.points, devices=jax.devices()[:1])
    np.testing.assert_allclose(P.solve(system.rhs), jp.solve(system, jp.Direct()).values, atol=1e-2)
    with pytest.raises(jp.InputError, match="JAX devices"):
        jp.schwarz(system.matrix, points=system.points, devices=[0])
    with pytest.raises(jp.InputError, match="a row for each unknown"):
        jp.schwarz(system.matrix, points=system.points[1:])


@pytest.mark.parametrize("count", [2, 3, 7, 16])
def test_the_shares_are_equal(count):
    points = np.random.default_rng(count).lognormal(size=(1000, 3))
    assert np.ptp(np.bincount(Partition.of(points, (None,) * count).owners, minlength=count)) <= 1


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_the_hats_hold_each_components_linear_functions(dim):
    rng = np.random.default_rng(dim)
    points, components = rng.lognormal(size=(900, dim)), rng.integers(2, size=900)
    Z = Hats.over(points, components).at(np.arange(900)).toarray()
    linear = np.c_[points, np.ones(900)] * components[:, None]
    np.testing.assert_allclose(Z @ np.linalg.lstsq(Z, linear)[0], linear, atol=1e-9)
