"""A loaded model with the shop's rules and the journal's events, ready to answer. A reload makes a new one."""

from collections.abc import Callable, Sequence
from contextvars import Context
from copy import copy
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from nextpick.data.ids import UNKNOWN, Ids, as_ids
from nextpick.decide.item_filter import ItemFilter
from nextpick.errors import InputError, JournalError
from nextpick.inference import jobs
from nextpick.inference.answering import Inference
from nextpick.inference.audience import unfounded_note
from nextpick.inference.eligibility import Eligibility
from nextpick.inference.exploring import draw_keys
from nextpick.inference.filters import Restrictions, mask_of
from nextpick.inference.pins import Pins
from nextpick.inference.ranges import Range
from nextpick.inference.relations import Relations
from nextpick.inference.request import Request
from nextpick.inference.shaping import Shaping, check_placing
from nextpick.inference.similar import Relating, related_items
from nextpick.inference.tables import shown_attributes, shown_for
from nextpick.inference.trending import check_has_trends, trending_items
from nextpick.inference.user_attributes import with_given
from nextpick.inference.who import rows_passing
from nextpick.inference.why import Why, why
from nextpick.kernels.arrays import Ragged
from nextpick.kernels.sparse import Scored
from nextpick.live.following import Follower
from nextpick.live.item_changes import ItemValues, with_item_values
from nextpick.model.model import Model
from nextpick.options.lists import MAX_ENTRIES, MAX_K, AudienceOptions
from nextpick.runtime.executor import map_shards, thread_count, using_threads
from nextpick.serve import messages
from nextpick.serve.browsing import Browser
from nextpick.serve.encoding import check_items, encode, item_lists, with_undated
from nextpick.serve.intake import visitor_key
from nextpick.serve.live_requests import encode_live
from nextpick.serve.rules import ServerRules
from nextpick.serve.unused_fields import unused_parts
from nextpick.signals.common.reason import reason_columns

Entries = list[dict[str, Any]]
Caps = tuple[tuple[str, int], ...]
Matches = tuple[tuple[str, str], ...]


