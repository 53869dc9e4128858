"""`Auto(goal=)` on numbers that are known: its error, and the effectivity of its estimate."""

import argparse
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxprec as jp
from benchmarks.accuracy.adaptive import NIST
from benchmarks.validation import nafems_le1, schafer_turek
from jaxprec import fem

ODD = np.arange(1, 4001, 2)


class Goal(NamedTuple):
    system: jp.System
    function: Callable[[Any], Any]
    value: float
    tol: float


def total(solution: jp.Solution) -> Any:
    return solution.integrate(lambda u, at: u.val)


def loaded(mesh: jp.Mesh) -> jp.System:
    """−Δu = 1, with u = 0 on the boundary."""
    return fem.system(mesh, fem.Field("u", dirichlet={"boundary": 0.0}), fem.heat(1.0, source=1.0))


def at_point(name: str, point: tuple[float, float], tol: float) -> Goal:
    problem = NIST[name]
    return Goal(problem.system(), lambda sol: sol([point])[0, 0], float(problem.exact(jnp.array(point))), tol)


def torsion() -> Goal:
    """Saint-Venant's series."""
    value = 1 / 12 - 16 / np.pi**5 * (np.tanh(ODD * np.pi / 2) / ODD**5.0).sum()
    return Goal(loaded(jp.Mesh.box([0, 0], [1, 1], 4)), total, value, 1e-8)


def l_shape() -> Goal:
    return Goal(loaded(NIST["Corner, 3π/2"].mesh()), total, 0.2140758036140825, 1e-6)


def slope() -> Goal:
    problem, point = NIST["Corner, 3π/2"], jnp.array([-0.21, 0.13])
    value = float(jax.grad(problem.exact)(point)[0])
    return Goal(problem.system(), lambda sol: sol.grad(point[None])[0, 0, 0], value, 1e-5)


def checkerboard() -> Goal:
    """It conducts the geometric mean of its two conductivities (Keller 1964)."""
    mesh = jp.Mesh.box([0, 0], [1, 1], 4)
    k = np.where((mesh.points[mesh.cells].mean(axis=1) - 0.5).prod(axis=1) > 0, 25.0, 1.0)
    u = fem.Field("u", dirichlet={"left": 0.0, "right": 1.0})
    system = fem.system(mesh, u, fem.heat("k"), args={"k": jp.PerCell(k)})
    return Goal(system, lambda sol: system.reaction(sol, "right")[0], 5.0, 1e-4)


def peak() -> Goal:
    """The integral of the square, which is not linear in u."""
    return Goal(NIST["Peak"].system(), lambda sol: sol.integrate(lambda u, at: u.val**2), np.pi / 2000, 1e-5)


def bratu() -> Goal:
    """u(1/2) = 2 log cosh(θ/4), where θ = 3."""
    strength = 4.5 / np.cosh(0.75) ** 2
    system = fem.system(
        jp.Mesh.box(0, 1, 3),
        fem.Field("u", dirichlet={"boundary": 0.0}),
        lambda u, v, at: u.grad @ v.grad - strength * jnp.exp(u.val) * v.val,
    )
    return Goal(system, lambda sol: sol([[0.5]])[0, 0], 2 * np.log(np.cosh(0.75)), 1e-6)


def cylinder(component: int, value: float, tol: float) -> Goal:
    system = schafer_turek.system(size=0.1, degree=2)
    return Goal(system, lambda sol: -500 * system.reaction(sol, "cylinder")[component], value, tol)


def stress() -> Goal:
    """The published 92.7 has too few digits for an effectivity."""
    return Goal(
        nafems_le1.system(cells=3),
        lambda sol: sol.flux([[2.0, 0.0]], nafems_le1.steel.stress)[0, 1, 1] / 1e6,
        92.7,
        1e-3,
    )


CLOSED: dict[str, Callable[[], Goal]] = {
    "A square's torsion constant": torsion,
    "The integral on an L-shape": l_shape,
    "A slope near its corner": slope,
    "A value near a slit's tip": lambda: at_point("Slit", (-0.03, 0.02), 1e-6),
    "A value in a boundary layer": lambda: at_point("Layer, 0.1", (0.93, 0.1), 1e-5),
    "A value on a wave front": lambda: at_point("Wave front", (0.76, 0.53), 1e-4),
    "A checkerboard's conductance": checkerboard,
    "A peak's square": peak,
    "Bratu's midpoint": bratu,
}
PUBLISHED: dict[str, Callable[[], Goal]] = {
    "Schäfer and Turek's drag": lambda: cylinder(0, 5.57953523384, 1e-6),
    "Their lift": lambda: cylinder(1, 0.010618948146, 1e-4),
    "NAFEMS LE1's stress": stress,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the goals' names; by default all")
    names = parser.parse_args().names or [""]
    jax.config.update("jax_enable_x64", True)
    print("| Goal | tol | Value | Error | Estimate / error | Unknowns | s |\n" + "|---" * 7 + "|")
    for name, stated in (CLOSED | PUBLISHED).items():
        if any(part in name for part in names):
            start = perf_counter()
            goal = stated()
            report = jp.solve(goal.system, jp.Auto(goal.tol, goal=goal.function)).report
            seconds = perf_counter() - start
            error = abs(report.goal / goal.value - 1)
            print(
                f"| {name} | {goal.tol:.0e} | {report.goal:.9g} | {error:.1e} "
                f"| {report.goal_error / error:.2f} | {report.parameters} | {seconds:.1f} |",
                flush=True,
            )
            jax.clear_caches()


if __name__ == "__main__":
    main()
