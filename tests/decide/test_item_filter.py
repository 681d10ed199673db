import numpy as np
import pytest
from logs import best, random_rows, rows_of, scored_of

from nextpick.decide.item_filter import ItemFilter
from nextpick.kernels.arrays import Ragged

GROUPS = np.array([0, 0, 0, 0, 1, 1, 1, 2, 2, -1, -1, 0, -1], np.int32)
FILTERS = [ItemFilter(), *(ItemFilter(None, GROUPS[:, None], np.int32(caps)) for caps in ([1, 1, 1], [2, 3, 1]))]


def listable(items, item_filter):
    kept = []
    for item in items:
        group = GROUPS[item]
        if item_filter.groups is None or group < 0 or (GROUPS[kept] == group).sum() < item_filter.caps[group]:
            kept.append(item)
    return kept


@pytest.mark.parametrize("item_filter", FILTERS)
@pytest.mark.parametrize("k", [1, 4, 20])
def test_cut_keeps_the_best_that_fit(item_filter, k):
    rows = random_rows(k)
    expected = [[(item, row[item]) for item in listable(best(row), item_filter)[:k]] for row in rows]
    assert [list(row.items()) for row in rows_of(item_filter.cut(scored_of(rows), k))] == expected


@pytest.mark.parametrize("item_filter", FILTERS)
@pytest.mark.parametrize("k", [1, 5, 20])
def test_fill_adds_the_first_best_sellers_that_fit(item_filter, k):
    listed = [listable(best(row), item_filter)[: min(k, 2)] for row in random_rows(1)]
    shut_out = [list({*own, *list(row)[:3]}) for own, row in zip(listed, random_rows(3), strict=True)]
    sellers = np.random.default_rng(4).permutation(12).astype(np.int32)
    expected = [
        listable(own + [item for item in sellers.tolist() if item not in shut], item_filter)[len(own) : k]
        for own, shut in zip(listed, shut_out, strict=True)
    ]
    assert (
        item_filter.fill(Ragged.of(listed), Ragged.of(shut_out), sellers, k, 13, item_filter.allowed).to_lists()
        == expected
    )
