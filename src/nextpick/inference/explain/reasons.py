"""Finds the signal that raised an item most, and asks it why."""

import re
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from nextpick.data.attributes import Attributes
from nextpick.data.ids import Ids
from nextpick.data.queries import Candidates, Queries
from nextpick.inference.explain.drivers import NO_CAUSE, causes, drivers
from nextpick.kernels.arrays import NOTHING, Array, Ragged, offsets_of
from nextpick.kernels.sparse import Scored
from nextpick.model.head import Head
from nextpick.model.model import Model
from nextpick.model.pipeline import signal_of
from nextpick.model.retrieval import REPEATS, RULES, SELLERS
from nextpick.recipes import Recipe
from nextpick.signals.common.evidence import Evidence
from nextpick.signals.common.history_reasons import OwnHistorySignal, own_history_reasons
from nextpick.signals.common.reason import Reason
from nextpick.signals.common.sales_reasons import PopularitySignal, popularity_reasons

_NO_REASON = ""
_OFFERS = ("price_down", "promotion")
_FORMULA_STARTS = ("=", "+", "-", "@")
_CODE = re.compile(r"^\S*\d{3}\S*$|^\d+$")  # an id that is no name, such as 85123A

Contributions = dict[str, Array]  # what each column added to each listed item's score


def feature_family(recipe: Recipe, feature: str) -> str:
    """The kind of evidence that a `feature` of the `recipe` is, in plain words."""
    name = signal_of(recipe, feature)
    if name != RULES:
        return recipe.signals[name].family or name
    if feature.startswith(REPEATS):
        return OwnHistorySignal.family
    if feature.startswith(SELLERS):
        return PopularitySignal.family
    return "all sources"


def item_title(attributes: Attributes, items: Ids, code: int) -> str:
    """The name that the `attributes` give the item with this `code`, or else its id in `items`."""
    titles = attributes.titles
    if titles is not None and code < len(titles) and titles[code]:
        return titles[code]
    return str(items.values[code])


def explain(
    model: Model,
    head: Head,
    queries: Queries,
    found: Candidates,
    lists: Scored,
    sources: list[str],
    items: Ids,
    allowed: Array | None = None,
    undated: Ragged | None = None,
) -> list[Reason]:
    """One reason for each entry of some lists.

    Args:
        model: The one that made them.
        head: The model's head that chose them.
        queries: Those that they answer.
        found: The candidates that they were chosen from, with all features.
        lists: The lists.
        sources: The names of the sources that put candidates forward.
        items: The ids of all items in the queries.
        allowed: A mask by item code of the items that a reason may name. By default, all.
        undated: For each query, the items that a caller's history had with no time.
    """
    is_item = lists.items != NOTHING
    chosen = lists.lists.where(is_item)
    positions = Scored(*found.lists, np.arange(len(found), dtype=np.float32))
    rows = positions.lookup(chosen, queries.n_items).astype(np.int64)
    listed = Candidates(*chosen, found.names, found.features.take(rows, axis=1))
    reasons = np.array([Reason("may well take none of these", "nothing")] * len(is_item), object)
    if len(listed):
        is_undated = (undated or Ragged.empty(len(queries))).contains(listed.query, listed.items)
        explainer = _Explainer(model, queries, listed, items, allowed, is_undated)
        reasons[is_item] = explainer.reasons(drivers(head, listed, sources), sources)
    return [_as_plain_text(reason) for reason in reasons]


def launch_reason(
    model: Model, queries: Queries, row: int, launch: int, items: Ids, allowed: Array | None
) -> Reason | None:
    """For a `launch` in one `row` of the `queries` to the `model`, unless its user has had it.

    It names one of the `items` only if that is `allowed`.
    """
    history = queries.history.item[slice(*queries.history.offsets[row : row + 2])]
    if launch in history:
        return None
    assert model.pipeline.launches is not None
    nameable = history if allowed is None else history[np.append(allowed, False).take(history, mode="clip")]
    relative = model.pipeline.launches.relative_had(nameable, launch)
    if relative is None:
        return Reason("new", "new")
    title = item_title(model.data.item_attributes, items, relative)
    return _as_plain_text(Reason(f"new, and like {title}", "new_like", item=str(items.values[relative]), name=title))


def _as_plain_text(reason: Reason) -> Reason:
    """On one line, and never starting like a spreadsheet's formula, whatever a product is called."""
    sentence = " ".join(reason.replace("\0", " ").split())
    return Reason(
        f"because {sentence}" if sentence.startswith(_FORMULA_STARTS) else sentence, reason.code, **reason.values
    )


def _says_more(of_history: Reason, other: Reason) -> bool:
    """Of an item that the user keeps taking, only an offer is news."""
    return not other or (of_history.values["count"] > 1 and other.code not in _OFFERS)


