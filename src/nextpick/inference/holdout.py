"""A random share of the users that stays the same from one run to the next, for an experiment."""

from collections.abc import Iterator
from hashlib import sha256

import polars as pl

from nextpick.data.ids import loose_keys
from nextpick.errors import InputError
from nextpick.options.lists import Holdout


def check_share(options: Holdout) -> None:
    """Refuse `options` that would hold out nobody or everybody."""
    if options.holdout is not None and not 0 < options.holdout < 1:
        raise InputError(f"holdout must be a share between 0 and 1, such as 0.1, not {options.holdout}.")


def with_holdout(lists: Iterator[pl.DataFrame], options: Holdout) -> Iterator[pl.DataFrame]:
    """The `lists` with the column `held_out`, if the `options` have a share. A larger share keeps a smaller one's."""
    check_share(options)
    share = options.holdout
    if share is None:
        return lists
    return (frame.with_columns(held_out=_are_held_out(frame["user"], share, options.holdout_seed)) for frame in lists)


def lot(key: str, seed: int) -> float:
    """A number from 0 to 1 for the user with this loose `key`. Those with a lot below the share are held out.

    It follows from the key and the `seed` alone, so no model, order or other user can change it.
    """
    return int.from_bytes(sha256(f"{seed}:{key}".encode()).digest()[:4]) / 2**32


def _are_held_out(users: pl.Series, share: float, seed: int) -> pl.Series:
    distinct = users.unique()
    lots = pl.Series([lot(key, seed) for key in loose_keys(distinct)], dtype=pl.Float64)
    return users.is_in(distinct.filter(lots < share).implode())
