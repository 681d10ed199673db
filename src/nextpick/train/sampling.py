"""Training examples: every candidate is described, and then negatives are sampled."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from nextpick.arrays import fingerprints, uniform
from nextpick.pipeline import FUSED
from nextpick.rankers import Examples, Ranker
from nextpick.sparse import row_shares
from nextpick.tasks.base import Cuts
from nextpick.train.exams import Exam


def draw_examples(
    exam: Exam, cuts: Cuts, rankers: dict[str, list[Ranker]], calibrated: bool, fold: int, drawing: int, seed: int
) -> Iterator[dict[str, Examples]]:
    """For each shard, the rows that any of a target's rankers will train on."""
    return exam.map(partial(_draw, exam, rankers, calibrated, fold, drawing, seed), cuts, "Describing candidates")


def _draw(
    exam: Exam, rankers: dict[str, list[Ranker]], calibrated: bool, fold: int, drawing: int, seed: int, cuts: Cuts
) -> dict[str, Examples]:
    queries, truth = exam.queries(cuts)
    found = exam.pipeline.candidates(queries, exam.pipeline.task.k)
    hardness = (found.column(f"{FUSED}.rank") + np.float32(10)) ** np.float32(
        -exam.pipeline.recipe.training.hard_negatives
    )
    claim = row_shares(found.offsets, hardness)
    draw = uniform(fingerprints(seed, cuts.user, queries.history.lengths)[found.query], found.items)
    tags = {"user": cuts.user, "fold": np.full(len(cuts), fold), "seed": np.full(len(cuts), drawing)}
    tags |= {"claim": claim, "draw": draw.astype(np.float32)}
    drawn = {}
    for target, own in rankers.items():
        label = truth[target].contains(found.query, found.items)
        examples = Examples(found.offsets, found.items, found.names, found.features, label=label, **tags)
        keep = label | (examples.draw < np.max([ranker.chance_needed(claim) for ranker in own], axis=0))
        everyone = calibrated or any(ranker.all_queries for ranker in own)
        drawn[target] = examples.subset(keep if everyone else examples.answered(keep))
    return drawn
