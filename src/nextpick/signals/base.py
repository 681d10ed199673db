"""A signal learns from a snapshot, proposes candidates and describes them. It also says what it is."""

from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
from pydantic import Field, PositiveInt

from nextpick.data.log_statistics import Shape
from nextpick.data.queries import Candidates, Queries
from nextpick.data.size import Size
from nextpick.data.snapshot import Snapshot
from nextpick.errors import InputError
from nextpick.kernels.arrays import Array, Ragged
from nextpick.kernels.sparse import Scored, grouped
from nextpick.runtime.registry import Kinds, Registered
from nextpick.signals.common.evidence import Evidence

State = dict[str, Array]  # all that a signal learns; plain arrays, so that they can be saved and shared
CHECKPOINT = "checkpoint."  # starts the names of a state's arrays that are for `resumed` alone: no model has them
Features = dict[str, Array]  # one value per candidate, NaN for "does not apply"


class Source(NamedTuple):
    """One way of finding items for some queries. Every candidate's score and rank in it become features.

    Attributes:
        scored: Each query's items, with their scores.
        take: How many of the best become candidates: one number, or one for each query.
    """

    scored: Scored
    take: int | Array

    @classmethod
    def of(cls, queries: Queries, query: Array, items: Array, scores: Array | float, take: int) -> "Source":
        """From entries in any order. Those of one pair add up, and a negative item is skipped.

        Args:
            queries: Those that the source was asked about.
            query: Each entry's position among them.
            items: Each entry's item code.
            scores: Each entry's score above 0, or one for all.
            take: How many of a query's best items become candidates.
        """
        query = np.asarray(query)
        items = np.asarray(items)
        if query.shape != items.shape:
            raise InputError(f"Source.of got {query.size} query numbers for {items.size} items.")
        if len(query) and (query.min() < 0 or query.max() >= len(queries) or items.max() >= queries.n_items):
            raise InputError(f"Source.of takes query numbers from 0 to {len(queries) - 1}, and item codes, not ids.")
        weights = np.broadcast_to(scores, len(items)).astype(np.float32)
        entries = grouped(query.astype(np.int32), items.astype(np.int32), weights, len(queries))
        return cls(entries.summed(queries.n_items), take)


class DeclaredSource(NamedTuple):
    """A source that a signal has, known by name before it is run.

    Attributes:
        name: Its name within the signal.
        compute: Runs it for some queries.
        retrieves: Whether it adds candidates. If not, it runs only where a ranker reads its score or rank.
    """

    name: str
    compute: Callable[[Queries], Source]
    retrieves: bool


class FeatureGroup(NamedTuple):
    """Features that are computed together. A group of which no ranker reads any is not computed.

    Attributes:
        names: Their names within the signal.
        compute: Gives one row of values for each name, from some queries and their candidates.
        per_query: Whether a row has one value for each query, and not for each candidate.
    """

    names: tuple[str, ...]
    compute: Callable[[Queries, Candidates], Array | Sequence[Array]]
    per_query: bool = False


class Cost(NamedTuple):
    """A signal's seconds on two cores, to within a factor of about two: for one `fit`, and for one `query`."""

    fit: float
    query: float


