"""A column of vectors is an embedding: it gives cosines, candidates and similar items."""

import numpy as np
import polars as pl
import pytest
from logs import Event, candidates_of, features_of, queries_of, rows_of, snapshot_of, sources_of
from shops import ITEMS, fit_purchases, name, purchases, quick

from nextpick import InputError, Recommender
from nextpick.io.cells.vectors import to_vectors
from nextpick.signals.common.state import stored_table
from nextpick.signals.embeddings import Embeddings

RECIPE = quick(signals={"look": {"kind": "embeddings", "take": 4}, "by": {"kind": "categories"}})


@pytest.mark.parametrize(
    "cells", [[[0.5, -2.0], None], ["[0.5, -2]", ""], ["[ 5e-1 -2. ]", "[]"], ["{0.5,-2}", None], [[0.5, -2.0], []]]
)
def test_vectors_are_read_in_any_spelling(cells):
    assert to_vectors(pl.Series(cells)).to_list() == [[0.5, -2], None]


@pytest.mark.parametrize("cells", [[[3, 17], [4, 9]], ["[7.5, 8]", "[7.5, 8, 9]"], ["[a, b]"], [["a", "b"]], ["[1.5]"]])
def test_lists_of_ids_sizes_or_words_are_no_vectors(cells):
    assert to_vectors(pl.Series(cells)) is None


def fitted(signal, vectors):
    catalogue = to_vectors(pl.Series("look", vectors)).to_frame()
    return signal.fit(snapshot_of([[]], 1, len(vectors), catalogue=catalogue))


def test_cosines_and_candidates():
    signal = Embeddings(take=2)
    state = fitted(signal, [[2.0, 0.0], [3.0, 4.0], [-1.0, 0.0], None])
    queries = queries_of([[Event(0, 0)]], 1, items=4)
    assert features_of(signal, state, queries, candidates_of([[1, 2, 3]]))["last.cosine"] == pytest.approx([0.6, -1, 0])
    assert rows_of(sources_of(signal, state, queries)["nearest.recent"].scored) == [pytest.approx({1: 0.6})]


def test_a_split_catalogue_still_finds_near_twins():
    random = np.random.default_rng(0)
    vectors = random.normal(size=(500, 16)).repeat(2, axis=0) + random.normal(size=(1000, 16)) / 10
    nearest = stored_table(fitted(Embeddings(take=1, top=1, leaf=64), vectors.tolist()), "nearest")
    assert np.mean(nearest.items == np.arange(1000) ^ 1) > 0.95


def test_similar_finds_an_unsold_twin_also_after_an_update(tmp_path):
    vectors = np.random.default_rng(0).normal(size=(ITEMS, 8)).tolist()
    items = pl.DataFrame({"item": [*map(name, range(ITEMS)), "twin"], "look": map(str, [*vectors, vectors[3]])})
    pl.concat([items, items[:2]]).write_csv(tmp_path / "items.csv")
    fit_purchases(purchases().events, tmp_path / "items.csv", recipe=RECIPE).save(tmp_path / "model")
    model = Recommender.load(tmp_path / "model")
    attributes = model.model.data.item_attributes
    assert (attributes.tags, attributes.vocabularies, attributes.titles) == ((), {}, None)
    model.update(items=pl.DataFrame({"item": ["later"], "look": [vectors[5]]}))
    assert model.similar([name(3), name(5)], k=1)["similar"].to_list() == ["twin", "later"]
    with pytest.raises(InputError, match="'look', which holds vectors"):
        model.recommend(where="look=1")
    with pytest.raises(InputError, match="held vectors of 8 numbers at fitting, but here it has vectors of 2"):
        model.update(items=pl.DataFrame({"item": ["later"], "look": [[0.5, 1.5]]}))
