"""Items that share rare words with those in the history. It needs no sales, so it also finds new items."""

import numpy as np
import polars as pl
from pydantic import PositiveInt

from nextpick.data.views import Queries, Snapshot
from nextpick.kernels.arrays import Array, offsets_of, row_ids
from nextpick.kernels.sparse import Scored, grouped, row_shares, sparse_matmul
from nextpick.signals.base import Signal, Source, State, store_table, stored_table
from nextpick.signals.common.table_use import Retrieval


class Text(Signal, Retrieval):
    kind: str = "text"
    words: PositiveInt = 100  # the heaviest of a history's words are looked up
    items_per_word: PositiveInt = 300

    def fit(self, snapshot: Snapshot) -> State:
        if not snapshot.items.texts.str.len_bytes().sum():
            return {}
        eligible = np.zeros(snapshot.n_items, bool)
        eligible[snapshot.best_sellers] = True
        words, vocabulary = tf_idf(snapshot.items.texts, eligible)
        item = row_ids(words.offsets)
        weights = grouped(words.items[eligible[item]], item[eligible[item]], words.scores[eligible[item]], vocabulary)
        # Where a word has too many items, those that sell stay.
        priority = weights.scores * np.log(2 + snapshot.sales[weights.items] * np.float32(len(snapshot.best_sellers)))
        kept = weights._replace(scores=priority).top(self.items_per_word)
        postings = kept._replace(scores=weights.lookup(kept.lists, snapshot.n_items))
        return store_table("words", words) | store_table("items", postings)

    def propose(self, state: State, queries: Queries) -> dict[str, Source]:
        sources = {}
        for aggregation in self.retrieve if state else ():
            words, items = stored_table(state, "words"), stored_table(state, "items")
            liked = sparse_matmul(aggregation.over(queries), words, len(items.offsets) - 1).top(self.words)
            unit = liked._replace(scores=np.sqrt(row_shares(liked.offsets, liked.scores**2)))
            sources[aggregation.name] = Source(sparse_matmul(unit, items, queries.n_items), self.budget(queries))
        return sources


def tf_idf(texts: pl.Series, counted: Array) -> tuple[Scored, int]:
    """A unit vector over words and word pairs for each entry of `counted`, and the number of terms.

    Only the counted texts decide which terms exist and how rare they are.
    """
    words = pl.DataFrame({"word": texts.str.to_lowercase().str.extract_all(r"\w{2,}").list.head(200)})
    words = words.with_row_index("row").explode("word").drop_nulls()
    pairs = words.select(
        "row", word=pl.when(pl.col("row") == pl.col("row").shift()).then(pl.col("word").shift() + " " + pl.col("word"))
    )
    terms = pl.concat([words, pairs.drop_nulls()]).unique()
    frequency = terms.filter(counted[terms["row"].to_numpy()]).group_by("word").len().filter(pl.col("len") > 1)
    found = terms.join(frequency.sort("word").with_row_index("term"), on="word").sort("row", "term")
    offsets = offsets_of(np.bincount(found["row"].to_numpy(), minlength=len(counted)))
    rarity = np.log1p(counted.sum() / found["len"].to_numpy())
    weights = np.sqrt(row_shares(offsets, (rarity**2).astype(np.float32)))
    return Scored(offsets, found["term"].to_numpy().astype(np.int32), weights), len(frequency)
