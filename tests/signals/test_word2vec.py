import numpy as np
import polars as pl
import pytest
from shops import prepare

from nextpick.data.snapshot import Snapshot
from nextpick.signals.common.skip_gram import SkipGram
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


def test_a_resumed_fit_keeps_what_it_knew_and_reads_only_the_histories_that_grew(monkeypatch):
    session = np.repeat(np.arange(440), 4)
    shelf = np.where(session < 400, session % 50, 50)  # the last sessions are of new items
    item = shelf * 6 + np.random.default_rng(0).integers(6, size=len(session))
    task, data = prepare(pl.DataFrame({"user": session, "item": item, "order": np.arange(len(session))}), "session")
    is_new = data.users.values.cast(pl.Int64).to_numpy() >= 400
    signal = Word2Vec(width=16, epochs=50)
    earlier = signal.fit(Snapshot.of(data, 0, np.where(is_new, data.log.offsets[:-1], data.log.offsets[1:])))
    checkpoint = {name.removeprefix("checkpoint."): array for name, array in earlier.items()}

    read = []
    train = SkipGram.train
    monkeypatch.setattr(SkipGram, "train", lambda *given: (read.append(given[2]), train(*given)))
    group = data.items.values.cast(pl.Int64).to_numpy() // 6
    vectors = signal.resumed(checkpoint, Snapshot.of(data, task.now(data)))["vectors"][: len(group)]
    finds_its_group = group[(vectors @ vectors.T - 2 * np.eye(len(vectors))).argmax(axis=1)] == group
    assert read[0].tolist() == np.flatnonzero(is_new).tolist()
    assert finds_its_group[group < 50].mean() > 0.8
    assert finds_its_group[group == 50].all()
