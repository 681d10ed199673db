import random
from collections import Counter
from itertools import product as combinations

import pytest
from logs import CODES, SHOP, Event, assert_rows, best, product, random_histories, rows_of, snapshot_of

from nextpick.data.durations import DAY, HOUR, milliseconds
from nextpick.signals.covisit.pair_counting import count_pairs
from nextpick.signals.covisit.patterns import Pattern
from nextpick.signals.covisit.signal import Covisit

SELECTIONS = {
    "events": [("add", "buy"), ("click",)],
    "recent": ["3d", 4.5],
    "visit_gap": ["2h"],
    "distinct": [True],
    "last": [2, 5],
    "once": [True],
}
PAIRS = {
    "anchors": [("view",), ("cart", "order")],
    "neighbours": [("buy",), ("click", "add")],
    "window": ["1h", "3h", "1d"],
    "distance": [0, 1, 3],
    "direction": ["forward", "backward"],
    "type_weights": [{"cart": 3, "buy": 6}, {"view": 0, "add": 0.5}],
    "weigh_type_of": ["anchor", "weaker"],
    "recency": [3],
    "half_life": ["1d", 2.5],
    "inverse_distance": [True],
    "inverse_root_length": [True],
    "normalize": ["max", "sum", "cosine", "pair-cosine"],
    "top": [1, 3],
}


def span(value):
    return milliseconds(value) if isinstance(value, str) else value * DAY


def among(event, names):
    return names is None or event.kind in [CODES[name] for name in names]


def visits(history, p, now):
    runs = []
    for event in history:
        if p.recent and now - event.time > span(p.recent):
            continue
        if not runs or (p.visit_gap and event.time - runs[-1][-1].time > span(p.visit_gap)):
            runs.append([])
        runs[-1].append(event)
    for run in runs:
        kept = [event for event in run if among(event, p.events)]
        if p.distinct:
            kept = [event for at, event in enumerate(kept) if event.item not in [e.item for e in kept[at + 1 :]]]
        yield kept[-p.last :]


def reference(histories, nows, p, items):
    """Every pair written out, before the cut to the top. Steps are counted among the selected events."""
    oldest = max(now - event.time for history, now in zip(histories, nows, strict=True) for event in history)
    by_type = {CODES[name]: weight for name, weight in p.type_weights.items()}
    sums, mass, pair_mass = [Counter() for _ in range(items + 1)], Counter(), Counter()
    for history, now in zip(histories, nows, strict=True):
        for visit in visits(history, p, now):
            steps, found = sorted({event.time for event in visit}), {}
            for a in visit:
                own = 1 + p.recency * (1 - (now - a.time) / oldest)
                own *= 0.5 ** ((now - a.time) / span(p.half_life)) if p.half_life else 1
                own /= len(visit) ** 0.5 if p.inverse_root_length else 1
                mass[a.item] += own
                for b in visit:
                    apart = steps.index(b.time) - steps.index(a.time)
                    types = {"anchor": by_type.get(a.kind, 1), "neighbour": by_type.get(b.kind, 1)}
                    weight = own * types.get(p.weigh_type_of, min(types.values()))
                    if (
                        a.item != b.item
                        and weight > 0
                        and among(a, p.anchors)
                        and among(b, p.neighbours)
                        and (p.window is None or abs(a.time - b.time) < span(p.window))
                        and (p.distance is None or abs(apart) <= p.distance)
                        and {"both": True, "forward": apart > 0, "backward": apart < 0}[p.direction]
                    ):
                        weight /= max(abs(apart), 1) if p.inverse_distance else 1
                        found.setdefault((a.item, b.item), []).append(weight)
            for (anchor, other), weights in found.items():
                sums[anchor][other] += max(weights) if p.once else sum(weights)
                pair_mass[anchor] += 1 if p.once else len(weights)

    def scale(anchor, other):
        return {
            "none": 1,
            "max": max(sums[anchor].values()),
            "sum": sum(sums[anchor].values()),
            "cosine": (mass[anchor] * mass[other]) ** 0.5,
            "pair-cosine": (pair_mass[anchor] * max(pair_mass[other], 1)) ** 0.5,
        }[p.normalize]

    return [{b: total / scale(a, b) for b, total in row.items()} for a, row in enumerate(sums)]


