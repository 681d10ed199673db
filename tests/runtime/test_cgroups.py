"""Odd layouts of control groups. The usual ones are in test_resources.py."""

import pytest

from nextpick.runtime import cgroups


@pytest.fixture
def process(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)
    cgroups.cpu_quota.cache_clear()
    cgroups.memory_quota.cache_clear()
    yield tmp_path
    cgroups.cpu_quota.cache_clear()
    cgroups.memory_quota.cache_clear()


def mount(process, group, root, files):
    (process / "cgroup").write_text(f"0::{group}\n")
    top = process / "top"
    top.mkdir()
    escaped = str(top).replace(" ", "\\040")
    (process / "mountinfo").write_text(f"30 20 0:26 {root} {escaped} rw - cgroup2 cgroup2 rw\n")
    for name, text in files.items():
        (top / name).write_text(text)


def test_a_system_without_them_has_no_quota(process):
    assert (cgroups.cpu_quota(), cgroups.memory_quota()) == (None, None)


@pytest.mark.parametrize(
    ("setting", "cores"), [("1000 100000", 1), ("200001 100000", 3), ("max 100000", None), ("", None)]
)
def test_a_part_of_a_core_counts_as_one(process, setting, cores):
    mount(process, "/", "/", {"cpu.max": setting})
    assert cgroups.cpu_quota() == cores


@pytest.mark.parametrize(("group", "root"), [("/../other", "/"), ("/other", "/docker/a")])
def test_a_group_out_of_sight_takes_the_top_of_the_mount(process, group, root):
    mount(process, group, root, {"memory.max": "5000\n", "memory.high": "max\n"})
    (process / "other").mkdir()
    (process / "other" / "memory.max").write_text("1\n")
    assert cgroups.memory_quota() == 5000
