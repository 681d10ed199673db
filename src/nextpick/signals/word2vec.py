"""Word2Vec over histories, from the extra of that name: nearest items as candidates, cosines as features."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from nextpick.data.log_statistics import Shape
from nextpick.data.size import Size
from nextpick.data.snapshot import Snapshot
from nextpick.errors import require
from nextpick.kernels.arrays import Array, Ragged, runs_of, slices
from nextpick.kernels.sparse import Scored, grouped
from nextpick.runtime.executor import map_shards, thread_count
from nextpick.signals.base import Cost, DeclaredSource, State
from nextpick.signals.common.item_item_scoring import ItemItemSettings
from nextpick.signals.common.matrix import unit_rows
from nextpick.signals.common.related import VectorSignal
from nextpick.signals.common.state import store_table, stored_table

EXACT_UP_TO = 10_000  # items; above this the search probes the nearest clusters only
_PROBED_CLUSTERS = 8
_SHARD_ITEMS = 4096
_WORDS_AT_ONCE = 100_000
_MOST_EPOCHS = 50  # that `min_events` can ask for


class Word2Vec(VectorSignal, ItemItemSettings):
    """Skip-gram vectors, with each history as a sentence of items."""

    kind: str = "word2vec"
    reads_attributes = False

    width: int = Field(default=32, ge=1, le=1024, description="The length of a vector.")
    window: PositiveInt = Field(default=5, description="How many events to each side are an item's company.")
    epochs: PositiveInt = Field(default=5, description="Passes over the log.")
    min_events: NonNegativeInt = Field(
        default=0, description="Pass over a small log more often, up to 50 times, until so many events are read."
    )
    negatives: PositiveInt = Field(default=5, description="Drawn for each pair.")
    negative_power: float = Field(
        default=0.75, ge=-1, le=1, description="Negatives are drawn in proportion to their counts to this power."
    )
    parallel: bool = Field(default=False, description="Train on every core. No two fits are then exactly alike.")
    top: PositiveInt = Field(default=50, description="Neighbours kept per item.")

    def check(self) -> None:
        """It needs gensim and Faiss."""
        for module in ("gensim", "faiss"):
            require(module, "word2vec")

    def memory(self, size: Size) -> float:
        """Gensim's vocabulary and vectors, and each item's nearest."""
        return (480 + 24 * self.width + 60 * self.top * bool(self.take)) * size.items

    def epochs_for(self, events: int) -> int:
        """The passes over a log of so many `events`."""
        return max(self.epochs, min(self.min_events // max(events, 1), _MOST_EPOCHS))

    def time_cost(self, shape: Shape) -> Cost:
        """The epochs over the log, and the search for each item's neighbours."""
        words = shape.events * self.epochs_for(shape.events)
        return Cost(1.5e-6 * words + 2e-5 * shape.items, 2e-6 + 2e-8 * shape.visible_history)

    def fit(self, snapshot: Snapshot) -> State:
        """The vectors and, if it retrieves, each item's nearest others."""
        sentences = Ragged(snapshot.log.offsets, snapshot.log.item)
        workers = thread_count() if self.parallel else 1
        more = {"negative": self.negatives, "ns_exponent": self.negative_power, "workers": workers}
        epochs = self.epochs_for(len(snapshot.log))
        vectors = unit_rows(word_vectors(sentences, snapshot.n_items, self.width, self.window, epochs, **more))
        state = {"vectors": vectors}
        if self.take:
            state |= store_table("nearest", nearest(vectors, self.top))
        return state

    def sources(self, state: State) -> list[DeclaredSource]:
        """The nearest items to the history's."""
        return self.table_sources("nearest", stored_table(state, "nearest")) if self.take else []


class _Sentences:
    """Gensim reads its corpus once per epoch, so this streams and does not hold Python lists."""

    def __init__(self, rows: Ragged) -> None:
        self.rows = rows

    def __iter__(self) -> Iterator[list[str]]:
        offsets, words = self.rows
        names = np.arange(words.max() + 1).astype(str).astype(object)  # it takes ints for its own indices
        for rows in runs_of(offsets, _WORDS_AT_ONCE):
            bounds = offsets[rows.start : rows.stop + 1]
            text = names[words[bounds[0] : bounds[-1]]].tolist()
            yield from (text[start:end] for start, end in pairwise((bounds - bounds[0]).tolist()) if end - start > 1)


def word_vectors(sentences: Ragged, words: int, width: int, window: int, epochs: int, **more: float) -> Array:
    """[words, width] by skip-gram, with zeros for words that have no company.

    Args:
        sentences: The word codes of each sentence.
        words: How many codes there are.
        width: The length of a vector.
        window: How many words to each side are a word's company.
        epochs: Passes over the sentences.
        more: Further arguments of gensim's. With more than its one worker, the result does not repeat.
    """
    vectors = np.zeros((words, width), np.float32)
    if (sentences.lengths > 1).any():
        options = {"vector_size": width, "window": window, "epochs": epochs, "min_count": 1, "workers": 1, "seed": 0}
        learnt = require("gensim.models", "word2vec").Word2Vec(_Sentences(sentences), sg=1, **options | more).wv
        vectors[np.array(learnt.index_to_key, int)] = learnt.vectors - learnt.vectors.mean(axis=0)
    return vectors


def nearest(vectors: Array, top: int) -> Scored:
    """The `top` nearest others of each of the unit `vectors`, by cosine."""
    faiss = require("faiss", "word2vec")
    faiss.omp_set_num_threads(1)
    present = np.flatnonzero(vectors.any(axis=1)).astype(np.int32)
    points = vectors[present]
    if len(points) <= EXACT_UP_TO:
        index = faiss.index_factory(vectors.shape[1], "Flat", faiss.METRIC_INNER_PRODUCT)
    else:
        index = faiss.index_factory(vectors.shape[1], f"IVF{int(len(points) ** 0.5)},Flat", faiss.METRIC_INNER_PRODUCT)
        index.train(points)
        index.nprobe = _PROBED_CLUSTERS
    index.add(points)

    def search(rows: slice) -> tuple[Array, Array]:
        faiss.omp_set_num_threads(1)  # the setting is per thread
        return index.search(points[rows], top + 1)

    shards = list(map_shards(search, slices(len(points), _SHARD_ITEMS) or [slice(0, 0)]))
    cosine, other = (np.concatenate(parts) for parts in zip(*shards, strict=True))
    anchor, column = np.nonzero((other >= 0) & (other != np.arange(len(points))[:, None]) & (cosine > 0))
    neighbours = grouped(present[anchor], present[other[anchor, column]], cosine[anchor, column], len(vectors))
    return neighbours.top(top)
