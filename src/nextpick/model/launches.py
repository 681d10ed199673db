"""Items with few or no sales. They borrow a chance from their relatives, and hand over to their own sales.

A launch's share of sales has a gamma prior from its relatives', which each sale and each missed one updates.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nextpick.data.queries import Candidates, Queries
from nextpick.data.replay import channels_of
from nextpick.data.snapshot import Snapshot
from nextpick.data.stream import N_HALF_LIVES
from nextpick.decide.calibration import sigmoid
from nextpick.kernels.arrays import Array, Ragged, row_ids
from nextpick.kernels.rows import row_maxima, row_sums
from nextpick.kernels.sparse import Allowed, RowMasks, Scored, grouped, sparse_matmul
from nextpick.kernels.vectors import pooled, same_for_all, similarities
from nextpick.model.relatives import relatives_of
from nextpick.signals import State
from nextpick.signals.common.matrix import unit_rows
from nextpick.signals.common.state import store_table, stored_table
from nextpick.signals.common.stream_reading import MINUTE, ages, counts
from nextpick.signals.factors import Factors

LAUNCHES = "rules.launches"  # the name of their state, beside the signals'
_OF_USER = ("constant", "newcomer", "volume", "steps", "recent steps", "variety")
FEATURES = (*_OF_USER, "relatives' sales", "nearest relative", "relatives had", "taste")
ENOUGH = 20  # sales, made or missed, by which a launch is known
YOUNG = 2  # in the schema's units, since an item's first event
_PRIOR_SALES = 1.0  # the shape of the gamma prior
_HALF_OWN = 5  # sales, at which the rankers' chance counts as much as the borrowed one
_HALF_LIFE = 8  # of a history, in the schema's units
_PRIOR_EVENTS = 30  # a history's share of relatives is pulled towards everyone's as if by so many events
_PRIOR_RELATIVE = 0.1  # the weight of the usual item, beside those of the relatives
_PRIOR_LAUNCHES = 5  # a unit, beside those that the log shows
_TAUGHT = 8  # in the schema's units: about as far back as the rankers' folds reach
_MOST_LAUNCHES = 50_000  # that get relatives; the last in the order of codes, as updates add them
_TASTE = Factors(width=32, passes=2)
_TASTE_EVENTS = 1_000_000
_PROPOSED = 5  # for each query, by its history and again by sales alone
_NEWEST = 200  # of the items that a stream has brought
_MOST_RANGED = 2000  # the likeliest launches, among which each store finds its own
_ESTABLISHED = -1


@dataclass(frozen=True)
class LaunchRanker:
    """One target's logistic regression, learnt from items whose past was hidden.

    Attributes:
        weights: One for each of the `FEATURES`.
        level: How real launches have sold, against what it gave them.
    """

    weights: list[float]
    level: float = 1.0

    def chances(self, features: Array) -> Array:
        """For candidates with these `features`, given that their user takes any item."""
        return sigmoid(
            sum(weight * row for weight, row in zip(self.weights, features, strict=True)) + np.log(self.level)
        )


class Sales(NamedTuple):
    """For some launches: their `real` sales, and those `expected` of an item like their relatives in the same time."""

    real: Array
    expected: Array

    @property
    def posterior(self) -> tuple[Array, Array]:
        """The shape and the rate of each one's appeal, of which its relatives have 1."""
        return _PRIOR_SALES + self.real, _PRIOR_SALES + self.expected


def fit_launches(snapshot: Snapshot, earlier: State | None = None) -> State:
    """The state for a `snapshot`. An `earlier` one of the same model says since when unsold items have been listed."""
    sales, first_times = sales_so_far(snapshot)
    is_unsold = first_times == np.inf
    is_young = np.zeros(len(sales), bool)
    if snapshot.schema.calendar:
        is_young = ~is_unsold & (first_times >= snapshot.now - YOUNG * snapshot.schema.unit)
    is_launch = (is_unsold[:-1] & snapshot.items.listed) | is_young[:-1]
    items = np.flatnonzero(is_launch).astype(np.int32)[-_MOST_LAUNCHES:]
    state = describe_launches(snapshot, items)

    # Most of a large catalogue's unsold items are not on sale, and a shop launches only so many in a unit.
    on_sale = min(1, (is_young.sum() / YOUNG + _PRIOR_LAUNCHES) / max(is_unsold[items].sum(), 1))
    rows = np.append(items, -1)
    state["sales"] = sales[rows]
    state["borrowed"] = _borrowed_shares(snapshot, sales, first_times)[rows]
    state["on_sale"] = np.where(is_unsold[rows] & (rows >= 0), on_sale, 1).astype(np.float32)
    state["since"] = np.minimum(first_times[rows], snapshot.now)
    if earlier is not None:
        before = earlier["rows"].take(rows, mode="clip")  # an item that is new to the model has the blank row
        waits = is_unsold[rows] & (rows >= 0) & (before != _ESTABLISHED)
        state["on_sale"][waits] = earlier["on_sale"][before[waits]]
        waits &= before < len(earlier["items"])
        state["since"][waits] = earlier["since"][before[waits]]
    recent = snapshot.summed_by_item(lambda part: [(part.age <= 1) & part.schema.owns(part.log.event)])[0].sum()
    rate = recent / snapshot.schema.unit if snapshot.schema.calendar else 0.0
    return state | {"now": np.array([snapshot.now]), "rate": np.array([rate], np.float64)}


