"""A few users' lists beside what they went on to do. They are chosen without looking at the hits."""

from collections import Counter
from dataclasses import replace

import numpy as np

from nextpick.data.dataset import Dataset
from nextpick.decide.item_filter import ItemFilter
from nextpick.evaluation.findings import Pick, Sample
from nextpick.inference.explain import explain, item_title
from nextpick.kernels.arrays import NOTHING
from nextpick.model.model import Model
from nextpick.tasks.folds import Cuts
from nextpick.train.fitted_fold import FittedFold

_USERS, _POOL, _SHOWN = 6, 5000, 8


def samples(model: Model, fitted_fold: FittedFold, cuts: Cuts, seed: int) -> list[Sample]:
    """From short histories to long ones, for the heaviest target, among users who have a true item."""
    data, task = fitted_fold.data, model.pipeline.task
    target, pool = max(task.targets, key=task.targets.__getitem__), cuts.sample(_POOL, seed)
    queries, truths = fitted_fold.queries(pool)
    active = np.flatnonzero(truths[target].lengths)
    if not len(active):
        return []
    by_length = active[np.argsort(queries.history.lengths[active], kind="stable")]
    chosen = pool[np.unique(by_length[((np.arange(_USERS) + 0.5) / _USERS * len(active)).astype(int)])]
    queries, truths = fitted_fold.queries(chosen)
    found, proposed = model.pipeline.trace(queries, task.k)
    lists = model.heads[target].recommend(found, task.k, ItemFilter())
    reasons = iter(explain(model, model.heads[target], queries, found, lists, list(proposed), data.items))

    shown = []
    for at, (listed, true) in enumerate(zip(lists.lists.to_lists(), truths[target].to_lists(), strict=True)):
        history = queries.history.take(np.array([at])).item[::-1].tolist()
        latest, missed = list(dict.fromkeys(history))[:_SHOWN], [code for code in true if code not in listed][:_SHOWN]
        titles = _titles(data, {*latest, *listed, *missed})
        shown.append(
            Sample(
                user=str(data.users.values[int(chosen.user[at])]),
                events=len(history),
                history=[titles[code] for code in latest],
                picks=[Pick(titles[code], next(reasons), code in true) for code in listed],
                missed=[titles[code] for code in missed],
                true_items=len(true),
            )
        )
    return sorted(shown, key=lambda sample: sample.events)


def anonymous(shown: list[Sample]) -> list[Sample]:
    """With a number in place of each user's id."""
    return [replace(sample, user=f"Customer {number}") for number, sample in enumerate(shown, 1)]


def _titles(data: Dataset, codes: set[int]) -> dict[int, str]:
    """Items that share a name are told apart by their ids."""
    titles = {code: item_title(data.item_attributes, data.items, code) for code in codes - {NOTHING}}
    uses = Counter(titles.values())
    distinct = {
        code: name if uses[name] == 1 else f"{name} ({data.items.values[code]})" for code, name in titles.items()
    }
    return distinct | {NOTHING: "(nothing)"}
