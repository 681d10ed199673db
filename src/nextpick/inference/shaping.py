"""From ranked candidates to the lists that were asked for. Nothing here changes a score."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
import polars as pl

from nextpick.data.attributes import Attributes
from nextpick.data.dataset import Dataset
from nextpick.data.durations import milliseconds
from nextpick.data.queries import Candidates, Queries
from nextpick.decide.item_filter import ItemFilter
from nextpick.errors import InputError
from nextpick.inference.conditions import attribute_named
from nextpick.inference.eligibility import Eligibility
from nextpick.inference.exploring import check_explores
from nextpick.inference.ranges import Range, masks_for
from nextpick.inference.ranking import Ranking
from nextpick.kernels.arrays import Array, Ragged, row_ids
from nextpick.kernels.sparse import Allowed, RowMasks, Scored
from nextpick.model.model import Model
from nextpick.model.retrieval import REPEATS, Retrieval
from nextpick.options.lists import MAX_K, Kind
from nextpick.tasks.base import Task

_KINDS = ("repeats", "new")


@dataclass(frozen=True)
class Shaping:
    """What lists must be like.

    Attributes:
        k: The length of a list.
        item_filter: The items that all lists may have, and the caps.
        eligibility: The items that only some users may get.
        only: List only items that the user has had, or has not.
        repeats: How many of the `k` items are to be repeats, where there are enough of both kinds.
        boost: By item code, what a chance is multiplied by to order a list.
        not_within: An item that the user had within so many milliseconds is not listed.
        ranges: The items that each store has, say.
        explore: How many of the `k` places go to launches that the shop knows too little of.
    """

    k: int
    item_filter: ItemFilter
    eligibility: tuple[Eligibility, ...] = ()
    only: Kind | None = None
    repeats: int | None = None
    boost: Array | None = None
    not_within: int | None = None
    ranges: tuple[Range, ...] = ()
    explore: int = 0

    @classmethod
    def of(
        cls,
        model: Model,
        k: int | None,
        item_filter: ItemFilter,
        eligibility: tuple[Eligibility, ...] = (),
        *,
        only: Kind | None = None,
        mix: Mapping[str, int] | None = None,
        boost: str | None = None,
        not_within: str | None = None,
        ranges: tuple[Range, ...] = (),
        explore: int = 0,
    ) -> "Shaping":
        """Check a caller's options against the `model`. They are those of `Recommender.recommend`."""
        task = model.pipeline.task
        check_shaping(task, model.data, k, only=only, mix=mix, boost=boost, not_within=not_within)
        k = sum(mix.values()) if mix else list_length(model, k)
        if explore:
            check_placing(task, "explore")
            check_explores(model)
            if not 0 < explore <= k:
                raise InputError(f"explore must be between 0 and the list's length, {k}, and not {explore}.")
        return cls(
            k=k,
            item_filter=item_filter,
            eligibility=eligibility,
            only=only,
            repeats=mix.get("repeats", 0) if mix else None,
            boost=None if boost is None else _boosts(model.data, boost),
            not_within=None if not_within is None else milliseconds(not_within),
            ranges=ranges,
            explore=explore,
        )

    def for_users(self, users: Attributes | None) -> "Shaping":
        """With the rules on users applied to a request's own table of `users`, if it has one."""
        if users is None:
            return self
        eligibility = tuple(rule.for_users(users) for rule in self.eligibility)
        return replace(self, eligibility=eligibility, ranges=tuple(rule.for_users(users) for rule in self.ranges))

    def allowed(self, queries: Queries) -> Allowed:
        """The items that the `queries` may get, by the rules on items and by their users' ranges."""
        if not self.ranges:
            return self.item_filter.allowed
        masks = partial(masks_for, self.ranges, queries.attribute_row, self.item_filter.allowed, queries.n_items)
        return queries.shared_for("ranges", self, masks)

    def shut_out(self, queries: Queries, excluded: Ragged | None) -> Ragged | None:
        """The items that each of the `queries` must not get, with those `excluded` by the caller. None is for none."""
        parts = [rule.shut_out(queries.attribute_row) for rule in self.eligibility]
        if excluded is not None:
            parts.append(excluded)
        if self.only == "new":
            parts.append(queries.owned)
        if self.not_within is not None:
            history = queries.history
            is_recent = queries.now[history.row] - history.time <= self.not_within
            parts.append(queries.variants.with_siblings(history.items(queries.owning & is_recent)))
        return reduce(Ragged.union, parts) if parts else None

    def further_candidates(self, retrieval: Retrieval, shut_out: Ragged | None) -> Ragged | None:
        """What the `retrieval`'s sources offer in place of the items that are not allowed, or are `shut_out`."""
        allowed = self.allowed(retrieval.queries)
        if allowed is None and shut_out is None and self.repeats is None:
            return None
        blocked = retrieval.blocked if shut_out is None else retrieval.blocked.union(shut_out)
        found = retrieval.best_within(allowed, blocked)
        if self.repeats is None:
            return found
        return found.union(retrieval.best_within(allowed, blocked.union(retrieval.queries.owned)))

    def eligible(self, queries: Queries, candidates: Candidates, shut_out: Ragged | None) -> Array | None:
        """A mask of the `candidates` that the `queries` may get, given what is `shut_out`. None is for all."""
        masks = []
        allowed = self.allowed(queries)
        if isinstance(allowed, RowMasks):
            masks.append(allowed.at(candidates.query, candidates.items))
        elif allowed is not None:
            masks.append(allowed[candidates.items])
        if shut_out is not None:
            masks.append(~shut_out.contains(candidates.query, candidates.items))
        if self.only == "repeats":
            masks.append(queries.owned.contains(candidates.query, candidates.items))
        return reduce(np.logical_and, masks) if masks else None

    def order(self, ranking: Ranking) -> Scored:
        """The `ranking`'s candidates, with what their lists are sorted by."""
        if self.boost is None:
            return ranking.ordering
        chances = ranking.chances
        return chances._replace(scores=chances.scores * ranking.candidates.by_item(self.boost))

    def cut(self, queries: Queries, order: Scored) -> Scored:
        """The lists of the `queries`, from the eligible part of their `order`."""
        if self.repeats is None:
            return self.item_filter.cut(order, self.k)
        ranked = order.top(len(order.items))
        is_repeat = queries.owned.contains(row_ids(ranked.offsets), ranked.items)
        repeats = ranked.where(is_repeat)
        chosen = self.item_filter.first(repeats, self.repeats)
        spare = repeats.without(chosen.lists, queries.n_items)
        by_priority = chosen.followed_by(ranked.where(~is_repeat)).followed_by(spare)
        return self.item_filter.first(by_priority, self.k).top(self.k)

    def fill(self, retrieval: Retrieval, listed: Scored, tried: Ragged, shut_out: Ragged | None) -> Ragged | None:
        """The items that fill the lists which are short, in an order that does not depend on k. None is for none.

        Args:
            retrieval: That of the lists' queries.
            listed: The lists so far.
            tried: The candidates that they were cut from.
            shut_out: What each must not get.
        """
        if listed.lists.lengths.min(initial=self.k) >= self.k:
            return None
        n_items = retrieval.queries.n_items
        allowed = self.allowed(retrieval.queries)
        taken = retrieval.blocked.union(tried)
        if shut_out is not None:
            taken = taken.union(shut_out)
        if self.only == "repeats" or retrieval.only_repeats:
            repeats = retrieval.sources[REPEATS].scored.top(n_items, allowed, taken)
            full = self.item_filter.first(listed.followed_by(repeats), self.k)
            fill = full.without(listed.lists, n_items).lists
        else:
            fill = self.item_filter.fill(listed.lists, taken, retrieval.best_sellers.items, self.k, n_items, allowed)
        return fill if len(fill.values) else None


