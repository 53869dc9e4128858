"""How a patch judges its fit."""

from dataclasses import replace

import numpy as np
import pytest

import jaxprec as jp
from jaxprec import native
from jaxprec.elements import quadrature
from jaxprec.fem.space import Space
from jaxprec.local.patches import Cover
from jaxprec.local.sampling import Sample


def test_a_poor_fit_does_not_pass_its_swings_off_as_the_elements_error():
    def dipole(x):
        return x[..., :1] / np.square(x).sum(axis=-1, keepdims=True) ** 2

    box = jp.Mesh.box([0, 0], [3, 3], [7, 8])
    radius, angle = np.exp(box.points[:, 0]), box.points[:, 1]
    mesh = replace(box, points=np.c_[radius * np.cos(angle), radius * np.sin(angle)])
    space = Space(mesh, 3)
    cover = Cover(0, space, mesh.cells, np.zeros(len(mesh.cells), bool))
    linear, geometry, basis = cover.between
    values = dipole(space.points)
    squares = np.square(basis @ values[space.cell_nodes] - dipole(geometry @ mesh.geometry))[..., 0]
    for patch in cover.roots():
        weights = cover.volumes[patch.cells, None] * (patch.window @ linear.T)
        true = np.sqrt(np.average(squares[patch.cells], weights=weights))
        misfit, error = patch.errors(own := values[patch.nodes])
        swings = np.linalg.norm(patch.basis.surplus @ patch.fitted(own))
        assert error < 5 * true < swings and misfit > true


@pytest.mark.parametrize("bits", [128, 256])
@pytest.mark.parametrize("dim, cell", [(1, None), (2, None), (2, "quad"), (3, None), (3, "hex")])
def test_the_native_sum_of_patches_is_numpys(dim, cell, bits, monkeypatch):
    box, rng = jp.Mesh.box([0] * dim, 1, {1: 50, 2: 14, 3: 4}[dim], cell=cell), np.random.default_rng(0)
    mesh = jp.Mesh.from_arrays(box.points + rng.uniform(-0.004, 0.004, box.points.shape), box.cells)
    cover = Cover(0, Space(mesh, 2), mesh.cells, np.zeros(len(mesh.cells), bool))
    functions = [
        {p: rng.normal(size=(len(p.features.degrees), 2)) for p in cover.roots()[k:]} for k in (0, 1)
    ]
    sample = Sample(mesh, np.arange(1, len(mesh.cells), 2), *quadrature.on_cell(mesh.reference_cell, 4))
    if not native.has_routines():
        pytest.skip("no native kernel")
    native.library("cpu").jaxprec_vector_bytes(bits // 8)
    ours = sample.jets(functions, [2])[0]
    native.library("cpu").jaxprec_vector_bytes(64)
    monkeypatch.setattr(native, "has_routines", bool)
    np.testing.assert_allclose(ours, sample.jets(functions, [2])[0], atol=1e-12 * abs(ours).max())
