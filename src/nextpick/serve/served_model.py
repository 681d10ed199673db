"""A loaded model with the shop's lists, ready to answer. It never changes: a reload makes a new one."""

from collections.abc import Sequence
from contextvars import Context
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from itertools import pairwise
from typing import Any

import numpy as np

from nextpick.data.ids import Ids, Joined, as_ids
from nextpick.decide.item_filter import ItemFilter
from nextpick.errors import InputError
from nextpick.inference import jobs
from nextpick.inference.answering import Inference
from nextpick.inference.eligibility import Eligibility
from nextpick.inference.filters import Restrictions, mask_of
from nextpick.inference.relations import Relations
from nextpick.inference.request import Request
from nextpick.inference.shaping import Shaping
from nextpick.inference.similar import Relating, related_items
from nextpick.inference.tables import shown_attributes, shown_for
from nextpick.kernels.arrays import Array, Ragged
from nextpick.kernels.sparse import Scored
from nextpick.model.model import Model
from nextpick.options.lists import MAX_ENTRIES, MAX_K, AudienceOptions
from nextpick.runtime.executor import map_shards, thread_count, using_threads
from nextpick.serve import messages
from nextpick.serve.browsing import Browser
from nextpick.serve.encoding import check_items, encode, item_lists, with_undated
from nextpick.serve.rules import ServerRules
from nextpick.serve.unused_fields import unused_parts
from nextpick.signals.common.reason import reason_columns

Entries = list[dict[str, Any]]
Caps = tuple[tuple[str, int], ...]


