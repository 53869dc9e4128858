"""A solve's factors are freed when it returns, and wait for no garbage collection."""

import gc

import pytest

import jaxprec as jp
from jaxprec import fem
from jaxprec.equations import Jacobians


@pytest.mark.parametrize(
    ("rate", "method"),
    [(0, jp.Direct()), (0, jp.Auto(1e-5)), (0, jp.Train(2)), (1, jp.March([0, 1], tol=1e-3))],
    ids=["direct", "refined", "network", "march"],
)
def test_no_matrix_outlives_its_solve(rate, method):
    def form(u, v, at):
        return u.grad @ v.grad - v.val + (u.dt * v.val if rate else 0)

    def matrices():
        return sum(type(thing) is Jacobians for thing in gc.get_objects())

    system = fem.system(jp.Mesh.box(0, 1, 8), fem.Field("u", initial=0.0, dirichlet={"boundary": 0.0}), form)
    gc.collect()
    gc.disable()
    try:
        before = matrices()
        jp.solve(system, method)
        assert matrices() == before
    finally:
        gc.enable()
