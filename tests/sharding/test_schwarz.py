"""The Schwarz method on simulated devices in one process."""

from unittest.mock import Mock

import jax
import numpy as np
import pytest
from split_solves import poisson, results, start

import jaxprec as jp
from jaxprec.core import Clock
from jaxprec.core.factors import Factors
from jaxprec.linalg import to_scipy
from jaxprec.linalg.coarse import Hats
from jaxprec.linalg.partition import Partition


def test_the_iterations_hardly_grow_and_exchange_no_whole_vector(tmp_path, quick_subprocesses):
    (result,) = results(start("iterations", tmp_path, 16))
    for name in "Poisson", "elasticity":
        (few, *_), (many, *_) = result[name]
        assert 0 < many <= 1.5 * few
        assert all(kind == "Schwarz" and miss < 1e-8 for _, kind, miss in result[name])
    assert result["is manual"]  # so the compiler adds no exchange of its own
    assert len(result["exchanged"]) >= 4 and max(result["exchanged"]) < 0.15


def test_schwarz_is_a_rough_inverse_with_its_transpose(tmp_path, quick_subprocesses):
    (result,) = results(start("preconditioner", tmp_path, 3))
    inverse, by_transpose, slope, A = map(np.array, result)
    np.testing.assert_allclose(by_transpose, inverse, atol=1e-10)
    np.testing.assert_allclose(slope, inverse[7], atol=1e-10)
    assert 1e-4 < abs(np.linalg.eigvals(inverse @ A) - 1).max() < 0.5


def test_the_fallback_from_a_singular_subdomain_reuses_an_earlier_ilus_pattern(monkeypatch):
    system = poisson()
    A = to_scipy(system.matrix)
    factors = Factors(Clock({}), system.dofs)
    monkeypatch.setattr("jaxprec.core.factors.schwarz", Mock(side_effect=jp.SingularError))
    for scale in 1, 2:
        factors.schwarz(scale * A, drop_tol=1e-2)
    assert len(factors.lineage.parents) == 2 and len(factors.lineage.bases) == 1


def test_one_device_takes_the_same_code():
    system = poisson()
    P = jp.schwarz(system.matrix, points=system.points, devices=jax.devices()[:1])
    np.testing.assert_allclose(P.solve(system.rhs), jp.solve(system, jp.Direct()).values, atol=1e-2)
    with pytest.raises(jp.InputError, match="JAX devices"):
        jp.schwarz(system.matrix, points=system.points, devices=[0])
    with pytest.raises(jp.InputError, match="a row for each unknown"):
        jp.schwarz(system.matrix, points=system.points[1:])


@pytest.mark.parametrize("count", [2, 3, 7, 16])
def test_the_subdomains_are_of_equal_size(count):
    points = np.random.default_rng(count).lognormal(size=(1000, 3))
    assert np.ptp(np.bincount(Partition.of(points, (None,) * count).owners, minlength=count)) <= 1


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_the_hats_hold_each_components_linear_functions(dim):
    rng = np.random.default_rng(dim)
    points, components = rng.lognormal(size=(900, dim)), rng.integers(2, size=900)
    Z = Hats.over(points, components).at(np.arange(900)).toarray()
    linear = np.c_[points, np.ones(900)] * components[:, None]
    np.testing.assert_allclose(Z @ np.linalg.lstsq(Z, linear)[0], linear, atol=1e-9)
