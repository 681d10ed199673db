"""Reusing fitted signals, and living within the memory."""

import logging

import pytest
from polars.testing import assert_frame_equal
from shops import QUICK, purchases, quick, sessions

from nextpick import InputError, Recommender, store
from nextpick.data import limits
from nextpick.signals import cache
from nextpick.signals.covisit import Covisit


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
    monkeypatch.setattr("nextpick.data.limits.memory_limit", lambda: 1000)
    with pytest.raises(InputError, match="need at least"):
        purchases().fit()


def test_parquet_files_that_cannot_fit_are_refused_before_they_are_read(tmp_path, monkeypatch):
    events = purchases().events
    for name in ("a", "b"):
        events.write_parquet(tmp_path / f"{name}.parquet")
    monkeypatch.setattr("nextpick.data.limits.memory_limit", lambda: limits.BYTES_PER_EVENT * (2 * len(events) - 1))
    monkeypatch.setattr("polars.read_parquet", pytest.fail)
    with pytest.raises(InputError, match=f"has {2 * len(events):,} events, which need at least"):
        Recommender("purchase").fit(tmp_path)


def test_files_larger_than_the_memory_are_refused(tmp_path, monkeypatch):
    purchases().events.write_csv(tmp_path / "log.csv")
    monkeypatch.setattr("nextpick.data.limits.memory_limit", lambda: 1000)
    with pytest.raises(InputError, match=r"log.csv takes .* of memory"):
        Recommender("purchase").fit(tmp_path / "log.csv")
