"""`SparseLU` against Lineax's dense solver, and inside Diffrax."""

import diffrax
import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np
import pytest
import scipy.sparse as sp
from jax.experimental.sparse import BCOO
from scipy.linalg import expm

import jaxprec as jp
from jaxprec.lineax import SparseLU

DENSE = np.array([[0, 2.0, 0, 1], [3, 0, 0, 0], [1, 0, 4, -1], [0, 1, 1, 5]])
COO = BCOO.fromdense(DENSE)
B = np.array([[1.0, -2], [0, 1], [3, 1], [2, 2]])


@pytest.fixture(autouse=True)
def _double():
    with jax.enable_x64(True):
        yield


@pytest.mark.parametrize("part", [0, 1j])
def test_lineax_solves_and_differentiates_an_operator_on_a_pytree(part):
    def through(solver, scale):
        def product(x):
            y = (DENSE + part * np.eye(4)) @ (scale * jnp.concatenate([x["a"], x["b"]]))
            return y[:1], y[1:]

        like = {"a": jnp.zeros(2) * part, "b": jnp.zeros(2) * part}
        operator = lx.FunctionLinearOperator(product, jax.eval_shape(lambda: like))
        x = lx.linear_solve(operator, (B[:1, 0] + part, B[1:, 0] + part), solver).value
        return abs(x["a"] @ x["b"])

    found, expected = (
        jax.value_and_grad(through, 1)(own, np.arange(1.0, 5)) for own in (SparseLU(COO), lx.LU())
    )
    np.testing.assert_allclose(np.hstack(found), np.hstack(expected), rtol=1e-12)


def test_lineax_refuses_a_wrong_pattern_and_reports_a_singular_matrix():
    with pytest.raises(Exception, match="outside SparseLU's pattern"):
        lx.linear_solve(lx.MatrixLinearOperator(DENSE), B[:, 0], SparseLU(np.triu(DENSE)))
    with pytest.raises(jp.InputError, match=r"\(4, 4\), but the pattern has \(3, 3\)"):
        lx.linear_solve(lx.MatrixLinearOperator(DENSE), B[:, 0], SparseLU(np.eye(3)))
    singular = lx.MatrixLinearOperator(DENSE * [0, 1, 1, 1])
    assert lx.linear_solve(singular, B[:, 0], SparseLU(DENSE), throw=False).result == lx.RESULTS.singular


def test_diffrax_follows_a_stiff_heat_equation():
    K = 1e4 * sp.diags_array([1.0, -2, 1], offsets=[-1, 0, 1], shape=(99, 99))
    stiffness, start, sparse = BCOO.from_scipy_sparse(K), np.linspace(0, 1, 99), SparseLU(K)
    solver = diffrax.Kvaerno3(root_finder=diffrax.VeryChord(1e-8, 1e-8, linear_solver=sparse))
    term, steps = diffrax.ODETerm(lambda t, u, args: stiffness @ u), diffrax.PIDController(1e-7, 1e-7)
    solution = diffrax.diffeqsolve(term, solver, 0, 0.1, 1e-6, start, stepsize_controller=steps)
    assert sparse.colour_count == 3
    np.testing.assert_allclose(solution.ys[0], expm(0.1 * K.toarray()) @ start, atol=1e-5)
