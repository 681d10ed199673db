"""The order of work in a fit of the networks."""

import hashlib
import io
from typing import Any

import numpy as np
import torch

from nextpick.data.snapshot import Snapshot
from nextpick.kernels.arrays import Array
from nextpick.neural.devices import device, to_array, using_device
from nextpick.neural.modules import stored_weights
from nextpick.neural.pairs import TrainingPairs
from nextpick.neural.ranking import RankerTrainer
from nextpick.neural.retrieval import ItemInputs, TowerTrainer, TwoTowers
from nextpick.neural.serving import RANKER_PREFIX
from nextpick.neural.settings import TowerSettings

_LAST_RATE_FACTOR = 0.3  # the learning rates fall to this share by the last epoch


@using_device()
def train(
    snapshot: Snapshot, items: Array, inputs: ItemInputs, settings: TowerSettings, checkpoint: Array | None = None
) -> tuple[dict[str, Array], Array | None]:
    """Weights by name with tables by item code, and a checkpoint if the pairs are by day.

    There are no weights if the snapshot has nothing to learn from.

    Args:
        snapshot: The events to learn from.
        items: The codes of the items that get a vector.
        inputs: What those items start with.
        settings: The networks' settings.
        checkpoint: That of an earlier snapshot. It is used if the items, their content and the past are the same.
    """
    random = np.random.default_rng(settings.seed)
    pairs = TrainingPairs(snapshot, items, settings)
    trainer = TowerTrainer(pairs, inputs, random)
    digest = _digest(items, inputs)
    earlier = _unpacked(checkpoint)
    if earlier.get("items") == digest and np.count_nonzero(snapshot.log.time < earlier["now"]) == earlier["events"]:
        trainer.load_state_dict(earlier["towers"])
        latest = range(pairs.first_from(earlier["now"]), len(pairs))
    else:
        earlier = {}
        latest = range(len(pairs) - _ranker_pairs(settings, len(pairs)), len(pairs))
        for factor in np.linspace(1, _LAST_RATE_FACTOR, settings.epochs).tolist():
            _learn(trainer, range(latest.start), factor)
        if not trainer.steps:
            return {}, None

    # On pairs that the towers have learnt, their cosine looks far better than it will in use.
    # So the ranker meets the latest pairs first.
    ranker_trainer = None
    if settings.ranking:
        ranker_trainer = RankerTrainer(settings.ranking, trainer.towers, len(latest), earlier.get("ranker"))
    for epoch in range(settings.epochs):
        _learn(trainer, latest, _LAST_RATE_FACTOR, None if epoch else ranker_trainer)

    state = _item_tables(trainer.towers, snapshot, items)
    state |= stored_weights(trainer.towers.query_tower)
    reached = {"items": digest, "now": int(snapshot.now), "events": len(snapshot.log), "towers": trainer.state_dict()}
    if ranker_trainer and (ranker := ranker_trainer.finished()) is not None:
        state |= stored_weights(ranker, RANKER_PREFIX)
        reached["ranker"] = ranker.state_dict()
    return state, None if pairs.item_stats is None else _packed(reached)


def _ranker_pairs(settings: TowerSettings, pairs: int) -> int:
    ranking = settings.ranking
    return min(ranking.examples, int(ranking.share * pairs)) if ranking else 0


def _learn(trainer: TowerTrainer, numbers: range, rate_factor: float, ranker: RankerTrainer | None = None) -> None:
    """One pass over the pairs with these `numbers`."""
    trainer.optimisers.scale_rates(rate_factor, rate_factor)
    for batch in trainer.towers.pairs.batches(numbers, trainer.random):
        if ranker is not None:
            ranker.meet(batch)
        trainer.step(batch)


def _digest(items: Array, inputs: ItemInputs) -> str:
    """Of all that the weights' meaning depends on."""
    digest = hashlib.sha256()
    for array in (items, inputs.content, *(codes for codes, _ in inputs.categories)):
        digest.update(array.tobytes())
    return digest.hexdigest()


def _packed(reached: dict[str, Any]) -> Array:
    file = io.BytesIO()
    torch.save(reached, file)
    return np.frombuffer(file.getbuffer(), np.uint8)


def _unpacked(checkpoint: Array | None) -> dict[str, Any]:
    return {} if checkpoint is None else torch.load(io.BytesIO(checkpoint.tobytes()), device(), weights_only=True)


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
