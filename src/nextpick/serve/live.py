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
    """Rules that cannot be meant are refused when it is made, and not in a request."""

    def __init__(self, model: Model, restrictions: Restrictions) -> None:
        self.model = model
        self.restrictions = restrictions
        self.unmatched = restrictions.check(model.data.items, model.data.item_attributes)  # ids, by list
        # Not a bound method: a cycle through self would keep a replaced model in memory.
        self._usual_filter = lru_cache(32)(partial(_item_filter, model, restrictions))
        self._no_attributes = replace(model.data.item_attributes, table=model.data.item_attributes.table.clear())

    def recommend(self, queries: Sequence[messages.UserQuery], options: messages.Options) -> list[Entries]:
        model, k = self.model, options.k or self.model.pipeline.task.k
        most = messages.MAX_EXPLAINED if options.explain else messages.MAX_ENTRIES
        if len(queries) * k > most:
            raise InputError(f"queries: their number times k must be at most {most:,}.")
        target, (request, excluded) = self._target(options.event), encode(model, queries)
        inference = Inference(model, request, k, self._item_filter(options, request.items), excluded, options.explain)
        answers: list[Entries] = []
        for rows in request.shards(model):
            answers += _entries(request.items, *inference.lists(rows, [target])[target])
        return answers

    def related(self, message: messages.SimilarRequest) -> Entries:
        """Empty for an item that the model does not know."""
        items = self.model.data.items
        code, item_filter = items.encode_few([message.item]), self._item_filter(message, items)
        if code[0] < 0:
            return []
        if message.exclude:
            check_items(self.model, items, message.exclude, "exclude")
            item_filter = item_filter.within(
                Restrictions(deny=as_ids(message.exclude)).item_filter(items, self.model.data.item_attributes)
            )
        return _entries(
            items, related_items(self.model, code, message.k or self.model.pipeline.task.k, item_filter), None
        )[0]

    def samples(self) -> dict[str, Any]:
        """A few users and best sellers, for the page."""
        data = self.model.data
        active = np.flatnonzero(data.log.lengths)
        users = data.users.decode(active[:: len(active) // _SAMPLES + 1]).cast(pl.String).to_list()
        sellers = self.model.pipeline.states[RULES]["best_sellers"][:_SAMPLES]
        items = data.items.decode(sellers).cast(pl.String).to_list()
        return {"task": self.model.pipeline.task.name, "users": users, "items": items, "events": list(self.model.heads)}

    def names(self, items: Sequence[str]) -> list[str]:
        titles, codes = self.model.data.item_attributes.titles, self.model.data.items.encode_few(items).tolist()
        return [
            (titles is not None and code >= 0 and titles[code]) or id for id, code in zip(items, codes, strict=True)
        ]

    def warm_up(self) -> "Live":
        """Load every kernel and fill every cache that a request could need."""
        found = self.samples()
        history = [messages.Event(item=item) for item in (*found["items"][:2], "(an unknown item)")]
        queries = [messages.UserQuery(user=user) for user in found["users"][:3]]
        queries += [
            messages.UserQuery(),
            messages.UserQuery(history=history, exclude=[*found["items"][:1], "(another)"]),
        ]
        queries.append(messages.UserQuery(history=[history[0], messages.Event(item=history[0].item, event="refund")]))
        for target in self.model.heads:
            for query in queries:
                self.recommend(
                    [query], messages.Options(event=target, explain=query is queries[0] or bool(query.history))
                )
        ItemFilter(groups=np.zeros((1, 1), np.int32), cap=1).cut(
            Scored(np.arange(2), np.zeros(1, np.int32), np.ones(1, np.float32)), 1
        )
        with suppress(InputError):  # a recipe may relate no items
            self.related(messages.SimilarRequest(item=history[0].item))
        return self

    def _target(self, event: str | None) -> str:
        weights = self.model.pipeline.task.targets
        if event is None:
            return max(weights, key=lambda name: weights[name])
        for name in weights:
            if event.casefold() in {name.casefold(), *(own.casefold() for own in self._aliases(name))}:
                return name
        names = [own for name in weights for own in self._aliases(name) or (name,)]
        raise InputError(f"event: the model lists for {', '.join(map(repr, names))}, not for {event!r}.")

    def _aliases(self, target: str) -> tuple[str, ...]:
        return self.model.data.schema.owning if target == ANY else ()

    def _item_filter(self, shaping: messages.Shaping, items: Ids) -> ItemFilter:
        rules = tuple(shaping.where), tuple(shaping.max_per.items())
        item_filter = self._usual_filter(*rules)
        if isinstance(items, Joined) and item_filter.allowed is not None:
            own = _with(self.restrictions, rules[0], ()).allowed(items.added, self._no_attributes)
            item_filter = replace(item_filter, allowed=np.concatenate([item_filter.allowed[:-1], own]))
        if shaping.allow is None:
            return item_filter
        check_items(self.model, items, shaping.allow, "allow")
        return item_filter.within(
            Restrictions(allow=as_ids(shaping.allow)).item_filter(items, self.model.data.item_attributes)
        )


def _with(shop: Restrictions, where: tuple[str, ...], max_per: Caps) -> Restrictions:
    """A request's conditions add to the shop's, and its cap replaces the shop's."""
    return replace(shop, where=shop.where + where, max_per=dict(max_per) or shop.max_per)


def _item_filter(model: Model, shop: Restrictions, where: tuple[str, ...], max_per: Caps) -> ItemFilter:
    return _with(shop, where, max_per).item_filter(model.data.items, model.data.item_attributes)


def _entries(items: Ids, lists: Scored, reasons: list[str] | None) -> list[Entries]:
    pairs = zip(items.to_list(lists.items), lists.scores.tolist(), strict=True)
    entries: Entries = [{"item": item, "score": score} for item, score in pairs]
    for entry, reason in zip(entries, reasons or (), strict=False):
        entry["reason"] = reason
    return [entries[start:end] for start, end in pairwise(lists.offsets.tolist())]
