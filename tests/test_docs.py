"""The Python in the README and the manual runs as printed, and so do the docstrings' complete examples.

A page runs from top to bottom. It may use the names of `context`, which stand for the reader's own. Each
solve has its real arguments, but is interrupted at its first callback, as by Ctrl-C. A block that cannot run
here follows a line `<!-- not run: the reason -->`, and is only parsed.
"""

import doctest
import importlib
import re
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import meshio
import numpy as np
import pytest

import jaxprec as jp
from jaxprec import fdm, fem

ROOT, SOLVE = Path(__file__).parents[1], jp.solve
BLOCK = re.compile(r"^(<!-- not run: .+ -->\n+)?```python\n((?s:.*?))^```", re.MULTILINE)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    if b"```python" in page.read_bytes()
]
WITH_EXAMPLES = [
    *(
        "linalg.diagonal",
        "linalg.incomplete",
        "linalg.triangle",
        "linalg.traced",
        "conditioning.pinn",
        "fem.space",
    ),
    *("fem.strong_form", "fem.field", "system.periodic"),
    *("mesh.mesh", "mesh.grid", "mesh.locate", "elements.cell", "elements.lagrange", "elements.quadrature"),
]
MODULES = {"jp": jp, "fem": fem, "fdm": fdm, "np": np, "jax": jax, "jnp": jnp}


@pytest.fixture(scope="module")
def context():
    mesh = jp.Mesh.box([0, 0], [1, 1], 4)
    u = fem.Field("u", dirichlet={"left": 0.0})
    system = fem.system(mesh, u, lambda u, v, at: u.grad @ v.grad - 5 * v.val)
    own = {"mesh": mesh, "u": u, "system": system, "sol": SOLVE(system, jp.Direct())}
    return MODULES | own | {"points": np.array([[0.5, 0.5], [0.9, 0.1]])}


def interrupted(*arguments, **options):
    def interrupt(solution):
        raise KeyboardInterrupt

    return SOLVE(*arguments, **{"callback": interrupt} | options)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_runs(page, context, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    meshio.write("plate.msh", meshio.Mesh(np.eye(3, k=-1), [("triangle", [[0, 1, 2]])]), "gmsh")
    monkeypatch.setattr(jp, "solve", interrupted)
    text, names = (
        page.read_text(encoding="utf-8"),
        {} if page.stem in ("README", "tutorial") else dict(context),
    )
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == text.count("```python")
    for block in blocks:
        code = compile("\n" * text.count("\n", 0, block.start(2)) + block[2], str(page), "exec")
        if not block[1]:
            exec(code, names)
    plt.close("all")


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_a_modules_examples(name):
    failed, tried = doctest.testmod(importlib.import_module(f"jaxprec.{name}"), extraglobs=MODULES)
    assert tried and not failed


def test_every_public_name_is_in_the_index():
    index = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert not [name for name in jp.__all__ if not re.search(rf"`(jp\.)?{name}\b", index)]
