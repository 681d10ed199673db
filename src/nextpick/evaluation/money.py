"""The revenue and the margin on true items, and what is not known of them."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from nextpick.kernels.arrays import Array, Ragged, row_ids
from nextpick.kernels.sparse import Scored, grouped
from nextpick.runtime.progress import counted

REVENUE = "revenue"
MARGIN = "margin"
_AMOUNTS = {REVENUE: "price", MARGIN: "margin"}  # what one unit needs, to count towards each
_KNOWN = "known"
_UNKNOWN = "unknown"
_FROM_CATALOGUE = "from the catalogue"

# How many true items have a line whose amount is known, unknown or from the catalogue, by the amount's name and that.
PriceCounts = Counter[tuple[str, str]]


@dataclass(frozen=True)
class Money:
    """What each true item brought, by `REVENUE` and `MARGIN`, with the `counts` of what that rests on."""

    amounts: dict[str, Scored]
    counts: PriceCounts
    n_items: int

    def on(self, items: Ragged, name: str) -> Array:
        """For each query, the amount with this `name` that its distinct `items` brought."""
        amounts = self.amounts[name].lookup(items, self.n_items)
        return np.bincount(row_ids(items.offsets), amounts, items.rows)


@dataclass(frozen=True, kw_only=True)
class Sales:
    """Rows of what was bought. An amount is NaN where it is not known, and None if none is."""

    query: Array
    item: Array
    quantity: Array | None
    price: Array | None  # of a unit

    def money(self, queries: int, n_items: int, prices: Array | None, margins: Array | None) -> Money:
        """That of so many `queries`, whose items' codes are below `n_items`.

        The catalogue's `prices` and `margins` are by item code. A row with no price of its own has the catalogue's.
        """
        unknown = np.full(len(self.item), np.nan, np.float32)
        units = 1 if self.quantity is None else np.nan_to_num(self.quantity, nan=1)
        paid = unknown if self.price is None else self.price
        price = paid if prices is None else np.where(np.isnan(paid), prices[self.item], paid)
        margin = unknown if margins is None else margins[self.item]

        def items_with(rows: Array) -> int:
            return len(Ragged.distinct(self.query[rows], self.item[rows], queries).values)

        amounts = {}
        counts = Counter({(REVENUE, _FROM_CATALOGUE): items_with(np.isnan(paid) & ~np.isnan(price))})
        for name, of_unit in ((REVENUE, price), (MARGIN, margin)):
            amounts[name] = grouped(self.query, self.item, np.nan_to_num(of_unit * units), queries).summed(n_items)
            counts[name, _KNOWN] = items_with(~np.isnan(of_unit))
            counts[name, _UNKNOWN] = items_with(np.isnan(of_unit))
        return Money(amounts, counts, n_items)


def known_amounts(counts: PriceCounts) -> list[str]:
    """Of `REVENUE` and `MARGIN`, those that any true item has by these `counts`."""
    return [name for name in _AMOUNTS if counts[name, _KNOWN]]


def unknown_items(counts: PriceCounts) -> dict[str, int]:
    """For each of the `known_amounts` of the `counts`, how many true items have a line that it leaves out."""
    return {name: counts[name, _UNKNOWN] for name in known_amounts(counts)}


def money_caveats(counts: PriceCounts) -> list[str]:
    """Where these `counts` show that a sum is not all that was paid."""
    caveats = [
        f"The {name} leaves out {counted(items, 'true item')} for which no {_AMOUNTS[name]} is known."
        for name, items in unknown_items(counts).items()
        if items
    ]
    if items := counts[REVENUE, _FROM_CATALOGUE]:
        caveats.append(f"The revenue takes the catalogue's price for {counted(items, 'true item')} that had none.")
    return caveats
