"""The shop's own rules on what may be recommended."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from nextpick.data.attributes import Attributes
from nextpick.data.dataset import Dataset
from nextpick.data.ids import UNKNOWN, Ids, as_ids
from nextpick.data.read_spec import ReadSpec
from nextpick.decide.item_filter import ItemFilter
from nextpick.errors import InputError
from nextpick.inference.conditions import attribute_named, passing, value_range
from nextpick.inference.eligibility import Eligibility
from nextpick.inference.ranges import Range
from nextpick.io.id_lists import read_ids
from nextpick.io.id_variants import count_unmatched
from nextpick.kernels.arrays import Array, offsets_of, positions_in_rows, row_ids
from nextpick.options.lists import ShopRules


@dataclass(frozen=True)
class Restrictions:
    """The rules on items that hold for every list, with their files read.

    Attributes:
        rules: As they were given.
        allow: The ids of the only items that may be listed.
        deny: The ids of items that may not.
    """

    rules: ShopRules
    allow: pl.Series | None
    deny: pl.Series | None

    @classmethod
    def read(cls, rules: ShopRules, spec: ReadSpec) -> Self:
        """The `rules`, with their files read by the `spec`."""
        return cls(rules, read_ids(rules.allow, "item", spec), read_ids(rules.deny, "item", spec))

    def but(self, **rules: object) -> Self:
        """The same, with other values for some of the `rules` that name no file."""
        return replace(self, rules=self.rules.model_copy(update=rules))

    def check(self, items: Ids, attributes: Attributes) -> dict[str, int]:
        """Refuse rules that cannot be meant for a model with these `items` and their `attributes`.

        Returns how many ids in `allow` and in `deny` the model lacks, where there are any.
        """
        unmatched = {}
        for name, ids in (("allow", self.allow), ("deny", self.deny)):
            if ids is not None:
                unmatched[name] = count_unmatched(ids, items, f"--{name}", "item")
        if self.allow is not None and not _mask(items, self.allow).any():
            if self.allow.is_empty():
                raise InputError("--allow names no item, so every list would be empty.")
            raise InputError(
                f"--allow names no item of the model: it has ids like {self.allow[0]!r}, "
                f"and the model like {items.values[0]!r}."
            )
        for condition in self.rules.where:
            if not passing(condition, attributes, len(items)).any():
                values = value_range(condition, attributes)
                raise InputError(f"No item passes {condition!r}, so every list would be empty.{values}")
        allowed = self.item_filter(items, attributes).allowed
        if allowed is not None and not allowed[:-1].any():
            raise InputError("No item passes all of the rules together, so every list would be empty.")
        return {name: count for name, count in unmatched.items() if count}

    def item_filter(self, items: Ids, attributes: Attributes) -> ItemFilter:
        """The rules as a filter of the `items`, by their `attributes`. Those that a request added have none."""
        filters = attributes.complete or self.rules.where or self.allow is not None or self.deny is not None
        allowed = self.allowed(items, attributes) if filters else None
        nameable = None if self.deny is None else ~_mask(items, self.deny)[:-1]
        if not self.rules.max_per:
            return ItemFilter(allowed, nameable=nameable).with_variants(attributes.variants)
        groups = []
        caps: list[int] = []
        for name, cap in self.rules.max_per.items():
            if cap < 1:
                raise InputError(f"max_per for {name!r} must be a whole number above 0, not {cap!r}.")
            of_column = _groups(attributes.values_of(attribute_named(attributes, name, "max_per")))
            groups.append(np.where(of_column < 0, of_column, of_column + len(caps)))
            caps += [min(cap, len(of_column))] * (of_column.max() + 1)
        return ItemFilter(allowed, np.hstack(groups), np.array(caps, np.int32), nameable).with_variants(
            attributes.variants
        )

    def eligibility(self, data: Dataset) -> tuple[Eligibility, ...]:
        """The rules in `eligible`, for the items and users of the `data`."""
        return tuple(Eligibility.parse(rule, data) for rule in self.rules.eligible)

    def ranges(self, data: Dataset) -> tuple[Range, ...]:
        """The rules in `match`, for the items and users of the `data`."""
        tables = (data.item_attributes, data.user_attributes.today)
        return tuple(Range.of(*columns, *tables) for columns in self.rules.match.items())

    def allowed(self, items: Ids, attributes: Attributes) -> Array:
        """A mask by code of the `items` that pass by their ids and `attributes`, with a last entry for any new item."""
        allowed = np.ones(len(items) + 1, bool) if self.allow is None else _mask(items, self.allow)
        if self.deny is not None:
            allowed &= ~_mask(items, self.deny)
        if attributes.complete:
            allowed &= np.pad(attributes.listed, (0, len(allowed) - len(attributes.listed)))
        for condition in self.rules.where:
            allowed &= passing(condition, attributes, len(allowed))
        return allowed

    def allowed_further(self, allowed: Array, items: Ids, attributes: Attributes) -> Array:
        """A mask that `allowed` gave by these `attributes`, for more `items`, which have none."""
        further = Ids(as_ids(items.to_list(np.arange(len(allowed) - 1, len(items)))))
        if not len(further):
            return allowed
        blank = replace(attributes, table=attributes.table.clear(), listed=attributes.listed[:0])
        return np.concatenate([allowed[:-1], self.allowed(further, blank)])


def mask_of(codes: Array, items: Ids) -> Array:
    """A mask of the known `codes` among the `items`, with a last entry for any new item."""
    mask = np.zeros(len(items) + 1, bool)
    mask[codes[codes != UNKNOWN]] = True
    return mask


def _mask(items: Ids, listed: pl.Series) -> Array:
    return mask_of(items.encode(listed), items)


def _groups(values: pl.Series) -> Array:
    """[items and one blank, the most values that an item has]: their codes, and then -1."""
    if values.dtype == pl.List(pl.String):
        values = values.list.eval(pl.element().str.to_lowercase()).list.unique(maintain_order=True)
    offsets = offsets_of(values.list.len().fill_null(0).to_numpy())
    flat = values.explode().drop_nulls()
    width = max(1, np.diff(offsets).max(initial=0))
    groups = np.full((len(values) + 1, width), -1, np.int32)
    codes = Ids().extended(flat).encode(flat)
    groups[row_ids(offsets), positions_in_rows(offsets)] = codes
    return groups
