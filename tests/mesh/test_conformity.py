"""Bodies that overlap or are not joined are refused, and sound meshes are not."""

import re
from collections import Counter

import numpy as np
import pytest

from jaxprec.errors import InputError
from jaxprec.mesh import Mesh, topology

pytestmark = pytest.mark.filterwarnings("error")
dims = pytest.mark.parametrize("dim", [1, 2, 3])


def together(one, other, scale=1, offset=0, **options):
    points = np.vstack([one.points, other.points])
    dim = points.shape[1]
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(dim, dim)))[0] if offset else np.eye(dim)
    cells = np.vstack([one.cells, other.cells + len(one.points)])
    return Mesh.from_arrays(points @ turn * scale + offset, cells, **options)


def place(caught):
    return np.array(re.search(r"near \((.*?)\)", str(caught.value))[1].split(","), float)


@dims
def test_an_inclusion_on_top_of_a_body(dim):
    with pytest.raises(InputError, match=r"overlap.*BooleanFragments") as caught:
        together(Mesh.box([0] * dim, 1, 4), Mesh.box([0.31, 0.33, 0.35][:dim], 0.68, 2))
    assert (abs(place(caught) - 0.5) < 0.2).all()


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-6, 1e-6), (1, 1e6)])
def test_bodies_that_touch_with_no_node_in_common(dim, scale, offset):
    other = Mesh.box([1, 0.1, 0.1][:dim], [2, 0.8, 0.8][:dim], 3)
    with pytest.raises(InputError, match=r"touch.*without sharing their nodes") as caught:
        together(Mesh.box([0] * dim, 1, 2), other, scale, offset)
    assert offset or place(caught)[0] == 1


@pytest.mark.parametrize("dim", [2, 3])
def test_hanging_nodes_remain_after_merging(dim):
    with pytest.raises(InputError, match="hanging node") as caught:
        together(Mesh.box([0] * dim, 1, 1), Mesh.box([1, 0, 0][:dim], [2, 1, 1][:dim], 2), merge=True)
    assert place(caught)[0] == 1


def test_a_node_that_crossed_a_facet():
    box = Mesh.box([0, 0], [4, 4], 4)
    points = box.points.copy()
    points[12] += [1.3, 0.1]
    with pytest.raises(InputError, match=r"overlap.*same side") as caught:
        Mesh.from_arrays(points, box.cells)
    assert abs(place(caught) - [3, 2]).max() < 1


@dims
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-6, 1e-6), (1, 1e6)])
def test_a_narrow_gap_between_thin_cells_is_no_fault(dim, scale, offset):
    other = Mesh.box([1.001, 0, 0][:dim], [2, 1, 1][:dim], [3, 200, 2][:dim], grading=0.9)
    assert len(together(Mesh.box([0] * dim, 1, 2), other, scale, offset).cells) > len(other.cells)


def test_a_clearance_that_the_chords_of_curved_cells_cross_is_no_fault(save):
    geo = """SetFactory("OpenCASCADE"); Disk(1) = {0, 0, 0, 3}; Disk(2) = {0, 0, 0, 1.02};
    BooleanDifference(3) = {Surface{1}; Delete;}{Surface{2}; Delete;}; Disk(4) = {0, 0, 0, 1};
    Transfinite Curve{:} = 10; Rotate {{0, 0, 1}, {0, 0, 0}, 0.3} {Surface{4};} Transfinite Curve{:} = 10;"""
    with pytest.raises(InputError, match="overlap"):
        Mesh.read(save(geo))
    assert Mesh.read(save(geo, ElementOrder=2)).degree == 2


@pytest.mark.parametrize(
    ("dim", "count", "shape"), [(1, 9, None), (2, 13, None), (2, 13, "quad"), (3, 5, None), (3, 5, "hex")]
)
def test_the_outer_facets_are_those_that_occur_once(dim, count, shape, monkeypatch):
    monkeypatch.setattr(topology, "CHUNK", 7)
    mesh = Mesh.box([0] * dim, 1, count, cell=shape)
    cell = mesh.reference_cell
    rng = np.random.default_rng(0)
    for fraction in 1, 0.9, 0.3:
        cells = mesh.cells[rng.random(len(mesh.cells)) < fraction]
        counts = Counter(frozenset(facet) for row in cells[:, cell.facets] for facet in row)
        outer = list(map(frozenset, topology.outer_facets(cell, cells)))
        assert len(outer) == len(set(outer))
        assert set(outer) == {facet for facet, n in counts.items() if n == 1}


def test_a_body_that_is_there_twice_is_refused():
    mesh = Mesh.box([0, 0], [1, 1], 3)
    with pytest.raises(InputError, match="coincident nodes"):
        Mesh.from_arrays(np.r_[mesh.points, mesh.points], np.r_[mesh.cells, mesh.cells + len(mesh.points)])
