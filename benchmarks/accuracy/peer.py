"""NGSolve's adaptive loop: solve, estimate by Zienkiewicz and Zhu's recovery, mark, bisect.

It has threads, static condensation and the best of some orders and markings. Its estimate is not of the L2
error, so it is told when the true error meets the tolerance, and the time of that check is not counted.
"""

from itertools import product
from time import perf_counter

import netgen.meshing
import ngsolve as ng
import numpy as np

from benchmarks.accuracy.adaptive import Problem
from jaxprec.mesh import topology

ORDERS = (6, 4, 8, 3, 10)
SHARES = (1e-2, 1e-4)  # of the largest squared indicator, above which a cell is marked
PATIENCE = 2.0  # seconds


def best(problem: Problem, tol: float) -> tuple[float, float, int]:
    """The least seconds, or inf, with the true error and the order."""
    found = (np.inf, np.nan, 0)
    for order, share in product(ORDERS, SHARES):
        found = min(found, (*adapted(problem, tol, order, share, min(found[0], PATIENCE)), order))
    return found


def adapted(problem: Problem, tol: float, order: int, share: float, patience: float) -> tuple[float, float]:
    """The seconds, or inf if they exceed the `patience`, and the true error."""
    mesh, x, y = _mesh(problem), ng.x, ng.y
    exact = problem.u(ng, x, y)
    k, c = (ng.CF(own(ng, x, y)) for own in (problem.k, problem.c))
    wind, is_symmetric = ng.CF(problem.wind), not any(problem.wind)
    source = wind * ng.CF((exact.Diff(x), exact.Diff(y))) + c * exact
    source -= k * (exact.Diff(x).Diff(x) + exact.Diff(y).Diff(y))
    seconds = 0.0
    with ng.TaskManager():
        start = perf_counter()
        space = ng.H1(mesh, order=order, dirichlet=".*", autoupdate=True)
        fluxes = ng.HDiv(mesh, order=order - 1, autoupdate=True)
        found, flux = (ng.GridFunction(own, autoupdate=True) for own in (space, fluxes))
        u, v = space.TnT()
        form = k * ng.grad(u) * ng.grad(v) + c * u * v
        form = form if is_symmetric else form + wind * ng.grad(u) * v
        a = ng.BilinearForm(form.Compile() * ng.dx, symmetric=is_symmetric, condense=True)
        f = ng.LinearForm(space)
        if not problem.is_harmonic:
            f += source.Compile() * v * ng.dx(bonus_intorder=2)
        while seconds < patience:
            a.Assemble()
            f.Assemble()
            found.Set(exact, ng.BND)
            f.vec.data += a.harmonic_extension_trans * f.vec
            inverse = a.mat.Inverse(
                space.FreeDofs(True), inverse="sparsecholesky" if is_symmetric else "umfpack"
            )
            found.vec.data += inverse * (f.vec - a.mat * found.vec)
            found.vec.data += a.harmonic_extension * found.vec
            found.vec.data += a.inner_solve * f.vec
            flux.Set(k * ng.grad(found))
            gap = ng.specialcf.mesh_size * (flux / k - ng.grad(found))
            indicators = ng.Integrate(k * gap * gap, mesh, order=2 * order, element_wise=True).NumPy()
            seconds += perf_counter() - start
            error = _error(found, exact, mesh, order)
            if error < tol:
                return seconds, error
            start = perf_counter()
            mesh.ngmesh.Elements2D().NumPy()["refine"] = indicators > share * indicators.max()
            mesh.Refine()
    return np.inf, error


def _error(found: ng.GridFunction, exact: ng.CF, mesh: ng.Mesh, order: int) -> float:
    """In the measure of jaxprec's reports."""
    parts = ng.CF(((found - exact) ** 2, exact**2, exact, 1)).Compile()
    miss, square, total, area = ng.Integrate(parts, mesh, order=2 * order + 4)
    return float(np.sqrt(miss / min(square, 4 * (square - total**2 / area))))


def _mesh(problem: Problem) -> ng.Mesh:
    given, mesh = problem.mesh(), netgen.meshing.Mesh(dim=2)
    cells = given.cells.copy()
    is_clockwise = np.linalg.det(np.diff(given.points[cells], axis=1)) < 0
    cells[is_clockwise] = cells[is_clockwise, ::-1]
    mesh.AddPoints(np.c_[given.points, np.zeros(len(given.points))])
    for dim, rows in (2, cells), (1, topology.outer_facets(given.reference_cell, cells)):
        mesh.AddElements(dim, mesh.AddRegion("all", dim), rows.astype(np.int32))
    return ng.Mesh(mesh)
