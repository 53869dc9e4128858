import csv
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import jaxprec as jp
from jaxprec import problems
from jaxprec.bench import results
from jaxprec.bench.__main__ import main
from jaxprec.bench.run import Job, shortened
from jaxprec.bench.tables import HEADLINE, SUMMARY, tables
from jaxprec.problems import pinnacle
from jaxprec.problems.published import PUBLISHED

CASES = problems.cases()
QUICK = ["run", "poisson2d-c", "--recipe", "quick"]


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """One run, also scored on a file in PINNacle's layout that holds twice our reference."""
    folder = tmp_path_factory.mktemp("bench")
    points, values = CASES["poisson2d-c"].reference()
    np.savetxt(folder / "poisson1_cg_data.dat", np.c_[points, 2 * values], header="X Y u", comments="% ")
    assert main([*QUICK, "--out", str(folder), "--data", str(folder)]) == 0
    return folder


def test_list_names_every_published_case(capsys):
    assert main(["list"]) == 0
    table, recipes = capsys.readouterr().out.split("\n\n")
    assert [line.split()[0] for line in table.splitlines()[1:]] == list(PUBLISHED)
    assert recipes == "Recipes: tuned, classical, pinn, paper, quick\n"


def test_the_result_is_that_of_the_stored_solution(out):
    place = out / "poisson2d-c" / "quick" / "seed0"
    result = json.loads((place / "result.json").read_text())
    points, values = CASES["poisson2d-c"].reference()
    miss = np.asarray(jp.load(place / "solution")(points)) - values
    assert result["l2re"] == pytest.approx(np.linalg.norm(miss) / np.linalg.norm(values), rel=1e-3)
    assert result["l1re"] == pytest.approx(abs(miss).sum() / abs(values).sum(), rel=1e-3)
    assert result["l2re"] == result["history"][-1]["l2re"] < 1e-2
    assert result["pinnacle"]["l2re"] == pytest.approx(0.5, abs=0.01)
    assert {"mse", "direct_l2re", "seconds", "unknowns", "parameters", "backend"} <= result.keys()
    assert sorted(path.name for path in place.iterdir()) == [
        "error.png",
        "result.json",
        "solution",
        "solution.png",
    ]


def test_done_work_is_skipped_and_a_failure_stops_nothing_else(out, monkeypatch, capsys):
    def broken():
        raise jp.SingularError("on purpose")

    case = CASES["burgers1d-c"]
    cases = CASES | {case.name: replace(case, quick=replace(case.quick, system=broken))}
    monkeypatch.setattr(problems, "cases", lambda data: cases)
    assert main(["run", "burgers1d-c", *QUICK[1:], "--out", str(out)]) == 1
    printed = capsys.readouterr()
    assert "burgers1d-c failed: on purpose" in printed.err
    assert "done already" in printed.err
    assert "3.98e-03" in printed.out


def test_the_report_keeps_text_as_text_and_a_stand_in_apart(out, tmp_path):
    result = results.read(out / "poisson2d-c" / "quick" / "seed0")
    results.write(tmp_path / "a" / "b" / "seed0", result | {"recipe": "=<script>|"})
    results.write(tmp_path / "a" / "c" / "seed0", result | {"case": "poisson2d-ms", "stand_in": True})
    assert main(["report", "--out", str(tmp_path)]) == 0
    page, markdown = ((tmp_path / name).read_text(encoding="utf-8") for name in ("report.html", "report.md"))
    assert "=&lt;script&gt;|" in page
    assert r"=\<script\>\|" in markdown
    assert "poisson2d-ms (stand-in)" in page
    assert "1.23e-02 NTK" in page
    assert "6.40e-02" not in page
    with (tmp_path / "report.csv").open(encoding="utf-8") as file:
        assert [row["recipe"] for row in csv.DictReader(file)] == ["'=<script>|", "quick"]


