"""Every shape of cell at every degree. Fields share a system where that saves a compilation."""

import jax.numpy as jnp
import numpy as np
import pytest
import skfem
from scipy.sparse import csr_array
from scipy.sparse.linalg import cg
from scipy.spatial import KDTree
from skfem.helpers import dot, grad

import jaxprec as jp
from jaxprec import fem
from jaxprec.elements import Lagrange, quadrature
from jaxprec.fem.space import Space
from jaxprec.linalg import to_scipy

CELLS = {"interval": (1, None), "tri": (2, None), "quad": (2, "quad"), "tet": (3, None), "hex": (3, "hex")}


def distorted(shape, n, amount=0.15):
    """A box with every vertex moved, and the cells turned and mirrored at random."""
    dim, cell = CELLS[shape]
    rng = np.random.default_rng(0)
    box = jp.Mesh.box([0] * dim, 1, n, cell=cell)
    if cell:
        corners = box.reference_cell.vertices
        images = [abs(corners[:, rng.permutation(dim)] - rng.integers(2, size=dim)) for _ in box.cells]
        cells = np.take_along_axis(box.cells, KDTree(corners).query(images)[1], axis=1)
    else:
        cells = rng.permuted(box.cells, axis=1)
    return jp.Mesh(box.points + rng.uniform(-amount, amount, box.points.shape) / n, cells)


def inside(mesh, degree):
    """Quadrature points, (cells, q, d)."""
    return mesh.element.tabulate(quadrature.on_cell(mesh.reference_cell, degree)[0])[0] @ mesh.geometry


def each_field(form):
    return lambda us, vs, at: sum(form(u, v, at) for u, v in zip(us, vs, strict=True))


def galerkin_error(mesh, degree):
    """The L2 error for Poisson's equation on our spaces, assembled in NumPy, which needs no compilation."""
    space = Space(mesh, degree)
    nodes = space.cell_nodes
    slope = np.array([0.9, -0.7, 0.5])[: mesh.dim]
    exact = np.exp(inside(mesh, 2 * degree + 2) @ slope)
    xi, weights = quadrature.on_cell(mesh.reference_cell, 2 * degree + 2)
    values, grads = space.element.tabulate(xi)
    jacobians = mesh.geometry.mT[:, None] @ mesh.element.tabulate(xi)[1]
    weights = weights * abs(np.linalg.det(jacobians))
    weighted_grads = (grads @ np.linalg.inv(jacobians)).mT * np.sqrt(weights)[..., None, None]
    B = weighted_grads.reshape(len(nodes), -1, nodes.shape[1])
    rows, columns = np.broadcast_arrays(nodes[:, None], nodes[..., None])
    A = csr_array(((B.mT @ B).ravel(), (rows.ravel(), columns.ravel())))
    b = np.bincount(nodes.ravel(), (-slope @ slope * exact * weights @ values).ravel())
    u = np.exp(space.points @ slope)
    free = np.setdiff1d(nodes, space.nodes("boundary"))
    u[free] = 0
    u[free] = cg(A[free][:, free], (b - A @ u)[free], rtol=1e-14)[0]
    return np.sqrt(np.sum(weights * (u[nodes] @ values.T - exact) ** 2))


@pytest.mark.parametrize("degree", [1, 2, 3, 4])
@pytest.mark.parametrize(("shape", "n"), [("interval", 6), ("tri", 4), ("quad", 4), ("tet", 2), ("hex", 2)])
def test_a_degree_converges_at_one_order_more(shape, n, degree):
    coarse, fine = (galerkin_error(distorted(shape, cells, 0.1), degree) for cells in (n, 2 * n))
    assert degree + 0.7 < np.log2(coarse / fine) < degree + 1.5


@pytest.mark.parametrize(
    ("shape", "kind", "elements"),
    [
        ("tri", skfem.MeshTri, {3: skfem.ElementTriP3, 4: skfem.ElementTriP4}),
        ("quad", skfem.MeshQuad, {1: skfem.ElementQuad1, 2: skfem.ElementQuad2}),
        ("hex", skfem.MeshHex, {1: skfem.ElementHex1, 2: skfem.ElementHex2}),
    ],
)
def test_matrices_are_scikit_fems(shape, kind, elements):
    ours = distorted(shape, 2)
    order = KDTree(ours.reference_cell.vertices).query(kind.elem.refdom.p.T)[1]
    theirs = kind(ours.points.T.copy(), ours.cells[:, order].T.copy())
    system = fem.system(
        ours,
        [fem.Field(f"u{k}", degree=k) for k in elements],
        each_field(lambda u, v, at: u.grad @ v.grad + (u.grad[0] + u.val) * v.val),
        on={"boundary": each_field(lambda u, v, at: (2 + at.normal[0]) * u.val * v.val)},
        quadrature=9,
    )
    inner = skfem.BilinearForm(lambda u, v, w: dot(grad(u), grad(v)) + (grad(u)[0] + u) * v)
    outer = skfem.BilinearForm(lambda u, v, w: (2 + w.n[0]) * u * v)
    for k, element in enumerate(elements.values()):
        cells, facets = (basis(theirs, element(), intorder=9) for basis in (skfem.Basis, skfem.FacetBasis))
        A = inner.assemble(cells) + outer.assemble(facets)
        in_field = system.components == k
        same = KDTree(cells.doflocs.T).query(system.points[in_field])[1]
        block = to_scipy(system.matrix).toarray()[in_field][:, in_field]
        np.testing.assert_allclose(block, A[same][:, same].toarray(), atol=1e-10)


