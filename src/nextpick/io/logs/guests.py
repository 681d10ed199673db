"""User ids that stand for anyone: guest checkouts, and a till's walk-in account."""

import polars as pl

from nextpick.data.columns import NONE
from nextpick.data.ids import Ids, id_keys
from nextpick.io.cells.values import BadValue
from nextpick.runtime.long_tables import computed, counted

_SURE = r"(?i)^\W*(guests?|gast|anon(ymous|ym)?|walk.?in|unregistered|not.?logged.?in)(.?(user|customer|checkout))?\W*$"
_LIKELY = (
    r"(?i)^(0+|-\d|9{4,}|[0-]{32,}|\W+|\W*(undefined|none|null|nan|n/?a|default|pos|till|deleted|redacted)\W*)$"
    r"|guest|anonym|unknown|walk.?in|\bcash\b|\bno.?(customer|e?.?mail|name|reply)|not.?set"
)
_LIKELY_NUMBERS = [*range(-9, 1), *(10**digits - 1 for digits in range(4, 10))]
_MIN_ROWS = 20
_TIMES_THE_REST = 3  # how far a likely placeholder must outweigh the busiest other user
_FAR_FROM_ZERO = 100
_DOMINANT_SHARE = 0.4
_DOMINANT_TIMES = 10
_MIN_OTHERS = 20


def rows_by_user(events: pl.DataFrame) -> pl.DataFrame:
    """The columns `user` and `len`."""
    return counted(events["user"])


def find_guests(counts: pl.DataFrame, named: tuple[str, ...], customers: Ids) -> pl.Series:
    """Marks the users that are no one customer.

    Args:
        counts: From `rows_by_user`.
        named: Ids that stand for guests for sure.
        customers: Ids that are known to be real, unless they are named.
    """
    users = counts["user"]
    sure = likely = pl.repeat(False, len(users), eager=True)
    if named == (NONE,):
        return sure
    if users.dtype.is_integer():
        likely = computed(users, lambda part: part.cast(pl.Int128).is_in(_LIKELY_NUMBERS))
    else:
        keys = id_keys(users)
        sure = keys.str.contains(_SURE)
        likely = keys.str.contains(_LIKELY)
    if likely.any():
        likely &= _stands_out(counts, sure | likely)
    guests = sure | likely
    if len(customers) and guests.any():
        guests &= pl.Series(customers.encode(users) < 0)
    if named:
        guests |= pl.Series(Ids().extended(pl.Series(named)).encode(users) >= 0)
    return guests


def check_no_dominant_user(counts: pl.DataFrame, customers: Ids) -> None:
    """One id with much of the log may be a till's account or a wholesale customer, and only the shop knows which.

    `customers` are known to be real.
    """
    if len(counts) <= _MIN_OTHERS:
        return
    (user, most), (_, second) = counts.top_k(2, by="len").sort("len", descending=True).rows()
    share = most / counts["len"].sum()
    if (
        share >= _DOMINANT_SHARE
        and most >= max(_DOMINANT_TIMES * second, 5 * _MIN_ROWS)
        and customers.encode_few([user])[0] < 0
    ):
        advice = f"If it stands for guests, give --guests {user}. If it is one real customer, give --guests {NONE}."
        raise BadValue("user", user, f"has {share:.0%} of the rows. {advice}")


def _stands_out(counts: pl.DataFrame, suspects: pl.Series) -> pl.Series:
    """Where ids count from 0, user 0 is a customer. It takes too many rows, or ids of another kind, to doubt it."""
    others = counts.filter(~suspects)
    if others.is_empty():
        return ~suspects
    too_many = (counts["len"] >= _MIN_ROWS) & (counts["len"] > _TIMES_THE_REST * others["len"].to_numpy().max())
    if len(others) < _MIN_OTHERS:
        return too_many
    lowest = _as_numbers(others["user"]).min()
    number = _as_numbers(counts["user"])
    below_the_rest = (number == -1) & (lowest is None or lowest >= 0)  # type: ignore[operator]
    far_below = (number == 0) & (lowest is None or lowest > _FAR_FROM_ZERO)  # type: ignore[operator]
    return too_many | (below_the_rest | far_below).fill_null(False)


def _as_numbers(users: pl.Series) -> pl.Series:
    return (users if users.dtype.is_numeric() else users.cast(pl.String)).cast(pl.Float64, strict=False)