@dataclass(frozen=True)
class _Explainer:
    model: Model
    queries: Queries
    listed: Candidates
    items: Ids
    allowed: Array | None
    undated: Array

    def reasons(self, added: Contributions, sources: list[str]) -> list[str]:
        """The first that is true of each item: a habit, a family's, its history, its source, or its sales."""
        reasons = self._by_strongest_family(added)
        of_history = own_history_reasons(self._evidence(RULES, np.ones(len(reasons), bool), {}))
        for at, habit in enumerate(of_history):
            if isinstance(habit, Reason) and _says_more(habit, reasons[at]):
                reasons[at] = habit
        for source in sources:
            scores = self.listed.column(source)
            if (rows := (reasons == _NO_REASON) & (scores > 0)).any():
                reasons[rows] = self._ask(signal_of(self.model.pipeline.recipe, source), rows, {source: scores})
        if (rows := reasons == _NO_REASON).any():
            reasons[rows] = popularity_reasons(self._evidence(RULES, rows, {}), last_resort=True)
        return reasons.tolist()

    def _by_strongest_family(self, added: Contributions) -> Array:
        """The families that raised an item are asked from the strongest down, until one has something to say."""
        size = len(self.listed)
        by_family: dict[str, Contributions] = {}
        for column, values in added.items():
            family = feature_family(self.model.pipeline.recipe, column)
            by_family.setdefault(family, {})[column] = np.broadcast_to(values, size)
        families = list(by_family.values())
        totals = np.array([sum(family.values()) for family in families])
        reasons = np.full(size, _NO_REASON, object)
        for turn in np.argsort(-totals, axis=0, kind="stable"):
            for at in np.unique(turn[reasons == _NO_REASON]):
                rows = (reasons == _NO_REASON) & (turn == at) & (totals[at] > 0)
                reasons[rows] = self._by_strongest_signal(families[at], rows)[rows]
        return reasons

    def _by_strongest_signal(self, family: Contributions, rows: Array) -> Array:
        """For the listed items in `rows`, the reason of the signal whose column added most within the family."""
        signals = np.array([signal_of(self.model.pipeline.recipe, column) for column in family])
        strongest = signals[np.argmax(list(family.values()), axis=0)]
        reasons = np.full(len(self.listed), _NO_REASON, object)
        for signal in set(strongest[rows].tolist()):
            own_rows = rows & (strongest == signal)
            columns = {column: family[column] for column, owner in zip(family, signals, strict=True) if owner == signal}
            reasons[own_rows] = self._ask(signal, own_rows, columns)
        return reasons

    def _ask(self, signal: str, rows: Array, added: Contributions) -> list[str]:
        evidence = self._evidence(signal, rows, added)
        if signal != RULES:
            asked = self.model.pipeline.recipe.signals[signal]
            return [
                reason if getattr(reason, "code", "") else Reason(reason, asked.kind)
                for reason in asked.reasons(evidence)
            ]
        return own_history_reasons(evidence) if REPEATS in added else popularity_reasons(evidence)

    def _evidence(self, signal: str, rows: Array, added: Contributions) -> Evidence:
        pipeline = self.model.pipeline
        queries, listed = self._narrowed(rows)
        return Evidence(
            signal=signal,
            queries=queries,
            listed=listed,
            contributions={column.removeprefix(f"{signal}."): values[rows] for column, values in added.items()},
            verb=pipeline.task.verb_for(self.queries.schema),
            step_name=pipeline.task.step_name,
            items=self.model.data.item_attributes,
            sales=pipeline.states[RULES]["sales"],
            best_sellers=pipeline.states[RULES]["best_sellers"],
            causes=partial(self._cause_titles, signal, queries, listed, frozenset(added)),
            undated=self.undated[rows],
        )

    def _narrowed(self, rows: Array) -> tuple[Queries, Candidates]:
        """The listed items in `rows`. Where few queries have any, a signal is spared the others' histories."""
        listed = self.listed.where(rows)
        asked = np.flatnonzero(listed.lists.lengths)
        if 2 * len(asked) > len(self.queries):
            return self.queries, listed
        return self.queries.take(asked), replace(listed, offsets=offsets_of(listed.lists.lengths[asked]))

    def _cause_titles(
        self, signal: str, queries: Queries, listed: Candidates, wanted: frozenset[str], columns: list[str]
    ) -> list[Reason | None]:
        names = [f"{signal}.{column}" for column in columns]
        codes = causes(self.model.pipeline, queries, listed, names, wanted, self.allowed)
        return list(map(self._cause_title, codes.tolist(), listed.items.tolist()))

    def _cause_title(self, cause: int, item: int) -> Reason | None:
        """What to call the `cause` in the reason for an `item`, which may be the same product in another colour."""
        if cause == NO_CAUSE:
            return None
        attributes = self.model.data.item_attributes
        title = item_title(attributes, self.items, cause)
        values = {"item": str(self.items.values[cause]), "name": title}
        if title == values["item"] and _CODE.search(title):
            return Reason("an earlier choice", item=values["item"])
        if title == item_title(attributes, self.items, item):
            return Reason(f"another version of {title}", **values)
        return Reason(title, **values)
