"""Programs written against version 0.1.0 keep working: its names, arguments and flags are all still here."""

import inspect
import re
from operator import attrgetter

import numpy as np
import pytest

import jaxprec as jp
from jaxprec.bench import __main__ as bench

# As released. `name=` has a default. Add to this list, and change nothing in it.
CALLS = """
Mesh.read(path, *, tags=, merge=)
Mesh.from_geo(path, *, size=, order=, merge=)
Mesh.from_arrays(points, cells, boundaries=, regions=, *, merge=)
Mesh.box(lower, upper, cells, *, grading=)
Mesh.from_grid(grid)
Mesh.extrude(self, times)
Grid(*axes)
Grid.box(lower, upper, cells, *, grading=)
fem.Field(name, *, shape=, dirichlet=, pin=, periodic=, initial=, initial_rate=, degree=)
fem.system(mesh, fields, form, *, on=, quadrature=, args=)
fem.assemble(mesh, fields, form, *, on=, quadrature=)
fem.navier_stokes(viscosity, force=, *, steady=, stabilised=)
fdm.Field(name, *, shape=, dirichlet=, pin=, periodic=, initial=, initial_rate=)
fdm.Grid(*axes)
fdm.system(grid, fields, form, *, on=, accuracy=, args=)
fdm.assemble(grid, fields, form, *, on=, accuracy=)
System.from_matrix(A, b, points, components=)
System.at(self, /, **args)
System.residual(self, u)
System.jacobian(self, u)
solve(system, method=, *, net=, seed=, dtype=, callback=, progress=,
    checkpoint=, checkpoint_seconds=, devices=)
Auto(tol=, *, steps=, preconditioner=)
Train(steps, optimizer=, preconditioner=, *, tol=, patience=)
GaussNewton(steps=, preconditioner=, *, samples=, tol=, patience=)
LeastSquares(preconditioner=)
Refit(preconditioner=)
Newton(iterations, inner, *, damping=, tol=)
March(times, inner=, *, first=, scheme=, window=, causality=, coupled=, remesh=)
Direct(drop_tol=)
Unknown(guess, *, positive=)
UnknownField(guess, *, positive=, known=, net=)
Observations(points, values, noise=)
Observations.read(path, points, values, noise=, *, delimiter=, decimal=, encoding=)
Invert(observations, inner=, *, iterations=)
JointTrain(observations, steps, *, warmup, optimizer=)
Range(low, high, *, log=)
Family(inner=, *, members=, factorisations=)
condition_number(system, preconditioner=, *, eliminate=)
PINN(residual, points, *, ansatz=, boundary=)
PINN.train(self, net, steps, optimizer=, callback=)
PINN.inverse_norm(self, net, steps=, optimizer=)
PINN.convergence_rate(self, net)
soap(learning_rate=, *, b1=, b2=, eps=, refresh=, max_size=)
MLP.__init__(self, inputs, outputs, *, width=, depth=, activation=, features=, frequency=, seed=)
Separable.__init__(self, first, second)
Fourier.__init__(self, frequencies, hidden=)
Fourier.log_spaced(dim, count, lowest, highest)
Fourier.gaussian(dim, count, scale, *, seed=)
Fourier.periodic(dim, axes, harmonics=)
load(path, net=)
Solution.__call__(self, points, **parameters)
Solution.grad(self, points)
Solution.flux(self, points, law)
Solution.at(self, /, **parameters)
Solution.plot(self, at=)
Solution.plot_convergence(self)
Solution.export(self, path, *, overwrite=)
Solution.save(self, path, *, overwrite=)
ilu(A, drop_tol=, *, backend=, dtype=, permc_spec=, diag_pivot_thresh=,
    fill_factor=, drop_rule=, equilibrate=)
triangular(L, lower=, *, unit_diagonal=, backend=, dtype=)
jacobi(A)
Preconditioner.solve(self, b)
"""
ATTRIBUTES = {
    "mesh": "points cells dim",
    "grid": "axes points shape",
    "system": "matrix rhs points components size is_linear is_time_dependent",
    "solution": "values points components fields times net args report",
    "report": "stopped steps residual error unknowns parameters preconditioner preconditioner_error drop_tol "
    "backend seconds history bound members observations missing noise deviations",
    "ilu": "solve T shape backend nnz drop_tol error",
    "triangle": "solve T shape backend values with_values",
    "observations": "points values noise missing",
}
ERRORS = {
    "InputError": ValueError,
    "SingularError": ValueError,
    "DivergenceError": RuntimeError,
    "TooLargeError": MemoryError,
    "BackendError": RuntimeError,
}
COMMANDS = [
    "list",
    "run gs ks --recipe paper --seeds 2 --data d --shorten 0.5 --out o --force",
    "run all --recipe tuned",
    "run all --recipe quick",
    "report --out o",
    "conditioning --full --out o",
    "ablation --full --data d --out o",
]


@pytest.mark.parametrize("call", re.findall(r"\S+\([^)]*\)", CALLS), ids=lambda call: call.partition("(")[0])
def test_a_released_call_binds_its_arguments_as_it_did(call):
    name, _, arguments = call.partition("(")
    namespace = {}
    exec(f"def released({arguments.replace('=', '=None')}: pass", namespace)
    old, new = inspect.signature(namespace["released"]), inspect.signature(attrgetter(name)(jp))
    for position, was in enumerate(old.parameters.values()):
        if was.kind in (was.VAR_POSITIONAL, was.VAR_KEYWORD):
            assert was.kind in [parameter.kind for parameter in new.parameters.values()]
            continue
        now = new.parameters[was.name]
        assert now.kind in (was.kind, now.POSITIONAL_OR_KEYWORD)
        assert was.kind == was.KEYWORD_ONLY or list(new.parameters).index(was.name) == position
        assert was.default is was.empty or now.default is not now.empty
    added = [parameter for key, parameter in new.parameters.items() if key not in old.parameters]
    assert all(p.default is not p.empty or p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in added)


def test_released_attributes():
    system = jp.System.from_matrix(np.eye(2), [1, 2], [0, 1])
    solution = jp.solve(system, jp.Direct())
    objects = {"system": system, "solution": solution, "report": solution.report, "ilu": jp.ilu(np.eye(2))}
    objects |= {
        "mesh": jp.Mesh.box(0, 1, 2),
        "grid": jp.Grid.box(0, 1, 2),
        "triangle": jp.triangular(np.eye(2)),
    }
    objects["observations"] = jp.Observations([0.5], [1.0])
    for name, attributes in ATTRIBUTES.items():
        assert not [attribute for attribute in attributes.split() if not hasattr(objects[name], attribute)]
    assert isinstance(solution, jp.Solution) and isinstance(solution.report, jp.Report)
    assert isinstance(objects["ilu"], jp.Preconditioner)


def test_released_exceptions():
    for name, base in ERRORS.items():
        assert issubclass(getattr(jp, name), jp.JaxprecError) and issubclass(getattr(jp, name), base)


@pytest.mark.parametrize("command", COMMANDS)
def test_released_commands(command, monkeypatch):
    name, *words = command.split()
    monkeypatch.setattr(bench, f"_{name}", vars)
    options = bench.main([name, *words])
    assert all(options[word[2:]] for word in words if word.startswith("--"))
