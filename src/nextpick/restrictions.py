"""The shop's own rules on what may be recommended."""

import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from nextpick.arrays import Array
from nextpick.data.attributes import Attributes
from nextpick.decide.gate import Gate
from nextpick.errors import InputError
from nextpick.ids import UNKNOWN, Ids, id_keys

_CONDITION = re.compile(r"\s*([^<>=!]+?)\s*(<=|>=|!=|==?|<|>)(.*)", re.DOTALL)
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@dataclass(frozen=True)
class Restrictions:
    allow: pl.Series | None = None
    deny: pl.Series | None = None
    where: tuple[str, ...] = ()  # conditions on item attributes, like "brand=a|b" or "price<10"; all must hold
    max_per: Mapping[str, int] = field(default_factory=dict)  # at most n items with the same value of an attribute

    def gate(self, items: Ids, attributes: Attributes) -> Gate:
        """For the model's items and any that a request added to them, which have no attributes."""
        allowed = (
            self.allowed(items, attributes) if self.where or self.allow is not None or self.deny is not None else None
        )
        if len(self.max_per) > 1:
            raise InputError(f"max_per takes one column, not {', '.join(self.max_per)}.")
        for name, cap in self.max_per.items():
            if not isinstance(cap, int) or cap < 1:
                raise InputError(f"max_per for {name!r} must be a whole number above 0, not {cap!r}.")
            column = _column(attributes, name, "max_per")
            groups = attributes.categories.get(column.name)
            if groups is None or groups.max() >= len(groups):  # the merge counts groups in an array of this length
                groups = np.append(Ids().extended(column).encode(column), np.int32(-1))
            return Gate(allowed, groups, min(cap, len(groups)))
        return Gate(allowed)

    def allowed(self, items: Ids, attributes: Attributes) -> Array:
        allowed = np.ones(len(items) + 1, bool) if self.allow is None else _mask(items, self.allow)
        if self.deny is not None:
            allowed &= ~_mask(items, self.deny)
        for condition in self.where:
            allowed &= _holds(condition, attributes, len(allowed))
        return allowed


def _mask(items: Ids, listed: pl.Series) -> Array:
    mask, codes = np.zeros(len(items) + 1, bool), items.encode(listed)
    mask[codes[codes != UNKNOWN]] = True
    return mask


def _column(attributes: Attributes, name: str, option: str) -> pl.Series:
    table, wanted = attributes.table, name.strip().lower()
    if wanted not in table.columns:
        known = f"only {', '.join(table.columns)}" if table.width else "none: fit with --items"
        raise InputError(f"{option} names the item attribute {name!r}, but the model has {known}.")
    return table[wanted]


def _holds(condition: str, attributes: Attributes, size: int) -> Array:
    """An item whose value is missing passes `!=` alone. Text is compared in any letter case."""
    parts = _CONDITION.fullmatch(condition)
    if not parts:
        raise InputError(f"where has {condition!r}. Write it like brand=acme, colour!=red|blue or price<10.")
    column, sign, text = _column(attributes, parts[1], "where"), parts[2], parts[3].strip()
    values = pl.Series([value.strip() for value in text.split("|")])
    if sign in _COMPARISONS:
        limit = values.cast(pl.Float64, strict=False)
        if not column.dtype.is_numeric() or len(limit) > 1 or limit.null_count():
            raise InputError(f"where has {condition!r}, but {sign} needs a numeric attribute and one number.")
        hits = _COMPARISONS[sign](column, limit[0])
    elif column.dtype.is_float():
        hits = column.is_in(values.cast(column.dtype, strict=False).implode())
    else:
        hits = id_keys(column).str.to_lowercase().is_in(id_keys(values).str.to_lowercase().implode())
    return np.pad(hits.fill_null(False).to_numpy(), (0, size - len(column))) != (sign == "!=")
