"""The published benchmarks on coarse meshes, and the upkeep of their table."""

import importlib
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxprec as jp

sys.path.insert(0, str(Path(__file__).parents[1]))
from benchmarks.validation import CASES
from benchmarks.validation.__main__ import PAGE, _judged, rewritten

BOTH, DIRECT = [{"method": jp.Direct()}, {}], [{"method": jp.Direct()}]
COARSE = {
    "nafems_t3": (DIRECT, {"cells": 8, "steps": 16}, 1e-2),
    "nafems_t4": (DIRECT, {"cells": 6}, 1e-2),
    "nafems_le1": (BOTH, {"cells": 5}, [1e-2, 1e-10]),
    "nafems_le10": (DIRECT, {"cells": (4, 6, 2), "degree": 2}, 8e-2),
    "cook": (DIRECT, {"cells": 4}, [1e-2, 1e-10]),
    "l_shape": ([{}], {"layers": 5, "degree": 3}, 1e-3),
    "de_vahl_davis": (DIRECT, {"cells": 6, "degree": 2, "rayleighs": (1e3, 1e4)}, 2e-2),
    "botella_peyret": (DIRECT, {"cells": 12, "degree": 2}, 5e-2),
    "schafer_turek": (DIRECT, {"size": 0.1, "degree": 2}, [1e-2, 0.3, 2e-2]),
}


@pytest.mark.parametrize("name", COARSE)
def test_a_coarse_mesh_comes_near_the_published_value(name):
    if name == "schafer_turek":
        pytest.importorskip("gmsh")
    script, (methods, mesh, allowed) = importlib.import_module(f"benchmarks.validation.{name}"), COARSE[name]
    for method in methods:
        with jax.enable_x64(True):
            values = np.array(script.run(**method, **mesh)[1])
        errors = abs(values / np.array([*script.PUBLISHED.values()], float)[: len(values)] - 1)
        assert (errors <= allowed).all(), errors


def test_a_rerun_replaces_only_its_own_rows():
    page = PAGE.read_text(encoding="utf-8")
    row = "| [Cook](../benchmarks/validation/cook.py) | new |"
    before, after = page.splitlines(), rewritten(page, "cook", [row]).splitlines()
    first = after.index(row)
    assert "cook.py" in before[first]
    assert after == [*before[:first], row, *before[first + len(CASES["cook"].allowed) :]]


def test_a_miss_is_marked():
    assert _judged(1.02, "1.0", 1e-2) == ("1.0200", "**2.0e-02**")
    assert _judged(1.02, "0.98 to 1.01", None) == ("1.0200", "**outside**")
