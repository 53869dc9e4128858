"""One row of a table each. The caller runs each in a process of its own, so that it starts cold."""

import resource
from functools import partial
from time import perf_counter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from threadpoolctl import threadpool_limits

import jaxprec as jp
from benchmarks.networks.closed_forms import FINE, PROBLEMS
from benchmarks.processes import cold
from jaxprec import fem, problems
from jaxprec.problems import poisson

Row = dict[str, Any]


def reference_error(name: str, solution: jp.Solution) -> float:
    points, values = problems.cases()[name].reference()
    with jax.enable_x64(True):
        return float(np.linalg.norm(np.asarray(solution(points)) - values) / np.linalg.norm(values))


def weak(drop_tol: float | None) -> Row:
    """poisson2d-c to 1e-4, with the default P or with a fixed drop tolerance."""
    choice = {"preconditioner": partial(jp.ilu, drop_tol=drop_tol)} if drop_tol else {}
    method = jp.Auto(1e-4, refine=False, **choice)
    start = perf_counter()
    solution = jp.solve(poisson.classic("poisson2d-c-curved", 3), method, net=jp.LocalMLPs())
    seconds = perf_counter() - start
    return {"seconds": seconds, "error": reference_error("poisson2d-c", solution), **_sizes(solution.report)}


def variational() -> Row:
    """A network with fewer weights than the mesh has unknowns, beside `Direct()` on that mesh."""

    def exact(x: jax.Array) -> jax.Array:
        return jnp.sin(3 * x[0] + 1) * jnp.exp(x[1])

    u = fem.Field("u", dirichlet={"boundary": lambda at: exact(at.x)})
    mesh = jp.Mesh.box([0, 0], [1, 1], 8)
    system = fem.system(mesh, u, lambda u, v, at: u.grad @ v.grad - 8 * exact(at.x) * v.val)
    net = jp.MLP(2, 1, width=8, depth=1)
    trained = jp.solve(system, jp.GaussNewton(60), net=net, objective="variational")
    points = np.random.default_rng(0).random((50_000, 2))
    truth = exact(points.T)

    def error(solution: jp.Solution) -> float:
        return float(np.linalg.norm(solution(points)[:, 0] - truth) / np.linalg.norm(truth))

    direct = jp.solve(system, jp.Direct())
    return {"error": error(trained), "direct": error(direct), **_sizes(trained.report)}


def closed_form(name: str, tol: float | None, degree: int = FINE) -> Row:
    """The worst field's errors, relative to its spread and to its gradient. With no `tol`, `Direct()`'s."""
    start = perf_counter()
    problem = PROBLEMS[name](degree)
    if tol is None:
        solution = jp.solve(problem.system, jp.Direct())
    else:
        solution = jp.solve(problem.system, jp.Auto(tol, refine=False), net=jp.LocalMLPs())
    seconds, points = perf_counter() - start, problem.points()
    with jax.enable_x64(True):
        values, gradients = np.asarray(solution(points)), np.asarray(solution.grad(points))
        exact = np.asarray(jax.vmap(problem.exact)(points)).reshape(values.shape)
        slopes = np.asarray(jax.vmap(jax.jacfwd(problem.exact))(points)).reshape(gradients.shape)
    fields = np.split(np.arange(values.shape[1]), np.cumsum(list(solution.fields.values()))[:-1])

    def worst(misses: np.ndarray, sizes: np.ndarray) -> float:
        return max(float(np.linalg.norm(misses[:, own]) / np.linalg.norm(sizes[:, own])) for own in fields)

    return {
        "seconds": seconds,
        "error": worst(values - exact, exact - exact.mean(axis=0)),
        "gradient": worst(gradients - slopes, slopes),
        **_sizes(solution.report),
    }


def classical(name: str) -> Row:
    """`Direct()` from a cold start, at the lowest degree that reaches 1e-5 on the problem's mesh."""
    degree = FINE
    while degree > 2 and closed_form(name, None, degree - 1)["error"] < 1e-5:
        degree -= 1
    return {"degree": degree, **cold(closed_form, name, None, degree)}


