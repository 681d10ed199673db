"""Why one item is, or is not, in one user's list."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from pydantic import BaseModel, Field

from nextpick.data.queries import Candidates, Queries
from nextpick.decide.item_filter import ItemFilter
from nextpick.inference.answering import Inference, Recommendations, Shard
from nextpick.inference.explain.drivers import drivers
from nextpick.inference.explain.reasons import feature_family
from nextpick.inference.filters import Restrictions
from nextpick.inference.ranking import Ranking, ignoring_discounts
from nextpick.inference.who import rows_passing
from nextpick.kernels.arrays import Array, Ragged
from nextpick.model.head import MODEL

_SHOWN = 4  # kinds of evidence, each way


class Why(BaseModel):
    """What became of one item for one user. Print it for what `nextpick why` shows."""

    user: int | str | None = Field(description="As it was asked.")
    item: int | str = Field(description="As it was asked.")
    events: int = Field(description="How many the user's history has. With none, the list is a newcomer's.")
    listed: bool = Field(description="Whether the item is in the list.")
    rank: int = Field(description="Its place in the list, or else the place that its score has among the candidates.")
    score: float = Field(description="The chance that the user takes it.")
    last_score: float | None = Field(description="That of the list's last item.")
    reason: str | None = Field(description="For a listed item, what `explain` gives.")
    candidate: bool = Field(description="Whether it was scored for the list at all.")
    sources: dict[str, int] = Field(description="Its rank in each source that put it forward.")
    removed_by: list[str] = Field(description="The rules that keep it out.")
    raised_by: dict[str, float] = Field(description="Kinds of evidence, with what each adds to its log-odds.")
    lowered_by: dict[str, float] = Field(description="Likewise, below 0. Both count from the usual candidate's.")

    def __str__(self) -> str:
        who = f"{self.user}'s list" if self.events else f"the list of {self.user}, who has no history"
        lines = {
            "Removed by": "; ".join(self.removed_by),
            "Score": f"{self.score:.3g}, which ranks {self.rank}"
            + ("" if self.last_score is None else f"; the list ends at {self.last_score:.3g}"),
            "Candidate": self._candidacy,
            "Reason": self.reason,
            "Raised by": ", ".join(f"{name} ({value:+.2f})" for name, value in self.raised_by.items()),
            "Lowered by": ", ".join(f"{name} ({value:+.2f})" for name, value in self.lowered_by.items()),
        }
        verdict = f"{self.item} is {f'number {self.rank} in' if self.listed else 'not in'} {who}."
        return "\n".join([verdict, *(f"  {label + ':':<12}{text}" for label, text in lines.items() if text)])

    @property
    def _candidacy(self) -> str:
        if self.sources:
            return "yes, from " + ", ".join(f"{name} (rank {rank})" for name, rank in self.sources.items())
        return "yes, but from no signal's own list" if self.candidate else "no, since no source put it forward"


def why(
    inference: Inference, target: str, rules: Restrictions, who: Sequence[str], user: int | str | None, item: int | str
) -> Why:
    """For an `inference` with one row, which is the `user`'s, and an `item` that its request has.

    The list is that for the `target`, and its shaping was made from the `rules`. Only users `who` pass get one.
    """
    model = inference.model
    head = model.heads[target]
    code = int(inference.request.items.encode_few([item])[0])
    rows = slice(0, 1)
    inference = replace(inference, explained=True)
    shard = inference.shard(inference.request.queries(model, rows), rows)
    queries = shard.retrieval.queries
    found = inference.lists_by(shard, head)
    candidates = shard.retrieval.described(shard.candidates.lists.union(Ragged.of([[code]])))
    ranking = Ranking.of(model.pipeline, head, queries, candidates).by_product(queries.variants)
    at = int(np.flatnonzero(candidates.items == code)[0])
    order = inference.shaping.order(ranking).scores
    eligible = inference.shaping.eligible(queries, candidates, shard.shut_out)
    ahead = (order > order[at]) & (True if eligible is None else eligible)

    places = np.flatnonzero(found.scored.items == code).tolist()
    removed_by = [] if places else list(_rules_against(inference, shard, rules, code))
    if not (places or removed_by):
        removed_by = list(_caps_against(inference, target, found, ranking.candidates.items[ahead], code))
    evidence = sorted(_evidence(inference, shard, ranking, at).items(), key=lambda entry: -abs(entry[1]))
    proposals = {name: scored.items.tolist() for name, scored in shard.retrieval.pool.by_source.items()}
    unmet = [f"who {text}" for text in who if not rows_passing([text], model, inference.request, target)[0]]
    return Why(
        user=user,
        item=item,
        events=len(queries.history),
        listed=bool(places) and not unmet,
        rank=1 + (places[0] if places else len(np.unique(queries.variants.products_of(candidates.items[ahead])))),
        score=float(ranking.chances.scores[at]),
        last_score=float(found.scored.scores[-1]) if len(found.scored.items) else None,
        reason=found.reasons[places[0]] if places and found.reasons else None,
        candidate=code in shard.candidates.items,
        sources={name: items.index(code) + 1 for name, items in proposals.items() if code in items},
        removed_by=[*unmet, *removed_by],
        raised_by=dict([entry for entry in evidence if entry[1] > 0][:_SHOWN]),
        lowered_by=dict([entry for entry in evidence if entry[1] < 0][:_SHOWN]),
    )


def _rules_against(inference: Inference, shard: Shard, restrictions: Restrictions, code: int) -> Iterator[str]:
    """Each rule is tried alone."""
    shaping = inference.shaping
    queries = shard.retrieval.queries
    rules = restrictions.rules
    items = inference.request.items
    catalogue = inference.model.data.item_attributes
    if catalogue.complete and not catalogue.listed[code : code + 1].any():
        yield "the catalogue, which no longer has it"
    alone = Restrictions(rules.model_copy(update={"where": ()}), None, None)
    of_items = {"allow": replace(alone, allow=restrictions.allow), "deny": replace(alone, deny=restrictions.deny)}
    of_items |= {f"where {condition}": alone.but(where=(condition,)) for condition in rules.where}
    for name, rule in of_items.items():
        if not rule.allowed(items, replace(catalogue, complete=False))[code]:
            yield name

    plain = replace(shaping, item_filter=ItemFilter(), eligibility=(), ranges=())
    plain = replace(plain, only=None, not_within=None)
    of_users = {f"only {shaping.only}": replace(plain, only=shaping.only)}
    of_users["not_within"] = replace(plain, not_within=shaping.not_within)
    for text, eligibility in zip(rules.eligible, shaping.eligibility, strict=True):
        of_users[f"eligible {text}"] = replace(plain, eligibility=(eligibility,))
    for pair, of_stores in zip(rules.match.items(), shaping.ranges, strict=True):
        of_users[f"match {'='.join(pair)}"] = replace(plain, ranges=(of_stores,))
    it = Candidates(*Ragged.of([[code]]))
    for name, part in of_users.items():
        if (passes := part.eligible(queries, it, part.shut_out(queries, None))) is not None and not passes[0]:
            yield name
    if inference.excluded is not None and code in inference.excluded.values:
        yield "exclude"
    if not shard.retrieval.possible(it.lists)[0]:
        yield _task_rule(inference, queries, code)


def _task_rule(inference: Inference, queries: Queries, code: int) -> str:
    if queries.cart is not None and code in queries.variants.with_siblings(queries.cart).values:
        return "the cart, which has it"
    only = inference.model.pipeline.task.only
    return f"the fit's only {only}" if only else "the user, who holds it"


def _caps_against(inference: Inference, target: str, found: Recommendations, ahead: Array, code: int) -> Iterator[str]:
    """What keeps out an item that passes the rules, with the items that are `ahead` of it."""
    variants = inference.shaping.item_filter.variants
    listed = found.scored.items
    siblings = listed[variants.products_of(listed) == variants.products_of(np.array([code]))]
    if len(siblings):
        yield f"its variant {inference.request.items.to_list(siblings)[0]}, which is listed"
    elif len(np.unique(variants.products_of(ahead))) < inference.shaping.k:
        without = _without_each_shaper(inference)
        alone = [name for name, other in without.items() if code in other.lists(slice(0, 1))[target].scored.items]
        yield from alone or without


def _without_each_shaper(inference: Inference) -> dict[str, Inference]:
    """By the name of each option that is set and gives places to others."""
    shaping = inference.shaping
    item_filter = shaping.item_filter
    uncapped = ItemFilter(item_filter.allowed, nameable=item_filter.nameable).with_variants(item_filter.variants)
    without = {}
    if len(item_filter.caps) > len(uncapped.caps):
        without["max_per"] = replace(inference, shaping=replace(shaping, item_filter=uncapped))
    if shaping.repeats is not None:
        without["mix"] = replace(inference, shaping=replace(shaping, repeats=None))
    if shaping.explore:
        without["explore"] = replace(inference, shaping=replace(shaping, explore=0))
    if inference.pins is not None:
        without["pin"] = replace(inference, pins=None)
    return without


def _evidence(inference: Inference, shard: Shard, ranking: Ranking, at: int) -> dict[str, float]:
    """By kind, for the candidate `at` one position. The rules that need no training have no log-odds."""
    candidates = ranking.candidates
    totals: dict[str, float] = {}
    if MODEL in ranking.head.mix:
        by_rankers = replace(ranking.head, mix={MODEL: 1.0})
        for column, values in drivers(by_rankers, candidates, list(shard.retrieval.sources)).items():
            added = np.broadcast_to(values, len(candidates))
            family = feature_family(inference.model.pipeline.recipe, column)
            totals[family] = totals.get(family, 0.0) + float(added[at] - added.mean())
    queries = shard.retrieval.queries
    if queries.shown:
        totals["being ignored"] = float(np.log(ignoring_discounts(queries, candidates)[at]))
    if ranking.borrows[at]:
        own = ranking.head.rough_chances(ranking.scores, ranking.head.ordering(ranking.scores))[at]
        totals["its relatives, as a launch"] = float(np.log(ranking.rough[at] / max(own, 1e-12)))
    return {name: round(value, 2) for name, value in totals.items()}
