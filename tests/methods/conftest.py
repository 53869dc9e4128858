import shutil

import pytest

import jaxprec as jp
from jaxprec.runtime import Checkpoints


@pytest.fixture
def solve_keeping_checkpoints(tmp_path, monkeypatch):
    """A `jp.solve` that also returns a copy of its checkpoint after each save, as a kill would leave it."""

    def solve(system, method, **options):
        folder = tmp_path / "run"
        save = Checkpoints.save
        copies = []

        def save_and_copy(checkpoints):
            save(checkpoints)
            copies.append(shutil.copytree(folder, tmp_path / str(len(copies))))

        with monkeypatch.context() as patch:
            patch.setattr(Checkpoints, "save", save_and_copy)
            solution = jp.solve(system, method, checkpoint=folder, checkpoint_seconds=0, **options)
        return solution, copies

    return solve