class ServedModel:
    """Answers requests.

    Attributes:
        stored: The model as it was loaded.
        model: The same, with the catalogue's rows that were in force when this was made.
        follower: Keeps it abreast of a journal, if there is one.
        browser: Looks up its products and customers.
        rules: The shop's rules, which hold for every list.
    """

    def __init__(self, model: Model, rules: ServerRules, follower: Follower | None = None) -> None:
        self.stored = model
        self.rules = rules
        self.follower = follower
        self._in_force = model.at(None)
        self._relations = Relations.of(self._in_force)
        self.browser = Browser(self._in_force)
        self._state = None if follower is None else follower.state
        self._lacks_journal = False
        self._use(self._in_force)

    def caught_up(self) -> "ServedModel":
        """For one request: with all that the journal has acknowledged, or as much as is known if it is out of reach."""
        if self.follower is None:
            return self
        try:
            state, lacks_journal = self.follower.catch_up_if_reachable(), False
        except JournalError:
            state, lacks_journal = self.follower.state, True
        current = copy(self)
        if state.item_values and state.item_values is not self._item_values:
            data = with_item_values(self._in_force.data, state.items, state.item_values)
            current._use(replace(self._in_force, data=data), state.item_values)
            vars(self).update(vars(current))  # for later requests
        current._state = state
        current._lacks_journal = lacks_journal
        return current

    def _use(self, model: Model, item_values: ItemValues | None = None) -> None:
        """Answer by this `model`'s catalogue, which has these `item_values`."""
        self.model = model
        self._item_values = item_values
        # Not a bound method: a cycle through self would keep a replaced model in memory.
        of_catalogue = lru_cache(32)(partial(_item_filter, model, self.rules.restrictions))
        self._usual_filter = lru_cache(32)(partial(_live_filter, model, self.rules.restrictions, of_catalogue))
        self._user_rules = lru_cache(32)(partial(_user_rules, model, self.rules.restrictions))
        self._shown = lru_cache(32)(partial(shown_attributes, model.data.item_attributes))

    @property
    def _items(self) -> Ids:
        """Another request may have brought the catalogue further than this one's state."""
        known = self.model.data.items
        return known if self._state is None or len(self._state.items) < len(known) else self._state.items

    def recommend(self, queries: Sequence[messages.UserQuery], options: messages.Options) -> list[Entries]:
        """One list for each of the `queries`, in their order. The `options` hold for all of them."""
        inference = self._inference(queries, options)
        answers = self._answers(inference, options)
        if not options.who:
            return answers
        passes = rows_passing(options.who, self.model, inference.request, self.model.target_named(options.event))
        return [entries if wanted else [] for entries, wanted in zip(answers, passes, strict=True)]

    def why(self, message: messages.WhyRequest) -> Why:
        """Why the `message`'s item is, or is not, in the list that it would get."""
        inference = self._inference([message], message)
        request = inference.request
        if UNKNOWN in check_items(self.model, request.items, [message.item], "item"):
            raise InputError(f"item: the model has no item {message.item!r}.")
        shop = self.rules.restrictions
        rules = _combined(shop, tuple(message.where), tuple(message.max_per.items()))
        rules = _with_user_rules(rules, tuple(message.eligible), tuple(message.match.items()))
        if message.allow is not None and request.items.encode_few([message.item]) not in request.items.encode_few(
            message.allow
        ):
            rules = replace(rules, allow=as_ids(message.allow))
        target = self.model.target_named(message.event)
        return why(inference, target, rules, message.who, self._identified(message).user, message.item)

    def lists(self, queries: Sequence[messages.UserQuery], options: messages.Options) -> list[dict[str, Any]]:
        """What `recommend` gives for the `queries` and `options`, each with what was `unused` of its query."""
        return list(map(self._with_unused, self.recommend(queries, options), queries))

    def rank(self, message: messages.RankRequest) -> dict[str, Any]:
        """The `message`'s items, in order for its user, and what was `unused` of it."""
        request, excluded = self._encoded([message], message.items)
        given = item_lists(self.model, request, [message.items], "items")
        shaping = self._shaping(message, request, message.k, message.mix)
        inference = Inference.of_given(self.model, request, shaping, given, message.k)
        inference = replace(inference, excluded=excluded)
        return self._with_unused(self._answers(inference, message)[0], message)

    def audience(self, message: messages.AudienceRequest) -> dict[str, Any]:
        """The likeliest `users` for the `message`'s items, within the shop's rules, and any `note`."""
        if max(len(message.items), 1) * message.k > MAX_ENTRIES:
            raise InputError(f"items: their number times k must be at most {MAX_ENTRIES:,}.")
        if not message.items and not message.where:
            raise InputError("Give items, or a group of them with where.")
        codes = check_items(self.model, self.model.data.items, message.items, "items")
        shop = self.rules.options
        of_shop = {
            **self.rules.known_to(self.model),
            "offered": shop.where,
            "who": (*shop.who, *message.who),
            "eligible": (*shop.eligible, *message.eligible),
            "match": message.match | shop.match,
            "only": message.only or shop.only,
            "not_within": message.not_within or shop.not_within,
        }
        options = AudienceOptions.of(**message.given(AudienceOptions) | of_shop)
        items = as_ids(message.items) if message.items else None
        with using_threads(max(1, thread_count() // 2)):  # the other cores go on answering
            answer = {"users": jobs.audience(self.model, items, options).to_dicts()}
        note = unfounded_note(self.model, codes[codes != UNKNOWN])
        return answer if note is None else answer | {"note": note}

    def related(self, message: messages.SimilarRequest) -> Entries:
        """The items that are related to the `message`'s. Empty for an item that the model does not know."""
        code = self.stored.data.items.encode_few([message.item])
        item_filter, k = self._selection(message)
        if code[0] < 0:
            return []
        # Outside the request's context, so that the count is kept for the next caller if this one hangs up.
        relation = None if message.by is None else Context().run(self._relations.by, message.by)
        return self._listed(related_items(self._in_force, code, Relating(k, item_filter, relation)), message)

    def trending(self, message: messages.TrendingRequest) -> Entries:
        """What is taken most just now, within the `message`'s rules and the shop's."""
        check_has_trends(self.stored.data.schema)
        stream = self.stored.stream if self._state is None else self._state.stream
        return self._listed(trending_items(stream, *self._selection(message)), message)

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
        if self.follower is not None:
            self.trending(messages.TrendingRequest())
        return self

    @cached_property
    def relates_items(self) -> bool:
        """Whether `related` can answer. Some recipes have no signal for that."""
        try:
            self.related(messages.SimilarRequest(item=self.browser.best_sellers(1)[0]))
        except InputError:
            return False
        return True

    def _inference(self, queries: Sequence[messages.UserQuery], options: messages.Options) -> Inference:
        """A request's `explore` and `pin` take the place of the shop's."""
        shop = self.rules.options
        request, excluded = self._encoded(queries)
        request = with_undated(request, queries) if options.explained else request
        mix = self.rules.mix_for(options)
        k = options.k if mix else options.k or shop.k
        explore = options.explore if "explore" in options.model_fields_set else min(shop.explore, k or shop.explore)
        shaping = self._shaping(options, request, k, mix, explore)
        most = messages.MAX_EXPLAINED if options.explained else MAX_ENTRIES
        if len(queries) * shaping.k > most:
            raise InputError(f"queries: their number times k must be at most {most:,}.")
        pins = self.rules.pins
        if options.pin is not None:
            check_items(self.model, request.items, list(options.pin), "pin")
            pins = Pins.for_everyone(options.pin)
        inference = Inference(self.model, request, shaping, excluded, options.explained)
        if pins is None and not explore:
            return inference
        users = [self._identified(query).user for query in queries]
        if explore:
            keys = [draw_keys([user], query.time) for user, query in zip(users, queries, strict=True)]
            inference = replace(inference, request=replace(request, draw_keys=np.array(keys).ravel()))
        if pins is not None:
            check_placing(self.model.pipeline.task, "pin")
            inference = replace(inference, pins=pins.in_request(pins.users.encode_few(users), request.items))
        return inference

    def _selection(self, message: messages.TrendingRequest) -> tuple[ItemFilter, int]:
        items = self._items
        item_filter = self._item_filter(message, items)
        if message.exclude:
            excluded = check_items(self.model, items, message.exclude, "exclude")
            item_filter = item_filter.within(ItemFilter(~mask_of(excluded, items)))
        return item_filter, message.k or self.rules.options.k or self.model.pipeline.task.k

    def _listed(self, lists: Scored, message: messages.Selection) -> Entries:
        shown = shown_for(self._shown(tuple(message.with_)), lists.items)
        return _entries(self._items, lists, shown.to_dict(as_series=False))[0]

    def _encoded(
        self, queries: Sequence[messages.UserQuery], given: Sequence[str | int] = ()
    ) -> tuple[Request, Ragged | None]:
        """The request for the `queries` and any `given` items, and what the caller and the shop exclude."""
        queries = [self._identified(query) for query in queries]
        if self.follower is None or self._state is None:
            request, excluded = encode(self.model, queries, given)
        else:
            state = replace(self._state, items=self._items)
            try:
                request, excluded = encode_live(
                    self.model, None if self._lacks_journal else self.follower, state, queries, given
                )
            except JournalError:
                self._lacks_journal = True
                request, excluded = encode_live(self.model, None, state, queries, given)
        if names := dict.fromkeys(name for query in queries for name in query.attributes):
            columns = [
                pl.Series(name, [query.attributes.get(name) for query in queries], strict=False) for name in names
            ]
            given_values = with_given(self.model.data.user_attributes.today, request.codes, pl.DataFrame(columns))
            request = replace(request, attributes=given_values)
        return request, self._excluded(request, queries, excluded)

    def _identified(self, query: messages.UserQuery) -> messages.UserQuery:
        if query.user is not None or query.visitor is None:
            return query
        return query.model_copy(update={"user": visitor_key(self.stored, query.visitor)})

    def _with_unused(self, entries: Entries, query: messages.UserQuery) -> dict[str, Any]:
        unused = unused_parts(self.model, self._items, query)
        if self._lacks_journal:
            unused.append("journal: it cannot be read, so the list lacks the user's latest events.")
        return {"items": entries, "unused": unused} if unused else {"items": entries}

    def _shaping(
        self, options: messages.Ordering, request: Request, k: int | None, mix: dict[str, int], explore: int = 0
    ) -> Shaping:
        """A request's `only`, `boost` and `not_within` take the place of the shop's."""
        shop = self.rules.options
        eligibility, ranges = self._user_rules(tuple(options.eligible), tuple(options.match.items()))
        return Shaping.of(
            self.model,
            k,
            self._item_filter(options, request.items),
            eligibility,
            only=options.only or shop.only,
            mix=mix,
            boost=options.boost or shop.boost,
            not_within=options.not_within or shop.not_within,
            ranges=ranges,
            explore=explore,
        ).for_users(request.attributes)

    def _excluded(self, request: Request, queries: Sequence[messages.UserQuery], sent: Ragged | None) -> Ragged | None:
        if self.rules.excluded is None:
            return sent
        of_shop = self.rules.excluded.in_request(request, [query.user for query in queries])
        return of_shop if sent is None else of_shop.union(sent)

    def _answers(self, inference: Inference, options: messages.Ordering) -> list[Entries]:
        target = self.model.target_named(options.event)
        answers: list[Entries] = []
        for found in map_shards(lambda rows: inference.lists(rows, [target])[target], inference.shards(), threads=1):
            columns: dict[str, list[Any]] = {}
            if found.reasons is not None:
                columns["reason"] = list(map(str, found.reasons))
                if isinstance(options, messages.Options) and options.reason_codes:
                    columns |= reason_columns(found.reasons)
            columns |= {name: mask.tolist() for name, mask in found.marks.items()}
            if options.comes:
                columns["comes"] = found.comes.repeat(found.scored.lists.lengths).tolist()
            if options.with_:
                columns |= shown_for(self._shown(tuple(options.with_)), found.scored.items).to_dict(as_series=False)
            answers += _entries(inference.request.items, found.scored, columns)
        return answers

    def _item_filter(self, shaping: messages.Selection, items: Ids) -> ItemFilter:
        where = tuple(shaping.where)
        max_per = tuple(shaping.max_per.items())
        item_filter = self._usual_filter(where, max_per, self._items)
        if items is not self._items:
            item_filter = _widened(item_filter, self.model, _combined(self.rules.restrictions, where, ()), items)
        if shaping.allow is None:
            return item_filter
        codes = check_items(self.model, items, shaping.allow, "allow")
        return item_filter.within(ItemFilter(mask_of(codes, items)))


def _combined(shop: Restrictions, where: tuple[str, ...], max_per: Caps) -> Restrictions:
    """A request's conditions add to the shop's, and its caps replace the shop's."""
    return shop.but(where=shop.rules.where + where, max_per=dict(max_per) or shop.rules.max_per)


def _item_filter(model: Model, shop: Restrictions, where: tuple[str, ...], max_per: Caps) -> ItemFilter:
    return _combined(shop, where, max_per).item_filter(model.data.items, model.data.item_attributes)


def _live_filter(
    model: Model,
    shop: Restrictions,
    usual: Callable[..., ItemFilter],
    where: tuple[str, ...],
    max_per: Caps,
    items: Ids,
) -> ItemFilter:
    return _widened(usual(where, max_per), model, _combined(shop, where, ()), items)


def _widened(item_filter: ItemFilter, model: Model, restrictions: Restrictions, items: Ids) -> ItemFilter:
    """For the further `items` that a journal or a request brings."""
    if item_filter.allowed is None:
        return item_filter
    return replace(
        item_filter, allowed=restrictions.allowed_further(item_filter.allowed, items, model.data.item_attributes)
    )


def _with_user_rules(shop: Restrictions, eligible: tuple[str, ...], match: Matches) -> Restrictions:
    """A request's add to the shop's."""
    return shop.but(eligible=shop.rules.eligible + eligible, match=dict(match) | shop.rules.match)


def _user_rules(
    model: Model, shop: Restrictions, eligible: tuple[str, ...], match: Matches
) -> tuple[tuple[Eligibility, ...], tuple[Range, ...]]:
    rules = _with_user_rules(shop, eligible, match)
    return rules.eligibility(model.data), rules.ranges(model.data)


def _entries(items: Ids, lists: Scored, columns: dict[str, list[Any]]) -> list[Entries]:
    pairs = zip(items.to_list(lists.items), lists.scores.tolist(), strict=True)
    entries: Entries = [{"item": item, "score": score} for item, score in pairs]
    for name, values in columns.items():
        for entry, value in zip(entries, values, strict=True):
            entry[name] = value
    return [entries[start:end] for start, end in pairwise(lists.offsets.tolist())]
