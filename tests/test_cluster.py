"""A real scheduler and two worker processes, all on 127.0.0.1."""

import gc
import threading
from contextlib import suppress

import numpy as np
import polars as pl
import psutil
import pytest
from polars.testing import assert_frame_equal
from shops import purchases, quick, sessions

from nextpick import InputError, NextpickError, Recommender
from nextpick import cluster as on_dask
from nextpick.cluster import on_cluster, worker
from nextpick.model import pipeline
from nextpick.model.pipeline import Pipeline
from nextpick.runtime import spill
from nextpick.runtime.executor import distribute, thread_count
from nextpick.signals.covisit import pair_index

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None, "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, **options) as running:
        yield running


def test_lists_equal_the_local_ones_also_when_a_worker_is_killed(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(pipeline, "_SHARD_ROWS", 400)
    shop = sessions()
    local = shop.fit().recommend()
    with on_cluster(cluster.scheduler_address, tmp_path):
        model = shop.fit()
        assert_frame_equal(model.recommend(), local)
        assert cluster.scheduler.n_tasks > 50
        batches = model.recommend_batches()
        first = [next(batches) for _ in range(10)]
        psutil.Process(cluster.workers[0].pid).kill()
        assert_frame_equal(pl.concat([*first, *batches]), local)
    assert not list(tmp_path.iterdir())


def test_folds_are_fitted_side_by_side(cluster, tmp_path, monkeypatch):
    shop, fit, waiting = purchases(), Pipeline.fit, [threading.Barrier(2, timeout=60)] * 2
    local = shop.fit().recommend()

    def fit_once_another_has_begun(*arguments):
        with suppress(IndexError):
            waiting.pop().wait()
        return fit(*arguments)

    monkeypatch.setattr(Pipeline, "fit", fit_once_another_has_begun)
    with on_cluster(cluster.scheduler_address, tmp_path):
        assert_frame_equal(shop.fit().recommend(), local)
    assert not waiting


def test_the_shared_folder_must_exist(cluster, tmp_path):
    with pytest.raises(InputError, match="--shared"), on_cluster(cluster.scheduler_address, tmp_path / "missing"):
        pass


def test_a_task_gets_its_workers_threads_and_not_the_machines(cluster, tmp_path):
    with on_cluster(cluster.scheduler_address, tmp_path):
        assert list(distribute(lambda _: thread_count(), range(2))) == [1, 1]


def test_workers_read_and_index_a_log_that_the_client_never_holds(cluster, tmp_path, monkeypatch, caplog):
    sessions().events.write_parquet(tmp_path / "log.parquet")
    (tmp_path / "forget.csv").write_text(f"user\n{sessions().events['user'][0]}\n")
    monkeypatch.chdir(tmp_path)

    def fit():
        return Recommender("session", recipe=quick()).fit("log.parquet", forget="forget.csv")

    local = fit().recommend()
    monkeypatch.setattr("nextpick.io.reading.read_log", None)
    monkeypatch.setattr(pair_index, "_pack", None)
    with on_cluster(cluster.scheduler_address, tmp_path), caplog.at_level("INFO", "nextpick"):
        assert_frame_equal(fit().recommend(), local)
    assert "Forgetting 1 more user" in caplog.text


def test_a_workers_refusal_reaches_the_user(cluster, tmp_path):
    (tmp_path / "log.csv").write_text("user,item,time\nann,mug,soon\n")
    with pytest.raises(InputError, match=r"log.csv, column 'time'"), on_cluster(cluster.scheduler_address, tmp_path):
        Recommender("session").fit(tmp_path / "log.csv")


def test_large_results_come_back_as_files_that_go_with_them(cluster, tmp_path):
    def halves(number):
        array = spill.kept(np.full(2**21, number))
        return array[: 2**20], array[2**20 :], np.full(2**20, number)

    with on_cluster(cluster.scheduler_address, tmp_path):
        ((first, second, third),) = distribute(halves, [7])
        assert len(list(tmp_path.glob("*/*"))) == 2
        del first
        assert list(distribute(lambda _, kept=(second, third): int(np.sum(kept)), [0])) == [7 * 2**21]
        assert len(list(tmp_path.glob("*/*"))) == 2
        del second, third
        gc.collect()
        assert not list(tmp_path.glob("*/*"))


def test_mapped_pages_are_shed_and_read_again():
    array = spill.copy_on_disk(np.ones(2**23))
    before = psutil.Process().memory_info().rss
    worker.shed_pages(limit=1)
    assert psutil.Process().memory_info().rss < before - array.nbytes / 2
    assert array.sum() == len(array)


def test_workers_that_pause_or_leave_end_in_a_message(tmp_path, monkeypatch):
    monkeypatch.setattr(on_dask, "_PATIENCE", 0.6)
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with distributed.LocalCluster(n_workers=1, processes=False, memory_limit=0, **options) as own:
        with on_cluster(own.scheduler_address, tmp_path):
            own.loop.add_callback(setattr, own.workers[0], "status", distributed.Status.paused)
            with pytest.raises(NextpickError, match="paused for want of memory"):
                list(distribute(abs, [1]))
            own.scale(0)
            own.sync(own._correct_state)
            with pytest.raises(NextpickError, match="have left"):
                list(distribute(abs, [1]))
        with pytest.raises(NextpickError, match="No worker joined"), on_cluster(own.scheduler_address, tmp_path):
            pass
