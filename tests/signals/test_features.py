"""Events in, known values out. Times are days."""

from math import log, nan

import numpy as np
import polars as pl
import pytest
from logs import (
    SHOP,
    Event,
    assert_rows,
    baskets,
    candidates_of,
    features_of,
    queries_of,
    random_histories,
    snapshot_of,
    sources_of,
)

from nextpick.data.durations import DAY
from nextpick.data.schema import Schema
from nextpick.signals.activity import Activity
from nextpick.signals.categories import Categories
from nextpick.signals.history import History
from nextpick.signals.popularity import Popularity
from nextpick.signals.similar_users import SimilarUsers

NOW = 10 * DAY
PLAIN, PRICED = Schema(), Schema(numbers=("price",))
SHOPPER = baskets({0: [0, 1], 2: [0], 3: [2], 8: [0, 2]})
PRICES = [1, 4, 2, 8, nan, 16]
CATALOGUE = pl.DataFrame({"aisle": ["a", "a", "b", "b", "c", None], "weight": [1.0, 2, 3, 4, 5, None]})


def describe(signal, histories, lists, schema=PLAIN, catalogue=None, **values):
    state = signal.fit(snapshot_of(histories, NOW, 6, schema, catalogue, **values))
    return features_of(signal, state, queries_of(histories, NOW, 9, schema, **values), candidates_of(lists))


def assert_features(found, expected):
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-4, atol=1e-6, err_msg=name)


def test_history():
    found = describe(History(), [SHOPPER, []], [[0, 1, 2, 3], [0]], PRICED, price=PRICES)
    expected = {
        "count": [3, 1, 2, 0, 0],
        "share": [3 / 4, 1 / 4, 2 / 4, 0, nan],
        "steps_since": [1, 4, 1, nan, nan],
        "steps_since_first": [4, 4, 2, nan, nan],
        "rate_since_first": [3 / 4, 1 / 4, 1, nan, nan],
        "steps_overdue": [1 / 1.5, nan, 1, nan, nan],
        "pattern": [0b10110, 0b00010, 0b11000, 0, 0],
        "streak": [1, 0, 2, 0, 0],
        "items_since": [0, 2, 0, nan, nan],
        "share_1_steps": [11 / 15, 1 / 15, 12 / 15, 0, nan],
        "time_since": [2, 10, 2, nan, nan],
        "time_since_first": [10, 10, 7, nan, nan],
        "cycle": [4, nan, 5, nan, nan],
        "cycle_spread": [0.5, nan, 0, nan, nan],
        "last_gap": [6, nan, 5, nan, nan],
        "overdue": [2 / 4, nan, 2 / 5, nan, nan],
        "past_longest_gap": [-4, nan, -3, nan, nan],
        "dwell": [nan, 2, nan, nan, nan],
        "count_3_units": [sum(0.5 ** (age / 3) for age in ages) for ages in ([10, 8, 2], [10], [7, 2], [], [])],
        "price.mean": [1.5, 4, 12, nan, nan],
        "price.last": [2, 4, 16, nan, nan],
    }
    assert_features(found, expected)


def test_history_counts_owning_events_once_a_step_and_each_type_apart():
    history = [Event(0, DAY, 0), Event(0, 2 * DAY, 1), Event(0, 2 * DAY, 2), Event(1, 5 * DAY, 0)]
    found = describe(History(), [history], [[0, 1]], SHOP.model_copy(update={"owning": ("add", "buy")}))
    expected = {"count": [1, 0], "view.count": [1, 1], "view.steps_since": [3, 1], "buy.time_since": [8, nan]}
    assert_features(found, expected)


def test_history_on_random_events():
    histories = random_histories(0, items=6)
    found = describe(History(), histories, [range(6)] * len(histories), SHOP)
    expected = {"count": [], "steps_since": [], "streak": [], "last_gap": []}
    for history in histories:
        steps = sorted({event.time for event in history}, reverse=True)
        for item in range(6):
            times = sorted({event.time for event in history if event.item == item}, reverse=True)
            expected["count"].append(len(times))
            expected["steps_since"].append(steps.index(times[0]) + 1 if times else nan)
            expected["streak"].append([*(time in times for time in steps), False].index(False))
            expected["last_gap"].append((times[0] - times[1]) / DAY if len(times) > 1 else nan)
    assert_features(found, expected)


