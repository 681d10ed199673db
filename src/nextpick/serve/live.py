"""A loaded model with the shop's lists, ready to answer. It never changes: a reload makes a new one."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from nextpick.data.ids import Ids, Joined, as_ids
from nextpick.decide.item_filter import ItemFilter
from nextpick.errors import InputError
from nextpick.inference.answering import Inference
from nextpick.inference.filters import Restrictions
from nextpick.inference.similar import related_items
from nextpick.kernels.sparse import Scored
from nextpick.model.model import Model
from nextpick.model.pipeline import RULES
from nextpick.serve import messages
from nextpick.serve.encoding import check_items, encode
from nextpick.tasks.base import ANY

Entries = list[dict[str, Any]]
Caps = tuple[tuple[str, int], ...]
_SAMPLES = 40


class Live:
    """Answers requests. Rules that cannot be meant are refused when it is made, and not in a request.

    Attributes:
        model: The model that answers.
        restrictions: The shop's rules, which hold for every list.
        unmatched: How many ids in `allow` and in `deny` the model does not have, where there are any.
    """

    def __init__(self, model: Model, restrictions: Restrictions) -> None:
        self.model = model
        self.restrictions = restrictions
        self.unmatched = restrictions.check(model.data.items, model.data.item_attributes)
        # Not a bound method: a cycle through self would keep a replaced model in memory.
        self._usual_filter = lru_cache(32)(partial(_item_filter, model, restrictions))
        attributes = model.data.item_attributes
        self._no_attributes = replace(attributes, table=attributes.table.clear())

    def recommend(self, queries: Sequence[messages.UserQuery], options: messages.Options) -> list[Entries]:
        """One list for each of the `queries`, in their order. The `options` hold for all of them."""
        model = self.model
        k = options.k or model.pipeline.task.k
        most = messages.MAX_EXPLAINED if options.explain else messages.MAX_ENTRIES
        if len(queries) * k > most:
            raise InputError(f"queries: their number times k must be at most {most:,}.")
        target = self._target(options.event)
        request, excluded = encode(model, queries)
        item_filter = self._item_filter(options, request.items)
        inference = Inference(model, request, k, item_filter, excluded, options.explain)
        answers: list[Entries] = []
        for rows in request.shards(model):
            lists, reasons = inference.lists(rows, [target])[target]
            answers += _entries(request.items, lists, reasons)
        return answers

    def related(self, message: messages.SimilarRequest) -> Entries:
        """The items that are related to the `message`'s. Empty for an item that the model does not know."""
        model = self.model
        items = model.data.items
        code = items.encode_few([message.item])
        item_filter = self._item_filter(message, items)
        if code[0] < 0:
            return []
        if message.exclude:
            check_items(model, items, message.exclude, "exclude")
            excluding = Restrictions(deny=as_ids(message.exclude))
            item_filter = item_filter.within(excluding.item_filter(items, model.data.item_attributes))
        k = message.k or model.pipeline.task.k
        lists = related_items(model, code, k, item_filter)
        return _entries(items, lists, reasons=None)[0]

    def samples(self) -> dict[str, Any]:
        """A few users and best sellers, for the page."""
        data = self.model.data
        active = np.flatnonzero(data.log.lengths)
        stride = len(active) // _SAMPLES + 1
        users = data.users.decode(active[::stride]).cast(pl.String).to_list()
        sellers = self.model.pipeline.states[RULES]["best_sellers"][:_SAMPLES]
        items = data.items.decode(sellers).cast(pl.String).to_list()
        return {"task": self.model.pipeline.task.name, "users": users, "items": items, "events": list(self.model.heads)}

    def names(self, items: Sequence[str]) -> list[str]:
        """The title of each of the `items`, or its id if it has none."""
        titles = self.model.data.item_attributes.titles
        codes = self.model.data.items.encode_few(items).tolist()
        names = []
        for item, code in zip(items, codes, strict=True):
            title = titles[code] if titles is not None and code >= 0 else None
            names.append(title or item)
        return names

    def warm_up(self) -> "Live":
        """Load every kernel and fill every cache that a request could need."""
        samples = self.samples()
        history = [messages.Event(item=item) for item in (*samples["items"][:2], "(an unknown item)")]
        refund = messages.Event(item=history[0].item, event="refund")
        queries = [messages.UserQuery(user=user) for user in samples["users"][:3]]
        queries += [
            messages.UserQuery(),
            messages.UserQuery(history=history, exclude=[*samples["items"][:1], "(another)"]),
            messages.UserQuery(history=[history[0], refund]),
        ]
        for target in self.model.heads:
            for query in queries:
                explain = query is queries[0] or bool(query.history)
                self.recommend([query], messages.Options(event=target, explain=explain))

        # Any request may ask for a cap, even if the shop sets none.
        capped = ItemFilter(groups=np.zeros((1, 1), np.int32), cap=1)
        one_item = Scored(np.arange(2), np.zeros(1, np.int32), np.ones(1, np.float32))
        capped.cut(one_item, 1)
        with suppress(InputError):  # a recipe may relate no items
            self.related(messages.SimilarRequest(item=history[0].item))
        return self

    def _target(self, event: str | None) -> str:
        weights = self.model.pipeline.task.targets
        if event is None:
            return max(weights, key=lambda target: weights[target])
        wanted = event.casefold()
        for target in weights:
            spellings = (target, *self._aliases(target))
            if wanted in map(str.casefold, spellings):
                return target
        names: list[str] = []
        for target in weights:
            names += self._aliases(target) or (target,)
        raise InputError(f"event: the model lists for {', '.join(map(repr, names))}, not for {event!r}.")

    def _aliases(self, target: str) -> tuple[str, ...]:
        return self.model.data.schema.owning if target == ANY else ()

    def _item_filter(self, shaping: messages.Shaping, items: Ids) -> ItemFilter:
        where = tuple(shaping.where)
        max_per = tuple(shaping.max_per.items())
        item_filter = self._usual_filter(where, max_per)
        if isinstance(items, Joined) and item_filter.allowed is not None:
            # The cached mask covers the model's items only, and the request has added others.
            restrictions = _combined(self.restrictions, where, ())
            added_allowed = restrictions.allowed(items.added, self._no_attributes)
            allowed = np.concatenate([item_filter.allowed[:-1], added_allowed])
            item_filter = replace(item_filter, allowed=allowed)
        if shaping.allow is None:
            return item_filter
        check_items(self.model, items, shaping.allow, "allow")
        allowing = Restrictions(allow=as_ids(shaping.allow))
        return item_filter.within(allowing.item_filter(items, self.model.data.item_attributes))


def _combined(shop: Restrictions, where: tuple[str, ...], max_per: Caps) -> Restrictions:
    """A request's conditions add to the shop's, and its cap replaces the shop's."""
    return replace(shop, where=shop.where + where, max_per=dict(max_per) or shop.max_per)


def _item_filter(model: Model, shop: Restrictions, where: tuple[str, ...], max_per: Caps) -> ItemFilter:
    return _combined(shop, where, max_per).item_filter(model.data.items, model.data.item_attributes)


def _entries(items: Ids, lists: Scored, reasons: list[str] | None) -> list[Entries]:
    pairs = zip(items.to_list(lists.items), lists.scores.tolist(), strict=True)
    entries: Entries = [{"item": item, "score": score} for item, score in pairs]
    for entry, reason in zip(entries, reasons or (), strict=False):
        entry["reason"] = reason
    return [entries[start:end] for start, end in pairwise(lists.offsets.tolist())]
