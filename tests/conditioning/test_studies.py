"""The commands of the conditioning study and of the ablation, cut down to a few steps."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.sparse.linalg import spsolve

from jaxprec.bench import results
from jaxprec.bench.__main__ import main
from jaxprec.linalg import to_scipy
from jaxprec.problems.published import ABLATION
from jaxprec.studies import ablation, conditioning, sweeps


def test_the_conditioning_command_on_a_tiny_sweep(tmp_path, monkeypatch, capsys):
    wave = replace(sweeps.SWEEPS[0], fine=partial(sweeps._wave_system, 16, 128, 1 / 12))
    monkeypatch.setattr(conditioning, "SWEEPS", [wave])
    monkeypatch.setattr(conditioning, "REDUCED", conditioning.Settings("tiny", 2, 4, 1, 32, 4, 1e-2))
    monkeypatch.setattr(conditioning, "FREQUENCIES", [2])
    monkeypatch.setattr("jax.clear_caches", lambda: None)
    assert main(["conditioning", "--out", str(tmp_path)]) == 0
    folder = tmp_path / "conditioning-tiny"
    assert results.read(folder / "poisson-2")["differences"] == pytest.approx(1, rel=0.01)
    row = results.read(folder / "wave-39")
    system = wave.fine(5.0)
    x, t = np.pi * system.points.T
    exact = np.sin(x / 8) * np.cos(t / 8) + 0.5 * np.sin(x / 2) * np.cos(5 * t / 2)
    error = np.linalg.norm(spsolve(to_scipy(system.matrix), system.rhs) - exact) / np.linalg.norm(exact)
    assert row["errors"]["direct"] == pytest.approx(error, rel=1e-3) and error < 0.02
    last_points = [curve[-1] for curve in row["curves"].values()]
    assert last_points == [[4, row["errors"][method]] for method in ("pinn", "ours")]
    assert "The tiny sweep" in (folder / "report.md").read_text(encoding="utf-8")
    capsys.readouterr()
    assert main(["conditioning", "--out", str(tmp_path)]) == 0
    assert not capsys.readouterr().err  # nothing is measured twice


def test_the_ablation_reproduces_a_column_of_table_4(tmp_path, monkeypatch):
    monkeypatch.setattr(ablation, "STEPS", 1)
    monkeypatch.setattr(ablation, "TOLERANCES", (1e-4,))
    monkeypatch.setattr(ablation, "ABLATION", {"poisson2d-cg": ABLATION["poisson2d-cg"]})
    assert main(["ablation", "--out", str(tmp_path)]) == 0
    row = results.read(tmp_path / "ablation-shortened" / "poisson2d-cg-0.0001")
    assert (row["cond"], row["error"]) == pytest.approx((1.01, 2.84e-3), rel=0.15)
    assert "(2.84e-03)" in (tmp_path / "ablation-shortened" / "report.md").read_text(encoding="utf-8")