def test_the_page_holds_its_pictures(out):
    assert main(["report", "--out", str(out)]) == 0
    assert (out / "report.html").read_text(encoding="utf-8").count('src="data:image/png;base64,') == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "poison2d-c"], "Did you mean poisson2d-c?"),
        ([*QUICK, "--data", "nowhere"], "nowhere is none"),
        ([*QUICK, "--seeds", "0"], "--seeds must be"),
        (["report"], "holds no results"),
    ],
)
def test_bad_arguments(arguments, message, tmp_path, capsys):
    assert main([*arguments, "--out", str(tmp_path)]) == 2
    assert message in capsys.readouterr().err


def test_shortening_takes_training_steps_alone_and_is_labelled(tmp_path):
    march, newton = (shortened(CASES[name].paper.method, 0.01) for name in ("gs", "ns2d-c"))
    assert (len(march.times), march.first.steps, march.inner.steps) == (201, 200, 10)
    assert (newton.iterations, newton.inner.steps) == (20, 10)
    assert Job(CASES["gs"], "paper", 0.01, None, tmp_path).label == "paper-shortened-0.01"


HEADER = "% Nodes: 2\n% Description: 因变量\n% X  u @ t=0  v @ t=0  u @ t=0.5  v @ t=0.5\n"


@pytest.mark.parametrize("saved", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_a_file_with_a_column_for_each_time(saved, tmp_path):
    path = tmp_path / "u.dat"
    path.write_bytes(saved(HEADER + "1 2 3 4 5\n\n6\t7 8 9 10\n"))
    points, values = pinnacle.reference(path, 2, 2)
    assert np.c_[points, values].tolist() == [[1, 0, 2, 3], [1, 0.5, 4, 5], [6, 0, 7, 8], [6, 0.5, 9, 10]]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1 2 3 4 5\n", "cut short"),
        ("1 2 3 4\n6 7 8 9\n", "4 columns"),
        ("1 2 3 4 5\n6 7 8 9 NaN\n", "not finite in row 2"),
        ("1 2 3 4 5\n6,5 7 8 9 10\n", "'6,5'"),
    ],
)
def test_a_bad_file_is_refused(rows, message, tmp_path):
    path = tmp_path / "u.dat"
    path.write_text(HEADER + rows, encoding="utf-8")
    with pytest.raises(jp.InputError, match=message):
        pinnacle.reference(path, 2, 2)


def test_results_of_format_1_still_open(tmp_path, capsys):
    folder = shutil.copytree(Path(__file__).parent / "format-1", tmp_path / "runs")
    assert main(["report", "--out", str(folder)]) == 0
    assert "1.81e-03" in capsys.readouterr().out


def markdown_cells(line):
    return [cell.strip() for cell in line.split("|")[1:-1]]


def rows_of_cases(text):
    """The rows of the Markdown tables in a text, each by its table's headings."""
    for table in re.findall(r"(?:^\|.*\n)+", text, re.MULTILINE):
        heading, _, *rows = map(markdown_cells, table.splitlines())
        yield from (dict(zip(heading, row, strict=True)) for row in rows if row[0].split()[0] in CASES)


def by_first_cell(table):
    heading, *rows = table
    return {row[0]: dict(zip(heading, row, strict=True)) for row in rows}


@pytest.mark.parametrize(("page", "cases"), [("docs/results.md", 20), ("README.md", 6)])
def test_the_manual_has_the_figures_of_the_committed_results(page, cases):
    root = Path(__file__).parents[2]
    titled = tables(results.read_all(root / "benchmarks/results/suite"))
    headline = by_first_cell(titled[HEADLINE])
    summary = by_first_cell(titled[SUMMARY])
    lead = (root / page).read_text(encoding="utf-8").split("\n## ")[0]
    rows = list(rows_of_cases(lead))
    assert len(rows) == cases
    for row in rows:
        stored = headline[row["case"]]
        stored["paper"] = stored["paper"].split(",")[0]  # its seconds are from several processors
        assert row == {key: stored[key] for key in row}
    assert f"{float(summary['tuned']['median']):.0f} times below" in lead
