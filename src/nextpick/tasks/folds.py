"""A log cut in time: folds, and the queries within one."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from nextpick.data.log import Log, partitions_of
from nextpick.kernels.arrays import Array, Ragged, offsets_of, uniform

MIN_SNAPSHOT = 0.15  # a training fold needs this share of the log behind it to resemble the final snapshot


@dataclass(frozen=True)
class Fold:
    """A stretch of the log that gives labels. All that comes before it is its snapshot."""

    now: int  # the cutoff in milliseconds, or 0 where there is no calendar
    known: Array  # by user: the offset in the log at which the snapshot ends
    end: Array  # by user: the offset at which the fold's events end
    until: int = 0  # the time before which they end, where there is a calendar

    def in_runs(self, users: Array) -> list[Array]:
        """The codes in `users`, in runs that have few enough events in the fold to work on in memory."""
        offsets = offsets_of(self.end[users] - self.known[users])
        return [users[run] for run in partitions_of(offsets)]


@dataclass(frozen=True)
class Cuts:
    """One query each: the user's events before the offset `seen` are visible, and those up to `end` give the labels."""

    user: Array  # int32, rising
    seen: Array
    end: Array
    cart: Ragged | None = None  # the items of the next basket that are visible too, ascending
    moment: Array | None = None  # when each is asked, if not at the fold's start

    @classmethod
    def concat(cls, parts: list["Cuts"]) -> "Cuts":
        """The queries of all `parts`."""
        user, seen, end = (np.concatenate([getattr(cuts, name) for cuts in parts]) for name in ("user", "seen", "end"))
        carts = [part.cart for part in parts if part.cart is not None]
        moments = [part.moment for part in parts if part.moment is not None]
        return cls(
            user, seen, end, Ragged.concat(carts) if carts else None, np.concatenate(moments) if moments else None
        )

    def __len__(self) -> int:
        return len(self.user)

    def __getitem__(self, index: Array | slice) -> "Cuts":
        cart = self.cart and self.cart.take(np.arange(len(self))[index])
        moment = None if self.moment is None else self.moment[index]
        return Cuts(self.user[index], self.seen[index], self.end[index], cart, moment)

    def history_lengths(self, log: Log) -> Array:
        """How many events of the `log` each query sees, its cart included."""
        in_cart = 0 if self.cart is None else self.cart.lengths
        return self.seen - log.offsets[self.user] + in_cart

    def sample(self, most: int, seed: int) -> "Cuts":
        """At `most` this many of the queries, in their order, as the `seed` draws them."""
        if len(self) <= most:
            return self
        place = self.seen if self.moment is None else self.moment
        shuffled = np.argsort(uniform(seed, self.user, place), kind="stable")
        return self[np.sort(shuffled[:most])]


def folds_between(log: Log, moments: list[int]) -> list[Fold]:
    """The folds of a `log` between falling `moments`, less those that are empty or have too little before them.

    An event exactly on a cutoff belongs to the fold, not to its snapshot.
    """
    folds: list[Fold] = []
    end = log.before(moments[0])
    for until, cutoff in pairwise(moments):
        known = log.before(cutoff)
        snapshot_events = int((known - log.offsets[:-1]).sum())
        if not snapshot_events or (folds and snapshot_events < MIN_SNAPSHOT * len(log)):
            break
        if (end > known).any():
            folds.append(Fold(cutoff, known, end, until))
        end = known
    return folds
