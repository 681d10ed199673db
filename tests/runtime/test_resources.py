"""Reusing fitted signals, and living within the memory and the cores."""

import os
import time

import pytest
from polars.testing import assert_frame_equal
from shops import QUICK, purchases, quick

from nextpick.model.cache_folder import cache_of
from nextpick.runtime import cgroups
from nextpick.runtime.executor import map_shards, thread_count
from nextpick.runtime.gpu import gpu_turn
from nextpick.runtime.memory import memory_limit, working_memory
from nextpick.signals import cache
from nextpick.signals.covisit.signal import Covisit


@pytest.fixture
def fits(monkeypatch):
    """Counts the fits of one signal, with every signal worth keeping."""
    counted, fit = [], Covisit.fit
    monkeypatch.setattr(cache, "WORTH_KEEPING", 0)
    monkeypatch.setattr(Covisit, "fit", lambda self, snapshot: counted.append(1) or fit(self, snapshot))
    return counted


def test_a_changed_ranker_reuses_the_signals_and_changed_data_does_not(fits, tmp_path):
    shop, shallow = purchases(), quick(rankers={"main": QUICK["rankers"]["main"] | {"depth": 2}})
    expected = shop.fit(shallow).recommend()
    with cache.reusing_signals(tmp_path):
        shop.fit()
    fits.clear()
    with cache.reusing_signals(tmp_path):
        assert_frame_equal(shop.fit(shallow).recommend(), expected)
    assert not fits
    before = set(tmp_path.iterdir())
    with cache.reusing_signals(tmp_path):
        purchases(seed=1).fit()
    assert fits and not before & set(tmp_path.iterdir())


def test_forgetting_a_user_empties_the_cache_also_of_a_model_that_was_moved(fits, tmp_path):
    with cache.reusing_signals(cache_of(tmp_path / "model")):
        model = purchases().fit()
    model.save(tmp_path / "model")
    assert any(cache_of(tmp_path / "model").iterdir())
    moved = (tmp_path / "model").rename(tmp_path / "moved")
    (moved / ".nextpick.cache" / "signal-of-format-1").mkdir(parents=True)
    model.update(forget=model.model.data.users.values[:1]).save(moved)
    assert not list(tmp_path.rglob("*.cache"))


def test_the_cache_stays_within_its_bound(fits, tmp_path, monkeypatch):
    def size():
        return sum(file.stat().st_size for file in tmp_path.rglob("*.npz"))

    with cache.reusing_signals(tmp_path):
        purchases().fit()
    bound = size() // 2
    monkeypatch.setattr(cache, "MOST_BYTES", bound)
    with cache.reusing_signals(tmp_path):
        purchases(seed=1).fit()
        assert 0 < size() < 1.1 * bound  # the files have headers too


MEGABYTE = 2**20
LAYOUTS = {
    "version 2, limited above the process's group": (
        "0::/pods/shop/job",
        ["/ {top} rw - cgroup2 cgroup2 rw"],
        {
            "pods/cpu.max": "250000 100000",
            "pods/shop/cpu.max": "800000 100000",
            "pods/shop/job/cpu.max": "max 100000",
            "pods/shop/memory.max": 1300 * MEGABYTE,
            "pods/shop/job/memory.max": "max",
            "pods/other/memory.max": MEGABYTE,
        },
    ),
    "version 2, in a container's own namespace": (
        "0::/",
        ["/ {top} rw shared:9 - cgroup2 cgroup2 rw"],
        {"cpu.max": "300000 100000", "memory.max": 1900 * MEGABYTE, "memory.high": 1300 * MEGABYTE},
    ),
    "version 1, with the container's group mounted": (
        "5:memory:/docker/a/job\n4:cpu,cpuacct:/docker/a\n3:cpuset:/other\n0::/",
        ["/docker/a {top}/cpu rw - cgroup cgroup rw,cpu,cpuacct", "/docker/a {top}/memory rw - cgroup none rw,memory"],
        {
            "cpu/cpu.cfs_quota_us": 150000,
            "cpu/cpu.cfs_period_us": 50000,
            "memory/memory.limit_in_bytes": 9223372036854771712,
            "memory/job/memory.limit_in_bytes": 1300 * MEGABYTE,
        },
    ),
}


@pytest.fixture
def control_groups(tmp_path, monkeypatch):
    """Lays out what Linux would show of a process on a machine with 64 cores."""

    def lay_out(groups, mounts, files):
        top = tmp_path / "cgroup fs"
        lines = [f"30 20 0:26 {mount}\n".format(top=str(top).replace(" ", "\\040")) for mount in mounts]
        (tmp_path / "mountinfo").write_text("".join(["20 1 8:1 / / rw - ext4 /dev/sda1 rw\n", *lines]))
        (tmp_path / "cgroup").write_text(f"{groups}\n")
        for name, value in files.items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_text(f"{value}\n")

    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.delenv("NEXTPICK_THREADS", raising=False)
    cgroups.cpu_quota.cache_clear()
    cgroups.memory_quota.cache_clear()
    yield lay_out
    cgroups.cpu_quota.cache_clear()
    cgroups.memory_quota.cache_clear()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_tightest_limit_of_any_control_group_counts(control_groups, monkeypatch, layout):
    control_groups(*LAYOUTS[layout])
    assert thread_count() == 3
    assert memory_limit() == 1300 * MEGABYTE
    monkeypatch.setenv("NEXTPICK_THREADS", "5")
    assert thread_count() == 5


def test_groups_without_limits_change_nothing(control_groups):
    control_groups("4:cpu:/", ["/ {top} rw - cgroup cgroup rw,cpu"], {"cpu.cfs_quota_us": -1, "cpu.cfs_period_us": 9})
    assert thread_count() == min(64, working_memory() // (150 * 10**6))
    assert memory_limit() > 1300 * MEGABYTE


@pytest.mark.parametrize("name", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_a_limit_on_the_process_counts(monkeypatch, name):
    resource = pytest.importorskip("resource")
    unlimited = resource.RLIM_INFINITY
    soft = {getattr(resource, name): 200 * MEGABYTE}
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (soft.get(kind, unlimited), unlimited))
    assert memory_limit() == 200 * MEGABYTE


def test_fits_take_turns_on_a_gpu(monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    steps = []

    def fit(number):
        with gpu_turn(True):
            steps.append(number)
            time.sleep(0.02)
            steps.append(number)

    list(map_shards(fit, range(3), threads=3))
    assert steps[::2] == steps[1::2] and len(steps) == 6
