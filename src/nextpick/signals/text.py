"""Items that share rare words with those in the history. It needs no sales, so it also finds new items."""

from functools import partial

import numpy as np
import polars as pl
from pydantic import Field, PositiveInt

from nextpick.data.log_statistics import Shape
from nextpick.data.queries import Queries
from nextpick.data.size import Size
from nextpick.data.snapshot import Snapshot
from nextpick.kernels.arrays import Array, offsets_of, row_ids
from nextpick.kernels.rows import row_shares
from nextpick.kernels.sparse import Scored, grouped, sparse_matmul
from nextpick.signals.base import Cost, DeclaredSource, Signal, Source, State
from nextpick.signals.common.aggregation import Aggregation
from nextpick.signals.common.item_item_scoring import ItemItemSettings
from nextpick.signals.common.state import store_table, stored_table

_MOST_WORDS = 200  # of one item's text


class Text(Signal, ItemItemSettings):
    """TF-IDF over the catalogue's words and word pairs."""

    kind: str = "text"
    family = "similar text"
    reason = "similar to {item}"
    reason_code = "similar"
    neighbour_weight = 0.5  # it knows nothing of what users do

    words: PositiveInt = Field(default=100, description="How many of a history's heaviest words are looked up.")
    items_per_word: PositiveInt = Field(default=300, description="Items kept for each word, with a bias to sellers.")

    def memory(self, size: Size) -> float:
        """A table of every word and pair of words."""
        return 80 * int(size.catalogue.texts.str.len_bytes().sum())

    def time_cost(self, shape: Shape) -> Cost:
        """By the items that have a text."""
        if not shape.items_with_text:
            return Cost(0, 0)
        return Cost(2.5e-6 * shape.items_with_text, 5e-6 + 2e-8 * shape.visible_history)

    def fit(self, snapshot: Snapshot) -> State:
        """Each item's words, and each word's items."""
        if not snapshot.items.texts.str.len_bytes().sum():
            return {}
        eligible = np.zeros(snapshot.n_items, bool)
        eligible[snapshot.best_sellers] = True
        words_by_item, vocabulary = tf_idf(snapshot.items.texts, eligible)
        item = row_ids(words_by_item.offsets)
        entries = eligible[item]
        postings = grouped(words_by_item.items[entries], item[entries], words_by_item.scores[entries], vocabulary)
        # Where a word has too many items, those that sell stay.
        relative_sales = snapshot.sales[postings.items] * np.float32(len(snapshot.best_sellers))
        kept = postings._replace(scores=postings.scores * np.log(2 + relative_sales)).top(self.items_per_word)
        items_by_word = kept._replace(scores=postings.lookup(kept.lists, snapshot.n_items))
        return store_table("words", words_by_item) | store_table("items", items_by_word)

    def sources(self, state: State) -> list[DeclaredSource]:
        """Cosines with the history's words, for each aggregation."""
        if not state:
            return []
        tables = (stored_table(state, "words"), stored_table(state, "items"))
        return [
            DeclaredSource(name, partial(self._matches, *tables, aggregation), retrieves=self.take > 0)
            for name, aggregation in self.retrieving.items()
        ]

    def _matches(
        self, words_by_item: Scored, items_by_word: Scored, aggregation: Aggregation, queries: Queries
    ) -> Source:
        vocabulary = len(items_by_word.offsets) - 1
        liked = sparse_matmul(aggregation.over(queries), words_by_item, vocabulary).top(self.words)
        unit = liked._replace(scores=np.sqrt(row_shares(liked.offsets, liked.scores**2)))
        return Source(sparse_matmul(unit, items_by_word, queries.n_items), self.budget(queries))


def tf_idf(texts: pl.Series, counted: Array) -> tuple[Scored, int]:
    """A unit vector over words and word pairs for each entry of `counted`, and the number of terms.

    Args:
        texts: One for each row. There may be fewer than `counted` has.
        counted: Marks the rows that decide which terms exist and how rare they are.
    """
    words = pl.DataFrame({"word": texts.str.to_lowercase().str.extract_all(r"\w{2,}").list.head(_MOST_WORDS)})
    words = words.with_row_index("row").explode("word").drop_nulls()
    continues = pl.col("row") == pl.col("row").shift()
    pairs = words.select("row", word=pl.when(continues).then(pl.col("word").shift() + " " + pl.col("word")))
    terms = pl.concat([words, pairs.drop_nulls()]).unique()
    frequency = terms.filter(counted[terms["row"].to_numpy()]).group_by("word").len().filter(pl.col("len") > 1)
    entries = terms.join(frequency.sort("word").with_row_index("term"), on="word").sort("row", "term")
    offsets = offsets_of(np.bincount(entries["row"].to_numpy(), minlength=len(counted)))
    rarity = np.log1p(counted.sum() / entries["len"].to_numpy())
    weights = np.sqrt(row_shares(offsets, (rarity**2).astype(np.float32)))
    return Scored(offsets, entries["term"].to_numpy().astype(np.int32), weights), len(frequency)
