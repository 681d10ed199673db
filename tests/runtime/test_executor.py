"""The cluster and the signal cache follow a thread's work, and reach no other thread's."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
from logs import random_histories, snapshot_of
from threadpoolctl import threadpool_info

from nextpick.runtime.executor import (
    background,
    distribute,
    distributing_with,
    has_cluster,
    map_shards,
    single_threaded_blas,
)
from nextpick.signals import Signal, cache


def cluster_named(name):
    return lambda function, shards: iter([name] * len(shards))


def where_it_runs(_shard):
    return next(distribute(lambda _: "here", [0]))


def side_by_side(blocks, work):
    """Each block in a thread of its own, which works while all the blocks are open."""
    barrier = threading.Barrier(len(blocks), timeout=30)

    def run(number):
        with blocks[number]:
            barrier.wait()
            result = work(number)
            barrier.wait()
        return result

    with ThreadPoolExecutor(len(blocks)) as pool:
        return list(pool.map(run, range(len(blocks))))


def test_threads_and_their_shards_see_only_their_own_cluster():
    blocks = [distributing_with(cluster_named("a")), distributing_with(cluster_named("b")), nullcontext()]
    places = side_by_side(blocks, lambda _: set(map_shards(where_it_runs, range(9), threads=3)))
    assert places == [{"a"}, {"b"}, {"here"}]


@pytest.mark.parametrize("threads", [1, 2])
def test_lazy_results_keep_the_cluster_of_their_call(threads):
    local = map_shards(where_it_runs, range(3), threads)
    with distributing_with(cluster_named("a")):
        remote = map_shards(where_it_runs, range(3), threads)
        assert set(local) == {"here"}
    assert next(remote) == "a"
    assert not has_cluster()
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(set, remote).result() == {"a"}


def test_an_inner_block_hands_the_outer_cluster_back():
    with distributing_with(cluster_named("outer")):
        with distributing_with(cluster_named("inner")):
            assert where_it_runs(0) == "inner"
        assert where_it_runs(0) == "outer"


def test_threads_and_their_shards_use_only_their_own_signal_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "WORTH_KEEPING", 0)
    signal = Signal.kinds["popularity"]()
    snapshots = [snapshot_of(random_histories(seed), 100) for seed in range(2)]
    folders = [tmp_path / "0", tmp_path / "1"]

    def fit_all(number):
        def fit_one(snapshot):
            return int(cache.cached_state(signal, snapshot, lambda: {"by": np.array(number)})["by"])

        return list(map_shards(fit_one, snapshots, threads=2))

    assert side_by_side([*map(cache.reusing_signals, folders), nullcontext()], fit_all) == [[0, 0], [1, 1], [2, 2]]
    for number, folder in enumerate(folders):
        with cache.reusing_signals(folder):
            assert fit_all(9) == [number, number]


def blas_threads():
    """Faiss brings a BLAS on OpenMP, and limits that itself."""
    shared = [library for library in threadpool_info() if library.get("threading_layer") != "openmp"]
    return {library["num_threads"] for library in shared if library["user_api"] == "blas"}


def test_blas_stays_limited_until_the_last_fit_is_done():
    first, second = single_threaded_blas(), single_threaded_blas()
    with single_threaded_blas():
        pass  # loads every BLAS
    before = blas_threads()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert blas_threads() == {1}
    second.__exit__(None, None, None)
    assert blas_threads() == before


def test_blas_is_limited_for_another_thread_after_this_one_has_done_so():
    def threads_within_limit():
        with single_threaded_blas():
            return blas_threads()

    threads_within_limit()  # loads SciPy's
    before = threadpool_info()
    assert threads_within_limit() == {1}
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(threads_within_limit).result() == {1}
    assert threadpool_info() == before


def test_background_work_ends_with_its_block():
    began = threading.Event()

    def endless():
        while True:
            list(map_shards(lambda _: began.set(), [None]))

    before = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt), background() as start:
        assert start(lambda: 7)() == 7
        start(endless)
        began.wait()
        raise KeyboardInterrupt
    assert set(threading.enumerate()) <= before
