from importlib.resources import files

import numpy as np
import pytest

from jaxprec.mesh import Mesh, conformity, store
from jaxprec.mesh.curved import straight_midpoints


@pytest.mark.parametrize("dim", [1, 2, 3])
@pytest.mark.parametrize("curved", [False, True])
def test_a_mesh_survives_a_file_exactly(tmp_path, dim, curved):
    box = Mesh.box([0] * dim, 1, 300 if dim == 1 else 3, grading=0.3)
    midpoints = straight_midpoints(box.geometry)
    midpoints[0, 0] += 1e-4
    boundaries = dict.fromkeys(["a/b", "points", "entrée 1", "", "boundary"], box.boundaries["left"])
    sets = {"tip": [0], "edge": box.cells[:1, :2], "off the mesh": []}
    mesh = Mesh(
        box.points, box.cells, boundaries, {"7": [0, 2]}, midpoints if curved else None, {3: "a/b"}, sets
    )
    np.savez(tmp_path / "mesh.npz", **store.to_arrays(mesh))
    with np.load(tmp_path / "mesh.npz", allow_pickle=False) as arrays:
        loaded = store.from_arrays(arrays)
    for name in ("points", "cells", "boundaries", "regions", "midpoints", "numbers", "node_sets"):
        np.testing.assert_equal(getattr(loaded, name), getattr(mesh, name))


def shipped(name):
    with np.load(files("jaxprec") / "problems" / "meshes" / f"{name}.npz") as arrays:
        return store.from_arrays(arrays)


@pytest.mark.parametrize("suffix", ["", "-curved"])
@pytest.mark.parametrize(
    ("case", "exact"),
    [
        ("poisson2d-c", 1 - 0.04 * np.pi),
        ("poisson2d-cg", 4 - 0.3 * np.pi),
        ("poisson3d-cg", 1 - 0.024 * np.pi),
    ],
)
def test_the_shipped_meshes_fill_their_domains(volume, case, suffix, exact):
    mesh = shipped(case + suffix)
    assert not list(conformity.faults(mesh.points, mesh.cells, mesh.geometry_of))
    assert mesh.degree == (2 if suffix else 1)
    assert volume(mesh) == pytest.approx(exact, rel=5e-3)
    outer, holes = (mesh.points[mesh.boundaries[name]] for name in ("outer", "holes"))
    assert len(outer) + len(holes) == len(mesh.boundaries["boundary"])
    low, high = mesh.points.min(), mesh.points.max()
    assert np.minimum(outer - low, high - outer).min(axis=-1).max() < 1e-12
    assert np.minimum(holes - low, high - holes).min() > 0.09


def test_the_plane_meshes_are_the_papers():
    assert [len(shipped(case).points) for case in ("poisson2d-c", "poisson2d-cg")] == [10602, 9382]


def test_no_curved_tetrahedron_crosses_the_jump_in_the_wave_number():
    z = shipped("poisson3d-cg-curved").geometry[..., 2]
    assert ((z.max(axis=1) < 0.5 + 1e-9) | (z.min(axis=1) > 0.5 - 1e-9)).all()
