"""Each package imports only from those below it, and no module is in a cycle. Imports in functions count."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import jaxprec

ROOT = Path(jaxprec.__file__).parent
LAYERS = [
    "errors lazy powers shared_settings typing",
    "devices memory processes progress tracing",
    "files frozen mapping native elements",
    "kernels",
    "linalg mesh",
    "functions lineax",
    "system",
    "fem fdm equations",
    "core",
    "nonlinear extend",
    "direct marching",
    "adapt",
    "neural parametric",
    "solution",
    "methods",
    "runtime",
    "implicit",
    "inverse conditioning",
    "solver eigen",
    "problems",
    "studies",
    "bench",
]
HEIGHT = {package: k for k, layer in enumerate(LAYERS) for package in layer.split()}
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


def imported(path):
    """`from package import module` counts as the module. The lazy top level is no dependency."""
    found = set()
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            found |= {name if name in MODULES else node.module for name in names}
    return found & MODULES.keys() - {"jaxprec"}


GRAPH = {name: imported(path) for name, path in MODULES.items() if name != "jaxprec"}


def test_packages_import_only_downwards():
    edges = {(name.split(".")[1], other.split(".")[1]) for name, others in GRAPH.items() for other in others}
    assert {name.split(".")[1] for name in GRAPH} <= HEIGHT.keys()
    assert [(a, b) for a, b in edges if a != b and HEIGHT[a] <= HEIGHT[b]] == []


def test_no_module_is_in_a_cycle():
    assert len(list(TopologicalSorter(GRAPH).static_order())) == len(GRAPH)
