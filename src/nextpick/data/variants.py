"""The sizes and colours of one product. A product has the code of its first variant."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from nextpick.data.ids import id_keys
from nextpick.kernels.arrays import Array, Ragged, row_ids


@dataclass(frozen=True)
class Variants:
    """Which items are one product. It is false where each item is its own, and its methods then change nothing.

    Attributes:
        product: int32 by item code. An item beyond it is a product of its own.
    """

    product: Array = field(default_factory=lambda: np.zeros(0, np.int32))

    @classmethod
    def of(cls, parents: pl.Series) -> "Variants":
        """From each item's value in the column of `parents`. One with none stands alone."""
        table = id_keys(parents).to_frame("parent").with_row_index("item")
        first = pl.when(pl.col("parent").is_null()).then("item").otherwise(pl.col("item").min().over("parent"))
        return cls(table.select(first.cast(pl.Int32)).to_series().to_numpy(writable=True))

    def __bool__(self) -> bool:
        return len(self.product) > 0

    def products_of(self, items: Array) -> Array:
        """The product of each of the `items`."""
        if not self:
            return items
        return np.where((items >= 0) & (items < len(self.product)), self.product.take(items, mode="clip"), items)

    def one_each(self, lists: Ragged) -> Ragged:
        """The `lists` with only the first variant of each product."""
        if not self:
            return lists
        is_first = np.zeros(len(lists.values), bool)
        is_first[np.unique(self._keys(lists), return_index=True)[1]] = True
        return lists.where(is_first)

    def as_taken(self, lists: Ragged, truth: Ragged) -> Ragged:
        """`one_each` of the `lists`, for a metric: in the variant that the `truth` has, which has `one_each` too."""
        if not self or not len(truth.values):
            return self.one_each(lists)
        lists = self.one_each(lists)
        true_keys = self._keys(truth)
        order = np.argsort(true_keys)
        keys = self._keys(lists)
        nearest = order.take(np.searchsorted(true_keys[order], keys), mode="clip")
        return Ragged(lists.offsets, np.where(true_keys[nearest] == keys, truth.values[nearest], lists.values))

    def with_siblings(self, lists: Ragged) -> Ragged:
        """The ascending `lists`, with all other variants of their products."""
        if not self:
            return lists
        products = self.products_of(lists.values)
        siblings = self._members.take(np.where(products < len(self.product), products, -1))
        row = row_ids(lists.offsets).repeat(siblings.lengths)
        return lists.union(Ragged.distinct(row, siblings.values, lists.rows))

    def any_of(self, lists: Ragged, chances: Array) -> Array:
        """For each item of the `lists`: the chance of any of its product's variants there, from their own `chances`."""
        group = np.unique(self._keys(lists), return_inverse=True)[1]
        none = np.bincount(group, np.log1p(-np.minimum(chances, 1 - 1e-7, dtype=np.float64)))
        return -np.expm1(none[group]).astype(np.float32)

    def _keys(self, lists: Ragged) -> Array:
        return (row_ids(lists.offsets).astype(np.int64) << 32) + self.products_of(lists.values)

    @cached_property
    def _members(self) -> Ragged:
        return Ragged.distinct(self.product, np.arange(len(self.product), dtype=np.int32), len(self.product))
