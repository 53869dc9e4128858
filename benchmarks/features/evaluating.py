"""Each kind of solution at 25,000 and at 250,000 new points, and a family's members."""

from functools import cache, partial
from typing import Any

import jax
import numpy as np
from matplotlib.tri import LinearTriInterpolator, Triangulation
from scipy.interpolate import RegularGridInterpolator

import jaxprec as jp
from benchmarks.features import inputs
from benchmarks.features.row import Call, Row
from jaxprec import fem

POINTS = 25_000
ALLOWED = 0.05  # seconds for so many points
TIMES = np.linspace(0, 1, 21)
U = fem.Field("u", degree=2, dirichlet=inputs.HELD)


def curved() -> jp.Mesh:
    """The unit square, with cells whose edges are bent inside it."""

    def bent(x: np.ndarray) -> np.ndarray:
        return x + 0.1 * np.sin(np.pi * x).prod(axis=-1, keepdims=True)

    mesh = inputs.mesh(1)
    midpoints = mesh.points[mesh.cells][:, mesh.reference_cell.entities[1]].mean(axis=2)
    return jp.Mesh(bent(mesh.points), mesh.cells, midpoints=bent(midpoints))


def plate() -> jp.System:
    return fem.system(
        inputs.mesh(1), U, fem.heat(lambda at: 1 + at.args["k"] * at.x[0], source=5.0), args=RANGE
    )


def shape() -> jp.System:
    def geometry(x: Any, args: Any) -> Any:
        return x + args["k"] / 5 * x * x[::-1]

    return fem.system(inputs.mesh(1), U, inputs.laplace, args=RANGE, geometry=geometry)


def cooling() -> jp.System:
    u = fem.Field("u", degree=2, initial=inputs.bump, dirichlet=inputs.HELD)
    return fem.system(
        inputs.mesh(0.2), u, lambda u, v, at: u.dt * v.val + at.args["k"] / 10 * u.grad @ v.grad, args=RANGE
    )


def trained(system: jp.System, method: Any, net: Any) -> jp.Solution:
    return jp.solve(system, method, net=net)


INTERFACES = {
    "": lambda solution: solution,
    ", under `jit`": jax.jit,
    ", under `jit` and `vmap`": lambda solution: jax.jit(jax.vmap(solution)),
}
RANGE = {"k": jp.Range(0.5, 1)}
FAMILIES = {"a coefficient": (plate, None), "a shape": (shape, None), "a march": (cooling, TIMES)}
SOLUTIONS = {
    "triangles of degree 4": lambda: inputs.direct(inputs.poisson(inputs.mesh(4), 4)),
    "curved triangles": lambda: inputs.direct(inputs.poisson(curved())),
    "tetrahedra": lambda: inputs.direct(inputs.poisson(inputs.mesh(4, 3))),
    "hexahedra": lambda: inputs.direct(inputs.poisson(inputs.mesh(4, 3, "hex"))),
    "a grid in 3D, accuracy 4": lambda: inputs.direct(inputs.poisson_on_grid(inputs.grid(1, 3), 4)),
    "the default solve": lambda: jp.solve(inputs.poisson(inputs.mesh(1), 1)),
    "a march of fixed steps": lambda: jp.solve(inputs.heat(inputs.mesh(1)), jp.March(TIMES, jp.Direct())),
    "the default march": lambda: jp.solve(inputs.heat(inputs.mesh(0.2), 1), jp.March(TIMES)),
    "an MLP": lambda: trained(inputs.poisson(inputs.mesh(0.1)), jp.Train(10), jp.MLP(2, 1)),
    "a marched MLP": lambda: trained(inputs.heat(inputs.mesh(0.1)), jp.March(TIMES, jp.Train(200)), None),
    "an MLP marched to a tolerance": lambda: trained(
        inputs.heat(inputs.mesh(0.1)), jp.March(TIMES, jp.Train(200), tol=1e-2), None
    ),
    "`LocalMLPs`": lambda: trained(
        inputs.poisson(inputs.mesh(1), 4), jp.Auto(3e-5, refine=False), jp.LocalMLPs()
    ),
    "marched `LocalMLPs`": lambda: trained(
        inputs.heat(inputs.mesh(0.2), 3), jp.March(TIMES, jp.Auto(3e-4, refine=False)), jp.LocalMLPs()
    ),
}


