"""Atomic writes, and the memory that a process may use."""

import os

import pytest

import jaxprec as jp
from jaxprec import files, memory


def test_two_writers_of_one_path_do_not_mix(tmp_path):
    with files.writing(tmp_path / "a", overwrite=True) as first:
        first.write_text("first")
        with files.writing(tmp_path / "a", overwrite=True) as second:
            second.write_text("second")
        assert (tmp_path / "a").read_text() == "second"
    assert [path.read_text() for path in tmp_path.iterdir()] == ["first"]


def test_a_failed_write_keeps_the_old_file_and_no_draft(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(OSError, match="full"), files.writing(tmp_path / "a", overwrite=True) as draft:
        draft.write_text("half")
        raise OSError("the disk is full")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_the_contents_reach_the_disk_before_the_name(tmp_path, monkeypatch):
    path, flushed = tmp_path / "a", []
    monkeypatch.setattr(os, "fsync", lambda file: flushed.append((os.fstat(file).st_ino, path.exists())))
    with files.writing(path, overwrite=False) as draft:
        draft.write_text("new")
    assert flushed == [(path.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


@pytest.mark.parametrize(
    ("membership", "limits", "expected"),
    [
        ("0::/job/step", {"job/memory.max": "4096\n", "job/step/memory.max": "max\n"}, 4096),
        ("0::/", {"memory.max": "2048\n"}, 2048),
        ("5:cpu:/a\n4:memory:/docker/id\n0::/", {"memory/memory.limit_in_bytes": "1024\n"}, 1024),
        ("0::/job", {"job/memory.max": "max\n", "other/memory.max": "1\n"}, float("inf")),
    ],
)
def test_the_limit_of_a_control_group(membership, limits, expected, tmp_path):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    for name, text in (contents | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory.cgroup_limit(tmp_path) == expected


def test_a_container_smaller_than_its_host_refuses(monkeypatch):
    monkeypatch.setattr(memory, "cgroup_limit", lambda: 2**20)
    with pytest.raises(jp.TooLargeError, match=r"may use 0\.000977 GiB"):
        jp.Grid.box([0, 0], 1, 100)
