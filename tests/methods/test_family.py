"""Families of steady problems, as one network and as the default polynomial in the parameters."""

import jax
import numpy as np
import pytest
import scipy.sparse as sp

import jaxprec as jp
from jaxprec import fdm, fem
from jaxprec.linalg import as_factory
from jaxprec.linalg.shared import SharedFactory
from jaxprec.parametric.basis import Basis
from jaxprec.parametric.members import Members

X = np.linspace(0, 1, 9)[:, None]


def shared(blocks, most, make, A):
    return SharedFactory(as_factory(make), blocks, most).build(A)


def exact(k, top):
    return top * X + X * (1 - X) / (2 * k)


def small(dim):
    return jp.Separable(
        jp.MLP(1, 4, width=8, depth=1, frequency=1.0), jp.MLP(dim, 4, width=8, depth=1, frequency=0.7)
    )


@pytest.fixture(scope="module")
def system():
    return fem.system(
        jp.Mesh.box(0, 1, 16),
        fem.Field("u", dirichlet={"left": 0.0, "right": lambda at: at.args["top"]}),
        lambda u, v, at: at.args["k"] * u.grad @ v.grad - at.args["f"] * v.val,
        args={"top": jp.Range(np.int64(0), 1), "k": jp.Range(0.2, 1, log=True), "f": 1.0},
    )


@pytest.fixture(scope="module")
def family(system):
    return jp.solve(system, jp.Family(jp.Train(1200), members=24, factorisations=2), net=small(2))


def test_members_that_were_not_trained_on(family, system):
    for k, top in (0.25, 0.9), (0.77, 0.1):
        np.testing.assert_allclose(family(X, k=k, top=top), exact(k, top), atol=0.015)
    direct = jp.solve(system.at(k=0.3, top=0.5), jp.Direct())
    np.testing.assert_allclose(direct(X), exact(0.3, 0.5), atol=1e-12)
    np.testing.assert_allclose(family.at(k=0.3).at(top=0.5).values, direct.values, atol=0.015)
    assert family.report.residual < family.report.error < 0.05


def test_it_is_differentiable_in_its_parameters(family):
    slopes = jax.jit(jax.vmap(jax.grad(lambda k: family([0.5], k=k, top=0.5)[0])))(np.array([0.3, 0.6, 7.0]))
    np.testing.assert_allclose(slopes[:2], [-1 / (8 * 0.3**2), -1 / (8 * 0.6**2)], rtol=0.08)
    assert np.isnan(jax.jit(lambda k: family([0.5], k=k, top=0.5))(7.0))
    np.testing.assert_allclose(family.at(k=0.5, top=0.5).grad([0.5]), [[0.5]], rtol=0.08)


def test_it_is_stored_whole_or_as_a_member(family, tmp_path):
    family.save(tmp_path / "all")
    family.at(k=0.5, top=0.2).save(tmp_path / "one")
    expected = family(X, k=0.5, top=0.2)
    loaded = jp.load(tmp_path / "all")
    assert list(loaded.args.items()) == [("top", jp.Range(0, 1)), ("k", jp.Range(0.2, 1, log=True)), ("f", 1)]
    np.testing.assert_array_equal(loaded(X, top=0.2, k=0.5), expected)
    np.testing.assert_array_equal(jp.load(tmp_path / "one")(X), expected)


def test_a_nonlinear_family_with_an_ordinary_network():
    """u = c x solves u'' + u² = (c x)²."""
    system = fdm.system(
        jp.Grid.box(0, 1, 8),
        fdm.Field("u", dirichlet={"boundary": lambda at: at.args["c"] * at.x[0]}),
        lambda u, at: u.d(0, 0) + u.val**2 - (at.args["c"] * at.x[0]) ** 2,
        args={"c": jp.Range(1, 2)},
    )
    family = jp.solve(
        system, jp.Newton(5, jp.LeastSquares()), net=jp.MLP(2, 1, width=30, depth=1, frequency=1.0)
    )
    np.testing.assert_allclose(family(X, c=1.37), 1.37 * X, atol=2e-3)


def test_similar_blocks_share_their_factors():
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(7, 7))
    A = sp.csr_array(sp.block_diag([scale * line for scale in (1, 5, 5, 1, 5, 1)]))
    P = shared(6, 2, jp.ilu, A)
    x = np.random.default_rng(0).random((42, 3))
    assert sorted(sorted(group) for group in P.groups) == [[0, 3, 5], [1, 2, 4]]
    np.testing.assert_allclose(P.solve(A @ x), x, atol=1e-5)
    assert len(shared(6, 2, jp.ilu, sp.csr_array(sp.block_diag([line] * 6))).parts) == 1


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda system, family: family(X, k=0.5), r"\['top'\] are open"),
        (lambda system, family: family(X, k=2, top=0), "outside the family's range, 0.2 to 1"),
        (lambda system, family: family(X, c=2), "no parameter 'c'"),
        (lambda system, family: jp.solve(system, jp.Direct()), "system.at"),
        (lambda system, family: jp.Family(jp.Newton(2, jp.Direct())), "system.at"),
        (lambda system, family: jp.solve(system, jp.March([0, 1])), "March needs a system that uses u.dt"),
        (lambda system, family: jp.condition_number(system), "system.at"),
        (lambda system, family: jp.Range(0, 1, log=True), "must be positive"),
        (lambda system, family: jp.Range(1, 1), "low < high"),
    ],
)
def test_bad_input(system, family, attempt, message):
    with pytest.raises(jp.InputError, match=message):
        attempt(system, family)


