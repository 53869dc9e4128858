from dataclasses import replace
from importlib import import_module
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

import jaxprec as jp
from jaxprec.errors import InputError
from jaxprec.mesh import store
from jaxprec.mesh.locate import locate
from jaxprec.problems import heat, poisson
from jaxprec.problems import multiscale_reference as multiscale

# For each case: its coordinates, its components, and a bound on the accuracy that its file states. The
# tests below check the values themselves.
SAMPLES = {
    "poisson2d-c": (2, 1, 2e-5),
    "poisson2d-cg": (2, 1, 5e-5),
    "poisson3d-cg": (3, 1, 1e-3),
    "poisson2d-ms": (2, 1, 5e-4),
    "burgers1d-c": (2, 1, 1e-12),
    "burgers2d-c": (3, 2, 1e-3),
    "heat2d-vc": (3, 1, 1e-4),
    "heat2d-ms": (3, 1, 0),
    "heat2d-cg": (3, 1, 1e-5),
    "heat2d-lt": (3, 1, 1e-5),
    "ns2d-c": (2, 3, 2e-6),
    "ns2d-cg": (2, 3, 5e-5),
    "ns2d-lt": (3, 3, 1e-4),
    "wave1d-c": (2, 1, 0),
    "wave2d-cg": (3, 1, 6e-3),
    "wave2d-ms": (3, 1, 0),
    "gs": (3, 2, 1e-5),
    "ks": (2, 1, 1e-8),
}


