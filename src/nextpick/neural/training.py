"""The order of work in a fit of the networks."""

import numpy as np
import torch

from nextpick.data.views import Snapshot
from nextpick.kernels.arrays import Array
from nextpick.neural.devices import array_of, one_thread
from nextpick.neural.pairs import Lessons
from nextpick.neural.ranking import Lists, draw_lists, fit_ranker
from nextpick.neural.retrieval import Catalogue, TwoTowers
from nextpick.neural.settings import Network

_LAST_PACE = 0.3  # of the learning rates, which fall to it by the last epoch


def train(snapshot: Snapshot, items: Array, catalogue: Catalogue, settings: Network) -> dict[str, Array]:
    """Weights by name, and tables by item code. Empty if the snapshot has nothing to learn from."""
    random, ranking = np.random.default_rng(settings.seed), settings.ranking
    lessons = Lessons(snapshot, items, settings)
    held = min(ranking.examples, int(ranking.share * len(lessons))) if ranking else 0
    with one_thread():
        towers, steps = TwoTowers(lessons, catalogue, random), 0
        for pace in np.linspace(1, _LAST_PACE, settings.epochs).tolist():
            for batch in lessons.batches(range(len(lessons) - held), random):
                towers.learn(batch, pace)
                steps += 1
        if not steps:
            return {}
        # On pairs that the towers have learnt, their cosine looks far better than it will in use.
        lists: list[Lists] = []
        for batch in lessons.batches(range(len(lessons) - held, len(lessons)), random) if ranking else ():
            assert ranking
            lists += draw_lists(towers, batch, ranking)
            towers.learn(batch, _LAST_PACE)
        state = _item_tables(towers, snapshot, items) | towers.layers.arrays()
        return state | (fit_ranker(lists, ranking, random) if ranking and lists else {})


@torch.no_grad()
def _item_tables(towers: TwoTowers, snapshot: Snapshot, items: Array) -> dict[str, Array]:
    if towers.lessons.ledger:
        towers.lessons.ledger.move_to(snapshot.now)
    everything = np.arange(len(items))
    vectors, targets = towers.embed(everything)
    tables = {"vectors": array_of(vectors), "targets": array_of(targets)}
    state = {}
    for name, rows in (tables | {"statistics": towers.lessons.statistics(everything)}).items():
        state[name] = np.zeros((snapshot.n_items, rows.shape[1]), np.float32)
        state[name][items] = rows
    return state
