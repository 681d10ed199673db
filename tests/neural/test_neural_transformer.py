from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from logs import SHOP, Event, log_of, random_histories, snapshot_of
from shops import day, lists, quick
from shops import log_of as table_of

from nextpick import Recommender
from nextpick.data.durations import DAY, HOUR
from nextpick.neural.sequence.examples import SequenceWindows
from nextpick.neural.sequence.serving import next_step_vectors
from nextpick.signals.transformer import Transformer

torch = pytest.importorskip("torch")

SMALL = {"width": 16, "epochs": 30, "batch": 256, "negatives": 32, "dropout": 0, "learning_rate": 0.01}


def test_every_step_but_a_users_first_is_predicted_once_from_the_one_before():
    histories = random_histories(0)
    examples = SequenceWindows(snapshot_of(histories, now=100 * DAY), Transformer(history=3, batch=8))
    found = []
    for numbers in examples.epoch(np.random.default_rng(0), in_order=True):
        batch = examples.batch(numbers)
        inputs = np.split(batch.items, batch.windows.events.offsets[1:-1])
        found += zip(map(list, inputs), batch.targets.to_lists(), strict=True)
        assert batch.windows.filled.shape[1] <= 3
    expected = []
    for history in histories:
        steps = [[event.item for event in history if event.time == time] for time in sorted({e.time for e in history})]
        expected += pairwise(steps)
    assert sorted(found) == sorted(expected)


def test_no_step_sees_a_later_one():
    from nextpick.neural.sequence.modules import Block
    from nextpick.neural.sequence.steps import MARKS, distances

    block = Block(8, np.random.default_rng(0))
    steps, marks = torch.ones(2, 5, 8), torch.ones(2, 5, MARKS)
    steps[1, 3:, :4] = -1
    marks[1, 3:] = 0
    same, changed = block(steps, marks, torch.from_numpy(distances(5)))
    assert torch.equal(same[:3], changed[:3])
    assert not torch.allclose(same[3], changed[3])


def next_items(histories, asked, **settings):
    signal = Transformer(**SMALL | settings)
    state = signal.fit(snapshot_of(histories, now=100 * DAY))
    return (next_step_vectors(state, signal, log_of(asked), SHOP) @ state["vectors"].T).argmax(axis=1).tolist()


def test_it_learns_that_order_matters():
    orders = [[Event(item, at * HOUR) for at, item in enumerate(items)] for items in ([0, 1, 4, 2], [1, 0, 4, 3])]
    assert next_items(orders * 100, [history[:3] for history in orders], layers=2, batch=64) == [2, 3]


def test_it_learns_that_a_pause_matters():
    paces = [[Event(0, 0), Event(1, gap), Event(item, gap + HOUR)] for gap, item in ((1000, 2), (DAY, 3))]
    assert next_items(paces * 100, [history[:2] for history in paces]) == [2, 3]


def test_an_item_with_no_events_is_placed_by_its_attributes():
    kinds = ("lamp", "bulb", "razor", "blade")
    items = pl.DataFrame([(f"{kind}{n}", kind) for kind in kinds for n in range(9)], ["item", "shelf"], orient="row")
    rows = []
    for user in range(400):
        first, second = kinds[2 * (user % 2) :][:2]
        rows += [(user, f"{first}{user // 2 % 8}", user % 20), (user, f"{second}{user // 16 % 8}", user % 20 + 1)]
    signals = {"next": {"kind": "transformer", **SMALL, "epochs": 8, "every": 3}}
    recipe = quick(signals=signals, rankers={"main": {"kind": "column", "column": "next.cosine"}})
    model = Recommender("purchase", k=1, only="new", recipe=recipe).fit(table_of(*rows), items)
    newcomers = pl.DataFrame({"user": [900, 901], "item": ["lamp8", "razor8"], "time": day(20)})
    listed = model.recommend(history=newcomers, deny=[f"{kind}8" for kind in kinds])  # launches are ranked apart
    assert [own[0][:-1] for own in lists(listed).values()] == ["bulb", "blade"]
