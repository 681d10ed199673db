"""What everyone is doing now: counts that run with each event, and what the user was shown."""

from collections.abc import Callable
from functools import partial

import numpy as np
from pydantic import Field, NonNegativeInt

from nextpick.data.durations import HOUR
from nextpick.data.impressions import times_ignored
from nextpick.data.log_statistics import Shape
from nextpick.data.queries import Candidates, Queries
from nextpick.data.stream import CHANNELS, HALF_LIVES, SHOWN
from nextpick.kernels.arrays import Array
from nextpick.kernels.sparse import Scored
from nextpick.signals.base import Cost, DeclaredSource, FeatureGroup, Signal, Source, State
from nextpick.signals.common import stream_reading
from nextpick.signals.common.evidence import Evidence
from nextpick.signals.common.reason import Reason
from nextpick.signals.common.stream_reading import Walk

_LATEST = 800  # events
_CONTINUING = 6000
_WALKS = {
    "next": Walk(anchors=1, events=1500, forward=1, backward=0),
    "next_lately": Walk(anchors=1, events=250, forward=1, backward=0),
    "near": Walk(anchors=5, events=200, forward=4, backward=3),
}
_SHOWN_HALF_LIVES = {"10min": HOUR / 6, "3h": 3.0 * HOUR, "2d": 48.0 * HOUR}
_TRENDING = 2  # an item is called so if it had this many events of late, and as many times its usual rate


class Running(Signal):
    """Decayed counts by item, click rates, items' ages and recent next steps, each as of the moment of asking."""

    kind: str = "running"
    family = "what is happening now"
    reads_attributes = False
    runs = True

    take: NonNegativeInt = Field(default=20, description="Candidates from everyone's latest events.")
    new: NonNegativeInt = Field(default=5, description="Candidates from the items that came last.")
    steps: NonNegativeInt = Field(
        default=0, description="Candidates from what others took lately, just before or after the user's last items."
    )

    def time_cost(self, shape: Shape) -> Cost:
        """Its walks take about as long whatever the log."""
        return Cost(2e-8 * shape.events, 1e-6 if self.steps else 3e-7)

    def sources(self, state: State) -> list[DeclaredSource]:
        """The latest events, the newest items and, with `steps`, their neighbours in other visits."""
        finders: dict[str, tuple[stream_reading.Finder, int]] = {
            "latest": (partial(stream_reading.latest_items, reach=_LATEST), self.take),
            "new": (partial(stream_reading.newest_items, count=self.new), self.new),
        }
        if self.steps:
            finders["continuing"] = (
                partial(stream_reading.latest_items, reach=_CONTINUING, continuing=True),
                self.steps,
            )
            for name, walk in _WALKS.items():
                finders[name] = (partial(stream_reading.neighbours, walk=walk), self.steps)
        return [DeclaredSource(name, partial(_source, find, take), take > 0) for name, (find, take) in finders.items()]

    def feature_groups(self, state: State, blank: Queries) -> list[FeatureGroup]:
        """Counts for each role of event. With impressions, also click rates and what this user has been shown."""
        schema = blank.schema
        groups = [_with_gaps(("age",), _ages), FeatureGroup(("age_to_absence",), _age_to_absence)]
        for channel, name in enumerate(CHANNELS):
            if name in schema.roles or (channel == SHOWN and schema.impressions):
                counts = (f"{name}.count_{half_life}" for half_life in HALF_LIVES)
                trends = (f"{name}.trend_{half_life}" for half_life in HALF_LIVES[:-1])
                groups.append(_with_gaps((*counts, *trends, f"{name}.time_since"), partial(_counts, channel)))
        if schema.impressions:
            groups.append(_with_gaps(tuple(f"click_rate_{half_life}" for half_life in HALF_LIVES), _click_rates))
            seen = (f"seen_{half_life}" for half_life in _SHOWN_HALF_LIVES)
            groups.append(FeatureGroup(("ignored", "seen", "seen_last", *seen), _shown_to_user))
            groups.append(FeatureGroup(("list_length",), _list_length))
        return groups

    def related_items(self, state: State, queries: Queries, depth: int) -> list[Scored]:
        """None, since these are a moment's and not an item's."""
        return []

    def reasons(self, evidence: Evidence) -> list[str]:
        """Only for an item whose last hours are well above its last weeks."""
        taken = _taken(evidence.queries, evidence.listed)
        recent = taken[HALF_LIVES.index("2h")]
        usual = taken[HALF_LIVES.index("6d")] / 64
        is_trending = (recent >= _TRENDING) & (recent >= _TRENDING * usual)
        return [Reason("trending now", "trending") if trending else "" for trending in is_trending]


