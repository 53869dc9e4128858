"""How a patch judges its fit."""

from dataclasses import replace

import numpy as np

import jaxprec as jp
from jaxprec.fem.space import Space
from jaxprec.local.patches import Cover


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