def test_a_function_in_args_sees_no_time_on_a_space_time_mesh():
    mesh = jp.Mesh.box(0, 1, 4).extrude(np.linspace(0, 1, 3))
    u = fem.Field("u", initial=0.0)

    def stated(source, **args):
        return fem.system(mesh, u, lambda u, v, at: (u.dt - source(at)) * v.val, args=args)

    by_name = stated(lambda at: at.args["f"], f=lambda x: x @ x)
    np.testing.assert_allclose(by_name.rhs, stated(lambda at: at.x[0] ** 2).rhs, atol=1e-14)
    with pytest.raises(jp.InputError, match=r"must map the point x, of shape \(1,\)"):
        by_name.at(f=lambda at: at.x[0])


@pytest.fixture(scope="module")
def basis(system):
    return jp.solve(system)


def test_the_default_is_exact_between_the_nodes_and_has_the_parameters_derivatives(basis, tmp_path):
    x = np.random.default_rng(0).uniform(size=(20, 1))
    basis.save(tmp_path / "family")
    for family in basis, jp.load(tmp_path / "family"):
        np.testing.assert_allclose(family(x, k=0.23, top=0.9), 0.9 * x + x * (1 - x) / 0.46, atol=1e-5)
    slopes = jax.jit(jax.grad(lambda x, k: basis(x, k=k, top=0.5)[0], (0, 1)))(np.array([0.3]), 0.5)
    np.testing.assert_allclose(np.hstack(slopes), [0.5 + 0.4, -0.21 / 0.5], rtol=1e-3)
    np.testing.assert_allclose(jax.jit(lambda x: basis(x, k=0.5, top=0.5))(X), exact(0.5, 0.5), atol=1e-5)
    assert basis.at(k=0.5, top=0.5).integrate(lambda u, at: u.val) == pytest.approx(0.25 + 1 / 6, rel=1e-5)
    assert basis.report.members < 25 and basis.report.error < 1e-5 and basis.function.modes.levels == 2


def test_the_default_finds_an_interface_that_equal_ranges_would_hide():
    """A bar of two halves, each of whose conductivities has the same range."""
    span = jp.Range(0.5, 2)
    system = fem.system(
        jp.Mesh.box(0, 1, 24),
        fem.Field("u", dirichlet={"left": 0.0}),
        fem.heat(lambda at: jax.numpy.where(at.x[0] < 0.5, at.args["a"], at.args["b"]), source=1.0),
        args={"a": span, "b": span},
    )
    family = jp.solve(system, jp.Auto(tol=1e-4))
    x = np.linspace(0, 1, 40)[:, None]
    whole = x - x**2 / 2
    expected = whole.clip(max=0.375) / 0.6 + (whole - 0.375).clip(0) / 1.7
    np.testing.assert_allclose(family(x, a=0.6, b=1.7), expected, atol=2e-5)
    assert family.report.stopped == "tolerance"


def test_the_default_on_a_nonlinear_family_keeps_its_result(tmp_path):
    """u + c u³ / 3 is linear in x."""
    system = fem.system(
        jp.Mesh.box(0, 1, 40),
        fem.Field("u", dirichlet={"left": 0.0, "right": 1.0}),
        lambda u, v, at: (1 + at.args["c"] * u.val**2) * u.grad @ v.grad,
        args={"c": jp.Range(0, 3)},
    )
    for _ in range(2):
        u = jp.solve(system, checkpoint=tmp_path)(X + 0.01 * (X < 1), c=2.4)
        np.testing.assert_allclose(u + 0.8 * u**3, 1.8 * (X + 0.01 * (X < 1)), atol=2e-5)


@pytest.mark.parametrize("unit", [1, 1e200, 1e-200])
def test_terms_of_any_size_are_compressed_to_their_rank(unit):
    random = np.random.default_rng(0)
    rows = random.normal(size=(100, 3)) @ random.normal(size=(3, 40))
    basis = Basis(random.uniform(1, 2, 40))
    coordinates = basis.coordinates(unit * rows, unit * 1e-6)
    assert len(basis) == 1 + 3
    np.testing.assert_allclose(basis.vectors(coordinates) / unit, rows, atol=1e-12)


def test_rounding_adds_no_direction_to_a_basis_of_long_vectors():
    basis = Basis(np.ones(10**6))
    basis.coordinates(1.0 * (np.arange(10**6) % 300 == 0)[None], 0)
    np.testing.assert_allclose(basis.orthonormal @ basis.orthonormal.T, np.eye(2), atol=1e-10)