@cache
def solved(make: Any) -> jp.Solution:
    """The solution that `make` returns, which is made once for both scales."""
    return make()


def at_points(function: Any, solution: jp.Solution, count: int) -> Call:
    return partial(function, inputs.points(count, solution.points.shape[1] + (solution.times is not None)))


def evaluate(make: Any, interface: str, scale: int) -> Call:
    solution = solved(make)
    return at_points(INTERFACES[interface](solution), solution, POINTS * scale)


def linear() -> jp.Solution:
    return inputs.direct(inputs.poisson(inputs.mesh(16), 1))


def peer_triangles(method: str, scale: int) -> Call:
    mesh = inputs.mesh(16)
    interpolator = LinearTriInterpolator(Triangulation(*mesh.points.T, mesh.cells), solved(linear).values)
    return partial(getattr(interpolator, method), *inputs.points(POINTS * scale).T)


def on_grid() -> jp.Solution:
    return inputs.direct(inputs.poisson_on_grid(inputs.grid(4)))


def peer_grid(scale: int) -> Call:
    grid = inputs.grid(4)
    interpolator = RegularGridInterpolator(grid.axes, solved(on_grid).values.reshape(grid.shape))
    return partial(interpolator, inputs.points(POINTS * scale))


def query(make: Any, is_compiled: bool, count: int, scale: int) -> Call:
    family = solved(make)
    random = np.random.default_rng(0)
    call = at_points(jax.jit(family) if is_compiled else family, family, count * scale)
    return lambda: call(k=random.uniform(0.5, 1))


def solve_again(state: Any, times: Any, scale: int) -> Call:
    """A direct solve of one member, at the family's degree, and to its tolerance in time."""
    system = state()
    random = np.random.default_rng(0)
    method = jp.Direct() if times is None else jp.March(times, jp.Direct(), tol=1e-5)
    system = system.raised(jp.solve(system, None if times is None else jp.March(times)).raised_by)
    x = inputs.points(200 * scale, 2 + (times is not None))
    return lambda: jp.solve(system.at(k=random.uniform(0.5, 1)), method)(x)


def family_rows(name: str, state: Any, times: Any) -> list[Row]:
    def make() -> jp.Solution:
        return jp.solve(state(), None if times is None else jp.March(times))

    again = partial(solve_again, state, times)
    return [
        Row(f"Query a family over {name}", partial(query, make, False, 200), "Solving again", again),
        Row(f"Query that under `jit`, over {name}", partial(query, make, True, 200), "Solving again", again),
        Row(f"Evaluate a family over {name}", partial(query, make, False, POINTS), "2 µs a point", ALLOWED),
    ]


def solution_rows(name: str, make: Any) -> list[Row]:
    return [
        Row(f"Evaluate {name}{interface}", partial(evaluate, make, interface), "2 µs a point", ALLOWED)
        for interface in INTERFACES
    ]


ROWS = [
    Row(
        "Evaluate degree 1",
        partial(evaluate, linear, ""),
        "Matplotlib",
        partial(peer_triangles, "__call__"),
    ),
    Row(
        "`grad` of degree 1",
        lambda scale: at_points(solved(linear).grad, solved(linear), POINTS * scale),
        "Matplotlib",
        partial(peer_triangles, "gradient"),
    ),
    Row("Evaluate a grid", partial(evaluate, on_grid, ""), "SciPy", peer_grid),
    *(row for name, make in SOLUTIONS.items() for row in solution_rows(name, make)),
    *(row for name, case in FAMILIES.items() for row in family_rows(name, *case)),
]
