"""The Python in the README, the manual and the docstrings runs as printed, and to its end.

A page runs from top to bottom, and assumes nothing. A block that cannot run here follows a line
`<!-- not run: the reason -->`, and is only parsed. A docstring's example may use the names of `assumed`,
which stand for the reader's own.
"""

import doctest
import importlib
import re
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
import pytest
import scipy.sparse

import jaxprec as jp
from jaxprec import fdm, fem

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
BLOCK = re.compile(r"^(?P<skip><!-- not run: .+ -->\n+)?```python\n(?P<code>(?s:.*?))^```", re.MULTILINE)


def read(path):
    return path.read_text(encoding="utf-8")


PAGES = [page for page in (README, *sorted(ROOT.glob("docs/*.md"))) if "```python" in read(page)]
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("jaxprec/**/*.py"))
    if ">>> " in read(path)
]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


def run(page):
    """Run a page's blocks in turn, and return the names that they define."""
    text = read(page)
    if "from_geo(" in text:
        pytest.importorskip("gmsh")
    shutil.copytree(ROOT / "examples", "examples")
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == text.count("```python")
    names = {}
    for block in blocks:
        padding = "\n" * text.count("\n", 0, block.start("code"))  # so that a traceback has the page's lines
        code = compile(padding + block["code"], str(page), "exec")
        if not block["skip"]:
            exec(code, names)
    return names


def check_network_tutorial(names):
    assert names["error"] < 0.02
    assert names["plain"].report.error > 3 * names["error"]


def check_part_tutorial(names):
    assert names["released"] - names["cooled"] + names["entering"] == pytest.approx(0, abs=1e-4)


def check_solutions(names):
    assert names["warm"]([0.5, 0.5]) == pytest.approx(300.5)
    assert 300 < names["cooled"]([0.5, 0.5, 0.1]) < 300.25


def check_materials(names):
    assert names["ends"] == pytest.approx([1, 2, 3])


CLAIMS = {
    "tutorial-network": check_network_tutorial,
    "tutorial-part": check_part_tutorial,
    "solutions": check_solutions,
    "materials": check_materials,
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_runs(page):
    names = run(page)
    if page.stem in CLAIMS:
        CLAIMS[page.stem](names)


def test_the_readmes_first_example_has_at_most_15_lines():
    assert len(BLOCK.search(read(README))["code"].splitlines()) <= 15


def test_the_readmes_first_example_trains_on_a_gmsh_file(capsys):
    gmsh = pytest.importorskip("gmsh")
    gmsh.initialize(interruptible=False)
    try:
        gmsh.option.setNumber("General.Terminal", 0)
        gmsh.open(str(ROOT / "examples/plate.geo"))
        gmsh.option.setNumber("Mesh.MeshSizeMax", 0.12)
        gmsh.model.mesh.generate(2)
        gmsh.write("part.msh")
    finally:
        gmsh.finalize()

    example = BLOCK.search(read(README))["code"]
    advised = re.search(r"jp\.Mesh\.read\(.*?\)", example)[0]
    example, replaced = re.subn(r"(?m)^mesh = .*$", f"mesh = {advised}; print(mesh)", example)
    assert replaced == 1
    names = {}
    exec(example, names)

    assert "'holes'" in capsys.readouterr().out
    sol, direct = names["sol"], jp.solve(names["system"], jp.Direct())
    assert sol.net is not None
    assert np.linalg.norm(sol.values - direct.values) < 0.05 * np.linalg.norm(direct.values)


def poisson(u, v, at):
    """With k = 1, the solution is x (1 − x) y (1 − y)."""
    return at.args["k"] * u.grad @ v.grad - 2 * at.x @ (1 - at.x) * v.val


@pytest.fixture(scope="module")
def assumed():
    mesh = jp.Mesh.box([0, 0], [1, 1], 3)
    system = fem.system(mesh, fem.Field("u", degree=2, dirichlet={"boundary": 0.0}), poisson, args={"k": 1.0})
    sol = jp.solve(system, jp.Direct())
    values = sol(system.points)

    rod = jp.Mesh.box(0, 1, 64)
    u = fem.Field("u", initial=lambda at: jnp.sin(jnp.pi * at.x[0]), dirichlet={"boundary": 0.0})
    modules = {"jp": jp, "fem": fem, "fdm": fdm, "np": np, "jax": jax, "jnp": jnp, "optax": optax}
    return modules | {
        "scipy": scipy,
        "diffrax": importlib.import_module("diffrax"),
        "dataclass": dataclass,
        "mesh": mesh,
        "system": system,
        "A": system.matrix,
        "b": system.rhs,
        "laplacian": system.matrix,
        "sol": sol,
        "family": jp.solve(system.at(k=jp.Range(1, 2))),
        "points": system.points,
        "values": values,
        "observations": jp.Observations(system.points, values),
        "model": lambda k: values[:, 0] / k,
        "batch": jnp.array([1.0, 2.0]),
        "heat": fem.system(rod, u, lambda u, v, at: u.dt * v.val + 0.2 * u.grad @ v.grad),
        "wave": fem.system(rod, u, lambda u, v, at: u.dtt * v.val + u.grad @ v.grad),
        "times": np.linspace(0, 1, 5),
    }


class ShownOutput(doctest.OutputChecker):
    """Compares the output that an example shows. An example that shows none may print anything."""

    def check_output(self, want, got, optionflags):
        return not want or super().check_output(want, got, optionflags)


@pytest.mark.parametrize("name", MODULES)
def test_a_modules_examples_run(name, assumed, monkeypatch):
    module = importlib.import_module(name)
    assumed["sol"].save("run")
    if name == jp.Collocation.__module__:  # its example would take minutes on the default network
        monkeypatch.setattr(jp, "solve", partial(jp.solve, net=jp.MLP(2, 1, width=4, depth=1)))
    runner = doctest.DocTestRunner(ShownOutput())
    for test in doctest.DocTestFinder().find(module):
        test.globs = assumed | test.globs
        if test.name.endswith(".JointTrain"):  # whose system has something to recover
            test.globs["system"] = assumed["system"].at(k=jp.Unknown(1.0))
        runner.run(test)
    assert runner.tries and not runner.failures


def test_every_public_name_is_on_the_api_page():
    documented = set(re.findall(r"^::: jaxprec\.(\w+)", read(ROOT / "docs/api.md"), re.MULTILINE))
    assert set(jp.__all__) <= documented


def test_the_readme_lists_every_page():
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in read(README)] == []
