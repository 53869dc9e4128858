from importlib.resources import files

import numpy as np
import pytest

from jaxprec.errors import InputError
from jaxprec.mesh import store
from jaxprec.mesh.locate import locate
from jaxprec.problems import multiscale_reference as multiscale

ACCURACY = {"poisson2d-c": 2e-5, "poisson2d-cg": 5e-5, "poisson3d-cg": 1e-3, "poisson2d-ms": 5e-4}


def shipped(folder, name):
    with np.load(files("jaxprec.problems") / folder / f"{name}.npz") as arrays:
        return dict(arrays)


def gap(values, truth):
    return np.linalg.norm(values - truth) / np.linalg.norm(truth)


@pytest.mark.parametrize("case", ACCURACY)
def test_a_shipped_reference_is_a_converged_sample_of_its_domain(case):
    sample = shipped("references", case)
    assert sample["version"] == 1 and 0 < sample["accuracy"] < ACCURACY[case]
    assert sample["points"].shape == (2000, int(case[7])) and sample["values"].shape == (2000, 1)
    assert np.isfinite(sample["values"]).all()
    if case != "poisson2d-ms":
        _, xi = locate(store.from_arrays(shipped("meshes", case)), sample["points"])
        assert xi.min() > -1e-9 and xi.sum(axis=1).max() < 1 + 1e-9


def test_the_shipped_multiscale_reference_is_the_stand_ins():
    sample = shipped("references", "poisson2d-ms")
    rough = multiscale._solve(*multiscale.stand_in(), sample["points"], multiscale._Axis(2, 4, 10, 0.2))
    assert gap(rough, sample["values"]) < 3e-3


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
