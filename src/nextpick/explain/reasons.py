"""Reasons in a merchandiser's words."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from nextpick.arrays import NOTHING, Array
from nextpick.data.views import Candidates, Queries
from nextpick.explain.drivers import causes, drivers
from nextpick.head import Head
from nextpick.ids import Ids
from nextpick.model import Model
from nextpick.pipeline import REPEATS, RULES, SELLERS
from nextpick.recipes import Recipe
from nextpick.settings import DAY, HOUR
from nextpick.signals.history import history_slots, slot_statistics
from nextpick.sparse import Scored

OWN, POPULAR, USER, CATEGORY = "own history", "popularity", "the user", "categories"
_FAMILIES = {
    **dict.fromkeys(("history", "habits", "holdings"), OWN),
    **dict.fromkeys(("covisit", "ease", "factors", "word2vec"), "related items"),
    **dict.fromkeys(("popularity", "aftermath"), POPULAR),
    "activity": USER,
    "categories": CATEGORY,
    "similar-users": "similar users",
    "text": "similar text",
    "towers": "neural",
}
_TEMPLATES = {
    "related items": "often {verb} with {item}",
    "similar users": "{verb} by others who {verb} {item}",
    "similar text": "similar to {item}",
    "neural": "goes with {item}",
}
_BEST_SELLERS = 0.1  # the share of the catalogue, or at least _FEW items, that are called so
_FEW = 5


def feature_family(recipe: Recipe, feature: str) -> str:
    """A feature's group in plain words. A signal of the user's own is a family by itself."""
    signal = _signal_of(recipe, feature)
    if signal == RULES:
        return OWN if feature.startswith(REPEATS) else POPULAR if feature.startswith(SELLERS) else "all sources"
    return _FAMILIES.get(recipe.signals[signal].kind, signal)


def _signal_of(recipe: Recipe, feature: str) -> str:
    return max((name for name in recipe.signals if feature.startswith(f"{name}.")), key=len, default=RULES)


def explain(
    model: Model, head: Head, queries: Queries, found: Candidates, lists: Scored, sources: list[str], items: Ids
) -> list[str]:
    """One reason for each entry of `lists`, which `head` chose from `found`."""
    real = lists.items != NOTHING
    wanted = Scored(*found.lists, np.arange(len(found), dtype=np.float32))
    rows = wanted.lookup(lists.lists.where(real), queries.n_items).astype(np.int64)
    listed = Candidates(*lists.lists.where(real), found.names, found.features.take(rows, axis=1))
    reasons = np.full(len(real), "may well take none of these", object)
    if len(listed):
        reasons[real] = _Explainer(model, queries, listed, items).reasons(drivers(head, listed, sources))
    return reasons.tolist()


@dataclass(frozen=True)
class _Explainer:
    model: Model
    queries: Queries
    listed: Candidates
    items: Ids

    def reasons(self, added: dict[str, Array]) -> list[str]:
        """Families are tried from the strongest down, until one has a fact to show for the item."""
        recipe, size = self.model.pipeline.recipe, len(self.listed)
        by_family: dict[str, dict[str, Array]] = {}
        for name, values in added.items():
            by_family.setdefault(feature_family(recipe, name), {})[name] = np.broadcast_to(values, size)
        by_family.pop(USER, None)  # it moves all of a user's items alike
        families = list(by_family)
        totals = np.array([sum(by_family[family].values()) for family in families])
        order, reasons = np.argsort(-totals, axis=0, kind="stable"), np.full(size, "", object)
        for turn in order:
            for at in np.unique(turn[reasons == ""]):
                rows = (reasons == "") & (turn == at) & (totals[at] > 0)
                if rows.any():
                    columns = {name: values[rows] for name, values in by_family[families[at]].items()}
                    reasons[rows] = self._facts(families[at], self.listed.where(rows), columns)
        for family in (OWN, POPULAR):
            if (rows := reasons == "").any():
                reasons[rows] = self._facts(family, self.listed.where(rows), {})
        return [reason or "among the best of what is left" for reason in reasons]

    def _facts(self, family: str, listed: Candidates, added: dict[str, Array]) -> list[str]:
        """Empty for an item that this family has nothing true to say about."""
        if family == OWN:
            return self._own(listed)
        if family == POPULAR:
            return self._popular(listed)
        return self._category(listed, added) if family == CATEGORY else self._related(family, listed, added)

    def _own(self, listed: Candidates) -> list[str]:
        queries, history, verb = self.queries, self.queries.history, self.model.pipeline.task.verb
        slot = np.where(queries.schema.owns(history.event), history_slots(queries, listed), np.int32(-1))
        timed = queries.schema.calendar and not queries.schema.period
        ago = (queries.now[history.row] - history.time if timed else queries.steps_ago).astype(np.float32)
        count, _, last = slot_statistics(slot, ago, len(listed))
        first = slot_statistics(slot[::-1].copy(), ago[::-1].copy(), len(listed))[2]
        step = "period" if queries.schema.period else "step"
        length: Callable[[float], str] = _length_of_time if timed else lambda steps: _counted(round(steps), step)

        def fact(times: int, since: float, since_first: float) -> str:
            when = "just now" if since < 1000 and timed else f"{length(since)} ago"
            if times == 1:
                return f"{verb} once, {when}"
            cycle = (since_first - since) / (times - 1)
            usually = (
                f", usually every {length(cycle).removeprefix('1 ')}"
                if times > 2 and cycle >= (DAY if timed else 1)
                else ""
            )
            return f"{verb} {times} times{usually}, last {when}"

        return [fact(int(n), a, b) if n else "" for n, a, b in zip(count, last.tolist(), first.tolist(), strict=True)]

    def _popular(self, listed: Candidates) -> list[str]:
        state = self.model.pipeline.states[RULES]
        sellers, sales = state["best_sellers"], listed.by_item(state["sales"])
        top = state["sales"][sellers[: max(_FEW, int(_BEST_SELLERS * len(sellers)))]]
        place = np.searchsorted(-top, -sales) + 1
        return [
            "in the catalogue, with no sales yet"
            if not share
            else f"popular lately (number {at:,})"
            if at <= len(top)
            else ""
            for at, share in zip(place.tolist(), sales.tolist(), strict=True)
        ]

    def _category(self, listed: Candidates, added: dict[str, Array]) -> list[str]:
        """The category column that added most, of those in which the user has other items too."""
        attributes, history, recipe = self.model.data.item_attributes, self.queries.history, self.model.pipeline.recipe
        facts, best = np.full(len(listed), "", object), np.zeros(len(listed))
        for name, codes in attributes.categories.items():
            own = [v for column, v in added.items() if column.startswith(f"{_signal_of(recipe, column)}.{name}.")]
            code, theirs = listed.by_item(codes), codes.take(history.item, mode="clip")
            pairs = np.sort(history.row.astype(np.int64) << 32 | theirs + 1)
            wanted = listed.query.astype(np.int64) << 32 | code + 1
            times = np.searchsorted(pairs, wanted, "right") - np.searchsorted(pairs, wanted)
            gain = sum(own, np.zeros(len(listed)))
            for at in np.flatnonzero((gain > best) & (times > 0) & (code >= 0)).tolist():
                value, count = attributes.vocabularies[name].values[int(code[at])], _counted(times[at], "item")
                facts[at], best[at] = f"{self.model.pipeline.task.verb} {count} with {name} {value}", gain[at]
        return facts.tolist()

    def _related(self, family: str, listed: Candidates, added: dict[str, Array]) -> list[str]:
        pipeline, names = self.model.pipeline, list(added)
        strongest = [names[at] for at in np.argmax(list(added.values()), axis=0)]
        signals = np.array([_signal_of(pipeline.recipe, name) for name in strongest])
        facts = np.full(len(listed), "", object)
        for signal in set(signals.tolist()):
            rows = signals == signal
            template = pipeline.recipe.signals[signal].reason or _TEMPLATES.get(family, "favoured by {signal}")
            words = {"verb": pipeline.task.verb, "signal": signal}
            if "{item}" not in template:
                facts[rows] = template.format(**words)
                continue
            cause = causes(pipeline, signal, self.queries, listed.where(rows), np.array(strongest)[rows].tolist())
            facts[rows] = [
                template.format(item=self._title(code), **words) if code >= 0 else "" for code in cause.tolist()
            ]
        return facts.tolist()

    def _title(self, code: int) -> str:
        titles = self.model.data.item_attributes.titles
        return (titles is not None and code < len(titles) and titles[code]) or str(self.items.values[code])


def _length_of_time(milliseconds: float) -> str:
    units = (("day", DAY), ("hour", HOUR), ("minute", 60_000), ("second", 1000))
    name, size = next((unit for unit in units if milliseconds >= unit[1]), units[-1])
    return _counted(round(milliseconds / size), name)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