def size(cells: int, net: str) -> Row:
    """One network and tolerance, on a mesh of any size. The error is against `Direct()`, between the nodes.

    The time leaves out the estimate of the mesh's own error. Memory is the growth of the peak, in megabytes.
    """
    u = fem.Field("u", degree=2, dirichlet={"boundary": 0.0})
    system = fem.system(
        jp.Mesh.box([0, 0], [1, 1], cells),
        u,
        lambda u, v, at: u.grad @ v.grad - 100 * jax.numpy.sin(9 * at.x[0] ** 2 + 5 * at.x[1]) * v.val,
    )
    before = _peak()
    with jax.enable_x64(True):
        P = jp.ilu(system.matrix)
    factored = _peak()
    tol, module = {"LocalMLPs": (1e-4, jp.LocalMLPs(subdomains=32)), "MLP": (5e-4, jp.MLP(2, 1))}[net]
    start = perf_counter()
    solution = jp.solve(system, jp.Auto(tol, preconditioner=P, refine=False), net=module)
    seconds = perf_counter() - start - solution.report.seconds.get("estimating", 0.0)
    memory = {"factoring MB": factored - before, "training MB": _peak() - factored}
    points = np.random.default_rng(1).random((50_000, 2))
    with jax.enable_x64(True):
        discrete = np.asarray(jp.solve(system, jp.Direct())(points))
        error = float(np.sqrt(np.mean((np.asarray(solution(points)) - discrete) ** 2)) / discrete.std())
    return {"seconds": seconds, "error": error, **memory, **_sizes(solution.report)}


def one_mlp() -> Row:
    """`net=jp.MLP(2, 1)` on poisson2d-c, by default, and when it first passes 3e-4. Any release runs it."""
    passed = []

    def score(solution: jp.Solution) -> None:
        if not passed and reference_error("poisson2d-c", solution) < 3e-4:
            passed.append(sum(solution.report.seconds.values()))

    solution = jp.solve(poisson.classic("poisson2d-c-curved", 2), net=jp.MLP(2, 1), callback=score)
    seconds = sum(solution.report.seconds.values())
    return {"seconds": seconds, "error": reference_error("poisson2d-c", solution), "3e-4 after": passed[0]}


def step_rate() -> Row:
    """The useful rate of the boxes' steps on all cores, beside that of a large product, in GFLOP/s."""
    from jaxprec.mapping import parallel_map
    from jaxprec.neural.fits import box  # which an older release lacks
    from jaxprec.neural.nets.local_mlps import random_layers

    rng, weights, rows, steps, boxes = np.random.default_rng(0), 105, 315, 25, 200
    z = rng.uniform(-1, 1, (1050, 2))
    layers = random_layers([2, 8, 8, 1], rng)
    arguments = box.prepared(
        layers, z, np.sin(3 * z).prod(axis=1), np.ones(len(z)), (steps, rows), False, rng
    )

    def timed(function: Any) -> float:
        function()
        start = perf_counter()
        function()
        return perf_counter() - start

    with jax.enable_x64(True), threadpool_limits(1, "blas"):
        step = timed(lambda: parallel_map(box.train, [lambda: (*arguments, steps)] * boxes, ())) / (
            steps * boxes
        )
        matrix = jax.device_put(rng.random((2000, 2000)))
        product = timed(lambda: (matrix @ matrix).block_until_ready())
    work = 2 * weights**2 * rows + weights**3 / 3
    return {"µs a step": 1e6 * step, "steps": work / step / 1e9, "product": 2 * 2000**3 / product / 1e9}


def _sizes(report: jp.Report) -> Row:
    names = "unknowns", "parameters", "stopped", "preconditioner_error", "applications"
    return {"estimate": report.error} | {name: getattr(report, name) for name in names}


def _peak() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