@pytest.mark.parametrize("shape", ["tri", "hex"])
def test_degree_1_passes_the_patch_test_on_curved_cells(shape):
    straight = distorted(shape, 3)
    nodes = straight.element.tabulate(Lagrange(straight.reference_cell, 2).nodes)[0] @ straight.geometry
    middles = nodes[:, straight.cells.shape[1] :]
    mesh = jp.Mesh(straight.points, straight.cells, midpoints=middles + 0.02 * np.sin(5 * middles[..., ::-1]))
    slope = np.arange(1.0, mesh.dim + 1)
    u = fem.Field("u", dirichlet={lambda x: x[0] < 0.5: lambda at: at.x @ slope})
    flux = {"boundary": lambda u, v, at: -slope @ at.normal * v.val}
    solution = jp.solve(fem.system(mesh, u, lambda u, v, at: u.grad @ v.grad, on=flux), jp.Direct())
    points = inside(mesh, 5).reshape(-1, mesh.dim)
    np.testing.assert_allclose(np.ravel(solution(points)), points @ slope, atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*estimated error")  # in a plane, the true solution is infinite at a load
def test_a_point_takes_a_load_and_a_spring():
    """A bar of stiffness 1/2 beside springs of 3/2 in all, under a load of 4, stretches by 2."""
    box = jp.Mesh.box([0, 0], [2, 1], [3, 1], cell="quad")
    mesh = jp.Mesh.from_arrays(box.points, box.cells, {"tips": [[6], [7]], "left": [[0, 1]]})
    u = fem.Field("u", dirichlet={"left": 0.0})
    on = {"tips": lambda u, v, at: (0.75 * u.val - at.x[0]) * v.val}
    system = fem.system(mesh, u, lambda u, v, at: u.grad @ v.grad, on=on)
    points = inside(mesh, 3)[:, 0]
    np.testing.assert_allclose(np.ravel(jp.solve(system, jp.Direct())(points)), points[:, 0], atol=1e-6)
    raised = jp.solve(system)  # which begins to see that a point is no rigid edge
    load = raised.integrate(lambda u, at: at.x[0] - 0.75 * u.val, on="tips")
    assert system.reaction(raised, "left") == pytest.approx(-load) and 0 < load < 1
    with pytest.raises(jp.InputError, match=r"at\.normal exists only"):
        fem.system(
            mesh, u, lambda u, v, at: u.val * v.val, on={"tips": lambda u, v, at: at.normal[0] * v.val}
        )


def test_several_pins_hold_beside_another_fields_boundary():
    u = fem.Field("u", pin=[(0, 1.0), (0.5, lambda at: 6 * at.x[0]), ((1,), 2.0)])
    w = fem.Field("w", dirichlet={"boundary": lambda at: at.x[0]})
    system = fem.system(jp.Mesh.box(0, 1, 4), [u, w], each_field(lambda u, v, at: u.grad @ v.grad))
    for solution in jp.solve(system, jp.Direct()), jp.solve(system):
        np.testing.assert_allclose(solution([[0.1], [0.6]]), [[1.4, 0.1], [2.8, 0.6]], atol=1e-6)


@pytest.mark.parametrize(("shape", "n", "degree"), [("quad", 2, 5), ("hex", 4, 1)])
def test_the_default_solve_beats_the_elements_between_the_nodes(shape, n, degree, tmp_path):
    mesh = distorted(shape, n)
    slope = np.array([3.0, -2, 1])[: mesh.dim]
    points = inside(mesh, 5).reshape(-1, mesh.dim)
    u = fem.Field("u", degree=degree, dirichlet={"boundary": lambda at: jnp.sin(at.x @ slope)})
    system = fem.system(
        mesh, u, lambda u, v, at: u.grad @ v.grad - slope @ slope * jnp.sin(at.x @ slope) * v.val
    )
    jp.solve(system).save(tmp_path / "u")
    solutions = jp.load(tmp_path / "u"), jp.solve(system, jp.Direct())
    raised, direct = (np.std(np.ravel(s(points)) - np.sin(points @ slope)) for s in solutions)
    assert raised < direct / 3


@pytest.mark.parametrize(
    ("shape", "pin", "count"),
    [
        ((), ((0, 0), 1.0), 1),
        ((2,), ((0, 0), (1.0, None)), 1),
        ((), [((0, 0), 1.0)], 1),
        ((), [(0, 1.0), (1, 2.0)], 2),
        ((2,), [((0, 0), (0.0, 0.0)), (np.ones(2), (None, 0.0))], 2),
    ],
)
def test_one_pin_is_told_from_several(shape, pin, count):
    assert len(fem.Field("u", shape=shape, pin=pin).pins) == count


@pytest.mark.parametrize("given", [{"pin": 1.0}, {"pin": (0, 0, 0)}, {"degree": 0}, {"degree": 2.5}])
def test_a_bad_pin_or_degree_is_refused(given):
    with pytest.raises(jp.InputError, match=f"has {next(iter(given))}="):
        fem.Field("u", **given)
