"""The shop's own rules on what may be recommended."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from nextpick.data.attributes import Attributes
from nextpick.data.ids import UNKNOWN, Ids
from nextpick.decide.item_filter import ItemFilter
from nextpick.errors import InputError
from nextpick.inference.conditions import attribute_named, passing, value_range
from nextpick.io.twins import count_unmatched
from nextpick.kernels.arrays import Array, offsets_of, positions_in_rows, row_ids


@dataclass(frozen=True)
class Restrictions:
    """Rules that hold for every list."""

    allow: pl.Series | None = None
    deny: pl.Series | None = None
    where: tuple[str, ...] = ()  # conditions on item attributes, like "brand=a|b" or "price<10"; all must hold
    max_per: Mapping[str, int] = field(default_factory=dict)  # at most n items with the same value of an attribute

    def check(self, items: Ids, attributes: Attributes) -> dict[str, int]:
        """Refuse rules that cannot be meant, and count the ids in `allow` and `deny` that the model lacks."""
        lists = {"allow": self.allow, "deny": self.deny}
        unmatched = {
            name: count_unmatched(ids, items, f"--{name}", "item") for name, ids in lists.items() if ids is not None
        }
        if self.allow is not None and not _mask(items, self.allow).any():
            if self.allow.is_empty():
                raise InputError("--allow names no item, so every list would be empty.")
            raise InputError(
                f"--allow names no item of the model: it has ids like {self.allow[0]!r}, "
                f"and the model like {items.values[0]!r}."
            )
        for condition in self.where:
            if not passing(condition, attributes, len(items)).any():
                values = value_range(condition, attributes)
                raise InputError(f"No item passes {condition!r}, so every list would be empty.{values}")
        allowed = self.item_filter(items, attributes).allowed
        if allowed is not None and not allowed[:-1].any():
            raise InputError("No item passes all of the rules together, so every list would be empty.")
        return {name: count for name, count in unmatched.items() if count}

    def item_filter(self, items: Ids, attributes: Attributes) -> ItemFilter:
        """For the model's items and any that a request added to them, which have no attributes."""
        filters = self.where or self.allow is not None or self.deny is not None
        allowed = self.allowed(items, attributes) if filters else None
        if len(self.max_per) > 1:
            raise InputError(f"max_per takes one column, not {', '.join(self.max_per)}.")
        for name, cap in self.max_per.items():
            if not isinstance(cap, int) or cap < 1:
                raise InputError(f"max_per for {name!r} must be a whole number above 0, not {cap!r}.")
            groups = _groups(attributes.values_of(attribute_named(attributes, name, "max_per")))
            return ItemFilter(allowed, groups, min(cap, len(groups)))
        return ItemFilter(allowed)

    def allowed(self, items: Ids, attributes: Attributes) -> Array:
        """A mask by item code, with a last entry for any new item."""
        allowed = np.ones(len(items) + 1, bool) if self.allow is None else _mask(items, self.allow)
        if self.deny is not None:
            allowed &= ~_mask(items, self.deny)
        for condition in self.where:
            allowed &= passing(condition, attributes, len(allowed))
        return allowed


def _mask(items: Ids, listed: pl.Series) -> Array:
    mask = np.zeros(len(items) + 1, bool)
    codes = items.encode(listed)
    mask[codes[codes != UNKNOWN]] = True
    return mask


def _groups(values: pl.Series) -> Array:
    """[items and one blank, the most values that an item has]: their codes, and then -1."""
    if values.dtype == pl.List(pl.String):
        values = values.list.eval(pl.element().str.to_lowercase()).list.unique(maintain_order=True)
    offsets = offsets_of(values.list.len().fill_null(0).to_numpy())
    flat = values.explode().drop_nulls()
    groups = np.full((len(values) + 1, max(1, np.diff(offsets).max(initial=0))), -1, np.int32)
    groups[row_ids(offsets), positions_in_rows(offsets)] = Ids().extended(flat).encode(flat)
    return groups
