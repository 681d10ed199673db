from collections import Counter

import numpy as np
import pytest
from logs import assert_rows, best, random_rows, rows_of, scored_of

from nextpick.decide.item_filter import ItemFilter
from nextpick.kernels.arrays import Ragged

GROUPS = np.array([0, 0, 0, 0, 1, 1, 1, 2, 2, -1, -1, 0, -1], np.int32)
FILTERS = [ItemFilter(), ItemFilter(groups=GROUPS[:, None], cap=1), ItemFilter(groups=GROUPS[:, None], cap=2)]


def listable(items, item_filter):
    kept = []
    for item in items:
        if (
            item_filter.groups is None
            or GROUPS[item] < 0
            or sum(GROUPS[other] == GROUPS[item] for other in kept) < item_filter.cap
        ):
            kept.append(item)
    return kept


@pytest.mark.parametrize("item_filter", FILTERS)
@pytest.mark.parametrize("k", [1, 4, 20])
def test_cut_keeps_the_best_that_fit(item_filter, k):
    rows = random_rows(k)
    expected = [[(item, row[item]) for item in listable(best(row), item_filter)[:k]] for row in rows]
    assert [list(row.items()) for row in rows_of(item_filter.cut(scored_of(rows), k))] == expected


@pytest.mark.parametrize("item_filter", FILTERS)
@pytest.mark.parametrize(("popular", "k"), [(0, 1), (0, 5), (3, 5), (20, 2), (2, 20)])
def test_merge_fuses_ranks_and_fills_until_a_list_is_full(item_filter, popular, k):
    sources = [[best(row, 2) for row in random_rows(seed)] for seed in (1, 2)]
    blocked = [list(row)[:3] for row in random_rows(3)]
    fill = np.random.default_rng(4).permutation(12).astype(np.int32)
    merged = item_filter.merge([scored_of(rows) for rows in sources], Ragged.of(blocked), fill, popular, k, 13)
    for row, (found, shut) in enumerate(zip(rows_of(merged), blocked, strict=True)):
        fused, spare = Counter(), [item for item in fill.tolist() if item not in shut]
        for source in sources:
            for rank, item in enumerate(item for item in source[row] if item not in shut):
                fused[item] += 1 / (rank + 10)
        for rank, item in enumerate(spare[:popular]):
            fused[item] += 0.3 / (rank + 10)
        items = list(fused)
        if len(listable(items, item_filter)) >= k:
            assert found == pytest.approx(dict(fused))
        for item in spare[popular:]:
            if (
                item not in items
                and len(listable(items, item_filter)) < k
                and item in listable([*items, item], item_filter)
            ):
                items.append(item)
        assert sorted(found) == sorted(items)
    full = [min(k, len(listable([item for item in range(12) if item not in shut], item_filter))) for shut in blocked]
    assert item_filter.cut(merged, k).lists.lengths.tolist() == full


def test_merge_without_anything_to_offer():
    assert_rows(
        ItemFilter().merge([scored_of([{1: 1}, {}])], Ragged.of([[1], []]), np.zeros(0, np.int32), 2, 3, 4), [{}, {}]
    )
