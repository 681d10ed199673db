"""How many of an item's buyers were in the audience that was picked for it before the window."""

from dataclasses import replace

import numpy as np

from nextpick.data.visitors import is_customer
from nextpick.errors import InputError
from nextpick.evaluation.accumulators import Accumulator, metric_parts
from nextpick.evaluation.window_fit import WindowFit
from nextpick.inference.audience import AudienceFinder, audience_size
from nextpick.kernels.arrays import Array, Ragged, row_ids
from nextpick.metrics import Metric
from nextpick.model.retrieval import RULES
from nextpick.model.summary import SERVED
from nextpick.tasks.folds import Cuts

_BEST_SELLERS = 200  # get an audience, unless the user names the items


def audience_accumulator(name: str, window_fit: WindowFit, cuts: Cuts, size: int, items: Array | None) -> Accumulator:
    """The model beside `AudienceFinder.by_rule`, with an item for each query and its users for a list.

    Args:
        name: What the report calls the window.
        window_fit: The model, the window and the shop's rules.
        cuts: All of the window's queries.
        size: The users in an audience.
        items: The distinct codes of those that get one. By default, the best sellers before the window.
    """
    model = window_fit.model
    if cuts.cart is not None or (cuts.seen > window_fit.fitted_fold.fold.known[cuts.user]).any():
        raise InputError(
            f"An audience is picked before a window, so it cannot be scored for --task {model.pipeline.task.name}."
        )
    best_sellers = model.pipeline.states[RULES]["best_sellers"]
    if items is None:
        allowed = window_fit.shaping.item_filter.allowed
        items = best_sellers if allowed is None else best_sellers[allowed[best_sellers]]
        items = items[:_BEST_SELLERS]
    target = model.target_named(None)
    users = AudienceFinder.reachable(model, is_customer(model.data.users.values).to_numpy())
    excluded = None if window_fit.excluded is None else window_fit.excluded.take(users)
    shaping = replace(window_fit.shaping, k=audience_size(size), repeats=None)
    audience = AudienceFinder(model, target, users, shaping, excluded)
    picked = {SERVED: audience.of_items(items).lists, RULES: audience.by_rule(items).lists}
    buyers = _buyers(window_fit, cuts[np.isin(cuts.user, users)], target).take(items)
    parts = metric_parts(picked, buyers, Metric("pooled-recall", size))
    return Accumulator(name, user=items, history=None, parts={target: parts}, best_sellers=best_sellers)


def _buyers(window_fit: WindowFit, cuts: Cuts, target: str) -> Ragged:
    """By item code, the users for whom it was true."""
    fitted_fold = window_fit.fitted_fold
    by_shard = fitted_fold.map(lambda part: fitted_fold.queries(part)[1][target], cuts, "Finding buyers")
    truth = Ragged.concat(list(by_shard))
    return Ragged.distinct(truth.values, cuts.user[row_ids(truth.offsets)], len(fitted_fold.data.items))
