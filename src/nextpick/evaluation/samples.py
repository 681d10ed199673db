"""A few users' lists beside what they went on to do. They are chosen without looking at the hits."""

from collections import Counter
from dataclasses import replace

import numpy as np

from nextpick.data.dataset import Dataset
from nextpick.evaluation.results import Pick, Sample
from nextpick.evaluation.window_fit import WindowFit
from nextpick.inference.explain import item_title
from nextpick.kernels.arrays import NOTHING
from nextpick.tasks.folds import Cuts
from nextpick.train.fitted_fold import FittedFold

_USERS = 6
_POOL = 5000  # queries to choose them from
_SHOWN_ITEMS = 8


def samples(window_fit: WindowFit, cuts: Cuts, seed: int) -> list[Sample]:
    """From short histories to long ones, for the heaviest target, among users who have a true item.

    Args:
        window_fit: The model, its window and the shop's rules.
        cuts: The window's queries.
        seed: Draws those to choose from.
    """
    fitted_fold = window_fit.fitted_fold
    data = fitted_fold.data
    target = window_fit.model.target_named(None)
    chosen = _spread_by_history(fitted_fold, cuts.sample(_POOL, seed), target)
    if not len(chosen):
        return []
    queries, truths = fitted_fold.queries(chosen)
    served = window_fit.explained(queries, target)
    lists = served.scored
    reasons = iter(served.reasons or ())
    carts = [[]] * len(chosen) if chosen.cart is None else chosen.cart.to_lists()

    shown = []
    for query, (listed, true) in enumerate(zip(lists.lists.to_lists(), truths[target].to_lists(), strict=True)):
        history = data.log.item[data.log.offsets[chosen.user[query]] : chosen.seen[query]][::-1].tolist()
        cart = carts[query]
        latest = list(dict.fromkeys(history))[:_SHOWN_ITEMS]
        missed = [code for code in true if code not in listed][:_SHOWN_ITEMS]
        titles = _titles(data, {*latest, *cart, *listed, *missed})
        shown.append(
            Sample(
                user=str(data.users.values[int(chosen.user[query])]),
                events=len(history),
                history=[titles[code] for code in latest],
                cart=None if chosen.cart is None else [titles[code] for code in cart],
                picks=[Pick(titles[code], next(reasons), code in true) for code in listed],
                missed=[titles[code] for code in missed],
                true_items=len(true),
            )
        )
    return sorted(shown, key=lambda sample: sample.events)


def anonymous(shown: list[Sample], noun: str) -> list[Sample]:
    """The samples in `shown`, with the `noun` and a number in place of each user's id."""
    return [replace(sample, user=f"{noun.capitalize()} {number}") for number, sample in enumerate(shown, 1)]


def _spread_by_history(fitted_fold: FittedFold, pool: Cuts, target: str) -> Cuts:
    """A few of the queries that have a true item, at evenly spaced quantiles of their histories' lengths."""
    truths = fitted_fold.queries(pool)[1]
    active = np.flatnonzero(truths[target].lengths)
    if not len(active):
        return pool[:0]
    lengths = pool.seen - fitted_fold.data.log.offsets[pool.user]
    by_length = active[np.argsort(lengths[active], kind="stable")]
    quantiles = (np.arange(_USERS) + 0.5) / _USERS
    return pool[np.unique(by_length[(quantiles * len(active)).astype(int)])]


def _titles(data: Dataset, codes: set[int]) -> dict[int, str]:
    """Items that share a name are told apart by their ids."""
    titles = {code: item_title(data.item_attributes, data.items, code) for code in codes - {NOTHING}}
    uses = Counter(titles.values())
    distinct = {
        code: name if uses[name] == 1 else f"{name} ({data.items.values[code]})" for code, name in titles.items()
    }
    return distinct | {NOTHING: "(nothing)"}
