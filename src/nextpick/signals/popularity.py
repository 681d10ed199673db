"""The item: how well it sells, where that is heading, how often it is bought again, and at what price."""

from functools import partial

import numpy as np
from pydantic import Field

from nextpick.data.durations import Duration, in_units
from nextpick.data.queries import Candidates, Queries
from nextpick.data.size import Size
from nextpick.data.snapshot import Snapshot
from nextpick.kernels.arrays import Array, kernel
from nextpick.kernels.prefetch import prefetch
from nextpick.kernels.vectors import pooled
from nextpick.signals.base import FeatureGroup, State
from nextpick.signals.common.aggregation import AGGREGATIONS
from nextpick.signals.common.sales_reasons import PopularitySignal
from nextpick.signals.common.state import item_features, ratio, store_columns, stored_column

_HALF_LIVES = (0.125, 0.5, 2.0, 8.0)  # in the schema's units; each is four times the one before
_PRIOR = 10.0  # rates are pulled towards the log's mean as if by this many events
_AHEAD = 8  # events between asking for their rows and using them
_OF_LAST_ITEM = ("share", "share_2_units", "repeats", "last_steps", "time_since_first")

# The columns of an item's tally. Only owning events count in them, and an item counts once per step.
_EVENTS = 0
_USERS = 1
_REPEATERS = 2  # users who had it twice
_REPEATS = 3
_NEXT_STEP = 4  # repeats in the very next step
_CHANCES = 5  # its users' steps after their first with it
_GAPS = 6  # the summed time between repeats
_FIRST_AGE = 7
_NEWCOMERS = 8  # recent first events
_RETURNERS = 9  # recent repeats
_LAST_STEPS = 10  # events in their user's last step
_FADED = 11  # one for each half-life
_BY_EVENT = _FADED + len(_HALF_LIVES)  # then each event type's count, each one's faded count, and each one's age


class Popularity(PopularitySignal):
    """Shares and trends at several time scales, repeat and conversion rates, and prices."""

    kind: str = "popularity"
    reads_attributes = False

    windows: tuple[Duration, ...] = Field(
        default=(), description="Also give an item's share of each event type in these last spans."
    )
    last_item: bool = Field(
        default=False, description="Also describe the items of the history's last step, and the candidate beside them."
    )

    def memory(self, size: Size) -> float:
        """A row of counts for each item. The log is read a partition at a time."""
        return (600 + 50 * len(self.windows)) * size.items

    def fit(self, snapshot: Snapshot) -> State:
        """Columns by item."""
        tally = _tally(snapshot).T
        return store_columns(_sales_columns(tally) | self._event_columns(snapshot, tally) | _value_columns(snapshot))

    def feature_groups(self, state: State, blank: Queries) -> list[FeatureGroup]:
        """The item's columns and, where the log has prices, its price against the user's usual one."""
        groups = [item_features(state)]
        if "price.mean" in groups[0].names:
            groups.append(FeatureGroup(("price.to_user",), partial(_price_to_user, stored_column(state, "price.mean"))))
        if self.last_item:
            table = np.stack([stored_column(state, name) for name in _OF_LAST_ITEM], axis=1)
            names = (*(f"last_item.{name}" for name in _OF_LAST_ITEM), "last_item.share_ratio", "last_item.age_gap")
            groups.append(FeatureGroup(names, partial(_beside_last_item, table)))
        return groups

    def _event_columns(self, snapshot: Snapshot, tally: Array) -> dict[str, Array]:
        schema = snapshot.schema
        counts, recent_counts, ages = tally[_BY_EVENT:].reshape(3, len(schema.events), -1)
        in_windows = iter(snapshot.summed_by_item(self._in_windows) if self.windows else ())
        columns = {}
        for code, event in enumerate(schema.events):
            columns[f"{event}.time_since"] = np.where(counts[code] > 0, ages[code], np.nan)
            if len(schema.events) > 1:
                columns[f"{event}.recent_share"] = _share(recent_counts[code])
                columns[f"{event}.rate"] = _lift(counts[code], counts.sum(axis=0))
            for window in self.windows:
                columns[f"{event}.share_{window}"] = _share(next(in_windows))
        return columns

    def _in_windows(self, part: Snapshot) -> list[Array | None]:
        """For each event type and then each window, a mask of the events."""
        age = part.age
        inside = [age <= in_units(window, part.schema.unit) for window in self.windows]
        return [(part.log.event == code) & mask for code in range(len(part.schema.events)) for mask in inside]


