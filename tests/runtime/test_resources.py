"""Reusing fitted signals, and living within the memory and the cores."""

import logging
import os

import pytest
from polars.testing import assert_frame_equal
from shops import QUICK, purchases, quick, sessions

from nextpick import InputError, Recommender
from nextpick.model import store
from nextpick.runtime import cgroups, limits
from nextpick.runtime.executor import thread_count
from nextpick.runtime.memory import memory_limit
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


def test_forgetting_a_user_empties_the_cache(fits, tmp_path):
    with cache.reusing_signals(tmp_path / store.CACHE):
        model = purchases().fit()
    model.save(tmp_path)
    assert any((tmp_path / store.CACHE).iterdir())
    model.update(forget=model.model.data.users.values[:1]).save(tmp_path)
    assert not (tmp_path / store.CACHE).exists()


def test_training_rows_are_sampled_to_the_memory(monkeypatch, caplog):
    monkeypatch.setattr("nextpick.train.collecting.memory_limit", lambda: 10**6)
    with caplog.at_level(logging.INFO, "nextpick"):
        model = sessions(1000).fit()
    assert "Training on 64 of" in caplog.text and model.summary.scores


def test_a_log_that_cannot_fit_is_refused_before_training(monkeypatch):
    monkeypatch.setattr("nextpick.runtime.limits.memory_limit", lambda: 1000)
    with pytest.raises(InputError, match="need at least"):
        purchases().fit()


def test_parquet_files_that_cannot_fit_are_refused_before_they_are_read(tmp_path, monkeypatch):
    events = purchases().events
    for name in ("a", "b"):
        events.write_parquet(tmp_path / f"{name}.parquet")
    monkeypatch.setattr("nextpick.runtime.limits.memory_limit", lambda: limits.BYTES_PER_EVENT * (2 * len(events) - 1))
    monkeypatch.setattr("polars.read_parquet", pytest.fail)
    with pytest.raises(InputError, match=f"has {2 * len(events):,} events, which need at least"):
        Recommender("purchase").fit(tmp_path)


def test_files_larger_than_the_memory_are_refused(tmp_path, monkeypatch):
    purchases().events.write_csv(tmp_path / "log.csv")
    monkeypatch.setattr("nextpick.runtime.limits.memory_limit", lambda: 1000)
    with pytest.raises(InputError, match=r"log.csv takes .* of memory"):
        Recommender("purchase").fit(tmp_path / "log.csv")


MEGABYTE = 2**20
LAYOUTS = {
    "version 2, limited above the process's group": (
        "0::/pods/shop/job",
        ["/ {top} rw - cgroup2 cgroup2 rw"],
        {
            "pods/cpu.max": "250000 100000",
            "pods/shop/cpu.max": "800000 100000",
            "pods/shop/job/cpu.max": "max 100000",
            "pods/shop/memory.max": 300 * MEGABYTE,
            "pods/shop/job/memory.max": "max",
            "pods/other/memory.max": MEGABYTE,
        },
    ),
    "version 2, in a container's own namespace": (
        "0::/",
        ["/ {top} rw shared:9 - cgroup2 cgroup2 rw"],
        {"cpu.max": "300000 100000", "memory.max": 900 * MEGABYTE, "memory.high": 300 * MEGABYTE},
    ),
    "version 1, with the container's group mounted": (
        "5:memory:/docker/a/job\n4:cpu,cpuacct:/docker/a\n3:cpuset:/other\n0::/",
        ["/docker/a {top}/cpu rw - cgroup cgroup rw,cpu,cpuacct", "/docker/a {top}/memory rw - cgroup none rw,memory"],
        {
            "cpu/cpu.cfs_quota_us": 150000,
            "cpu/cpu.cfs_period_us": 50000,
            "memory/memory.limit_in_bytes": 9223372036854771712,
            "memory/job/memory.limit_in_bytes": 300 * MEGABYTE,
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
    yield lay_out
    cgroups.cpu_quota.cache_clear()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_tightest_limit_of_any_control_group_counts(control_groups, monkeypatch, layout):
    control_groups(*LAYOUTS[layout])
    assert thread_count() == 3
    assert memory_limit() == 300 * MEGABYTE
    monkeypatch.setenv("NEXTPICK_THREADS", "5")
    assert thread_count() == 5


def test_groups_without_limits_change_nothing(control_groups):
    control_groups("4:cpu:/", ["/ {top} rw - cgroup cgroup rw,cpu"], {"cpu.cfs_quota_us": -1, "cpu.cfs_period_us": 9})
    assert thread_count() == 64
    assert memory_limit() > 300 * MEGABYTE


@pytest.mark.parametrize("name", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_a_limit_on_the_process_counts(monkeypatch, name):
    resource = pytest.importorskip("resource")
    unlimited = resource.RLIM_INFINITY
    soft = {getattr(resource, name): 200 * MEGABYTE}
    monkeypatch.setattr(resource, "getrlimit", lambda kind: (soft.get(kind, unlimited), unlimited))
    assert memory_limit() == 200 * MEGABYTE
