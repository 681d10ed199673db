"""A log with its ids and attributes: everything that the user gave, encoded."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from nextpick.data.attributes import Attributes
from nextpick.data.columns import ROLES
from nextpick.data.ids import Ids
from nextpick.data.log import Log
from nextpick.data.popularity_turnover import Pace, pace_of
from nextpick.data.read_spec import ReadSpec
from nextpick.data.schema import Schema
from nextpick.kernels.arrays import Array, Ragged


@dataclass(frozen=True)
class Dataset:
    """A log with its ids and attributes."""

    schema: Schema
    users: Ids
    items: Ids
    log: Log
    user_attributes: Attributes
    item_attributes: Attributes
    presence: Ragged | None = None  # each user's observed periods, where a missing one is unknown and not empty
    settled: Log | None = None  # the returns, and the purchases that they took back: known, but in no history
    sign_ins: pl.DataFrame | None = None  # the distinct pairs of an anonymous id and a user who had it
    shown: Log | None = None  # the impressions, with each list as a step

    @cached_property
    def pace(self) -> Pace | None:
        """How fast popularity moves, if the log has a calendar and it is fast enough to measure."""
        return pace_of(self.log) if self.schema.calendar else None

    @property
    def further_columns(self) -> tuple[str, ...]:
        """The log's columns that the model uses though they have no role, by their canonical names."""
        if self.presence is not None:
            return tuple(name for name in self.user_attributes.table.columns if name not in ROLES)
        values = [name for name in (*self.schema.numbers, *self.schema.labels) if name not in ROLES]
        return (*values, *self.texts_from_log)

    @property
    def texts_from_log(self) -> list[str]:
        """The item attributes that came from the log, for want of a catalogue."""
        attributes = self.item_attributes
        return [] if attributes.listed.any() else [c.name for c in attributes.table if c.dtype == pl.String]

    def with_spec(self, spec: ReadSpec) -> "Dataset":
        """With another `spec` for later rows."""
        return replace(self, schema=self.schema.model_copy(update={"spec": spec}))

    def as_of(self, now: int) -> "Dataset":
        """With the rows of a dated catalogue that hold at `now`."""
        return replace(self, item_attributes=self.item_attributes.as_of(now))

    def cut_off_at(self, now: int) -> "Dataset":
        """Like `as_of` for a fit whose cutoff is `now`, which also settles how far ahead rows count as announced."""
        items = self.item_attributes
        if items.changes is None:
            return self
        tracking = replace(items, changes=items.changes.tracking(now, self.schema.unit))
        return replace(self, item_attributes=tracking.as_of(now))

    def with_sample_of_users(self, events: int) -> "Dataset":
        """With the histories of only some users, who have about so many `events`. All codes stay as they are."""
        rows = np.where(self.log.sampled_rows(events), np.arange(self.log.rows), -1)
        shown = None if self.shown is None else self.shown.take(rows)
        return replace(self, log=self.log.take(rows), presence=self.presence and self.presence.take(rows), shown=shown)

    def without_users(self, codes: Array) -> "Dataset":
        """Without the users of `codes`: their ids, events and attributes, and the values that they alone had."""
        kept = np.ones(len(self.users), bool)
        kept[codes] = False
        rows = np.flatnonzero(kept)
        log = self.log.take(rows)
        sign_ins = self.sign_ins
        if sign_ins is not None:
            names_one = [np.isin(self.users.encode(column), codes) for column in sign_ins]
            sign_ins = sign_ins.filter(~np.logical_or(*names_one))
        labels = {}
        for name, known in self.schema.labels.items():
            vocabulary = Ids(pl.Series(known, dtype=pl.String))
            in_use = np.concatenate([np.unique(part.values[name]) for part in log.parts()])
            labels[name] = tuple(vocabulary.keeping(in_use).values)
        return replace(
            self,
            schema=self.schema.model_copy(update={"labels": labels}),
            users=Ids(self.users.values.filter(kept)),
            log=log,
            user_attributes=self.user_attributes.only(kept),
            presence=None if self.presence is None else self.presence.take(rows),
            settled=None if self.settled is None else self.settled.take(rows),
            sign_ins=sign_ins,
            shown=None if self.shown is None else self.shown.take(rows),
        )
