"""A short, seeded run of `fuzzing.py`."""

import fuzzing
import pytest


@pytest.mark.parametrize("kind", ["abaqus", "nastran", "gmsh", "table", "stored"])
def test_a_damaged_file_is_read_or_refused(kind, tmp_path):
    outcomes = list(fuzzing.trials(kind, tmp_path, range(120)))
    assert outcomes[0] is True and set(outcomes) == {True, False}
