"""Solves on two processes, against the same on one."""

import numpy as np
import pytest
from split_solves import CLASSICAL, FIXED_STEPS, cooling, outputs, poisson, results, start

import jaxprec as jp

pytestmark = pytest.mark.usefixtures("quick_subprocesses")


def test_classical_solves_agree_and_bad_problems_fail_in_both(tmp_path):
    processes = start("classical", tmp_path, 2, processes=2)
    expected = {name: jp.solve(stated(), method).values for name, (stated, method) in CLASSICAL.items()}
    first, second = results(processes)
    for name, values in expected.items():
        assert first[name] == second[name] and first[name][1] == "Schwarz", name
        np.testing.assert_allclose(first[name][0], values, atol=1e-8 * abs(values).max(), err_msg=name)
    for result in first, second:
        assert result["singular"].startswith("SingularError")
        assert result["loose part"].startswith("SingularError")
        assert result["skew"] < 1e-8
        assert result["NaN"].startswith("InputError: A coefficient is NaN")
        assert 0.5 < result["share"] < 0.6


def test_networks_meet_their_tolerance_and_know_their_error(tmp_path):
    processes = start("networks", tmp_path, 1, processes=2)
    expected = jp.solve(poisson(4, degree=4), jp.Direct()).values
    first, second = results(processes)
    assert first == second
    for name, tol in ("local", 1e-3), ("global", 1e-2):
        values, preconditioner, error = first[name]
        miss = np.linalg.norm(values - expected) / np.linalg.norm(expected)
        assert preconditioner == "Schwarz" and miss < 2 * tol and miss / 3 < error < 3 * tol


def test_a_death_ends_the_other_process_and_one_process_resumes(tmp_path):
    processes = start("killed", tmp_path, 1, processes=2)
    expected = jp.solve(cooling(), FIXED_STEPS).values
    outputs(processes)
    assert processes[0].returncode and processes[1].returncode == -9
    for refusal in results(start("apart", tmp_path, 1, processes=2)):
        assert "must share that folder" in refusal
    ((values, levels),) = results(start("resumed", tmp_path, 3))
    assert levels > 4
    np.testing.assert_allclose(values, expected, atol=1e-9)