def test_a_kink_in_a_parameter_is_reported():
    system = fem.system(
        jp.Mesh.box(0, 1, 8),
        fem.Field("u", dirichlet={"boundary": 0.0}),
        lambda u, v, at: u.grad @ v.grad - (1 + abs(at.args["c"])) * v.val,
        args={"c": jp.Range(-1, 1)},
    )
    with pytest.warns(RuntimeWarning, match="kink"):
        assert 1e-4 < jp.solve(system, jp.Auto(tol=1e-5), throw=False).report.error < 0.1


@pytest.fixture
def full_solves(monkeypatch):
    calls = []
    solved = Members.solved
    monkeypatch.setattr(Members, "solved", lambda *arguments: calls.append(1) or solved(*arguments))
    return calls


@pytest.mark.parametrize("power", [0, 1], ids=["separate", "coupled"])
def test_a_linear_family_solves_few_members_in_full(power, full_solves):
    """A bar of three layers, carried along at the speed c. The first has a conductivity of a or a·b."""

    def conductivities(args):
        return jax.numpy.array([args["a"] * args["b"] ** power, args["b"], 1 / args["d"]])

    def form(u, v, at):
        k = conductivities(at.args)[(3 * at.x[0]).astype(int)]
        return k * u.grad @ v.grad + at.args["c"] * u.grad[0] * v.val

    span = jp.Range(0.3, 3, log=True)
    u = fem.Field("u", degree=3, dirichlet={"left": 300.0, "right": 301.0})
    ranges = {"a": span, "b": span, "c": jp.Range(0.5, 1), "d": span}
    family = jp.solve(fem.system(jp.Mesh.box(0, 1, 12), u, form, args=ranges), jp.Auto(1e-3, refine=False))
    assert len(full_solves) < family.report.members / (2 if power else 4)
    x = np.linspace(0, 1, 50)[:, None]
    random = np.random.default_rng(0)
    for _ in range(5):
        args = {name: float(span.value(random.uniform(-1, 1))) for name, span in ranges.items()}
        resistances = (x - np.arange(3) / 3).clip(0, 1 / 3) @ (1 / np.array(conductivities(args), float))
        rise = np.expm1(args["c"] * resistances)
        with jax.enable_x64(True):
            np.testing.assert_allclose(family(x, **args)[:, 0], 300 + rise / rise[-1], atol=5e-4, rtol=0)


def with_source(source):
    u = fem.Field("u", dirichlet={"boundary": 0.0})
    return fem.system(
        jp.Mesh.box(0, 1, 8),
        u,
        fem.heat(1.0, source=lambda at: source(at.args["c"])),
        args={"c": jp.Range(0, 1)},
    )


def test_a_family_that_vanishes_at_its_first_members_is_still_found():
    def hump(c):
        return jax.numpy.maximum(1 - ((c - 0.25) / 0.22) ** 2, 0) ** 4

    with pytest.warns(RuntimeWarning, match="kink"):  # relative to the members that all but vanish
        family = jp.solve(with_source(hump))
    for c in 0.2, 0.3, 0.8:
        np.testing.assert_allclose(family(X, c=c), hump(c) * X * (1 - X) / 2, atol=1e-3)


def test_a_family_that_no_polynomial_follows_is_refused():
    with pytest.raises(jp.DivergenceError, match="kink"):
        jp.solve(with_source(lambda c: 1.0 * (abs(c - 0.3) < 0.002)))


def test_a_load_may_range_from_zero():
    family = jp.solve(with_source(lambda c: c), jp.Auto(1e-6))
    np.testing.assert_allclose(family(X, c=0.7), 0.7 * X * (1 - X) / 2, atol=1e-7)


def test_parameters_that_interact_only_in_a_corner_are_not_taken_as_separate():
    def source(args):
        return 1 + args["a"] + args["b"] + 500 * jax.numpy.maximum(args["a"] - 0.6, 0) ** 4 * args["b"]

    u = fem.Field("u", degree=2, dirichlet={"boundary": 0.0})
    form = fem.heat(1.0, source=lambda at: source(at.args))
    system = fem.system(jp.Mesh.box(0, 1, 4), u, form, args=dict.fromkeys("ab", jp.Range(0, 1)))
    args = {"a": 0.95, "b": 0.9}
    family = jp.solve(system, jp.Auto(1e-3))
    np.testing.assert_allclose(family(X, **args), source(args) * X * (1 - X) / 2, atol=2e-3)


def test_a_member_far_smaller_than_the_others_keeps_its_relative_error():
    u = fem.Field("u", degree=2, dirichlet={"boundary": 0.0})
    span = jp.Range(1e-4, 1e4, log=True)
    system = fem.system(jp.Mesh.box(0, 1, 4), u, fem.heat("k", source=1.0), args={"k": span})
    with pytest.warns(RuntimeWarning, match="does not safely meet"):
        family = jp.solve(system, jp.Auto(1e-3, refine=False), throw=False)
    x = np.linspace(0, 1, 200)[:, None]
    exact = x * (1 - x) / 200
    error = np.linalg.norm(family(x, k=100.0) - exact) / np.linalg.norm(exact)
    assert error / 3 < family.estimate(k=100.0) < 3 * error
