"""A random share of the users that stays the same from one run to the next, for an experiment."""

from collections.abc import Iterator
from hashlib import sha256

import polars as pl

from nextpick.data.ids import loose_keys
from nextpick.errors import InputError


def with_holdout(lists: Iterator[pl.DataFrame], share: float | None, seed: int) -> Iterator[pl.DataFrame]:
    """The `lists` with the column `held_out`, if a `share` is given. A larger share keeps those of a smaller one.

    A user's lot follows from their id and the `seed` alone, so no model, order or other user can change it.
    """
    if share is None:
        return lists
    if not 0 < share < 1:
        raise InputError(f"holdout must be a share between 0 and 1, such as 0.1, not {share}.")
    return (frame.with_columns(held_out=_are_held_out(frame["user"], share, seed)) for frame in lists)


def _are_held_out(users: pl.Series, share: float, seed: int) -> pl.Series:
    distinct = users.unique()
    lots = [int.from_bytes(sha256(f"{seed}:{key}".encode()).digest()[:4]) / 2**32 for key in loose_keys(distinct)]
    return users.is_in(distinct.filter(pl.Series(lots, dtype=pl.Float64) < share).implode())
