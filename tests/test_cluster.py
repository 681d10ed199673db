"""A real scheduler and two worker processes, all on 127.0.0.1."""

import threading
from contextlib import suppress

import polars as pl
import psutil
import pytest
from polars.testing import assert_frame_equal
from shops import purchases, sessions

from nextpick import InputError
from nextpick.cluster import on_cluster
from nextpick.model import pipeline
from nextpick.model.pipeline import Pipeline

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
