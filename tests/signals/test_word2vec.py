import numpy as np
import polars as pl
import pytest
from shops import prepare

from nextpick.data.snapshot import Snapshot
from nextpick.signals.word2vec import Word2Vec

pytest.importorskip("gensim")


def test_more_passes_over_a_small_log_find_its_groups():
    random = np.random.default_rng(0)
    session = np.repeat(np.arange(400), 4)
    item = session % 50 * 6 + random.integers(6, size=len(session))
    events = pl.DataFrame({"user": session, "item": item, "order": np.arange(len(session))})
    task, data = prepare(events, "session")
    group = data.items.values.cast(pl.Int64).to_numpy() // 6

    def share_in_own_group(**settings):
        vectors = Word2Vec(width=16, **settings).fit(Snapshot.of(data, task.now(data)))["vectors"][: len(group)]
        cosines = vectors @ vectors.T - 2 * np.eye(len(vectors))
        return np.mean(group[cosines.argmax(axis=1)] == group)

    assert share_in_own_group(min_events=10**6) > 0.8 > 2 * share_in_own_group()


@pytest.mark.parametrize(("events", "epochs"), [(0, 50), (10_000, 50), (100_000, 10), (10**7, 5)])
def test_a_large_log_gets_no_more_passes(events, epochs):
    assert Word2Vec(min_events=10**6).epochs_for(events) == epochs
