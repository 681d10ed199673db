"""The order of work in a fit of the networks."""

import numpy as np
import torch

from nextpick.data.snapshot import Snapshot
from nextpick.kernels.arrays import Array
from nextpick.neural.devices import to_array, using_device
from nextpick.neural.modules import stored_weights
from nextpick.neural.pairs import TrainingPairs
from nextpick.neural.ranking import RankerTrainer
from nextpick.neural.retrieval import ItemInputs, TowerTrainer, TwoTowers
from nextpick.neural.serving import RANKER_PREFIX
from nextpick.neural.settings import TowerSettings

_LAST_RATE_FACTOR = 0.3  # the learning rates fall to this share by the last epoch


@using_device()
def train(snapshot: Snapshot, items: Array, inputs: ItemInputs, settings: TowerSettings) -> dict[str, Array]:
    """Weights by name, and tables by item code. Empty if the snapshot has nothing to learn from.

    Args:
        snapshot: The events to learn from.
        items: The codes of the items that get a vector.
        inputs: What those items start with.
        settings: The networks' settings.
    """
    random = np.random.default_rng(settings.seed)
    pairs = TrainingPairs(snapshot, items, settings)
    ranking = settings.ranking
    # On pairs that the towers have learnt, their cosine looks far better than it will in use.
    # So the ranker gets the latest pairs first.
    first_held_out = len(pairs)
    if ranking:
        first_held_out -= min(ranking.examples, int(ranking.share * len(pairs)))

    trainer = TowerTrainer(pairs, inputs, random)
    for factor in np.linspace(1, _LAST_RATE_FACTOR, settings.epochs).tolist():
        trainer.optimisers.scale_rates(factor, factor)
        for batch in pairs.batches(range(first_held_out), random):
            trainer.step(batch)
    if not trainer.steps:
        return {}

    ranker = None
    if ranking:
        ranker_trainer = RankerTrainer(ranking, len(pairs) - first_held_out, random)
        trainer.optimisers.scale_rates(_LAST_RATE_FACTOR, _LAST_RATE_FACTOR)
        for batch in pairs.batches(range(first_held_out, len(pairs)), random):
            ranker_trainer.meet(trainer.towers, batch)
            trainer.step(batch)
        ranker = ranker_trainer.finished()

    state = _item_tables(trainer.towers, snapshot, items)
    state |= stored_weights(trainer.towers.query_tower)
    if ranker is not None:
        state |= stored_weights(ranker, RANKER_PREFIX)
    return state


@torch.no_grad()
def _item_tables(towers: TwoTowers, snapshot: Snapshot, items: Array) -> dict[str, Array]:
    """The item tower's outputs as of the snapshot, so that a request need not run it."""
    if towers.pairs.item_stats is not None:
        towers.pairs.item_stats.move_to(snapshot.now)
    numbers = np.arange(len(items))
    vectors, targets = towers.embed_items(numbers)
    tables = {
        "vectors": to_array(vectors),
        "targets": to_array(targets),
        "statistics": towers.pairs.statistics(numbers),
    }
    state = {}
    for name, rows in tables.items():
        state[name] = np.zeros((snapshot.n_items, rows.shape[1]), np.float32)
        state[name][items] = rows
    return state
