"""The item: how well it sells, where that is heading, how often it is bought again, and at what price."""

import numpy as np

from nextpick.data.durations import Duration, in_units
from nextpick.data.views import Candidates, Queries, Snapshot
from nextpick.kernels.arrays import Array, kernel
from nextpick.kernels.prefetch import prefetch
from nextpick.signals.base import Features, Signal, State, item_columns, ratio, store_columns

_HALF_LIVES = (0.125, 0.5, 2.0, 8.0)  # in the schema's units; each is four times the one before
_PRIOR = 10.0  # rates are pulled towards the log's mean as if by this many events
# The columns of the kernel's table. Faded counts follow them, then a count, a faded count and an age per event type.
EVENTS, USERS, REPEATERS, REPEATS, NEXT_STEP, CHANCES, GAPS, FIRST_AGE, NEWCOMERS, RETURNERS, LAST_STEPS = range(11)
_FIXED = 11
_AHEAD = 8  # events between asking for their rows and using them


class Popularity(Signal):
    kind: str = "popularity"
    windows: tuple[Duration, ...] = ()  # also count each event type in the last day, week and so on

    def fit(self, snapshot: Snapshot) -> State:
        log, schema = snapshot.log, snapshot.schema
        owning = schema.owns(np.arange(len(schema.events)))
        table = _item_table(log.offsets, log.item, log.event, log.step, snapshot.age, owning, snapshot.n_items).T
        faded, by_event = table[_FIXED : _FIXED + len(_HALF_LIVES)], table[_FIXED + len(_HALF_LIVES) :]
        events = table[EVENTS]
        columns = {f"share_{h:g}_units": _share(row) for h, row in zip(_HALF_LIVES, faded, strict=True)}
        for half_life, short, long in zip(_HALF_LIVES, faded, (faded[2], faded[3], events), strict=False):
            columns[f"trend_{half_life:g}_units"] = _lift(short, long, 1.0)
        columns |= {
            "share": _share(events),
            "users": _share(table[USERS]),
            "newcomers": _share(table[NEWCOMERS]),
            "newcomer_trend": _lift(table[NEWCOMERS], table[USERS], 1.0),
            "returner_trend": _lift(table[RETURNERS], table[REPEATS], 1.0),
            "repeaters": _lift(table[REPEATERS], table[USERS]),
            "repeats": _lift(table[REPEATS], events),
            "repeats_next_step": _lift(table[NEXT_STEP], events),
            "repeats_per_chance": _lift(table[REPEATS], table[CHANCES], 5 * _PRIOR),
            "last_steps": _lift(table[LAST_STEPS], events),
            "cycle": ratio(table[GAPS], table[REPEATS]),
            "time_since_first": np.where(events > 0, table[FIRST_AGE] / (table[FIRST_AGE].max() or 1), np.nan),
        }
        counts, recent, ages = by_event.reshape(3, len(schema.events), -1)
        for code, name in enumerate(schema.events):
            columns[f"{name}.time_since"] = np.where(counts[code] > 0, ages[code], np.nan)
            if len(schema.events) > 1:
                columns[f"{name}.recent_share"] = _share(recent[code])
                columns[f"{name}.rate"] = _lift(counts[code], counts.sum(axis=0))
            for window in self.windows:
                inside = (snapshot.age <= in_units(window, schema.unit)) & (log.event == code)
                columns[f"{name}.share_{window}"] = _share(snapshot.item_totals(inside))
        return store_columns(columns | _values(snapshot))

    def describe(self, state: State, queries: Queries, candidates: Candidates) -> Features:
        features = item_columns(state, candidates)
        if "price.mean" in features:
            history = queries.history
            prices = history.offsets, history.values["price"], candidates.offsets, features["price.mean"]
            features["price.to_user"] = _over_usual(*prices)
        return features


def _share(counts: Array) -> Array:
    return counts / (counts.sum(dtype=np.float64) or 1)


