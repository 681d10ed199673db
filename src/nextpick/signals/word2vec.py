"""Word2Vec over histories, from the extra of that name: nearest items as candidates, cosines as features."""

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt

from nextpick.data.log_statistics import Shape
from nextpick.data.size import Size
from nextpick.data.snapshot import Snapshot
from nextpick.errors import require
from nextpick.kernels.arrays import Array, Ragged, slices
from nextpick.kernels.sparse import Scored, grouped
from nextpick.runtime.executor import map_shards, thread_count
from nextpick.signals.base import CHECKPOINT, Cost, DeclaredSource, State
from nextpick.signals.common.item_item_scoring import ItemItemSettings
from nextpick.signals.common.matrix import unit_rows
from nextpick.signals.common.related import VectorSignal
from nextpick.signals.common.skip_gram import SkipGram
from nextpick.signals.common.state import store_table, stored_table

EXACT_UP_TO = 10_000  # items; above this the search probes the nearest clusters only
_PROBED_CLUSTERS = 8
_SAMPLE_PER_CLUSTER = 64  # the points that place them
_SHARD_ITEMS = 4096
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
        return (480 + 32 * self.width + 60 * self.top * bool(self.take)) * size.items + 30 * size.users

    def epochs_for(self, events: int) -> int:
        """The passes over a log of so many `events`."""
        return max(self.epochs, min(self.min_events // max(events, 1), _MOST_EPOCHS))

    def time_cost(self, shape: Shape) -> Cost:
        """The epochs over the log, and the search for each item's neighbours."""
        words = shape.events * self.epochs_for(shape.events)
        return Cost(1.5e-6 * words + 2e-5 * shape.items, 2e-6 + 2e-8 * shape.visible_history)

    def fit(self, snapshot: Snapshot) -> State:
        """The vectors and, if it retrieves, each item's nearest others."""
        return self.resumed({}, snapshot)

    def resumed(self, checkpoint: State, snapshot: Snapshot) -> State:
        """Go on with the `snapshot`'s histories that have grown since the `checkpoint`.

        They are read whole, since their new events alone give vectors that suit earlier folds' rankers less.
        """
        log = snapshot.log
        workers = thread_count() if self.parallel else 1
        more = {"negative": self.negatives, "ns_exponent": self.negative_power, "workers": workers}
        skip_gram = SkipGram(Ragged(log.offsets, log.item), snapshot.n_items, self.width, self.window, **more)
        rows = None
        if checkpoint:
            skip_gram.start_from(checkpoint["inputs"], checkpoint["outputs"])
            rows = np.flatnonzero(log.lengths > checkpoint["lengths"])
        skip_gram.train(self.epochs_for(len(log)), rows)

        state = {"vectors": unit_rows(skip_gram.centred())}
        if self.take:
            state |= store_table("nearest", nearest(state["vectors"], self.top))
        inputs, outputs = skip_gram.layers()
        reached = {"inputs": inputs, "outputs": outputs, "lengths": log.lengths}
        return state | {CHECKPOINT + name: array for name, array in reached.items()}

    def sources(self, state: State) -> list[DeclaredSource]:
        """The nearest items to the history's."""
        return self.table_sources("nearest", stored_table(state, "nearest")) if self.take else []


def nearest(vectors: Array, top: int) -> Scored:
    """The `top` nearest others of each of the unit `vectors`, by cosine."""
    faiss = require("faiss", "word2vec")
    faiss.omp_set_num_threads(1)
    present = np.flatnonzero(vectors.any(axis=1)).astype(np.int32)
    points = vectors[present]
    if len(points) <= EXACT_UP_TO:
        index = faiss.index_factory(vectors.shape[1], "Flat", faiss.METRIC_INNER_PRODUCT)
    else:
        clusters = int(2 * len(points) ** 0.5)
        index = faiss.index_factory(vectors.shape[1], f"IVF{clusters},Flat", faiss.METRIC_INNER_PRODUCT)
        index.cp.max_points_per_centroid = _SAMPLE_PER_CLUSTER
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
