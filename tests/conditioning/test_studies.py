from dataclasses import replace

import pytest

from jaxprec.bench import results
from jaxprec.bench.__main__ import main
from jaxprec.problems.published import ABLATION
from jaxprec.studies import ablation, conditioning, sweeps


def test_the_conditioning_command_on_a_tiny_sweep(tmp_path, monkeypatch, capsys):
    wave = replace(sweeps.SWEEPS[0], fine=sweeps.SWEEPS[0].coarse)
    monkeypatch.setattr(conditioning, "SWEEPS", [wave])
    monkeypatch.setattr(conditioning, "REDUCED", conditioning.Settings("tiny", 2, 4, 1, 32, 4, 1e-2))
    monkeypatch.setattr(conditioning, "FREQUENCIES", [2])
    monkeypatch.setattr("jax.clear_caches", lambda: None)
    assert main(["conditioning", "--out", str(tmp_path)]) == 0
    folder = tmp_path / "conditioning-tiny"
    assert results.read(folder / "poisson-2")["differences"] == pytest.approx(1, rel=0.01)
    assert results.read(folder / "wave-39")["errors"]["direct"] < 1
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