def _sales_columns(tally: Array) -> dict[str, Array]:
    events = tally[_EVENTS]
    faded = tally[_FADED:_BY_EVENT]
    columns = {f"share_{half_life:g}_units": _share(row) for half_life, row in zip(_HALF_LIVES, faded, strict=True)}
    longer_views = (faded[2], faded[3], events)
    for half_life, short, long in zip(_HALF_LIVES, faded, longer_views, strict=False):
        columns[f"trend_{half_life:g}_units"] = _lift(short, long, 1.0)
    oldest = tally[_FIRST_AGE].max() or 1
    return columns | {
        "share": _share(events),
        "users": _share(tally[_USERS]),
        "newcomers": _share(tally[_NEWCOMERS]),
        "newcomer_trend": _lift(tally[_NEWCOMERS], tally[_USERS], 1.0),
        "returner_trend": _lift(tally[_RETURNERS], tally[_REPEATS], 1.0),
        "repeaters": _lift(tally[_REPEATERS], tally[_USERS]),
        "repeats": _lift(tally[_REPEATS], events),
        "repeats_next_step": _lift(tally[_NEXT_STEP], events),
        "repeats_per_chance": _lift(tally[_REPEATS], tally[_CHANCES], 5 * _PRIOR),
        "last_steps": _lift(tally[_LAST_STEPS], events),
        "cycle": ratio(tally[_GAPS], tally[_REPEATS]),
        "time_since_first": np.where(events > 0, tally[_FIRST_AGE] / oldest, np.nan),
    }


def _value_columns(snapshot: Snapshot) -> dict[str, Array]:
    columns = {}
    for name in snapshot.schema.numbers:
        if name in snapshot.schema.context:
            continue
        total, count, *lately = snapshot.summed_by_item(partial(_value_weights, name))
        columns[f"{name}.mean"] = ratio(total, count)
        if lately:
            columns["price.change"] = ratio(ratio(*lately), columns["price.mean"])
    return columns


def _value_weights(name: str, part: Snapshot) -> list[Array | None]:
    """The values and which are known. For a price, also both as they fade."""
    known = ~np.isnan(part.log.values[name])
    values = np.nan_to_num(part.log.values[name])
    if name != "price":
        return [values, known]
    faded = part.decay(0.5) * known
    return [values, known, values * faded, faded]


def _tally(snapshot: Snapshot) -> Array:
    """[items, columns], in one pass over the log."""
    types = len(snapshot.schema.events)
    owning = snapshot.schema.owns(np.arange(types))
    tally = np.zeros((snapshot.n_items, _BY_EVENT + 3 * types))
    seen = np.zeros((snapshot.n_items, 2), np.int64)
    earlier = 0
    for part in snapshot.parts():
        log = part.log
        _add_to_tally(tally, seen, earlier, log.offsets, log.item, log.event, log.step, part.age, owning)
        earlier += len(log)
    return tally


def _share(counts: Array) -> Array:
    return counts / (counts.sum(dtype=np.float64) or 1)


def _lift(part: Array, whole: Array, prior: float = _PRIOR) -> Array:
    """part / whole as a multiple of the log's own rate, so that it holds steady while the log grows."""
    rate = part.sum(dtype=np.float64) / (whole.sum(dtype=np.float64) or 1)
    return (part / (rate or 1) + prior) / (whole + prior)


