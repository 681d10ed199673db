"""The shop's own rules on what may be recommended."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from nextpick.arrays import Array
from nextpick.decide.gate import Gate
from nextpick.ids import UNKNOWN, Ids


@dataclass(frozen=True)
class Restrictions:
    allow: pl.Series | None = None
    deny: pl.Series | None = None

    def gate(self, items: Ids) -> Gate:
        """For the model's items and any that a request added to them."""
        if self.allow is None and self.deny is None:
            return Gate()
        allowed = np.ones(len(items) + 1, bool) if self.allow is None else _mask(items, self.allow)
        return Gate(allowed if self.deny is None else allowed & ~_mask(items, self.deny))


def _mask(items: Ids, listed: pl.Series) -> Array:
    mask, codes = np.zeros(len(items) + 1, bool), items.encode(listed)
    mask[codes[codes != UNKNOWN]] = True
    return mask