def list_length(model: Model, k: int | None) -> int:
    """A caller's `k`, checked, or else the `model`'s own."""
    if k is None:
        return model.pipeline.task.k
    if not isinstance(k, int | np.integer) or not 1 <= k <= MAX_K:
        raise InputError(f"k must be a whole number between 1 and {MAX_K}, not {k}.")
    return k


def check_shaping(
    task: Task,
    data: Dataset,
    k: int | None,
    *,
    only: Kind | None = None,
    mix: Mapping[str, int] | None = None,
    boost: str | None = None,
    not_within: str | None = None,
) -> None:
    """Refuse options that no model of this `task` and `data` could follow. They are those of `Shaping.of`."""
    _check_only(task, only, mix)
    if (mix or boost) and task.measure.picks_sets:
        raise InputError("This model picks the set with the best expected F1, so it takes no mix or boost.")
    if mix:
        _check_mix(mix, k)
    if boost is not None:
        _boost_column(data, boost)
    if not_within is not None:
        _check_not_within(data, not_within)


def check_placing(task: Task, option: str) -> None:
    """Refuse an `option` that gives places away, if the `task`'s lists have none."""
    if task.measure.picks_sets:
        raise InputError(f"This model picks the set with the best expected F1, so it takes no {option}.")


def _check_only(task: Task, only: Kind | None, mix: Mapping[str, int] | None) -> None:
    if only and mix:
        raise InputError("Give only or mix, not both.")
    fitted = task.only
    if fitted and (mix or only not in (None, fitted)):
        raise InputError(f"This model was fitted with --only {fitted}, so it can list no other items.")


def _check_mix(mix: Mapping[str, int], k: int | None) -> None:
    counts = mix.values()
    if not set(mix) <= set(_KINDS) or min(counts) < 0:
        raise InputError(f"mix has {dict(mix)}. Write it like repeats=8,new=4.")
    if not 1 <= sum(counts) <= MAX_K:
        raise InputError(f"mix must add up to between 1 and {MAX_K} items, not {sum(counts)}.")
    if k not in (None, sum(counts)):
        raise InputError(f"mix adds up to {sum(counts)} items, but k is {k}. Leave k out.")


def _boost_column(data: Dataset, name: str) -> pl.Series:
    attributes = data.item_attributes
    column = attributes.table[attribute_named(attributes, name, "boost")]
    if not column.dtype.is_numeric():
        raise InputError(f"boost needs a numeric attribute, and {column.name!r} holds {column.drop_nulls().first()!r}.")
    return column


def _boosts(data: Dataset, name: str) -> Array:
    """An item with no value gets 0."""
    values = np.nan_to_num(_boost_column(data, name).to_numpy().astype(np.float32), posinf=0, neginf=0)
    return np.append(values, np.float32(0))


def _check_not_within(data: Dataset, duration: str) -> None:
    if not data.schema.calendar:
        raise InputError("not_within needs a log with dates, and this model's has only an order.")
    try:
        milliseconds(duration)
    except ValueError as error:
        raise InputError(f"not_within: {error}") from None