def assert_top(table, expected, top):
    """Rounding may decide between near ties, so each score is checked, and then that the scores are the best."""
    for found, wanted in zip(rows_of(table), expected, strict=True):
        assert found == pytest.approx({item: wanted.get(item, 0) for item in found}, rel=1e-4, abs=0)
        assert list(found.values()) == pytest.approx(list(best(wanted, top).values()), rel=1e-4, abs=0)


def check(patterns, seed, calendar=True, items=12):
    histories = random_histories(seed, items=items)
    now = max(event.time for history in histories for event in history) + HOUR
    nows = [now if calendar or not history else history[-1].time + DAY for history in histories]
    snapshot = snapshot_of(histories, now, items, SHOP.model_copy(update={"calendar": calendar}))
    for pattern, shared in zip(patterns, count_pairs(snapshot, patterns), strict=True):
        expected = reference(histories, nows, pattern, items)
        assert_top(shared, expected, pattern.top)
        assert rows_of(count_pairs(snapshot, [pattern])[0]) == rows_of(shared)


def drawn(rng, options):
    return {name: rng.choice(values) for name, values in options.items() if rng.random() < 0.35}


def test_every_option_is_covered():
    assert set(SELECTIONS | PAIRS) == set(Pattern.model_fields)


@pytest.mark.parametrize(("name", "value"), [(n, v) for n, values in (SELECTIONS | PAIRS).items() for v in values])
def test_one_option(name, value):
    needs = {"type_weights": {"view": 2, "buy": 6}} if name == "weigh_type_of" else {}
    check([Pattern(**{name: value}, **needs)], seed=0)


@pytest.mark.parametrize(("seed", "calendar"), list(combinations(range(12), [True, False])))
def test_random_patterns_alone_and_sharing_a_walk(seed, calendar):
    rng = random.Random(2 * seed + calendar)
    selections = [drawn(rng, SELECTIONS) for _ in range(2)]
    check([Pattern(**selections[at % 2], **drawn(rng, PAIRS)) for at in range(6)], seed, calendar)


@pytest.mark.parametrize("threads", ["1", "3"])
def test_tables_that_span_shards(monkeypatch, threads):
    monkeypatch.setenv("NEXTPICK_THREADS", threads)
    check([Pattern(normalize="pair-cosine"), Pattern(top=2)], seed=1, items=150)


def test_ties_go_to_the_lower_code():
    snapshot = snapshot_of([[Event(item, at) for at, item in enumerate([0, 5, 3, 4, 1])]], DAY)
    assert list(rows_of(count_pairs(snapshot, [Pattern(top=2)])[0])[0]) == [1, 3]


def test_an_empty_log_gives_empty_tables():
    patterns = [Pattern(normalize=name, recency=1) for name in PAIRS["normalize"]]
    for table in count_pairs(snapshot_of([[], []], DAY), patterns):
        assert_rows(table, [{}] * 13)


@pytest.mark.parametrize("top", [3, 30])
def test_two_hops_start_from_the_twenty_best_neighbours(top):
    histories = random_histories(2, users=40, items=40)
    signal = Covisit(patterns={"far": {"hops": 2, "top": top}})
    table = signal.tables(signal.fit(snapshot_of(histories, 20 * DAY, 40)))["far"]
    near = [best(row, top) for row in reference(histories, [20 * DAY] * 40, Pattern(), 40)]
    far = [{b: s for b, s in product(best(row, 20), near).items() if b != a} for a, row in enumerate(near)]
    assert_rows(table, [best(row, top) for row in far])


def test_defaults_apply_and_patterns_for_absent_events_are_left_out():
    patterns = {"one": {}, "two": {"top": 2}, "absent": {"events": ["wish"]}}
    signal = Covisit.model_validate({"defaults": {"top": 1}, "patterns": patterns})
    tables = signal.tables(signal.fit(snapshot_of(random_histories(3), 20 * DAY)))
    assert {name: table.lists.lengths.max() for name, table in tables.items()} == {"one": 1, "two": 2}


@pytest.mark.parametrize(("gap", "paired"), [(9000, True), (10_000, False), (10_001, False)])
def test_a_window_is_strict_to_the_second(gap, paired):
    snapshot = snapshot_of([[Event(0, 0), Event(1, gap)]], DAY)
    assert (1 in rows_of(count_pairs(snapshot, [Pattern(window="10s")])[0])[0]) == paired