def sales_so_far(snapshot: Snapshot) -> tuple[Array, Array]:
    """By item code: its owning events in the `snapshot`, and the time of its first event or else infinity."""
    first_times = np.full(snapshot.n_items, np.inf)
    for part in snapshot.parts():
        np.minimum.at(first_times, part.log.item, part.log.time.astype(np.float64))
    return snapshot.summed_by_item(lambda part: [part.schema.owns(part.log.event)])[0], first_times


def describe_launches(snapshot: Snapshot, items: Array) -> State:
    """What the features of some `items` need, from the `snapshot`'s other items. A last row is for unknown ones."""
    rows = np.full(snapshot.n_items, _ESTABLISHED, np.int32)
    rows[np.append(items, -1)] = np.arange(len(items) + 1)
    events = snapshot.summed_by_item(lambda part: [part.decay(_HALF_LIFE)])[0]
    sellers = snapshot.best_sellers
    sellers = sellers[(rows[sellers] == _ESTABLISHED) & (events[sellers] > 0)]
    relatives = Scored.empty(len(items))
    if len(items) and len(sellers):
        relatives = relatives_of(snapshot.items, items, sellers)
    relatives = Scored.concat([relatives, Scored.empty(1)])
    launch = row_ids(relatives.offsets)
    weights = relatives.scores**2

    def weighed(by_item: Array) -> Array:
        return row_sums(relatives.offsets, weights * by_item[relatives.items])

    usual = snapshot.sales[sellers].sum() / max(len(sellers), 1) or 1 / snapshot.n_items
    total_weights = row_sums(relatives.offsets, weights)
    shares = (weighed(snapshot.sales) + _PRIOR_RELATIVE * usual) / (total_weights + _PRIOR_RELATIVE)
    lifts = weights / np.maximum(weighed(events / events.sum()), 1e-20)[launch]
    vectors = np.zeros((1, _TASTE.width), np.float32)
    if len(relatives.items):
        vectors = _TASTE.fit(snapshot.of_latest_users(_TASTE_EVENTS))["vectors"]
        vectors[items] = unit_rows(pooled(relatives._replace(scores=weights), vectors))[:-1]
    return {
        "items": items,
        "rows": rows,
        "shares": shares.astype(np.float32),
        "nearest": row_maxima(relatives.offsets, relatives.scores),
        "vectors": vectors,
        **store_table("lifts", grouped(relatives.items, items[launch], lifts, snapshot.n_items)),
    }


