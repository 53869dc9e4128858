"""A user's own cases and recipes, from the file that the manual shows."""

import re
from pathlib import Path

import pytest

from jaxprec.bench import results
from jaxprec.bench.__main__ import main

MANUAL = (Path(__file__).parents[2] / "docs/benchmarks.md").read_text(encoding="utf-8")
EXAMPLE = re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1]


def with_option(folder, text):
    (folder / "mine.py").write_text(text, encoding="utf-8")
    return ["--with", str(folder / "mine.py")]


def test_they_are_listed_run_with_seeds_and_reported(tmp_path, capsys):
    mine = with_option(tmp_path, EXAMPLE)
    out = ["--out", str(tmp_path / "runs")]
    assert main(["list", *mine]) == 0
    assert re.search(r"\nrod +A heated rod\n\nRecipes: .*, adam\n", capsys.readouterr().out)
    assert main(["run", "rod", "--recipe", "adam", "--seeds", "2", *mine, *out]) == 0
    assert main(["run", "rod", *mine, *out]) == 0
    runs = {(run["recipe"], run["seed"]): run for run in results.read_all(tmp_path / "runs")}
    assert runs.keys() == {("adam", 0), ("adam", 1), ("tuned", 0), ("classical", 0)}
    assert runs["adam", 0]["l2re"] != runs["adam", 1]["l2re"] < 0.05
    tuned = runs["tuned", 0]
    assert tuned["direct_l2re"] == runs["classical", 0]["l2re"] < 1e-5
    assert tuned["l2re"] <= tuned["worst_field"] < 1e-5
    assert tuned["estimate"] == pytest.approx(tuned["worst_field"], rel=0.5)
    capsys.readouterr()
    assert main(["report", *out]) == 0
    assert re.search(r"\ncase +tuned +classical +adam\nrod +\d", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("old", "new", "status", "message"),
    [
        ('"rod"', '"ks"', 2, "is taken"),
        ('"adam"', '"paper"', 2, "is taken"),
        ('"adam"', '"../adam"', 2, "small letters"),
        ("CASES = [", "CASES = [1, ", 2, "a list of Case"),
        ("return x, np.sin(np.pi * x)", "return x, np.sin(np.pi * x[:, 0])", 1, "values (n, components)"),
        ("return x, np.sin(np.pi * x)", "return np.c_[x, x], x", 1, "has 2 coordinates"),
    ],
)
def test_a_mistake_is_named_before_any_training(old, new, status, message, tmp_path, capsys):
    assert old in EXAMPLE
    assert (
        main(["run", "rod", *with_option(tmp_path, EXAMPLE.replace(old, new)), "--out", str(tmp_path)])
        == status
    )
    assert message in capsys.readouterr().err
    assert not list(tmp_path.rglob("checkpoint/*"))