def _lift(part: Array, whole: Array, prior: float = _PRIOR) -> Array:
    """part / whole as a multiple of the log's own rate, so that it holds steady while the log grows."""
    rate = part.sum(dtype=np.float64) / (whole.sum(dtype=np.float64) or 1)
    return (part / (rate or 1) + prior) / (whole + prior)


def _values(snapshot: Snapshot) -> dict[str, Array]:
    columns = {}
    for name in (name for name in snapshot.schema.numbers if name not in snapshot.schema.context):
        values = snapshot.log.values[name]
        known = ~np.isnan(values)
        filled = values if known.all() else np.nan_to_num(values)
        columns[f"{name}.mean"] = ratio(
            snapshot.item_totals(filled), snapshot.item_totals(None if known.all() else known)
        )
        if name == "price":
            recent = snapshot.decay(0.5) * known
            lately = ratio(snapshot.item_totals(filled * recent), snapshot.item_totals(recent))
            columns["price.change"] = ratio(lately, columns["price.mean"])
    return columns


@kernel
def _over_usual(history_offsets: Array, paid: Array, offsets: Array, prices: Array) -> Array:
    """Each candidate's price over the geometric mean of those that its user paid."""
    ratios = np.empty(len(prices), np.float32)
    for row in range(len(offsets) - 1):
        logarithm, product, count = 0.0, 1.0, 0
        for at in range(history_offsets[row], history_offsets[row + 1]):
            if paid[at] > 0:
                product, count = product * paid[at], count + 1
            if not 1e-200 < product < 1e200:
                logarithm, product = logarithm + np.log(product), 1.0
        usual = np.exp((logarithm + np.log(product)) / count) if count else np.nan
        for at in range(offsets[row], offsets[row + 1]):
            ratios[at] = prices[at] / usual
    return ratios


@kernel
def _item_table(
    offsets: Array, item: Array, event: Array, step: Array, age: Array, owning: Array, n_items: int
) -> Array:
    scales, types = len(_HALF_LIVES), len(owning)
    by_event = _FIXED + scales
    table = np.zeros((n_items, by_event + 3 * types), np.float64)
    met = np.zeros((n_items, 2), np.int32)  # the item's latest event, from 1, and how often its user has had it
    for row in range(len(offsets) - 1):
        for at in range(offsets[row], offsets[row + 1]):
            coming = np.int64(item[min(at + _AHEAD, len(item) - 1)])
            prefetch(met, 2 * coming)
            for column in range(0, table.shape[1] + 7, 8):
                prefetch(table, coming * table.shape[1] + min(column, table.shape[1] - 1))
            own, kind = np.uint32(item[at]), np.uint32(event[at])
            weight = 1.0 * np.exp2(np.float32(-min(age[at] / _HALF_LIVES[-1], 40.0)))
            recent = weight**4
            table[own, by_event + kind] += 1
            table[own, by_event + types + kind] += recent
            if table[own, by_event + kind] == 1 or age[at] < table[own, by_event + 2 * types + kind]:
                table[own, by_event + 2 * types + kind] = age[at]
            if not owning[kind]:
                continue
            before, later = met[own, 0] - 1, step[offsets[row + 1] - 1] - step[at]
            if before < offsets[row]:
                met[own, 1] = 1
                table[own, USERS] += 1
                table[own, NEWCOMERS] += recent * recent
                table[own, CHANCES] += later
            elif step[before] == step[at]:
                continue
            else:
                met[own, 1] += 1
                table[own, REPEATERS] += met[own, 1] == 2
                table[own, REPEATS] += 1
                table[own, RETURNERS] += recent * recent
                table[own, NEXT_STEP] += step[at] - step[before] == 1
                table[own, GAPS] += age[before] - age[at]
            met[own, 0] = at + 1
            table[own, EVENTS] += 1
            table[own, LAST_STEPS] += later == 0
            table[own, FIRST_AGE] = max(table[own, FIRST_AGE], age[at])
            for scale in range(scales - 1, -1, -1):
                table[own, _FIXED + scale] += weight
                weight = weight**4 if weight > 1e-9 else 0.0
    return table