def test_activity():
    found = describe(Activity(), [SHOPPER, [], baskets({9: [1]})], [[0], [0], [0]], PRICED, price=[*PRICES, nan])
    expected = {
        "events": [6, 0, 1],
        "steps": [4, 0, 1],
        "items": [3, 0, 1],
        "novelty": [0.5, nan, 1],
        "basket_size": [1.5, nan, 1],
        "last_basket_size": [2, 0, 1],
        "time_since": [2, nan, 1],
        "time_since_first": [10, nan, 1],
        "cycle": [8 / 3, nan, nan],
        "last_gap": [5, nan, nan],
        "price.mean": [31 / 5, nan, nan],
    }
    assert_features(found, expected)


def test_activity_by_event_type():
    found = describe(Activity(), [[Event(0, 0), Event(1, 1), Event(1, 2, 2)], []], [[0], [0]], SHOP)
    assert_features(found, {"last_event": [2, nan], "view.share": [2 / 3, nan], "add.share": [0, nan]})


def test_popularity():
    histories = [SHOPPER, baskets({9: [0, 1]})]
    found = describe(Popularity(windows=["2d"]), histories, [[0, 1, 2], [3, 8]], PRICED, price=[*PRICES, 6, 4])
    ages = [10, 8, 2, 1], [10, 1], [7, 2], [], []
    expected = {
        "share": [4 / 8, 2 / 8, 2 / 8, 0, 0],
        "users": [2 / 5, 2 / 5, 1 / 5, 0, 0],
        "cycle": [4, nan, 5, nan, nan],
        "time_since_first": [1, 1, 0.7, nan, nan],
        "event.time_since": [1, 1, 2, nan, nan],
        "event.share_2d": [2 / 4, 1 / 4, 1 / 4, 0, 0],
        "repeats": [(2 / (3 / 8) + 10) / 14, 10 / 12, (1 / (3 / 8) + 10) / 12, 1, 1],
        "price.mean": [3, 4, 12, nan, nan],
        "price.to_user": [3 / 4, 1, 3, nan, nan],
    }
    for half_life in (0.125, 0.5, 2, 8):
        faded = np.array([sum(0.5 ** (age / half_life) for age in own) for own in ages])
        expected[f"share_{half_life:g}_units"] = faded / faded.sum()
    assert_features(found, expected)


def test_categories():
    found = describe(Categories(), [SHOPPER, []], [[0, 1, 3, 4, 5, 8], [0]], catalogue=CATALOGUE)
    zero, one, two = (sum(0.5 ** ((8 - day) / 8) for day in days) for days in ([0, 2, 8], [0], [3, 8]))
    liked, sold = (zero + one) / (zero + one + two), 2**-10 + 2**-8 + 2**-2
    expected = {
        "weight": [1, 2, 4, 5, nan, nan, 1],
        "aisle.affinity": [liked, liked, 1 - liked, 0, nan, nan, 0],
        "aisle.loyalty": [zero / (zero + one), one / (zero + one), 0, nan, nan, nan, nan],
        "aisle.since": [2, 2, 2, nan, nan, nan, nan],
        "aisle.steps": [3, 3, 2, 0, nan, nan, 0],
        "aisle.diversity": [2, 2, 1, 0, nan, nan, 0],
        "aisle.recent_diversity": [1, 1, 1, 0, nan, nan, 0],
        "aisle.item_share": np.array([sold, 2**-10, 0, nan, nan, nan, sold]) / (sold + 2**-10),
    }
    assert_features(found, expected)


def test_categories_propose_their_sellers_and_their_unsold_items():
    signal = Categories(take=2, retrieve="sum")
    state = signal.fit(snapshot_of([baskets({9: [0, 1, 2]}), baskets({9: [0]})], NOW, 6, PLAIN, CATALOGUE))
    queries = queries_of([baskets({1: [1], 2: [1]}), baskets({1: [3]}), baskets({1: [5, 8]})], NOW, 9, PLAIN)
    scored = sources_of(signal, state, queries)["aisle.sellers"].scored.top(5)
    assert scored.lists.to_lists() == [[0, 1], [2, 3], []]
    assert scored.scores == pytest.approx([4 / 3, 2 / 3, 1, 0], abs=1e-3)


