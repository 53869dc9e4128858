"""The objective on a network's own values and derivatives, against closed forms."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

import jaxprec as jp
from jaxprec import fdm, fem
from jaxprec.neural.objectives import Nodal


class Polynomial(nnx.Module):
    """A network that can represent each closed form below exactly, and that compiles in no time."""

    def __init__(self, outputs, degree):
        self.head = nnx.Param(jnp.zeros((degree + 1, outputs)))

    def __call__(self, x):
        return functools.reduce(lambda total, weight: total * x + weight, self.head[...])


def error(solution, exact, points):
    wanted = np.reshape(jax.vmap(exact)(points), (len(points), -1))
    return np.linalg.norm(np.reshape(solution(points), wanted.shape) - wanted) / np.linalg.norm(wanted)


def between(dim):
    """Random points of the unit cube, which lie between the nodes."""
    return np.random.default_rng(0).uniform(size=(200, dim))


def variational(system, method, net, **options):
    return jp.solve(system, method, net=net, objective="variational", dtype=np.float64, **options)


def test_a_small_network_beats_coarse_elements_between_the_nodes():
    def exact(x):
        return jnp.sin(3 * x[0] + 1) * jnp.exp(x[1])

    u = fem.Field("u", dirichlet={"boundary": lambda at: exact(at.x)})
    mesh = jp.Mesh.box([0, 0], [1, 1], 8)
    system = fem.system(mesh, u, lambda u, v, at: u.grad @ v.grad - 8 * exact(at.x) * v.val)
    sol = jp.solve(system, jp.GaussNewton(60), net=jp.MLP(2, 1, width=8, depth=1), objective="variational")
    direct = jp.solve(system, jp.Direct())
    assert error(sol, exact, between(2)) < error(direct, exact, between(2)) / 10
    assert 1 / 2 < sol.report.error / error(sol, exact, between(2)) < 2
    apart = np.sqrt(np.mean((sol.values - direct.values) ** 2)) / np.std(direct.values)
    assert sol.report.distance == pytest.approx(float(apart), rel=0.05)
    assert sol.report.residual < sol.report.distance / 10


def test_a_small_network_beats_periodic_stencils_between_the_nodes():
    def exact(x):
        return jnp.sin(2 * jnp.pi * x[0] + 1)

    u = fdm.Field("u", periodic=[("left", "right")])
    system = fdm.system(
        fdm.Grid.box(0, 1, 20), u, lambda u, at: 10 * u.val - u.laplacian - (10 + 4 * np.pi**2) * exact(at.x)
    )
    sol = jp.solve(system, jp.GaussNewton(80), net=jp.MLP(1, 1, width=5, depth=1), objective="variational")
    assert error(sol, exact, between(1)) < error(jp.solve(system, jp.Direct()), exact, between(1)) / 30


def test_newton_on_two_fields_with_a_boundary_term():
    def exact(x):
        return jnp.array([x[0] ** 3, 1 + x[0] ** 2])

    def form(u, v, at):
        a, b = u
        p, q = v
        x = at.x[0]
        sources = (a.val * b.val - x**3 - x**5 + 6 * x) * p.val + (a.val - x**3 + 2) * q.val
        return a.grad @ p.grad + b.grad @ q.grad + sources

    fields = [fem.Field("a", dirichlet={"left": 0.0}), fem.Field("b", dirichlet={"left": 1.0, "right": 2.0})]
    system = fem.system(jp.Mesh.box(0, 1, 6), fields, form, on={"right": lambda u, v, at: -3 * v[0].val})
    sol = variational(system, jp.Newton(8, jp.GaussNewton(10)), Polynomial(2, 3))
    assert error(sol, exact, between(1)) < 1e-6 and sol.report.error < 1e-6


def test_a_march_in_windows_reads_the_earlier_networks_and_the_initial_data():
    def exact(x):  # which Newmark's scheme integrates exactly
        return x[0] ** 4 + x[0] ** 2 * x[1]

    data = {
        "initial": lambda at: at.x[0] ** 4,
        "initial_rate": lambda at: at.x[0] ** 2,
        "dirichlet": {"boundary": lambda at: exact([at.x[0], at.t])},
    }

    def source(at):
        return 12 * at.x[0] ** 2 + 2 * at.t

    u = fem.Field("u", **data)
    system = fem.system(
        jp.Mesh.box(0, 1, 6), u, lambda u, v, at: (u.dtt + source(at)) * v.val + u.grad @ v.grad
    )
    march = jp.March(np.linspace(0, 1, 5), jp.GaussNewton(25), window=2, coupled=True)
    sol = variational(system, march, Polynomial(1, 4))
    assert error(sol, exact, between(2)) < 1e-6 and sol.report.error < 1e-6


@pytest.fixture(scope="module")
def beam():
    ends = {"left": lambda u, at: u.d(0), "right": lambda u, at: u.d(0) - 5}
    u = fdm.Field("u", dirichlet={"left": 0.0, "right": 1.0})
    return fdm.system(fdm.Grid.box(0, 1, 10), u, lambda u, at: u.d(0, 0, 0, 0) - 120 * at.x[0], on=ends)


def test_training_resumes_with_its_objective_and_with_no_other(beam, tmp_path):
    def interrupt(solution):
        raise KeyboardInterrupt

    method = jp.Train(150, optax.lbfgs())
    net = Polynomial(1, 5)
    with pytest.warns(RuntimeWarning, match="interrupted"):
        variational(beam, method, net, checkpoint=tmp_path, callback=interrupt)
    with pytest.raises(jp.InputError, match="method"):
        jp.solve(beam, method, net=net, dtype=np.float64, checkpoint=tmp_path)
    sol = variational(beam, method, net, checkpoint=tmp_path)
    assert error(sol, lambda x: x**5, between(1)) < 1e-6


def test_a_builder_is_used(beam):
    def builder(problem, iterate, choice):
        objective, iterate = Nodal.build(problem, iterate, choice)
        return objective, iterate.reporting(advice="mine")

    assert jp.solve(beam, jp.Train(0), net=Polynomial(1, 1), objective=builder).report.advice == "mine"


@pytest.mark.parametrize(
    "method", [jp.Direct(), [jp.Train(10**9), jp.LeastSquares()], jp.Newton(2, jp.Refit()), jp.Family()]
)
def test_methods_that_would_ignore_it_are_refused_before_any_training(beam, method):
    with pytest.raises(jp.InputError, match="nodal objective alone"):
        jp.solve(beam, method, objective="variational")


def test_a_bare_matrix_and_an_unknown_name_are_refused(beam):
    with pytest.raises(jp.InputError, match="bare matrix"):
        jp.solve(jp.System.from_matrix(beam.matrix, beam.rhs, beam.points), objective="variational")
    with pytest.raises(jp.InputError, match="objective must be"):
        jp.solve(beam, objective="weak")