def _with_gaps(names: tuple[str, ...], compute: Callable[[Queries, Candidates], Array]) -> FeatureGroup:
    """Logarithms, and how far each is below its pool's highest, which takes the hour's traffic out of it."""

    def both(queries: Queries, candidates: Candidates) -> Array:
        values = compute(queries, candidates)
        return np.concatenate([values, candidates.pool.gaps_to_best(values)])

    return FeatureGroup((*names, *(f"{name}.gap" for name in names)), both)


def _source(find: stream_reading.Finder, take: int, queries: Queries) -> Source:
    return Source(Scored.empty(len(queries)) if queries.stream is None else find(queries), take)


def _channel(channel: int, queries: Queries, candidates: Candidates) -> Array:
    compute = partial(stream_reading.counts, queries.stream, queries.as_of, candidates.lists, channel)
    return queries.shared_for(("running", channel), candidates, compute)


def _taken(queries: Queries, candidates: Candidates) -> Array:
    """The counts of all signs of interest together."""
    channels = [CHANNELS.index(role) for role in sorted(set(queries.schema.roles))]
    return np.sum([_channel(channel, queries, candidates)[:-1] for channel in channels], axis=0)


def _counts(channel: int, queries: Queries, candidates: Candidates) -> Array:
    found = _channel(channel, queries, candidates)
    counts = found[:-1]
    trends = (counts[:-1] + np.float32(0.125)) / (counts[1:] + np.float32(1))
    return np.concatenate([np.log1p(counts), np.log(trends), np.log1p(found[-1:])])


def _click_rates(queries: Queries, candidates: Candidates) -> Array:
    shown = _channel(SHOWN, queries, candidates)[:-1]
    return np.log((_taken(queries, candidates) + np.float32(0.25)) / (shown + np.float32(5)))


def _ages(queries: Queries, candidates: Candidates) -> Array:
    return np.log1p(stream_reading.ages(queries, candidates))[None]


def _age_to_absence(queries: Queries, candidates: Candidates) -> Array:
    """An item that is younger than the user's absence is news to them."""
    history = queries.history
    absences = (queries.now - history.last(history.time, np.nan)).clip(0) / stream_reading.MINUTE
    return _ages(queries, candidates) - np.log1p(absences)[candidates.query]


def _shown_to_user(queries: Queries, candidates: Candidates) -> Array | list[Array]:
    shown = queries.shown
    if shown is None:
        return np.zeros((3 + len(_SHOWN_HALF_LIVES), len(candidates)), np.float32)
    age = (queries.now[shown.row] - shown.time).clip(0)
    weights = [np.ones(len(shown)), shown.step == shown.last(shown.step)[shown.row]]
    weights += [np.exp2(-np.minimum(age / half_life, 60)) for half_life in _SHOWN_HALF_LIVES.values()]
    sums = [Scored(shown.offsets, shown.item, weight.astype(np.float32)).summed(queries.n_items) for weight in weights]
    ignored = times_ignored(shown, queries.history, queries.now, queries.n_items)
    return [scored.lookup(candidates.lists, queries.n_items) for scored in (ignored, *sums)]


def _list_length(queries: Queries, candidates: Candidates) -> list[Array]:
    return [candidates.pool.sums(np.ones(len(candidates), np.float32))[candidates.query]]
