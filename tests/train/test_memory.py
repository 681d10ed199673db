"""--memory is kept to, or the fit is refused."""

import shutil
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from every_signal import SETTINGS, installed, recipe_of
from polars.testing import assert_frame_equal
from shops import day, prepare, purchases, quick, sessions

from nextpick import InputError, NextpickError, Recommender, Signal
from nextpick.data import log
from nextpick.data.log_statistics import Shape
from nextpick.data.size import Size
from nextpick.data.snapshot import Snapshot
from nextpick.recipes import load_recipe
from nextpick.runtime import spill
from nextpick.runtime.memory import parse_memory, within_memory, working_memory
from nextpick.signals.covisit import pair_counting, pair_index
from nextpick.signals.covisit import signal as covisit
from nextpick.train.fit_setup import FitSetup
from nextpick.train.planning import costs
from nextpick.train.planning.memory import fitting_in_memory, with_fewer_negatives

GB = 10**9


@pytest.fixture(scope="module")
def baskets():
    random = np.random.default_rng(0)
    size = 200_000
    basket = random.integers(size // 4, size=size)
    events = pl.DataFrame({"user": basket // 5, "item": random.zipf(1.2, size) % 8000, "basket": basket})
    events = events.with_columns(time=pl.lit(day(0)) + pl.duration(hours=pl.col("basket") * 7919 % (182 * 24)))
    items = pl.select(item=pl.int_range(8000)).with_columns(
        shelf=pl.format("shelf {}", pl.col("item") // 20),
        title=pl.format("fine mug {} of size {}", pl.col("item") % 300, pl.col("item") % 17),
        look=random.normal(size=(8000, 16)),
    )
    return {"events": events, "items": items}


@pytest.mark.parametrize("kind", sorted(SETTINGS.keys() - {"towers", "transformer"}))  # PyTorch's memory is not traced
def test_a_signal_takes_no_more_than_it_states(kind, baskets, monkeypatch):
    if not installed(kind):
        pytest.skip(f"{kind} needs an extra")
    users = None
    if kind == "peers":
        users = baskets["events"].group_by("user").agg(taste=pl.format("t{}", pl.col("item").max() // 10), age=pl.len())
    task, data = prepare(task="adoption" if kind == "holdings" else "basket", users=users, **baskets)
    signal = recipe_of(kind).signals[kind]
    monkeypatch.setattr(log, "PARTITION_EVENTS", 2000)
    monkeypatch.setattr(pair_counting, "_SHARD_ENTRIES", 2000)
    monkeypatch.setattr(covisit, "_SHARD_ITEMS", 16)
    monkeypatch.setattr(pair_index, "working_memory", lambda: 10**6)
    monkeypatch.setattr(spill, "SMALL", 10**5)
    monkeypatch.setattr(spill, "resident_memory", lambda: 0)
    now = task.now(data)
    signal.fit(Snapshot.of(data, now).of_latest_users(5000))  # compiling and importing are no part of it
    snapshot = Snapshot.of(data, now, data.log.offsets[1:])
    tracemalloc.start()
    try:
        signal.fit(snapshot)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak <= signal.memory(Size.of(data)) + 10**6


def planned_for(memory, events, users, items, recipe="balanced"):
    size = Size.of(sessions().prepared()[1])._replace(events=events, users=users, items=items, held=40 * users)
    with within_memory(int(memory * GB), watched=False):
        recipe, lines = fitting_in_memory(load_recipe(recipe, "session") if isinstance(recipe, str) else recipe, size)
        assert all(
            own.memory(size.cut_to(own.max_events)) <= working_memory(size.held) for own in recipe.signals.values()
        )
    return recipe, " ".join(lines)


@pytest.fixture
def free_disk(monkeypatch):
    def set_to(size):
        monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=size))

    set_to(1000 * GB)
    return set_to


def test_a_small_log_changes_nothing():
    recipe, line = planned_for(2, 10**5, 10**4, 10**3)
    assert recipe.signals == load_recipe("balanced", "session").signals and not line


def test_signals_that_take_the_log_whole_get_a_sample_and_the_others_all_of_it(free_disk):
    recipe, line = planned_for(3, 200 * 10**6, 10**7, 10**6)
    events = recipe.signals["users"].max_events
    assert f"fits users on the latest {events:,} events" in line and "maps the rest" in line
    assert recipe.signals["covisit"].max_events is None and recipe.signals["covisit"].compact
    assert "sketch" not in recipe.plan.offers or recipe.plan.offers["sketch"].max_events < events


def test_a_signal_with_no_room_is_left_out_only_if_the_plan_may(free_disk):
    ease = {"kind": "ease", "pool": 20_000}
    sizes = (10**6, 10**5, 30_000)
    recipe, line = planned_for(2, *sizes, quick(signals={"ease": ease}, plan={"drop": ["ease"]}))
    assert not recipe.signals and "leaves out ease" in line
    with pytest.raises(InputError, match=r"The signal 'ease' needs 11\.\d GB of memory .* there are 2\.0 GB"):
        planned_for(2, *sizes, quick(signals={"ease": ease}))
    assert planned_for(11.1, *sizes, quick(signals={"ease": ease}))[0].signals


def test_too_many_users_and_too_little_disk_are_refused(free_disk):
    with pytest.raises(InputError, match="A log of 100,000,000 users needs"):
        planned_for(4, 10**9, 10**8, 10**6)
    free_disk(GB)
    with pytest.raises(InputError, match=r"needs \d+\.\d GB of disk in .* 1\.0 GB free"):
        planned_for(4, 10**8, 10**6, 10**6)


def test_compact_tables_count_at_their_own_size(free_disk):
    otto = (64, 224 * 10**6, 14 * 10**6, 1_850_000)
    free_disk(100 * GB)
    assert planned_for(*otto, recipe="otto-itemcf")[0].signals
    free_disk(40 * GB)
    with pytest.raises(InputError, match="of disk"):
        planned_for(*otto, recipe="otto-itemcf")


def test_parquet_files_that_cannot_fit_are_refused_before_they_are_read(tmp_path, monkeypatch, free_disk):
    events = purchases().events
    for name in ("a", "b"):
        events.write_parquet(tmp_path / f"{name}.parquet")
    monkeypatch.setattr("nextpick.io.reading.read_log", pytest.fail)
    monkeypatch.setattr(spill, "resident_memory", lambda: 0)
    free_disk(1000)
    with pytest.raises(InputError, match=f"with {2 * len(events):,} events, needs .* of disk"):
        Recommender("purchase").fit(tmp_path)


def test_training_rows_are_sampled_to_the_memory(monkeypatch):
    monkeypatch.setattr("nextpick.train.fold_examples.working_memory", lambda held: 10**5)
    summary = sessions(1000).fit().summary
    assert "trains on 192 of" in summary.plan[-1] and summary.scores
    assert summary.plan[-1].startswith("Memory of")


def test_seeds_share_the_disk_and_not_the_memory(monkeypatch, free_disk):
    def cuts(seeds):
        summary = sessions(1000).fit(recipe=quick(training={"folds": 1, "seeds": seeds})).summary
        return [line for line in summary.plan if "trains on" in line]

    monkeypatch.setattr("nextpick.train.fold_examples.working_memory", lambda held: 3 * 10**6)
    assert not cuts(seeds=1) and not cuts(seeds=5)
    monkeypatch.setattr(spill, "memory_for_arrays", lambda: 10**6)
    free_disk(5 * 10**6)
    assert not cuts(seeds=1) and cuts(seeds=5)[0].startswith("Free disk of")


def test_a_sample_has_the_whole_histories_that_end_last():
    task, data = sessions().prepared()
    fold = task.folds(data, 1)[0]
    whole = Snapshot.of(data, fold.now, fold.known).log
    sample = Snapshot.of(data, fold.now, fold.known).of_latest_users(len(whole) // 3).log
    kept = sample.lengths > 0
    assert len(sample) == pytest.approx(len(whole) / 3, abs=30)
    assert sample.take(np.flatnonzero(kept)).equals(whole.take(np.flatnonzero(kept)))
    assert whole.last(whole.time)[kept].min() >= whole.last(whole.time)[~kept].max()


def test_enough_memory_changes_no_list():
    assert_frame_equal(sessions().fit(memory="2GB").recommend(), sessions().fit().recommend())


class Hoarder(Signal):
    kind: str = "test-hoarder"

    def fit(self, snapshot):
        return {str(number): np.ones(2**15) for number in range(4_500)}  # each too small to go to disk


@pytest.mark.skipif(sys.platform != "linux", reason="only there are mapped files told apart")
def test_work_that_outgrows_its_statement_is_stopped():
    with pytest.raises(NextpickError, match=r"more than was planned and than the 0\.8 GB of --memory"):
        sessions().fit(signals={"hoarder": Hoarder()}, memory="800MB")


@pytest.mark.parametrize(("text", "size"), [("4GB", 4 * GB), ("1.5 gib", 3 * 2**29), ("900M", 9 * 10**8)])
def test_sizes_are_read_as_people_write_them(text, size):
    assert parse_memory(text) == size


@pytest.mark.parametrize(("text", "message"), [("4", "Write it like"), ("-1GB", "Write it like"), ("1MB", "smallest")])
def test_a_size_that_cannot_be_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        Recommender("session", memory=text)


@pytest.mark.parametrize(("megabytes", "events"), [(300, 10**4), (512, 3 * 10**6)])
def test_a_small_container_takes_a_small_log(megabytes, events):
    assert planned_for(megabytes / 1000, events, events // 20, 5000, "fast")[0].signals


def test_a_ranker_that_takes_all_negatives_samples_them_when_its_rows_have_no_room(baskets, monkeypatch):
    task, data = prepare(task="basket", **baskets)
    setup = FitSetup(data, task, quick(rankers={"all": {"kind": "catboost"}}), seed=0)
    assert with_fewer_negatives(setup) == (setup, [])

    monkeypatch.setattr(costs, "working_memory", lambda held: 10**5)
    cut, (line,) = with_fewer_negatives(setup)
    negatives = cut.recipe.rankers["all"].negatives
    assert 0 < negatives < costs.Workload.of(setup, Shape.of(data)).pool_size / 2
    assert line.endswith(f"cuts a query's negatives for all to {negatives}")
