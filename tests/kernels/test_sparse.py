import numpy as np
import pytest
from logs import best, product, random_rows, rows_of, scored_of

from nextpick.kernels.arrays import Ragged
from nextpick.kernels.rows import ranks, row_maxima, row_means, row_shares, row_sums
from nextpick.kernels.sparse import Scored, grouped, places, sparse_matmul


def pairs(rows):
    return [list(row.items()) for row in rows]


@pytest.mark.parametrize("k", [0, 1, 3, 20, 100])
def test_top_is_best_first_with_ties_to_the_lower_code(k):
    rows = random_rows(k, items=60)
    assert pairs(rows_of(scored_of(rows).top(k))) == pairs(best(row, k) for row in rows)


def test_top_filters_before_it_cuts_to_each_rows_own_limit():
    rng, rows = np.random.default_rng(0), random_rows(0)
    limits, allowed = rng.integers(6, size=len(rows)), rng.random(12) < 0.7
    blocked = [sorted(list(row)[:4]) for row in random_rows(1, items=15)]
    expected = [
        best({item: score for item, score in row.items() if allowed[item] and item not in shut}, k)
        for row, shut, k in zip(rows, blocked, limits, strict=True)
    ]
    assert pairs(rows_of(scored_of(rows).top(limits, allowed, Ragged.of(blocked)))) == pairs(expected)


def test_top_orders_extreme_scores_and_ties_both_zeros():
    row = {0: -np.inf, 1: -0.0, 2: 0.0, 3: 1e-30, 4: np.inf, 5: -1e-30, 6: -3e38}
    assert scored_of([row]).top(7).items.tolist() == [4, 3, 1, 2, 5, 6, 0]


def test_summed_adds_repeats_and_drops_zeros_and_negative_codes():
    lists = Ragged.of([[3, 1, 3, -1, 2], [], [3, 0, 0]])
    scores = np.array([1, 2, 4, 8, 0, 1, 2, 3], np.float32)
    assert rows_of(Scored(*lists, scores).summed(4)) == [{3: 5, 1: 2}, {}, {3: 1, 0: 5}]


@pytest.mark.parametrize("missing", [0, -9])
def test_lookup(missing):
    rows, wanted = random_rows(2), random_rows(3)[::-1]
    found = scored_of(rows).lookup(scored_of(wanted).lists, 12, missing)
    assert found.tolist() == [row.get(item, missing) for row, own in zip(rows, wanted, strict=True) for item in own]


@pytest.mark.parametrize("seed", range(3))
def test_spread_is_the_product_and_skips_items_beyond_the_table(seed):
    rows, table = random_rows(seed), random_rows(seed + 9, rows=10, items=20)
    assert rows_of(sparse_matmul(scored_of(rows), scored_of(table), 20)) == [
        {item: total for item, total in product(row, table).items() if total} for row in rows
    ]


def test_parts_concatenate_to_the_whole():
    rows = random_rows(4)
    parts = [scored_of(rows).part(slice(*ends)) for ends in [(0, 7), (7, 7), (7, 30)]]
    assert rows_of(parts[2]) == rows[7:]
    assert rows_of(Scored.concat(parts)) == rows


def test_grouped_keeps_the_order_within_a_row():
    rng = np.random.default_rng(5)
    row, items = rng.integers(6, size=50).astype(np.int32), rng.permutation(50)
    expected = [[(item, item / 2) for item in items[row == at]] for at in range(8)]
    assert pairs(rows_of(grouped(row, items, items / 2, 8))) == expected


def test_ranks_share_ties_and_places_do_not():
    rows = random_rows(6)
    scored = scored_of(rows)
    higher = [sum(other > score for other in row.values()) for row in rows for score in row.values()]
    assert ranks(scored.offsets, scored.scores, scored.offsets, scored.scores).tolist() == higher
    assert places(scored.lists, scored.scores).tolist() == [list(best(row)).index(i) for row in rows for i in row]


def test_row_reductions():
    rows = random_rows(7)
    offsets, _, scores = scored_of(rows)
    sums = [sum(row.values()) for row in rows]
    assert row_sums(offsets, scores).tolist() == sums
    assert row_sums(offsets, np.stack([scores, -scores])).tolist() == [sums, [-total for total in sums]]
    assert row_maxima(offsets, scores).tolist() == [max(row.values(), default=0) for row in rows]
    shares = [abs(score) / (sum(map(abs, row.values())) or 1) for row in rows for score in row.values()]
    assert row_shares(offsets, np.abs(scores)) == pytest.approx(shares)


@pytest.mark.parametrize("rows", [[], [{}, {}]])
def test_empty_lists(rows):
    scored = scored_of(rows)
    assert rows_of(scored.top(3)) == rows_of(scored.summed(1)) == rows_of(sparse_matmul(scored, scored, 1)) == rows
    assert row_sums(scored.offsets, scored.scores).tolist() == [0] * len(rows)


@pytest.mark.parametrize("k", [1, 31, 33, 200, 5000])
@pytest.mark.parametrize("order", ["random", "rising", "falling", "tied"])
def test_top_of_long_rows(k, order):
    rng = np.random.default_rng(k)
    rows = []
    for length in (0, 32, 33, 2 * k + 64, 2 * k + 65, 3000):
        scores = rng.standard_normal(length).astype(np.float32)
        scores = {"rising": np.sort(scores), "falling": -np.sort(scores), "tied": scores.round()}.get(order, scores)
        rows.append(dict(zip(rng.permutation(length).tolist(), scores.tolist(), strict=True)))
    assert pairs(rows_of(scored_of(rows).top(k))) == pairs(best(row, k) for row in rows)


def test_top_keeps_entries_that_are_equal():
    scored = Scored(np.array([0, 90]), np.arange(90, dtype=np.int32) % 3, np.ones(90, np.float32))
    assert scored.top(70).items.tolist() == [0] * 30 + [1] * 30 + [2] * 10


def test_a_sum_that_passes_through_zero_is_listed_once():
    table = scored_of([{0: 1}, {0: -1}, {0: 2}])
    assert sparse_matmul(scored_of([{0: 1, 1: 1, 2: 1}]), table, 1).scores.tolist() == [2]


def test_row_means_skip_missing_values():
    means = row_means(np.array([0, 3, 3, 4]), np.array([1, np.nan, 2, np.nan], np.float32))
    np.testing.assert_array_equal(means, [1.5, np.nan, np.nan])