@dataclass(frozen=True)
class Launches:
    """Reads a `state` that `fit_launches` gave, or for features alone one of `describe_launches`.

    Attributes:
        state: Its arrays.
        learnt_live: Whether the rankers have learnt from items' first events as they came.
    """

    state: State
    learnt_live: bool = False

    def has(self, items: Array) -> Array:
        """A mask of those `items` that are launches. So is any that the model does not know."""
        return self._rows(items) != _ESTABLISHED

    def has_relatives(self, items: Array) -> Array:
        """A mask of those `items` that are launches with something to borrow from."""
        return self.has(items) & (self.state["nearest"][self._rows(items)] > 0)

    def features(self, queries: Queries, lists: Ragged) -> Array:
        """The `FEATURES` of the launches in some `lists`, one for each of the `queries`."""
        history = self._history(queries)
        query = row_ids(lists.offsets)
        opens_step = queries.history.opens_step.astype(np.float32)
        volume = row_sums(history.offsets, history.scores)
        steps = row_sums(queries.history.offsets, opens_step)
        recent_steps = row_sums(queries.history.offsets, opens_step * _fading(queries))
        variety = history.lists.lengths
        amounts = np.log([volume + 0.05, steps + 0.5, recent_steps + 0.05, variety + 0.5])
        of_users = np.vstack([np.ones(len(steps)), steps == 0, amounts])

        rows = self._rows(lists.values)
        nearest = self.state["nearest"][rows]
        lift = _lift(self.related(queries).lookup(lists, queries.n_items), volume[query])
        vectors = self.state["vectors"]
        taste = similarities(unit_rows(pooled(history, vectors)), lists, vectors)
        shares = self.state["shares"][rows]
        return np.vstack([of_users[:, query], np.log(shares), nearest, np.log(lift) * (nearest > 0), taste])

    def related(self, queries: Queries) -> Scored:
        """The launches whose relatives each of the `queries` has had, by how many events of an average user that is."""
        lifts = stored_table(self.state, "lifts")
        return queries.shared_for(
            "related", self, lambda: sparse_matmul(self._history(queries), lifts, queries.n_items)
        )

    def relative_had(self, history: Array, launch: int) -> int | None:
        """The item of one `history` that is most like a `launch`, if any is a relative."""
        lifts = stored_table(self.state, "lifts").take(np.where(history < len(self.state["rows"]), history, -1))
        found = np.flatnonzero(lifts.items == launch)
        return int(history[row_ids(lifts.offsets)[found[lifts.scores[found].argmax()]]]) if len(found) else None

    def sales(self, queries: Queries, lists: Ragged, level: float) -> Sales:
        """Those of the launches in the `queries`' `lists`, with any in a stream, in a shop of this `level`."""
        rows = self._rows(lists.values)
        real = self.state["sales"][rows]
        waited = self.state["now"] - self.state["since"][rows]
        if queries.stream is not None:
            channels = set(channels_of(queries.schema)[queries.schema.owns(np.arange(len(queries.schema.events)))])
            live = sum(counts(queries.stream, queries.as_of, lists, int(each))[N_HALF_LIVES - 1] for each in channels)
            real = np.maximum(real, live)
            since_first = ages(queries, Candidates(*lists)).astype(np.float64) * MINUTE
            waited = np.where(np.isnan(since_first), waited, since_first)
        return Sales(real, level * self.state["shares"][rows] * self.state["rate"] * waited)

    def on_sale(self, items: Array) -> Array:
        """The chance that each of some launches, the `items`, is on sale at all."""
        return self.state["on_sale"][self._rows(items)]

    def borrowed(self, ranker: LaunchRanker, queries: Queries, lists: Ragged, named: bool) -> tuple[Array, Array]:
        """For the launches in the `queries`' `lists`: the `ranker`'s chances, and their weight beside the others'.

        Where a caller has `named` the items, one with no sales is taken to go on sale now.
        """
        appeal, weight = self._appeal(queries, lists, ranker.level, named)
        chances = ranker.chances(self.features(queries, lists))
        return -np.expm1(appeal * np.log1p(-np.minimum(chances, 1 - 1e-7))), weight

    def proposals(self, queries: Queries, least_share: float, allowed: Allowed) -> Ragged | None:
        """The `allowed` launches that may come to a `least_share` of what each of the `queries` takes, if any."""
        found = []
        if len(self.state["lifts.items"]):
            related = self.related(queries)
            history = self._history(queries)
            volume = row_sums(history.offsets, history.scores).repeat(related.lists.lengths)
            shares = self._shares_by_item.take(related.items, mode="clip") * _lift(related.scores, volume)
            found.append(related._replace(scores=shares.astype(np.float32)).where(shares >= least_share))
        if len(queries) and (rising := self._rising(queries)).scores.max(initial=0) >= least_share:
            found.append(rising.where(rising.scores >= least_share).take(np.zeros(len(queries), np.int64)))
        best = [part.top(_PROPOSED, allowed) for part in found if len(part.items)]
        if not best:
            return None
        joined = Scored.side_by_side(best)
        return Ragged.distinct(row_ids(joined.offsets), joined.items, len(queries))

    def little_known(self, queries: Queries, most: int, allowed: Allowed) -> Ragged:
        """For each of the `queries`, the `most` promising `allowed` launches by its history, and as many by all."""
        related = self.related(queries)
        related = related._replace(scores=related.scores * self._promise[self._rows(related.items)])
        items = self.state["items"]
        likeliest = Scored(np.array([0, len(items)]), items, self._promise[:-1])
        if not isinstance(allowed, RowMasks):
            likeliest = likeliest.top(most, allowed)
        likeliest = likeliest.top(_MOST_RANGED).take(np.zeros(len(queries), np.int64))
        return related.top(most, allowed).lists.union(likeliest.top(most, allowed).lists)

    def newest(self, queries: Queries) -> Array:
        """The latest launches to have come in the stream of the `queries`, before the first of them."""
        stream = queries.stream
        assert stream is not None and queries.as_of is not None
        items = stream.items.newest[: stream.n_newest]
        end = np.searchsorted(stream.items.first_row[items], queries.as_of.min(initial=stream.size))
        items = items[max(0, end - _NEWEST) : end]
        return items[self.has(items) & (items < queries.n_items)]

    def _rising(self, queries: Queries) -> Scored:
        """One row of the launches that lead by sales alone, with their shares. Only a stream changes it."""
        if queries.stream is None and self._settled_rising:
            return self._settled_rising[0]
        items = self._leading
        if queries.stream is not None and not self.learnt_live:
            items = np.union1d(items, self.newest(queries))
        lists = same_for_all(items, 1)
        appeal, weight = self._appeal(queries.take(np.zeros(1, np.int64)), lists, 1.0, named=False)
        rising = Scored(*lists, (self.state["shares"][self._rows(items)] * appeal * weight).astype(np.float32))
        if queries.stream is None:
            self._settled_rising.append(rising)
        return rising

    @cached_property
    def _settled_rising(self) -> list[Scored]:
        return []

    def _appeal(self, queries: Queries, lists: Ragged, level: float, named: bool) -> tuple[Array, Array]:
        """Each launch's sales against its relatives', and the weight of its borrowed chance."""
        sales = self.sales(queries, lists, level)
        shape, rate = sales.posterior
        unsold = 1 if named else self.on_sale(lists.values) * shape / rate
        rows = self._rows(lists.values)
        if self.learnt_live:
            weight = self.has_relatives(lists.values) & (sales.real == 0)
        else:
            has_sold_since = sales.real > self.state["sales"][rows]
            weight = (self.has_relatives(lists.values) | has_sold_since) * self.state["borrowed"][rows]
        return np.where(sales.real > 0, shape / rate, unsold), weight

    @cached_property
    def _shares(self) -> Array:
        """By row, the share of all sales that the stored log promises, as far as it is borrowed."""
        return self._promise * self.state["borrowed"]

    @cached_property
    def _shares_by_item(self) -> Array:
        return self._shares[self.state["rows"]]

    @cached_property
    def _promise(self) -> Array:
        state = self.state
        expected = state["shares"] * state["rate"] * (state["now"] - state["since"])
        shape, rate = Sales(state["sales"], expected).posterior
        return (state["shares"] * state["on_sale"] * shape / rate).astype(np.float32)

    @cached_property
    def _leading(self) -> Array:
        shares = (self._shares * (self.state["nearest"] > 0))[:-1]
        best = np.argsort(-shares, kind="stable")[:_PROPOSED]
        return np.sort(self.state["items"][best[shares[best] > 0]])

    def _rows(self, items: Array) -> Array:
        return self.state["rows"].take(items, mode="clip")

    def _history(self, queries: Queries) -> Scored:
        """Each item once, with its faded events. Launches are left out, as their hidden past was in training."""

        def faded() -> Scored:
            history = queries.history
            weights = _fading(queries) * ~self.has(history.item)
            return Scored(history.offsets, history.item, weights).summed(queries.n_items)

        return queries.shared_for("faded", self, faded)


def _borrowed_shares(snapshot: Snapshot, sales: Array, first_times: Array) -> Array:
    """By item code. Rankers that have seen few items take off underrate one that does, so it hands over with age."""
    by_sales = (sales < ENOUGH) * _HALF_OWN / (_HALF_OWN + sales)
    if not snapshot.schema.calendar:
        return by_sales
    age = np.maximum(snapshot.now - first_times, 0) / snapshot.schema.unit
    took_off = (age < _TAUGHT) & (sales >= ENOUGH)
    others = took_off.sum() - took_off
    untaught = _PRIOR_LAUNCHES / (_PRIOR_LAUNCHES + others)
    return np.maximum(by_sales, untaught * (1 - age / YOUNG))


def _fading(queries: Queries) -> Array:
    return np.exp2(-np.minimum(queries.age / _HALF_LIFE, 60), dtype=np.float32)


def _lift(related: Array, volume: Array) -> Array:
    return (related + _PRIOR_EVENTS) / (volume + _PRIOR_EVENTS)