class ServedModel:
    """Answers requests.

    Attributes:
        stored: The model as it was loaded.
        model: The same, with the catalogue's rows that were in force when this was made.
        browser: Looks up its products and customers.
        rules: The shop's rules, which hold for every list.
    """

    def __init__(self, model: Model, rules: ServerRules) -> None:
        self.stored = model
        self.model = model = model.at(None)
        self.browser = Browser(model)
        self.rules = rules
        # Not a bound method: a cycle through self would keep a replaced model in memory.
        self._usual_filter = lru_cache(32)(partial(_item_filter, model, rules.restrictions))
        self._eligibility = lru_cache(32)(partial(_eligibility, model, rules.restrictions))
        self._relations = Relations.of(model)
        attributes = model.data.item_attributes
        self._shown = lru_cache(32)(partial(shown_attributes, attributes))
        self._no_attributes = replace(attributes, table=attributes.table.clear(), listed=attributes.listed[:0])

    def recommend(self, queries: Sequence[messages.UserQuery], options: messages.Options) -> list[Entries]:
        """One list for each of the `queries`, in their order. The `options` hold for all of them."""
        request, excluded = encode(self.model, queries)
        excluded = self._excluded(request, queries, excluded)
        request = with_undated(request, queries) if options.explained else request
        mix = self.rules.mix_for(options)
        shaping = self._shaping(options, request.items, options.k if mix else options.k or self.rules.options.k, mix)
        most = messages.MAX_EXPLAINED if options.explained else MAX_ENTRIES
        if len(queries) * shaping.k > most:
            raise InputError(f"queries: their number times k must be at most {most:,}.")
        return self._answers(Inference(self.model, request, shaping, excluded, options.explained), options)

    def lists(self, queries: Sequence[messages.UserQuery], options: messages.Options) -> list[dict[str, Any]]:
        """What `recommend` gives for the `queries` and `options`, each with what was `unused` of its query."""
        return list(map(self._with_unused, self.recommend(queries, options), queries))

    def rank(self, message: messages.RankRequest) -> dict[str, Any]:
        """The `message`'s items, in order for its user, and what was `unused` of it."""
        request, excluded = encode(self.model, [message], message.items)
        given = item_lists(self.model, request, [message.items], "items")
        shaping = self._shaping(message, request.items, message.k, message.mix)
        inference = Inference.of_given(self.model, request, shaping, given, message.k)
        inference = replace(inference, excluded=self._excluded(request, [message], excluded))
        return self._with_unused(self._answers(inference, message)[0], message)

    def audience(self, message: messages.AudienceRequest) -> Entries:
        """The likeliest users for the `message`'s items, within the shop's rules."""
        if max(len(message.items), 1) * message.k > MAX_ENTRIES:
            raise InputError(f"items: their number times k must be at most {MAX_ENTRIES:,}.")
        if not message.items and not message.where:
            raise InputError("Give items, or a group of them with where.")
        check_items(self.model, self.model.data.items, message.items, "items")
        shop = self.rules.options
        of_shop = {
            **self.rules.known_to(self.model),
            "offered": shop.where,
            "eligible": (*shop.eligible, *message.eligible),
            "only": message.only or shop.only,
            "not_within": message.not_within or shop.not_within,
        }
        options = AudienceOptions.of(**message.given(AudienceOptions) | of_shop)
        items = as_ids(message.items) if message.items else None
        with using_threads(max(1, thread_count() // 2)):  # the other cores go on answering
            return jobs.audience(self.model, items, options).to_dicts()

    def related(self, message: messages.SimilarRequest) -> Entries:
        """The items that are related to the `message`'s. Empty for an item that the model does not know."""
        model = self.model
        items = model.data.items
        code = items.encode_few([message.item])
        item_filter = self._item_filter(message, items)
        if code[0] < 0:
            return []
        if message.exclude:
            excluded = check_items(model, items, message.exclude, "exclude")
            item_filter = item_filter.within(ItemFilter(~mask_of(excluded, items)))
        k = message.k or self.rules.options.k or model.pipeline.task.k
        # Outside the request's context, so that the count is kept for the next caller if this one hangs up.
        relation = None if message.by is None else Context().run(self._relations.by, message.by)
        lists = related_items(model, code, Relating(k, item_filter, relation))
        shown = shown_for(self._shown(tuple(message.with_)), lists.items)
        return _entries(items, lists, shown.to_dict(as_series=False))[0]

    def warm_up(self) -> "ServedModel":
        """Load every kernel and fill every cache that a request could need."""
        items = self.browser.best_sellers(2)
        history = [messages.Event(item=item) for item in (*items, "(an unknown item)")]
        refund = messages.Event(item=history[0].item, event="refund")
        queries = [messages.UserQuery(user=user) for user in self.browser.some_users(3)]
        queries += [
            messages.UserQuery(),
            messages.UserQuery(user="(an unknown user)"),
            messages.UserQuery(history=history, exclude=[*items[:1], "(another)"]),
            messages.UserQuery(history=[history[0], refund]),
        ]
        if self.model.pipeline.task.takes_cart:
            queries.append(messages.UserQuery(history=history, cart=[*items]))
        for target in self.model.heads:
            for query in queries:
                explain = query is queries[0] or bool(query.history)
                self.recommend([query], messages.Options(event=target, explain=explain))

        # Any request may ask for a cap, a mix or a long list, even if the shop sets none.
        capped = ItemFilter(groups=np.zeros((1, 1), np.int32), caps=np.ones(1, np.int32))
        capped.cut(Scored.unscored(Ragged.of([[0]])), 1)
        self.recommend([messages.UserQuery()], messages.Options(k=MAX_K))
        self.rank(messages.RankRequest(items=[event.item for event in history]))
        _ = self.relates_items
        return self

    @cached_property
    def relates_items(self) -> bool:
        """Whether `related` can answer. Some recipes have no signal for that."""
        try:
            self.related(messages.SimilarRequest(item=self.browser.best_sellers(1)[0]))
        except InputError:
            return False
        return True

    def _with_unused(self, entries: Entries, query: messages.UserQuery) -> dict[str, Any]:
        unused = unused_parts(self.model, query)
        return {"items": entries, "unused": unused} if unused else {"items": entries}

    def _shaping(self, options: messages.Ordering, items: Ids, k: int | None, mix: dict[str, int]) -> Shaping:
        """A request's `only`, `boost` and `not_within` take the place of the shop's."""
        shop = self.rules.options
        return Shaping.of(
            self.model,
            k,
            self._item_filter(options, items),
            self._eligibility(tuple(options.eligible)),
            only=options.only or shop.only,
            mix=mix,
            boost=options.boost or shop.boost,
            not_within=options.not_within or shop.not_within,
        )

    def _excluded(self, request: Request, queries: Sequence[messages.UserQuery], own: Ragged | None) -> Ragged | None:
        if self.rules.excluded is None:
            return own
        of_shop = self.rules.excluded.in_request(request, [query.user for query in queries])
        return of_shop if own is None else of_shop.union(own)

    def _answers(self, inference: Inference, options: messages.Ordering) -> list[Entries]:
        target = self.model.target_named(options.event)
        answers: list[Entries] = []
        for found in map_shards(lambda rows: inference.lists(rows, [target])[target], inference.shards(), threads=1):
            columns: dict[str, list[Any]] = {}
            if found.reasons is not None:
                columns["reason"] = list(map(str, found.reasons))
                if isinstance(options, messages.Options) and options.reason_codes:
                    columns |= reason_columns(found.reasons)
            if options.comes:
                columns["comes"] = found.comes.repeat(found.scored.lists.lengths).tolist()
            if options.with_:
                columns |= shown_for(self._shown(tuple(options.with_)), found.scored.items).to_dict(as_series=False)
            answers += _entries(inference.request.items, found.scored, columns)
        return answers

    def _item_filter(self, shaping: messages.Selection, items: Ids) -> ItemFilter:
        where = tuple(shaping.where)
        max_per = tuple(shaping.max_per.items())
        item_filter = self._usual_filter(where, max_per)
        if isinstance(items, Joined) and item_filter.allowed is not None:
            restrictions = _combined(self.rules.restrictions, where, ())
            item_filter = replace(item_filter, allowed=self._with_added(item_filter.allowed, items, restrictions))
        if shaping.allow is None:
            return item_filter
        codes = check_items(self.model, items, shaping.allow, "allow")
        return item_filter.within(ItemFilter(mask_of(codes, items)))

    def _with_added(self, allowed: Array, items: Ids, restrictions: Restrictions) -> Array:
        """A cached mask covers the model's items only. A request may add others, in several steps."""
        if not isinstance(items, Joined):
            return allowed
        known = self._with_added(allowed, items.known, restrictions)
        return np.concatenate([known[:-1], restrictions.allowed(items.added, self._no_attributes)])


def _combined(shop: Restrictions, where: tuple[str, ...], max_per: Caps) -> Restrictions:
    """A request's conditions add to the shop's, and its caps replace the shop's."""
    return shop.but(where=shop.rules.where + where, max_per=dict(max_per) or shop.rules.max_per)


def _item_filter(model: Model, shop: Restrictions, where: tuple[str, ...], max_per: Caps) -> ItemFilter:
    return _combined(shop, where, max_per).item_filter(model.data.items, model.data.item_attributes)


def _eligibility(model: Model, shop: Restrictions, rules: tuple[str, ...]) -> tuple[Eligibility, ...]:
    return shop.but(eligible=shop.rules.eligible + rules).eligibility(model.data)


def _entries(items: Ids, lists: Scored, columns: dict[str, list[Any]]) -> list[Entries]:
    pairs = zip(items.to_list(lists.items), lists.scores.tolist(), strict=True)
    entries: Entries = [{"item": item, "score": score} for item, score in pairs]
    for name, values in columns.items():
        for entry, value in zip(entries, values, strict=True):
            entry[name] = value
    return [entries[start:end] for start, end in pairwise(lists.offsets.tolist())]
