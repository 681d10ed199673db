import random
from collections import Counter

import pytest
from logs import CODES, Event, assert_rows, candidates_of, product, queries_of, random_histories, random_rows, scored_of

from nextpick.data.durations import DAY, milliseconds
from nextpick.signals.common.aggregation import AGGREGATIONS, Aggregation
from nextpick.signals.common.item_item_scoring import TableUse

NOW = 20 * DAY
OPTIONS = {
    "events": [("add", "buy"), ("click",)],
    "type_weights": [{"cart": 3, "buy": 6}, {"view": 0, "add": 0.5}],
    "last": [1, 3],
    "limit": [1, 4],
    "visit_gap": ["2h"],
    "inverse_position": [True],
    "half_life_steps": [1.5],
    "half_life": ["12h", 2.0],
    "distinct": [True],
    "per_frequency": [True],
    "mean": [True],
    "count": [True],
}


def reference(history, a):
    """{item: weight}. Positions and frequencies are counted among the chosen events."""
    by_type = {CODES[name]: weight for name, weight in a.type_weights.items()}
    if a.visit_gap:
        pauses = [
            at for at in range(1, len(history)) if history[at].time - history[at - 1].time > milliseconds(a.visit_gap)
        ]
        history = history[max(pauses, default=0) :]
    kinds = range(3) if a.events is None else [CODES[name] for name in a.events]
    chosen = [event for event in history if event.kind in kinds and by_type.get(event.kind, 1)][-a.limit :]
    steps = sorted({event.time for event in chosen}, reverse=True)[: a.last]
    chosen = [event for event in chosen if event.time in steps]
    frequency, found = Counter(event.item for event in chosen), {}
    for event in chosen:
        back, weight = steps.index(event.time), by_type.get(event.kind, 1)
        if a.inverse_position:
            weight /= back + 1
        if a.half_life_steps:
            weight /= 2 ** (back / a.half_life_steps)
        if a.half_life:
            half_life = milliseconds(a.half_life) if isinstance(a.half_life, str) else a.half_life * DAY
            weight /= 2 ** ((history[-1].time - event.time) / half_life)
        found.setdefault(event.item, []).append(weight / (frequency[event.item] if a.per_frequency else 1))
    weights = {item: max(own) if a.distinct else sum(own) for item, own in found.items()}
    return {item: weight / (sum(weights.values()) if a.mean else 1) for item, weight in weights.items()}


def check(aggregations, seed):
    """The weights, the proposals and the features. The table lacks the last two items of the histories."""
    histories, table = (
        random_histories(seed),
        [{i: abs(s) + 1 for i, s in row.items()} for row in random_rows(seed, 10)],
    )
    lists = [list(row) for row in random_rows(seed + 1, len(histories))]
    queries = queries_of(histories, NOW)
    sources = TableUse(take=5, retrieve=aggregations).table_sources("t", scored_of(table))
    sources = {source.name: source.compute(queries) for source in sources}
    group = TableUse(features=aggregations).table_features("t", scored_of(table))
    features = dict(zip(group.names, group.compute(queries, candidates_of(lists)), strict=True))
    for aggregation in aggregations:
        weights, name = [reference(history, aggregation) for history in histories], f"t.{aggregation.name}"
        assert_rows(aggregation.over(queries).summed(12), weights)
        used = [dict.fromkeys(row, 1) for row in table] if aggregation.count else table
        sums = [product(row, used) for row in weights]
        assert_rows(sources[name].scored, sums)
        expected = [row.get(item, 0) for row, items in zip(sums, lists, strict=True) for item in items]
        assert features[name] == pytest.approx(expected, rel=1e-4)


def test_every_option_is_covered():
    assert {"name", *OPTIONS} == set(Aggregation.model_fields)


@pytest.mark.parametrize(("name", "value"), [(name, value) for name, values in OPTIONS.items() for value in values])
def test_one_option(name, value):
    check([Aggregation(name="a", **{name: value})], seed=0)


def test_the_built_in_aggregations():
    check(list(AGGREGATIONS.values()), seed=1)


@pytest.mark.parametrize("seed", range(12))
def test_random_combinations(seed):
    rng = random.Random(seed)
    options = [{name: rng.choice(values) for name, values in OPTIONS.items() if rng.random() < 0.4} for _ in range(5)]
    check([Aggregation(name=str(at), **own) for at, own in enumerate(options)], seed)


def test_a_changed_copy_does_not_reuse_the_originals_weights():
    queries, plain = queries_of([[Event(1, 0), Event(2, 1)]], NOW), Aggregation(name="a")
    assert plain.over(queries).scores.tolist() == [1, 1]
    assert plain.model_copy(update={"mean": True}).over(queries).scores.tolist() == [0.5, 0.5]


def test_the_budget_grows_with_the_root_of_the_history():
    queries = queries_of([[Event(0, at) for at in range(length)] for length in (0, 1, 9)], NOW)
    assert TableUse(take=10).budget(queries) == 10
    assert TableUse(take=10, grow=True).budget(queries).tolist() == [0, 10, 30]


@pytest.mark.parametrize(("take", "sources", "features"), [(0, [], ["t.sum", "t.last"]), (3, ["t.sum"], ["t.last"])])
def test_an_aggregation_is_a_source_or_a_feature_but_not_both(take, sources, features):
    use = TableUse(take=take, retrieve=["sum"], features=["sum", "last"])
    table = scored_of([{1: 1}])
    assert [source.name for source in use.table_sources("t", table)] == sources
    assert list(use.table_features("t", table).names) == features


def test_an_unknown_aggregation_is_refused():
    with pytest.raises(ValueError, match="no aggregation 'newest'"):
        TableUse(features=["newest"])
