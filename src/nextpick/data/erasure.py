"""Who asked to be forgotten, remembered without their ids."""

from dataclasses import dataclass
from hashlib import blake2b

import numpy as np
import polars as pl

from nextpick.data.ids import id_keys, loose_key, loose_keys
from nextpick.kernels.arrays import Array
from nextpick.runtime.long_tables import computed, distinct

# These keep the digests apart from any other system's hashes of the same ids, and from each other.
_AS_SPELT = b"nextpick-erased"
_IN_ANY_SPELLING = b"nextpick-loosely"
_DIGEST_BYTES = 12


@dataclass(frozen=True)
class Erased:
    """One-way digests of user ids."""

    digests: frozenset[str] = frozenset()

    @classmethod
    def of(cls, users: pl.Series, everyone: pl.Series | None = None) -> "Erased":
        """The record of these users, which also covers their ids without leading zeros or in another letter case.

        A spelling that `everyone` has as another user is left alone, unless it is an e-mail address.
        """
        keys = id_keys(users.drop_nulls()).unique()
        loose = loose_keys(keys)
        if everyone is not None:
            others = id_keys(everyone.drop_nulls().unique())
            taken = loose_keys(others.filter(~others.is_in(keys.implode())))
            loose = loose.filter(~loose.is_in(taken.implode()) | loose.str.contains("@"))
        exact = {_digest(key, _AS_SPELT) for key in keys}
        return cls(frozenset(exact | {_digest(key, _IN_ANY_SPELLING) for key in loose}))

    def __bool__(self) -> bool:
        return bool(self.digests)

    def __or__(self, other: "Erased") -> "Erased":
        return Erased(self.digests | other.digests)

    def __sub__(self, other: "Erased") -> "Erased":
        return Erased(self.digests - other.digests)

    def covers(self, users: pl.Series) -> Array:
        """Whether each of the users is erased."""
        if not self.digests:
            return np.zeros(len(users), bool)
        every = distinct(users).drop_nulls()
        erased = every.filter(computed(every, self._has))
        return users.is_in(erased.implode()).fill_null(False).to_numpy()

    def covers_one(self, key: str) -> bool:
        """`covers` for the `key` of one id, without the time that each call to Polars takes."""
        return bool(self.digests) and self._has_either(key, loose_key(key))

    def _has(self, users: pl.Series) -> pl.Series:
        return pl.Series(list(map(self._has_either, id_keys(users), loose_keys(users))), dtype=pl.Boolean)

    def _has_either(self, key: str, loose: str) -> bool:
        return _digest(key, _AS_SPELT) in self.digests or _digest(loose, _IN_ANY_SPELLING) in self.digests


def _digest(key: str, person: bytes) -> str:
    return blake2b(key.encode(), digest_size=_DIGEST_BYTES, person=person).hexdigest()
