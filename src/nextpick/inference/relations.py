"""Three ways in which items relate, counted from a model's stored log and catalogue when they are first asked for."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nextpick.data.snapshot import Snapshot
from nextpick.errors import InputError
from nextpick.kernels.arrays import Array, row_ids
from nextpick.kernels.rows import row_shares
from nextpick.kernels.sparse import Scored, add_totals, grouped, sparse_matmul
from nextpick.model.model import Model
from nextpick.options.lists import By
from nextpick.signals.covisit.pair_counting import count_pairs
from nextpick.signals.covisit.patterns import Pattern
from nextpick.signals.text import tf_idf

Relation = Callable[[Array], Scored]  # from item codes to the scored items that each relates to, in no order

_COUNTING = {"last": 2000, "once": True, "top": 300}  # once for a user, or a few wholesalers would decide every list
_SAME_BASKET = Pattern.model_validate({**_COUNTING, "distance": 0})
_LATER = Pattern.model_validate({**_COUNTING, "direction": "forward", "distance": 3, "inverse_distance": True})
_SHRINKAGE = 5  # users; it keeps a pair that one user had from the top
_COMPANIONS = 50  # of an item, by which it is compared with others
_ITEMS_PER_TERM = 500
_TEXT_WEIGHT = 1.0
_CATEGORY_WEIGHT = 0.5
_COMPANION_WEIGHT = 0.5


class _Similarity(NamedTuple):
    """One kind of evidence that items are alike: the cosine of their terms, such as words."""

    terms_by_item: Scored
    items_by_term: Scored
    weight: float


@dataclass(frozen=True)
class Relations:
    """The tables behind `similar --by`. They need no signal, so any model has them.

    Attributes:
        snapshot: The model's whole log.
    """

    snapshot: Snapshot

    @classmethod
    def of(cls, model: Model) -> "Relations":
        """Those of a `model`, with nothing counted yet."""
        return cls(Snapshot.of(model.data, model.now))

    def by(self, name: By) -> Relation:
        """The relation with this `name`, or an error that says why there is nothing to go on."""
        if name == "alike":
            if not self._similarities:
                raise _nothing(name, "no items share words, a category or other items that go with them. Give --items")
            return _Substitutes(self._similarities, self._together, self.snapshot.n_items)
        if name == "together":
            if not len(self._together.items):
                raise _nothing(name, "no basket in the log has two items. If it has orders, fit with --basket-col")
            return self._together.take
        if not len(self._later.items):
            raise _nothing(name, "no user in the log came back for another item")
        return self._later.take

    @cached_property
    def _together(self) -> Scored:
        return self._cosines(_SAME_BASKET)

    @cached_property
    def _later(self) -> Scored:
        return self._cosines(_LATER)

    def _cosines(self, pattern: Pattern) -> Scored:
        """The users who had each pair, over the root of the product of those who had each item."""
        snapshot = self.snapshot
        (pairs,) = count_pairs(snapshot, [pattern.model_copy(update={"events": snapshot.schema.owning})])
        users = np.zeros(snapshot.n_items)
        for part in snapshot.parts():
            add_totals(users, part.log.items(part.schema.owns(part.log.event)).values)
        roots = np.sqrt(users)
        anchor = row_ids(pairs.offsets)
        cosines = pairs.scores / (roots[anchor] * roots[pairs.items] + _SHRINKAGE)
        others = pairs.items != anchor
        return pairs._replace(scores=cosines.astype(np.float32)).where(others)

    @cached_property
    def _similarities(self) -> list[_Similarity]:
        """Those for which some items share a term."""
        companions = self._together if len(self._together.items) else self._later
        weighted = [
            (self._words(), _TEXT_WEIGHT),
            (self._categories(), _CATEGORY_WEIGHT),
            (companions.top(_COMPANIONS), _COMPANION_WEIGHT),
        ]
        similarities = [self._indexed(terms, weight) for terms, weight in weighted if len(terms.items)]
        return [similarity for similarity in similarities if (similarity.items_by_term.lists.lengths > 1).any()]

    def _words(self) -> Scored:
        texts = self.snapshot.items.texts
        if not texts.str.len_bytes().sum():
            return Scored.empty(self.snapshot.n_items)
        return tf_idf(texts, np.ones(self.snapshot.n_items, bool))[0]

    def _categories(self) -> Scored:
        """Each value of each category column is a term, and the rarer ones weigh more."""
        n_items = self.snapshot.n_items
        columns = list(self.snapshot.items.categories.values())
        if not columns:
            return Scored.empty(n_items)
        codes = np.array(columns)
        column, item = np.nonzero(codes >= 0)
        values = codes[column, item].astype(np.int64) * len(columns) + column
        _, term, members = np.unique(values, return_inverse=True, return_counts=True)
        return grouped(item.astype(np.int32), term, np.log1p(n_items / members[term]), n_items)

    def _indexed(self, terms: Scored, weight: float) -> _Similarity:
        """Where a term has too many items, those that sell stay."""
        unit = terms._replace(scores=np.sqrt(row_shares(terms.offsets, terms.scores**2)))
        postings = grouped(unit.items, row_ids(unit.offsets), unit.scores, int(unit.items.max()) + 1)
        kept = postings._replace(scores=self.snapshot.sales[postings.items]).top(_ITEMS_PER_TERM)
        return _Similarity(unit, kept._replace(scores=postings.lookup(kept.lists, self.snapshot.n_items)), weight)


@dataclass(frozen=True)
class _Substitutes:
    """The mean of the similarities, less the share by which two items are bought together."""

    similarities: list[_Similarity]
    together: Scored
    n_items: int

    def __call__(self, codes: Array) -> Scored:
        all_weights = sum(similarity.weight for similarity in self.similarities)
        parts = []
        for terms_by_item, items_by_term, weight in self.similarities:
            cosines = sparse_matmul(terms_by_item.take(codes), items_by_term, self.n_items)
            parts.append((row_ids(cosines.offsets), cosines.items, cosines.scores * (weight / all_weights)))
        row, item, share = (np.concatenate(column) for column in zip(*parts, strict=True))
        alike = grouped(row, item, share, len(codes)).summed(self.n_items)
        bought_together = self.together.take(codes).lookup(alike.lists, self.n_items)
        return alike._replace(scores=alike.scores * (1 - bought_together))


def _nothing(name: By, reason: str) -> InputError:
    return InputError(f"The model has nothing to go on for --by {name}: {reason}.")
