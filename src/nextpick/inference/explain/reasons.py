"""Reasons in a merchandiser's words."""

from dataclasses import dataclass

import numpy as np

from nextpick.data.attributes import RAREST, Attributes
from nextpick.data.ids import Ids
from nextpick.data.views import Candidates, Queries
from nextpick.inference.explain.drivers import causes, drivers
from nextpick.inference.explain.own_history import own_history
from nextpick.kernels.arrays import NOTHING, Array, row_ids
from nextpick.kernels.sparse import Scored
from nextpick.model.head import Head
from nextpick.model.model import Model
from nextpick.model.pipeline import REPEATS, RULES, SELLERS
from nextpick.recipes import Recipe
from nextpick.runtime.progress import counted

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
    "similar users": "popular with others who {verb} {item}",
    "similar text": "similar to {item}",
    "neural": "goes with {item}",
}
# These signals learn from views too, so where a log has them a reason cannot say that anything was bought.
_WITH_VIEWS = {"related items": "often goes with {item}", "similar users": "popular with others who looked at {item}"}
_BEST_SELLERS = 0.1  # the share of the catalogue that is called popular, within these counts
_FEW, _MANY = 5, 100


def feature_family(recipe: Recipe, feature: str) -> str:
    """A feature's group in plain words. A signal of the user's own is a family by itself."""
    signal = _signal_of(recipe, feature)
    if signal == RULES:
        return OWN if feature.startswith(REPEATS) else POPULAR if feature.startswith(SELLERS) else "all sources"
    return _FAMILIES.get(recipe.signals[signal].kind, signal)


def item_title(attributes: Attributes, items: Ids, code: int) -> str:
    """The item's name, or its id if it has none."""
    titles = attributes.titles
    return (titles is not None and code < len(titles) and titles[code]) or str(items.values[code])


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
        reasons[real] = _Explainer(model, queries, listed, items).reasons(drivers(head, listed, sources), sources)
    return [_as_plain_text(reason) for reason in reasons]


def _as_plain_text(reason: str) -> str:
    """On one line, and never starting like a spreadsheet's formula, whatever a product is called."""
    reason = " ".join(reason.replace("\0", " ").split())
    return f"because {reason}" if reason.startswith(("=", "+", "-", "@")) else reason


@dataclass(frozen=True)
class _Explainer:
    model: Model
    queries: Queries
    listed: Candidates
    items: Ids

    def reasons(self, added: dict[str, Array], sources: list[str]) -> list[str]:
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
        if (rows := reasons == "").any():
            reasons[rows] = self._facts(OWN, self.listed.where(rows), {})
        for name in sources:  # what made it a candidate
            family = feature_family(recipe, name)
            if family not in (OWN, CATEGORY) and (rows := (reasons == "") & (self.listed.column(name) > 0)).any():
                reasons[rows] = self._facts(family, self.listed.where(rows), {name: self.listed.column(name)[rows]})
        if (rows := reasons == "").any():
            reasons[rows] = self._popular(self.listed.where(rows), last_resort=True)
        return reasons.tolist()

    def _facts(self, family: str, listed: Candidates, added: dict[str, Array]) -> list[str]:
        """Empty for an item that this family has nothing true to say about."""
        if family == OWN:
            return own_history(self.model.pipeline.task, self.queries, listed)
        if family == POPULAR:
            return self._popular(listed)
        return self._category(listed, added) if family == CATEGORY else self._related(family, listed, added)

    def _popular(self, listed: Candidates, last_resort: bool = False) -> list[str]:
        state = self.model.pipeline.states[RULES]
        sellers, sales = state["best_sellers"], listed.by_item(state["sales"])
        places = np.searchsorted(-state["sales"][sellers], -sales) + 1

        def fact(place: int, share: float) -> str:
            if not share:
                return "in the catalogue, with no sales yet"
            if place <= min(max(_FEW, _BEST_SELLERS * len(sellers)), _MANY):
                return f"popular lately (number {place:,})"
            return f"fills the list (number {place:,} in popularity)" if last_resort else ""

        return list(map(fact, places.tolist(), sales.tolist()))

    def _category(self, listed: Candidates, added: dict[str, Array]) -> list[str]:
        """The category column that added most, of those in which the user has other items too."""
        attributes, had, recipe = self.model.data.item_attributes, self.queries.owned, self.model.pipeline.recipe
        facts, best = np.full(len(listed), "", object), np.zeros(len(listed))
        for name, codes in attributes.categories.items():
            own = [v for column, v in added.items() if column.startswith(f"{_signal_of(recipe, column)}.{name}.")]
            code, theirs = listed.by_item(codes), codes.take(had.values, mode="clip")
            pairs = np.sort(row_ids(had.offsets).astype(np.int64) << 32 | theirs + 1)
            wanted = listed.query.astype(np.int64) << 32 | code + 1
            times = np.searchsorted(pairs, wanted, "right") - np.searchsorted(pairs, wanted)
            gain = sum(own, np.zeros(len(listed)))
            for at in np.flatnonzero((gain > best) & (times > 0) & (code >= 0)).tolist():
                value, count = attributes.vocabularies[name].values[int(code[at])], counted(times[at], "item")
                facts[at], best[at] = f"{self._verb} {count} with {name.removesuffix(RAREST)} {value}", gain[at]
        return facts.tolist()

    def _related(self, family: str, listed: Candidates, added: dict[str, Array]) -> list[str]:
        pipeline, names = self.model.pipeline, list(added)
        strongest = [names[at] for at in np.argmax(list(added.values()), axis=0)]
        schema = self.queries.schema
        templates = _TEMPLATES if len(schema.owning) == len(schema.events) else _TEMPLATES | _WITH_VIEWS
        signals = np.array([_signal_of(pipeline.recipe, name) for name in strongest])
        facts = np.full(len(listed), "", object)
        for signal in set(signals.tolist()):
            rows = signals == signal
            template = pipeline.recipe.signals[signal].reason or templates.get(family, "favoured by {signal}")
            words = {"verb": self._verb, "signal": signal}
            if "{item}" not in template:
                facts[rows] = template.format(**words)
                continue
            cause = causes(pipeline, signal, self.queries, listed.where(rows), np.array(strongest)[rows].tolist())
            facts[rows] = [
                template.format(item=self._title(code), **words) if code >= 0 else "" for code in cause.tolist()
            ]
        return facts.tolist()

    @property
    def _verb(self) -> str:
        return self.model.pipeline.task.verb_for(self.queries.schema)

    def _title(self, code: int) -> str:
        return item_title(self.model.data.item_attributes, self.items, code)