@pytest.fixture
def solver(monkeypatch):
    """Imports a module of benchmarks/references, which is in the checkout and not in the package."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2])

    def solver(name):
        if name in ("poisson", "exchanger"):
            pytest.importorskip("gmsh")
        return import_module(f"benchmarks.references.{name}")

    return solver


def shipped(folder, name):
    with np.load(files("jaxprec.problems") / folder / f"{name}.npz") as arrays:
        return dict(arrays)


def gap(values, truth):
    return np.linalg.norm(values - truth) / np.linalg.norm(truth)


@pytest.mark.parametrize("case", SAMPLES)
def test_a_shipped_reference_is_a_well_formed_sample_of_its_domain(case):
    sample = shipped("references", case)
    coordinates, components, accuracy = SAMPLES[case]
    assert sample["version"] == 1 and 0 <= sample["accuracy"] <= accuracy
    assert sample["points"].shape == (2000, coordinates) and sample["values"].shape == (2000, components)
    assert np.isfinite(sample["values"]).all()
    if case in ("poisson2d-c", "poisson2d-cg", "poisson3d-cg", "heat2d-cg", "ns2d-cg"):
        mesh = store.from_arrays(shipped("meshes", case))
        _, xi = locate(mesh, sample["points"][:, : mesh.dim])
        assert xi.min() > -1e-9 and xi.sum(axis=1).max() < 1 + 1e-9


ROUGH = [
    ("poisson", "poisson2d-cg", 0.15, np.inf, 3e-4),
    ("flows", "ns2d-cg", 3, np.inf, 5e-4),
    ("closed_forms", "heat2d-ms", None, np.inf, 1e-13),
    ("closed_forms", "wave1d-c", None, np.inf, 1e-13),
    ("closed_forms", "wave2d-ms", None, np.inf, 1e-13),
    ("poisson", "poisson2d-c", 0.1, np.inf, 2e-4),
    ("closed_forms", "burgers1d-c", 201, 1, 1e-9),
    ("spectral", "ks", (256, 1000), 0.5, 1e-4),
    ("spectral", "gs", (128, 2.0), 100, 2e-3),
    ("spectral", "heat2d-lt", (96, 0.02), 8, 2e-3),
    ("burgers", "burgers2d-c", 128, 0.02, 1e-4),
    ("flows", "ns2d-c", 3, np.inf, 2e-3),
    ("flows", "ns2d-lt", (3, 0.002), 0.2, 5e-3),
    ("pixels", "wave2d-cg", 2, 0.1, 2e-3),
    ("exchanger", "heat2d-cg", (0.6, 25), 3, 1e-3),
]


def test_every_reference_is_solved_again():
    names = {path.name.removesuffix(".npz") for path in (files("jaxprec.problems") / "references").iterdir()}
    rough = {case for _, case, *_ in ROUGH}
    with_their_own_tests = {"poisson2d-ms", "poisson3d-cg", "heat2d-vc"}
    assert names == SAMPLES.keys() == rough | with_their_own_tests


def test_the_stated_accuracy_is_the_gap_between_two_resolutions(solver):
    case = replace(solver("closed_forms").CASES["burgers1d-c"], resolutions=(41, 801))
    points, values, accuracy = case.reference()
    sample = shipped("references", "burgers1d-c")
    np.testing.assert_allclose(np.c_[points, values], np.c_[sample["points"], sample["values"]], atol=1e-12)
    assert accuracy == pytest.approx(gap(case.solve(points, 41), values)) and accuracy > 1e-8


@pytest.mark.parametrize(("module", "case", "resolution", "until", "tolerance"), ROUGH)
def test_a_rough_solve_comes_close_to_the_shipped_reference(
    solver, module, case, resolution, until, tolerance
):
    sample = shipped("references", case)
    early = np.flatnonzero(sample["points"][:, -1] <= until)[:100]
    rough = solver(module).CASES[case].solve(sample["points"][early], resolution)
    assert gap(rough, sample["values"][early]) < tolerance


@pytest.mark.parametrize(
    ("case", "terms"),
    [
        ("heat2d-ms", lambda u, d, dd: (d[2], -dd[0] / (500 * np.pi) ** 2, -dd[1] / np.pi**2)),
        ("wave1d-c", lambda u, d, dd: (dd[1], -4 * dd[0])),
        ("wave2d-ms", lambda u, d, dd: (dd[2], dd[0], 2 * dd[1])),
        ("burgers1d-c", lambda u, d, dd: (d[1], u * d[0], -0.01 / np.pi * dd[0])),
    ],
)
def test_a_closed_form_solves_its_equation(solver, case, terms):
    sample = shipped("references", case)
    problem = solver("closed_forms").CASES[case]
    points, u = sample["points"][:200], sample["values"][:200]
    h = 2e-5
    steps = h * np.eye(points.shape[1])
    ahead = np.array([problem.solve(points + step, problem.resolutions[1]) for step in steps])
    behind = np.array([problem.solve(points - step, problem.resolutions[1]) for step in steps])
    first, *others = terms(u, (ahead - behind) / (2 * h), (ahead - 2 * u + behind) / h**2)
    assert gap(-sum(others), first) < 1e-4


def test_the_exponential_integrator_has_order_four_between_its_levels(solver):
    stepping = solver("stepping")
    t = np.linspace(0.1, 2, 7)

    def error(dt):  # of the logistic equation u' = 2u - 2u²
        states = stepping.etdrk4(np.array([2.0]), lambda u, t: -2 * u**2, np.array([0.1]), dt)
        values = stepping.sample(states, t / dt, lambda u, near: np.tile(u, (len(near), 1)))
        return gap(values[:, 0], 1 / (1 + 9 * np.exp(-2 * t)))

    assert np.log2(error(0.04) / error(0.02)) == pytest.approx(4, abs=0.2)


def test_the_shipped_multiscale_reference_is_the_stand_ins():
    sample = shipped("references", "poisson2d-ms")
    rough = multiscale._solve(*multiscale.stand_in(), sample["points"], multiscale._Axis(2, 4, 10, 0.2))
    assert gap(rough, sample["values"]) < 3e-3


def test_the_costly_references_agree_with_our_own_elements():
    sample = shipped("references", "poisson3d-cg")
    solution = jp.solve(poisson.two_media("poisson3d-cg-coarse", 2), jp.Direct())
    assert gap(solution(sample["points"]), sample["values"]) < 2.5e-2
    sample = shipped("references", "heat2d-vc")
    early = sample["points"][:, -1] <= 0.5
    solution = jp.solve(heat.varying(100), jp.March(np.linspace(0, 0.5, 26), jp.Direct()))
    assert gap(solution(sample["points"][early]), sample["values"][early]) < 1.2e-2


def test_the_multiscale_solver_agrees_with_scikit_fem():
    skfem = pytest.importorskip("skfem")
    rng = np.random.default_rng(1)
    a, c = rng.uniform(1, 3, (5, 5)), rng.uniform(-1, 1, (5, 5, 2, 2))  # a mild contrast needs no grading

    def cell(x):
        return tuple(np.floor((x + 10) / 4).clip(0, 4).astype(int))

    def source(v, w):
        table, (s, t) = c[cell(w.x)], (w.x + 10) / 4 % 1
        return (table[..., 0, 0] + table[..., 1, 1] * np.sin(np.pi * s) * np.sin(np.pi * t)) * v

    basis = skfem.Basis(skfem.MeshTri.init_tensor(*[np.linspace(-10, 10, 41)] * 2), skfem.ElementTriP2())
    stiffness = skfem.BilinearForm(lambda u, v, w: a[cell(w.x)] * (u.grad * v.grad).sum(axis=0))
    robin = skfem.BilinearForm(lambda u, v, w: a[cell(w.x)] * u * v)
    matrix = stiffness.assemble(basis) + robin.assemble(basis.boundary())
    u = skfem.solve(matrix, skfem.LinearForm(source).assemble(basis))
    points = rng.uniform(-10, 10, (200, 2))
    ours = multiscale._solve(a, c, points, multiscale._Axis(4, 2, 3, 0.2))
    assert gap(ours[:, 0], basis.probes(points.T) @ u) < 1e-3


def test_bad_tables_are_refused():
    a, c = multiscale.stand_in()
    with pytest.raises(InputError, match="shapes"):
        multiscale.reference(a, c.ravel())
    with pytest.raises(InputError, match="positive"):
        multiscale.reference(-a, c)