def _beside_last_item(table: Array, queries: Queries, candidates: Candidates) -> list[Array]:
    """How far a rare or old item's neighbours can be trusted differs from a best seller's."""
    last = pooled(AGGREGATIONS["last"].over(queries), table).T.repeat(candidates.lists.lengths, axis=1)
    of_candidate = candidates.by_item(table).T
    return [*last, ratio(of_candidate[0], last[0]), np.abs(of_candidate[-1] - last[-1])]


def _price_to_user(prices: Array, queries: Queries, candidates: Candidates) -> list[Array]:
    history = queries.history
    return [_over_usual(history.offsets, history.values["price"], candidates.offsets, candidates.by_item(prices))]


@kernel
def _over_usual(history_offsets: Array, paid: Array, offsets: Array, prices: Array) -> Array:
    """Each candidate's price over the geometric mean of those that its user paid."""
    ratios = np.empty(len(prices), np.float32)
    for row in range(len(offsets) - 1):
        logarithm = 0.0
        product = 1.0  # of the prices that are not in the logarithm yet, since a logarithm for each is slow
        count = 0
        for at in range(history_offsets[row], history_offsets[row + 1]):
            if paid[at] > 0:
                product *= paid[at]
                count += 1
            if not 1e-200 < product < 1e200:
                logarithm += np.log(product)
                product = 1.0
        usual = np.exp((logarithm + np.log(product)) / count) if count else np.nan
        for at in range(offsets[row], offsets[row + 1]):
            ratios[at] = prices[at] / usual
    return ratios


@kernel
def _add_to_tally(
    tally: Array,
    seen: Array,
    earlier: int,
    offsets: Array,
    items: Array,
    event: Array,
    step: Array,
    age: Array,
    owning: Array,
) -> None:
    """`seen` has each item's latest event, counted from 1 with the `earlier` ones, and how often its user had it."""
    types = len(owning)
    width = tally.shape[1]
    for row in range(len(offsets) - 1):
        for at in range(offsets[row], offsets[row + 1]):
            coming = np.int64(items[min(at + _AHEAD, len(items) - 1)])
            prefetch(seen, 2 * coming)
            for column in range(0, width + 7, 8):
                prefetch(tally, coming * width + min(column, width - 1))
            item = np.uint32(items[at])
            kind = np.uint32(event[at])
            weight = 1.0 * np.exp2(np.float32(-min(age[at] / _HALF_LIVES[-1], 40.0)))
            recent = weight**4
            tally[item, _BY_EVENT + kind] += 1
            tally[item, _BY_EVENT + types + kind] += recent
            if tally[item, _BY_EVENT + kind] == 1 or age[at] < tally[item, _BY_EVENT + 2 * types + kind]:
                tally[item, _BY_EVENT + 2 * types + kind] = age[at]
            if not owning[kind]:
                continue
            previous = seen[item, 0] - 1 - earlier
            later_steps = step[offsets[row + 1] - 1] - step[at]
            if previous < offsets[row]:
                seen[item, 1] = 1
                tally[item, _USERS] += 1
                tally[item, _NEWCOMERS] += recent * recent
                tally[item, _CHANCES] += later_steps
            elif step[previous] == step[at]:
                continue
            else:
                seen[item, 1] += 1
                tally[item, _REPEATERS] += seen[item, 1] == 2
                tally[item, _REPEATS] += 1
                tally[item, _RETURNERS] += recent * recent
                tally[item, _NEXT_STEP] += step[at] - step[previous] == 1
                tally[item, _GAPS] += age[previous] - age[at]
            seen[item, 0] = earlier + at + 1
            tally[item, _EVENTS] += 1
            tally[item, _LAST_STEPS] += later_steps == 0
            tally[item, _FIRST_AGE] = max(tally[item, _FIRST_AGE], age[at])
            for scale in range(len(_HALF_LIVES) - 1, -1, -1):
                tally[item, _FADED + scale] += weight
                weight = weight**4 if weight > 1e-9 else 0.0
