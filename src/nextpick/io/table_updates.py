"""A new table of items or users beside the model's: the questions that it raises, and who is gone from it."""

from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import product

import numpy as np
import polars as pl

from nextpick.data.attributes import Attributes
from nextpick.data.ids import UNKNOWN, Ids
from nextpick.data.item_changes import AS_OF
from nextpick.data.read_spec import ReadSpec
from nextpick.io.cells.values import is_text
from nextpick.io.keyed_tables import Key
from nextpick.io.logs.update_checks import ENOUGH, respelt_ids
from nextpick.questions import Question
from nextpick.runtime.progress import counted, logger

_MOST_GONE = 0.8  # of the model's ids; a table that lacks more has only changes


@dataclass(frozen=True)
class TableUpdate:
    """One table that is given to `update`.

    Attributes:
        where: What to call it.
        key: Whose table it is.
        rows: As they were read.
        ids: The model's.
        stored: The model's attributes.
        spec: Says whether such a table is complete.
    """

    where: str
    key: Key
    rows: pl.DataFrame
    ids: Ids
    stored: Attributes
    spec: ReadSpec

    def questions(self) -> list[Question]:
        """About a column that seems renamed, and about the ids that it lacks."""
        old = [name for name in self.stored.table.columns if name not in (self.key, "time", AS_OF)]
        lacking = [name for name in old if name not in self.rows.columns]
        new = [name for name in self.rows.columns if name not in (self.key, "time", *old)]
        questions = []
        pairs = sorted(product(new, lacking), key=lambda pair: self._similarity(*pair), reverse=True)
        may_be_renamed = pairs and (len(lacking) <= len(new) or self._similarity(*pairs[0])[0])
        if may_be_renamed and not self.spec.accepts("new-columns"):
            renames: dict[str, str] = {}
            for name, old_name in pairs:
                if name not in renames and old_name not in renames.values():
                    renames[name] = old_name
            text = (
                f"{self.where} has {', '.join(map(repr, new))} and lacks {', '.join(map(repr, lacking))}. "
                "Is a column renamed? If not, rules go on reading the old values."
            )
            questions.append(Question(text, [{"rename": renames}, {"accept": [*self.spec.accept, "new-columns"]}]))
        gone = self._gone()
        most_gone = _MOST_GONE if len(self.rows) >= ENOUGH else 0.5
        has_many_ids = len(gone) < most_gone * self.stored.listed.sum()
        has_most_columns = 2 * (len(lacking) - len(new)) < len(old)
        may_be_whole = has_many_ids and has_most_columns
        if len(gone) and may_be_whole and not self._scope:
            fate = "withdrawn" if self.key == "item" else "in no audience"
            text = (
                f"{self.where} lacks {len(gone):,} of the model's {self.stored.listed.sum():,} {self.key}s, such as "
                f"{gone[0]!r}. If it is complete, they are {fate}. If it has only changes, they keep their values."
            )
            questions.append(Question(text, [{f"{self.key}s_are": scope} for scope in ("complete", "changes")]))
        return questions

    def reasons(self) -> dict[str, str | None]:
        """Those to refuse it, by check."""
        spelling = respelt_ids(self.rows[self.key], self.ids, self.key)
        is_cut_short = self._scope == "complete" and 2 * len(self._gone()) > self.stored.listed.sum()
        volume = f"it is to be complete, but lacks {len(self._gone()):,} {self.key}s, which is most of them."
        reasons = {"spelling": spelling, "volume": volume if is_cut_short else None}
        return {check: f"{self.where} is unlike the model's: {reason}" for check, reason in reasons.items() if reason}

    def scoped(self, updated: Attributes, ids: Ids) -> Attributes:
        """The attributes that are `updated` with it, for these `ids`, without those that a complete table lacks."""
        if gone := len(self._gone()):
            fate = "They are withdrawn" if self._scope == "complete" else "They keep their values"
            logger.info("%s lacks %s of the model's. %s.", self.where, counted(gone, self.key), fate)
        return updated.only_listing(ids.encode(self.rows[self.key])) if self._scope == "complete" else updated

    @property
    def _scope(self) -> str | None:
        return self.spec.items_are if self.key == "item" else self.spec.users_are

    def _similarity(self, new: str, old: str) -> tuple[bool, bool, float]:
        """Whether a new column has an old one's words, whether it is of its kind, and how alike their names are."""
        ours, theirs = self.rows[new], self.stored.table[old]
        are_words = all(is_text(column) or column.dtype == pl.Boolean for column in (ours, theirs))
        shared = are_words and ours.cast(pl.String).is_in(theirs.cast(pl.String).unique().implode()).any()
        same_kind = ours.dtype.is_numeric() == theirs.dtype.is_numeric()
        return bool(shared), same_kind, SequenceMatcher(a=new, b=old).ratio()

    def _gone(self) -> pl.Series:
        codes = self.ids.encode(self.rows[self.key])
        return self.ids.decode(np.setdiff1d(np.flatnonzero(self.stored.listed), codes[codes != UNKNOWN]))
