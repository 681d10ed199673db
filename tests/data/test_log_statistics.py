import numpy as np
import polars as pl
import pytest
from shops import START, log_of, prepare, quick

from nextpick.data.durations import HOUR
from nextpick.data.log_statistics import Shape
from nextpick.train.fit_setup import FitSetup


def clicks(life_hours, sessions=20_000, days=10):
    """Three clicks a session, on items that each draw readers for `life_hours`."""
    random = np.random.default_rng(0)
    hour = random.uniform(0, 24 * days, sessions).repeat(3) + np.tile([0, 0.01, 0.02], sessions)
    item = ((hour / life_hours + random.random(len(hour))) * 20).astype(int)
    time = pl.lit(START) + pl.duration(seconds=pl.Series(hour * 3600).cast(pl.Int64))
    return pl.DataFrame({"user": np.arange(sessions).repeat(3), "item": item}).with_columns(time=time)


def test_the_figures_of_a_small_log():
    events = log_of(("a", "x", 0), ("a", "y", 0), ("a", "x", 9), ("b", "z", 1), ("b", "z", 20))
    shape = Shape.of(prepare(events, "purchase")[1])
    assert (shape.events, shape.users, shape.items, shape.pace) == (5, 2, 3, None)
    assert str(shape) == "2.0 steps a user, 1.2 items a step, 40% repeats, 3 items in the log and catalogue"


@pytest.mark.parametrize("life_hours", [8, 24])
def test_the_pace_is_half_an_items_life(life_hours):
    _, data = prepare(clicks(life_hours), "session")
    assert data.pace.span / HOUR == pytest.approx(life_hours / 2, rel=0.2)
    assert data.pace.share == pytest.approx(life_hours / 2 / 240, rel=0.2)


def test_folds_are_shortened_only_where_popularity_moves_fast():
    steady_task, steady = prepare(clicks(5000), "session")
    task, data = prepare(clicks(8), "session")
    assert (steady.pace, steady_task.haste(steady), task.haste(data)) == (None, 1, pytest.approx(3))
    assert data.schema.unit == pytest.approx(steady.schema.unit / 3, rel=0.1)
    latest, before, *earlier = FitSetup(data, task, quick(training={"folds": 2}), seed=0).recent_folds
    assert len(earlier) == 5
    assert latest.now - before.now == pytest.approx(data.schema.unit, rel=0.15)


def test_an_outage_does_not_stretch_the_unit():
    events = clicks(8)
    late = pl.col("user").is_in(events.filter(pl.col("time") > pl.col("time").quantile(0.98))["user"].implode())
    paused = events.with_columns(time=pl.col("time") + pl.duration(hours=30) * late.cast(int))
    assert prepare(paused, "session")[1].schema.unit == pytest.approx(
        prepare(events, "session")[1].schema.unit, rel=0.1
    )


def test_a_sample_of_users_keeps_whole_histories_and_all_codes():
    _, data = prepare(clicks(8), "session")
    sample = data.with_sample_of_users(6000)
    assert len(sample.log) == pytest.approx(6000, rel=0.1)
    assert ((sample.log.lengths == 0) | (sample.log.lengths == data.log.lengths)).all()