@pytest.mark.parametrize("signal", [History(), Activity(), Popularity(), Categories()], ids=lambda signal: signal.kind)
def test_a_value_depends_on_neither_the_other_queries_nor_the_other_candidates(signal):
    histories = random_histories(1, users=6, items=6)
    state = signal.fit(snapshot_of(histories, NOW, 6, SHOP, CATALOGUE))
    whole = features_of(signal, state, queries_of(histories, NOW, 6), candidates_of([range(6)] * 6))
    for user, history in enumerate(histories):
        for item in range(6):
            alone = features_of(signal, state, queries_of([history], NOW, 6), candidates_of([[item]]))
            assert alone.keys() == whole.keys()
            for name, values in whole.items():
                assert alone[name][0] == pytest.approx(values[6 * user + item], rel=1e-5, nan_ok=True), name


@pytest.mark.parametrize(
    "options",
    [{}, {"idf": 0}, {"sharpness": 3}, {"last": 3}, {"events": ["buy"]}, {"half_life": 4}, {"offer_half_life": 4}],
    ids=str,
)
def test_similar_users_vote_by_similarity_and_never_for_themselves(options):
    histories, now, signal = random_histories(2), 12 * DAY, SimilarUsers(take=5, retrieve=["sum"], **options)

    def profile(history, half_life, kinds):
        weights = np.zeros(12)
        for event in history[-signal.last :]:
            weights[event.item] += (event.kind in kinds) * 0.5 ** ((now - event.time) / DAY / (half_life or np.inf))
        return np.minimum(weights, np.sqrt(weights))

    matched = np.array([profile(history, signal.half_life, range(3)) for history in histories])
    offered = np.array([profile(h, signal.offer_half_life, [2] if signal.events else range(3)) for h in histories])
    rarity = [log(1 + sum(map(bool, histories)) / max(users, 1)) ** signal.idf for users in (matched > 0).sum(axis=0)]
    norms = np.array([np.linalg.norm(np.maximum(row[row > 0], 1)) or 1 for row in matched])
    expected = []
    for user, history in enumerate(histories):
        votes = sum((matched[:, e.item] * rarity[e.item] / norms for e in history), np.zeros(len(histories)))
        votes[user] = 0
        votes **= signal.sharpness
        expected.append({item: score for item, score in enumerate(votes @ offered / (votes.sum() or 1)) if score})
    queries = queries_of(histories, now, users=range(len(histories)))
    assert_rows(sources_of(signal, signal.fit(snapshot_of(histories, now)), queries)["sum"].scored, expected)


def test_similar_users_do_not_pass_on_events_older_than_seven_half_lives():
    signal = SimilarUsers(take=5, retrieve=["sum"], offer_half_life=1)
    history = [Event(1, NOW - 8 * DAY), Event(2, NOW - 6 * DAY), Event(0, NOW - DAY)]
    found = sources_of(signal, signal.fit(snapshot_of([history], NOW)), queries_of([[Event(0, NOW - DAY)]], NOW))
    assert_rows(found["sum"].scored, [{0: 2**-1, 2: 2**-6}])


@pytest.mark.parametrize("options", [{"neighbours": 1}, {"sample": 1}], ids=str)
def test_similar_users_keep_the_best_match(options):
    signal = SimilarUsers(take=5, retrieve=["sum"], **options)
    state = signal.fit(snapshot_of([baskets({1: [0, 2, 3]}), baskets({1: [0, 1]})], NOW))
    assert_rows(sources_of(signal, state, queries_of([baskets({2: [0]})], NOW))["sum"].scored, [{0: 1, 1: 1}])


def test_popularity_sets_a_candidate_beside_the_last_item():
    snapshot = snapshot_of([[Event(0, 0), Event(1, DAY)], [Event(1, DAY)], [Event(1, 2 * DAY)]], now=4 * DAY)
    signal, queries = Popularity(last_item=True), queries_of([[Event(0, 0), Event(1, DAY)]], 4 * DAY)
    group = signal.feature_groups(signal.fit(snapshot), queries.blank())[-1]
    found = dict(zip(group.names, group.compute(queries, candidates_of([[0, 1]])), strict=True))
    assert found["last_item.share"].tolist() == [0.75, 0.75]
    assert found["last_item.share_ratio"] == pytest.approx([1 / 3, 1])
    assert found["last_item.age_gap"].tolist() == [0.25, 0]