class Signal(Registered):
    """Settings and behaviour only: what it learns is in the state that `fit` returns.

    A subclass sets a default for `kind`, its name in recipes and saved models. It overrides `describe` and `propose`,
    which are the short way, or declares the same by name in `feature_groups` and `sources`.

    Attributes:
        version: Raise it when the same log gives other features, so that no older ranker is scored with them.
        family: What reports call its kind of evidence. By default, its name in the recipe.
        reason: What `--explain` says when it raised an item most. It may use {verb}, {signal}, and {item} for the item
            of the history behind it.
        reason_with_views: In place of `reason` where the log also has events that are not predicted.
        reason_code: The code of that reason. By default, its kind.
        neighbour_weight: How much its `related_items` count in `similar`.
        tolerance: How far a state's features may differ between batches and machines, as a share of the feature's
            largest value or of 1. If it is above 0, a fit may also depend on the number of threads.
        shards_itself: On a cluster, any other signal is fitted whole on one worker.
        reads_attributes: Whether its fit reads the items' or users' attributes, and not only the events.
        runs: Whether it reads the queries' `stream`, and so follows each event as it comes.
    """

    kinds: ClassVar[Kinds["Signal"]] = Kinds()
    version: ClassVar[int] = 1
    family: ClassVar[str | None] = None
    reason: ClassVar[str | None] = None
    reason_with_views: ClassVar[str | None] = None
    reason_code: ClassVar[str | None] = None
    neighbour_weight: ClassVar[float] = 0.0
    tolerance: ClassVar[float] = 0.0
    shards_itself: ClassVar[bool] = False
    reads_attributes: ClassVar[bool] = True
    runs: ClassVar[bool] = False

    every: PositiveInt = Field(default=1, description="Fit on every nth fold only; those between use an earlier fit.")
    optional: bool = Field(default=False, description="Leave it out, and say so, if an extra that it needs is missing.")
    max_events: PositiveInt | None = Field(
        default=None, description="Fit on the latest users' histories only, with about this many events."
    )

    @property
    def cacheable(self) -> bool:
        """Whether the snapshot and the settings decide the fit. A user's own code can change unseen."""
        return type(self).__module__.startswith("nextpick.")

    @property
    def resumes(self) -> bool:
        """Whether it leaves a checkpoint for `resumed`, so that the folds must be fitted in order."""
        return type(self).resumed is not Signal.resumed

    def check(self) -> None:
        """Fail now, before any long work, if an extra that this needs is missing."""

    def memory(self, size: Size) -> float:
        """The most bytes that `fit` takes on a snapshot of this `size`, mapped files aside.

        By default, enough for a few arrays by event and by item.
        """
        return 0 if type(self).fit is Signal.fit else 40 * size.events + 100 * size.items

    def time_cost(self, shape: Shape) -> Cost:
        """Its time on a log of this `shape`. By default, a pass or two over the log and over a query's history."""
        return Cost(5e-9 * shape.events, 3e-7 + 1e-8 * shape.visible_history)

    @property
    def many_features(self) -> int:
        """About how many features it gives, if its settings can make them very many. A plan allows for a few."""
        return 0

    def fit(self, snapshot: Snapshot) -> State:
        """Learn from the log as it stood at the `snapshot`."""
        return {}

    def resumed(self, checkpoint: State, snapshot: Snapshot) -> State:
        """In place of `fit` on a `snapshot` after one whose state had a `checkpoint`, named without that prefix."""
        return self.fit(snapshot)

    def propose(self, state: State, queries: Queries) -> dict[str, Source]:
        """Sources by name for the `queries`, from the `state` that `fit` returned. The names never change."""
        return {}

    def describe(self, state: State, queries: Queries, candidates: Candidates) -> Features:
        """Features by name for the `candidates` of the `queries`, from the `state`. The names never change."""
        return {}

    def sources(self, state: State) -> list[DeclaredSource]:
        """The sources that it has with this `state`, beside those of `propose`."""
        return []

    def feature_groups(self, state: State, blank: Queries) -> list[FeatureGroup]:
        """The features that it has with this `state`, beside those of `describe`.

        Args:
            state: What `fit` returned.
            blank: A query with no history, which shows the schema and the names of all queries' context and traits.
        """
        return []

    def related_items(self, state: State, queries: Queries, depth: int) -> list[Scored]:
        """Lists of related items, each best first. By default, what its sources find.

        Args:
            state: What `fit` returned.
            queries: One for each item that is asked about, with that item as its whole history.
            depth: The length of a list.
        """
        themselves = Ragged(queries.history.offsets, queries.history.item)
        sources = [source.compute(queries) for source in self.sources(state)]
        sources += self.propose(state, queries).values()
        return [source.scored.top(depth, blocked=themselves) for source in sources]

    def item_vectors(self, state: State) -> Array | None:
        """Unit vectors by item code, if its `state` has any by whose cosines `similar` may order items."""
        return None

    def reasons(self, evidence: Evidence) -> list[str]:
        """Why it raised each item of the `evidence`, or "" where it has nothing true to say."""
        template = self.reason or "favoured by {signal}"
        if evidence.has_views and self.reason_with_views:
            template = self.reason_with_views
        return evidence.filled_in(template, self.reason_code or self.kind)
