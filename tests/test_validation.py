"""The published benchmarks on coarse meshes, and the upkeep of their table."""

import importlib

import jax
import numpy as np
import pytest

import jaxprec as jp
from benchmarks.validation import CASES
from benchmarks.validation.__main__ import PAGE, _judged, rewritten

DIRECT = {"method": jp.Direct()}
# A coarse mesh, and the errors that are allowed to Direct() and to the default. None skips a run.
COARSE = {
    "nafems_t3": ({"cells": 8, "steps": 16}, 1e-2, 1e-3),
    "nafems_t4": ({"cells": 6}, 1e-2, 1e-3),
    "nafems_le1": ({"cells": 5}, [1e-2, 1e-10], [5e-3, 1e-10]),
    "nafems_le10": ({"cells": (4, 6, 2), "degree": 2}, 8e-2, 2e-2),
    "cook": ({"cells": 4}, [1e-2, 1e-10], [1e-3, 1e-10]),
    "l_shape": ({"layers": 5, "degree": 3}, None, 1e-3),
    "de_vahl_davis": ({"cells": 6, "degree": 2, "rayleighs": (1e3, 1e4)}, 2e-2, 2e-3),
    "botella_peyret": ({"cells": 12, "degree": 2}, 5e-2, 1e-2),
    "schafer_turek": ({"size": 0.1, "degree": 2}, [1e-2, 5e-2, 2e-2], [1e-3, 1e-2, 1e-3]),
}


@pytest.mark.parametrize("name", COARSE)
def test_a_coarse_mesh_comes_near_the_published_value(name):
    if name == "schafer_turek":
        pytest.importorskip("gmsh")
    script = importlib.import_module(f"benchmarks.validation.{name}")
    mesh, *limits = COARSE[name]
    for method, allowed in zip([DIRECT, {}], limits, strict=True):
        if allowed is not None:
            with jax.enable_x64(True):
                values = np.array(script.run(**method, **mesh)[1])
            errors = abs(values / np.array([*script.PUBLISHED.values()], float)[: len(values)] - 1)
            assert (errors <= allowed).all(), (method, errors)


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
