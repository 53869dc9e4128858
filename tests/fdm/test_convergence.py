"""Manufactured solutions converge at the stencils' order."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.sparse.linalg import spsolve

from jaxprec import fdm
from jaxprec.linalg import to_scipy

accuracies = pytest.mark.parametrize("accuracy", [2, 4, 6])


@dataclass
class Exact:
    """Products of sin(k x + phase), with a `Jet`'s attributes. `waves` has the field's shape, then (d,)."""

    waves: np.ndarray
    x: jax.Array

    def d(self, *axes):
        counts = np.bincount(np.array(axes, int), minlength=self.waves.shape[-1])
        sin = np.sin if isinstance(self.x, np.ndarray) else jnp.sin
        return (self.waves**counts * sin(self.waves * self.x + 0.4 + counts * np.pi / 2)).prod(axis=-1)

    val = property(lambda self: self.d())
    grad = property(lambda self: jnp.array([self.d(k) for k in range(len(self.x))]).T)
    laplacian = property(lambda self: sum(self.d(k, k) for k in range(len(self.x))))


def solve(system):
    u = spsolve(to_scipy(system.matrix), system.rhs)
    with jax.enable_x64(True):
        for _ in range(0 if system.is_linear else 6):
            u = u - spsolve(to_scipy(system.jacobian(u)), np.asarray(system.residual(u)))
    return u


def observed_order(waves, operator, accuracy, *, cells=16, grid=None, on=None, **field):
    """The order of the largest nodal error on doubling `cells`, when `Exact(waves)` solves the problem.

    `dirichlet` lists boundaries, `pin` is a point, and `operator` and `on` give only the terms with u.
    """
    waves = np.array(waves, float)

    def forced(operator):
        if isinstance(operator, list):
            return [forced(one) for one in operator]
        return lambda u, at: operator(u, at) - operator(Exact(waves, at.x), at)

    def value(at):
        return Exact(waves, at.x).val

    field["dirichlet"] = dict.fromkeys(field.get("dirichlet", ()), value)
    field["pin"] = (field["pin"], value) if "pin" in field else None
    errors = []
    for n in (cells, 2 * cells):
        box = grid(n) if grid else fdm.Grid.box(0, [1] * waves.shape[-1], n)
        conditions = {where: forced(condition) for where, condition in (on or {}).items()}
        unknown = fdm.Field("u", shape=waves.shape[:-1], **field)
        system = fdm.system(box, unknown, forced(operator), on=conditions, accuracy=accuracy)
        exact = Exact(waves, box.points[:, None]).val
        errors.append(abs(solve(system) - exact.ravel()).max())
    return np.log2(errors[0] / errors[1])


def poisson(u, at):
    return -u.laplacian


def plate(u, at):
    return u.d(0, 0, 0, 0) + 2 * u.d(0, 0, 1, 1) + u.d(1, 1, 1, 1)


def neumann(u, at):
    return u.grad @ at.normal


def robin(u, at):
    return u.grad @ at.normal + (2 + at.x[0]) * u.val


def graded(dim):
    return lambda n: fdm.Grid.box(0, [1] * dim, n, grading=0.4)


def rough(n):
    """A grid whose neighbouring cells differ by a factor of two, however fine it is."""
    return fdm.Grid(np.cumsum([0, *np.resize([2, 4], n)]) / (3 * n))


LINE = {
    "first": (lambda u, at: u.d(0) + u.val, {"dirichlet": ["left"]}),
    "second": (poisson, {"dirichlet": ["left"], "on": {"right": robin}}),
    "third": (lambda u, at: u.d(0, 0, 0) + u.val, {"dirichlet": ["boundary"], "on": {"right": neumann}}),
    "cantilever": (
        lambda u, at: u.d(0, 0, 0, 0),
        {
            "dirichlet": ["left"],
            "on": {"left": neumann, "right": [lambda u, at: u.d(0, 0), lambda u, at: u.d(0, 0, 0)]},
        },
    ),
}


@pytest.mark.parametrize(("grid", "accuracy"), [(None, 2), (rough, 2), (rough, 4), (None, 6)])
@pytest.mark.parametrize("problem", LINE)
def test_each_derivative_on_a_line(problem, grid, accuracy):
    operator, conditions = LINE[problem]
    assert observed_order([3], operator, accuracy, grid=grid, **conditions) > accuracy - 0.4


@accuracies
def test_a_periodic_beam(accuracy):
    def beam(u, at):
        return u.d(0, 0, 0, 0) + 5 * u.d(0, 0, 0) + 30 * u.d(0) + 500 * u.val

    order = observed_order([2 * np.pi], beam, accuracy, grid=graded(1), periodic=[("left", "right")])
    assert order > accuracy - 0.4


@accuracies
def test_every_kind_of_side_meets_at_the_corners_of_a_square(accuracy):
    def operator(u, at):
        return -(1 + at.x[1]) * u.laplacian + 0.5 * u.d(0, 1) + u.grad @ at.x

    on = {"boundary": neumann, "top": robin}
    order = observed_order([3, 2], operator, accuracy, grid=graded(2), dirichlet=["left"], on=on)
    assert order > accuracy - 0.4


def test_a_cube_with_every_kind_of_side():
    def grid(n):
        return fdm.Grid.box(0, [1, 0.5, 0.5], n, grading=[0, 0.2, 0])

    conditions = {"periodic": [("left", "right")], "dirichlet": ["back"], "on": {"boundary": robin}}
    order = observed_order([2 * np.pi, 2, 1], poisson, 4, cells=8, grid=grid, **conditions)
    assert order > 3.6


@pytest.mark.parametrize("pin", [(0.5, 0.5), (0, 0), (1, 1, 0)])
def test_a_pin_makes_a_neumann_problem_unique_wherever_it_is(pin):
    dim = len(pin)
    order = observed_order(
        [3, 2, 1][:dim], poisson, 4, cells=32 // 2 ** (dim - 1), pin=pin, on={"boundary": neumann}
    )
    assert order > 4 - 0.4 - (dim == 3)  # the pin is a point source, which in 3D is felt like 1/h


def test_a_torus_with_a_pin():
    periodic = [("left", "right"), ("top", "bottom")]
    assert observed_order([2 * np.pi] * 2, poisson, 4, pin=(1, 1), periodic=periodic) > 3.6


def bending(u, at):
    return u.d(1, 1) + 0.3 * u.d(0, 0)


def shear(u, at):
    return u.d(1, 1, 1) + 1.7 * u.d(0, 0, 1)


PLATES = {
    "clamped": {"dirichlet": ["boundary"], "on": {"boundary": neumann}},
    "supported": {"dirichlet": ["boundary"], "on": {"boundary": lambda u, at: u.laplacian}},
    "free-edge": {
        "dirichlet": ["left", "right", "bottom"],
        "on": {"boundary": neumann, "top": [bending, shear]},
    },
}


@pytest.mark.parametrize(
    ("support", "accuracy"), [("clamped", 2), ("clamped", 6), ("supported", 2), ("free-edge", 4)]
)
def test_plates(support, accuracy):
    assert observed_order([4, 2], plate, accuracy, **PLATES[support]) > accuracy - 0.4


def test_elasticity_with_traction():
    def navier(u, at):
        return -u.laplacian - 2 * jnp.array([u.d(k, 0)[0] + u.d(k, 1)[1] for k in range(2)])

    def traction(u, at):
        return (u.grad + u.grad.T + jnp.trace(u.grad) * jnp.eye(2)) @ at.normal

    order = observed_order(
        [[3, 2], [1, 4]], navier, 4, dirichlet=["left", "right"], on={"boundary": traction}
    )
    assert order > 3.6


def test_a_nonlinear_equation_with_a_nonlinear_condition():
    def operator(u, at):
        return -u.laplacian + u.val * u.d(0) + u.val**3

    on = {"right": lambda u, at: u.d(0) + u.val**3}
    assert observed_order([3, 2], operator, 4, dirichlet=["left", "bottom", "top"], on=on) > 3.6


def test_predicates_split_a_side():
    on = {"boundary": neumann, lambda x: x[0] == 1 and x[1] >= 0.5: robin}
    assert observed_order([3, 2], poisson, 2, dirichlet=[lambda x: x[0] == 0], on=on) > 1.6


def test_a_clamped_beam_as_two_fields():
    """u takes both conditions, and w = u'' none: the slope goes in the place of w's equation."""
    errors = []
    for cells in (16, 32):
        grid = fdm.Grid.box(0, 1, cells)
        system = fdm.system(
            grid,
            [fdm.Field("u", dirichlet={"boundary": 0.0}), fdm.Field("w")],
            lambda f, at: (f[0].d(0, 0) - f[1].val, f[1].d(0, 0) - 24),
            on={"boundary": lambda f, at: (None, f[0].d(0))},
        )
        x = grid.axes[0]
        errors.append(abs(solve(system) - np.concatenate([(x - x**2) ** 2, 2 - 12 * x + 12 * x**2])).max())
    assert np.log2(errors[0] / errors[1]) > 1.6
