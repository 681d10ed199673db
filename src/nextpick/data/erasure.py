"""Who asked to be forgotten, remembered without their ids."""

from dataclasses import dataclass
from hashlib import blake2b

import numpy as np
import polars as pl

from nextpick.data.ids import id_keys
from nextpick.kernels.arrays import Array

_PERSON = b"nextpick-erased"  # so that the digests match no other system's hashes of the same ids


@dataclass(frozen=True)
class Erased:
    """One-way digests of user ids."""

    digests: frozenset[str] = frozenset()

    @classmethod
    def of(cls, users: pl.Series) -> "Erased":
        """The record of these users."""
        return cls(frozenset(_digests(users.drop_nulls().unique())))

    def __len__(self) -> int:
        return len(self.digests)

    def __or__(self, other: "Erased") -> "Erased":
        return Erased(self.digests | other.digests)

    def __sub__(self, other: "Erased") -> "Erased":
        return Erased(self.digests - other.digests)

    def covers(self, users: pl.Series) -> Array:
        """Whether each of the users is erased."""
        if not self.digests:
            return np.zeros(len(users), bool)
        distinct = users.drop_nulls().unique()
        erased = distinct.filter(pl.Series([digest in self.digests for digest in _digests(distinct)], dtype=pl.Boolean))
        return users.is_in(erased.implode()).fill_null(False).to_numpy()


def _digests(users: pl.Series) -> list[str]:
    return [blake2b(key.encode(), digest_size=12, person=_PERSON).hexdigest() for key in id_keys(users)]
