import math
import random

import numpy as np
import pytest

from nextpick.errors import InputError
from nextpick.kernels.arrays import NOTHING, Ragged
from nextpick.metrics import NAMES, Metric


def reference(name, k, ranked, true):
    """One query's numerator and denominator, from the definitions."""
    if name == "f1":
        chosen, wanted = set(ranked) or {NOTHING}, set(true) or {NOTHING}
        return 2 * len(chosen & wanted) / (len(chosen) + len(wanted)), 1
    if not true:
        return 0, int(name == "map-all")
    ranks = sorted(ranked.index(item) + 1 for item in true if item in ranked[:k])
    reachable = min(k, len(true))
    if name == "pooled-recall":
        return len(ranks), reachable
    ideal = sum(1 / math.log2(rank + 1) for rank in range(1, reachable + 1))
    return {
        "recall": len(ranks) / len(true),
        "map": sum(hits / rank for hits, rank in enumerate(ranks, 1)) / reachable,
        "ndcg": sum(1 / math.log2(rank + 1) for rank in ranks) / ideal,
        "mrr": 1 / ranks[0] if ranks else 0,
    }[name.removesuffix("-all")], 1


@pytest.mark.parametrize("k", [1, 4, 50])
@pytest.mark.parametrize("name", NAMES)
def test_agrees_with_the_definition(name, k):
    draw = random.Random(k)
    lists = [draw.choices(range(NOTHING, 12), k=draw.randrange(9)) for _ in range(400)]
    truth = [sorted(draw.sample(range(12), draw.randrange(7))) for _ in lists]
    numerator, denominator = Metric(name, k).per_query(Ragged.of(lists), Ragged.of(truth))
    assert numerator.dtype == denominator.dtype == np.float64
    expected = [reference(name, k, ranked, true) for ranked, true in zip(lists, truth, strict=True)]
    np.testing.assert_allclose(np.column_stack([numerator, denominator]), expected)


@pytest.mark.parametrize(
    ("metric", "lists", "truth", "expected"),
    [
        ("map@3", [[1, 9, 2], [5]], [[1, 2], []], 5 / 6),
        ("map-all@3", [[1, 9, 2], [5]], [[1, 2], []], 5 / 12),
        ("map@2", [[1, 2]], [[1, 2, 3]], 1),
        ("map@3", [[1, 1, 2]], [[1, 2]], 5 / 6),
        ("recall@2", [[1, 2], [9]], [[1, 2, 3, 4], [1]], 1 / 4),
        ("pooled-recall@2", [[1, 2], [9]], [[1, 2, 3, 4], [1]], 2 / 3),
        ("pooled-recall@2", [[1, 1, 2]], [[1, 2]], 1 / 2),
        ("pooled-recall@20", [[0], [], [3]], [[0], [1], []], 1 / 2),
        ("ndcg@5", [[7, 8, 1]], [[1]], 1 / 2),
        ("mrr@3", [[NOTHING, 2, 1], [7, 8, 9, 1]], [[1, 2], [1]], 1 / 4),
        ("f1", [[]], [[]], 1),
        ("f1", [[NOTHING]], [[]], 1),
        ("f1", [[NOTHING, 4]], [[]], 2 / 3),
        ("f1", [[NOTHING, 4, 4]], [[4]], 2 / 3),
        ("f1", [[], [4]], [[4], []], 0),
    ],
)
def test_known_answers(metric, lists, truth, expected):
    assert Metric.parse(metric, 10).value(Ragged.of(lists), Ragged.of(truth)) == pytest.approx(expected)


@pytest.mark.parametrize("name", NAMES)
def test_is_nan_when_nobody_counts(name):
    metric = Metric(name, 5)
    assert math.isnan(metric.value(Ragged.empty(0), Ragged.empty(0)))
    assert math.isnan(metric.value(Ragged.of([[1]]), Ragged.empty(1))) != metric.counts_everyone


def test_rows_must_match():
    with pytest.raises(ValueError, match="2 lists"):
        Metric("map", 5).value(Ragged.empty(2), Ragged.empty(1))


@pytest.mark.parametrize(("text", "spelt"), [("MAP@12", "map@12"), (" Map-All ", "map-all@7"), ("F1", "f1")])
def test_parses_and_prints(text, spelt):
    metric = Metric.parse(text, 7)
    assert str(metric) == spelt
    assert Metric.parse(spelt, 99) == metric


@pytest.mark.parametrize(
    ("text", "message"),
    [("auc", "pooled-recall, map"), ("map@x", "map@12"), ("", "Unknown"), ("map@0", "between"), ("f1@5", "no @k")],
)
def test_rejects_other_text(text, message):
    with pytest.raises(InputError, match=message):
        Metric.parse(text, 7)
