import numpy as np

from nextpick.kernels.arrays import offsets_of
from nextpick.rankers.examples import Examples


def examples_of(items_by_user, true=()):
    """Each row's values follow from its item, and each query's from its user, so that a mix-up shows."""
    user = np.array(list(items_by_user))
    items = np.concatenate(list(items_by_user.values())).astype(np.int32)
    return Examples(
        offsets=offsets_of([len(row) for row in items_by_user.values()]),
        items=items,
        names=("tens", "hundreds"),
        features=np.array([10 * items, 100 * items], np.float32),
        label=np.isin(items, true),
        negative_share=items / 10,
        sample_key=items / 100,
        user=user,
        fold=user + 1,
        replicate=user + 2,
        query_weight=user + 0.5,
    )


def assert_same(actual, expected):
    for name in Examples.__dataclass_fields__:
        np.testing.assert_equal(getattr(actual, name), getattr(expected, name), err_msg=name)


def test_parts_are_joined_in_order_and_let_go():
    parts = [examples_of({5: [1, 2], 6: []}, true=[2]), examples_of({7: [3]}), examples_of({8: [4, 5]}, true=[4])]
    assert_same(Examples.concat(parts), examples_of({5: [1, 2], 6: [], 7: [3], 8: [4, 5]}, true=[2, 4]))
    assert parts == []


def test_a_subset_drops_the_queries_that_it_empties():
    examples = examples_of({5: [1, 2], 6: [3], 7: [4, 5]}, true=[2, 3])
    assert_same(examples.subset(np.isin(examples.items, [2, 4, 5])), examples_of({5: [2], 7: [4, 5]}, true=[2]))
    assert_same(examples_of({5: [1], 6: []}).subset(np.array([True])), examples_of({5: [1]}))


def test_a_subset_has_the_features_in_the_order_asked_and_copies_only_if_it_must():
    examples = examples_of({5: [1, 2]})
    every = np.array([True, True])
    assert examples.subset(every, ["hundreds", "tens"]).features.tolist() == [[100, 200], [10, 20]]
    assert examples.subset(every) is examples


def test_a_positive_outside_the_rows_does_not_keep_its_query():
    examples = examples_of({5: [1, 2, 3], 6: [4, 5], 7: [6]}, true=[1, 4])
    rows = ~np.isin(examples.items, [3, 4])
    assert examples.items[examples.in_positive_queries(rows)].tolist() == [1, 2]
