"""What is known about items or users beside the log."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from nextpick.data.attribute_rows import (
    CODE_NAME,
    aligned,
    dated_rows,
    latest_rows,
    not_older,
    timed_rows,
    typed_like,
    widened,
    with_dated_rows,
)
from nextpick.data.date_spellings import are_spelt_like_dates
from nextpick.data.ids import Ids
from nextpick.data.item_changes import ALWAYS, AS_OF, ItemChanges
from nextpick.data.tags import commonest_and_rarest, tag_lists
from nextpick.data.titles import is_called_like_a_title, likeliest_title
from nextpick.data.variants import Variants
from nextpick.kernels.arrays import Array

MAX_CATEGORIES = 8  # per item table: each costs several features
_MAX_COARSE_VALUES = 32
_MAX_DISTINCT_SHARE = 0.8  # of a column's values; with more, it names rows and does not group them
_RANK_BITS = 32  # a timeline key has the user above these bits, and the rank of the time in them
RAREST = " (rarest)"  # ends the name of a tag column's second category


@dataclass(frozen=True)
class Attributes:
    """Row c of `table` describes code c. Arrays have one blank row more, for codes that the model has never met.

    A dated table, of users whose attributes change, is instead sorted by its columns `user` (a code) and `time`.
    A dated catalogue keeps one row for each code, as of some time, and has the others in `changes`.
    """

    table: pl.DataFrame
    listed: Array  # bool by code: whether the user's own table had it
    numeric: tuple[str, ...] = ()
    vocabularies: dict[str, Ids] = field(default_factory=dict)  # the values of each category column
    coarse: tuple[str, ...] = ()  # the categories with so few values that trees can use their codes
    tags: tuple[str, ...] = ()  # the columns with several values a cell; each gives two categories
    title: str | None = None  # the column of names, if the user chose it
    parent: str | None = None  # the column that groups variants into one product
    changes: ItemChanges | None = None  # also those after the time that `table` is of
    complete: bool = False  # whether a code that is not `listed` is withdrawn, or no customer any more
    partial: bool = False  # whether it has only a request's rows, so that a value may well be in none

    @classmethod
    def of_items(
        cls, table: pl.DataFrame, listed: Array, title: str | None = None, parent: str | None = None
    ) -> "Attributes":
        """Take numbers as numbers, and columns whose values group rows as categories.

        Args:
            table: One row for each item code.
            listed: Whether the catalogue had each item.
            title: The column of names, if the user chose it.
            parent: The column that groups variants, if any. It is the last of the categories, as the finest.
        """
        plain = cls(table, listed, title=title, parent=parent)
        untitled = [column for column in table if not plain.is_title(column.name) and column.name != parent]
        tags = tuple(column.name for column in untitled if tag_lists(column) is not None)
        return replace(plain, tags=tags)._inferred(MAX_CATEGORIES)

    @classmethod
    def of_users(cls, table: pl.DataFrame, listed: Array) -> "Attributes":
        """Like `of_items` for a `table` of users and its `listed` codes, less columns such as names and streets."""
        inferred = cls(table, listed)._inferred(None)
        flags = [column.name for column in table if column.drop_nulls().n_unique() == 1 < column.count()]  # for rules
        dates = [column.name for column in table if column.dtype == pl.String and are_spelt_like_dates(column)]
        used = {"user", "time", *inferred.numeric, *inferred.vocabularies, *flags, *dates}
        return replace(inferred, table=pl.DataFrame([column for column in table if column.name in used]))

    def without_features(self, names: Collection[str]) -> "Attributes":
        """With the columns of these `names` still in the table, but neither numbers nor categories."""
        return replace(
            self,
            numeric=tuple(name for name in self.numeric if name not in names),
            vocabularies={name: ids for name, ids in self.vocabularies.items() if name not in names},
            coarse=tuple(name for name in self.coarse if name not in names),
        )

    def as_of(self, moment: int) -> "Attributes":
        """With the values of a dated catalogue that hold at the `moment`, for filters."""
        if self.changes is None:
            return self
        return replace(self, table=self.changes.applied(self.table, moment, for_features=False))

    def in_force(self, moment: int, margin: int = 0) -> "Attributes":
        """Like `as_of`, for rules. An item whose first row is over a `margin` after the `moment` has no values."""
        if AS_OF not in self.table.columns:
            return self
        has_begun = (pl.col(AS_OF).to_physical() <= moment + margin).fill_null(True)
        values = pl.exclude(AS_OF, self.title_column or AS_OF, self.parent or AS_OF)
        return replace(self, table=self.as_of(moment).table.with_columns(pl.when(has_begun).then(values)))

    @cached_property
    def dates(self) -> Array:
        """The moments from which a catalogue's rows hold, rising."""
        if AS_OF not in self.table.columns:
            return np.zeros(0, np.int64)
        dates = self.table[AS_OF].to_physical().drop_nulls()
        if self.changes is not None:
            dates = dates.append(self.changes.rows["time"])
        return dates.unique().sort().to_numpy()

    def only_listing(self, codes: Array) -> "Attributes":
        """After a complete table that has these `codes`."""
        listed = np.zeros(len(self.listed), bool)
        listed[codes] = True
        return replace(self, listed=listed, complete=True)

    def before(self, moment: int) -> "Attributes":
        """With the values that a dated catalogue had just before the `moment`, for features."""
        if self.changes is None:
            return self
        return replace(self, table=self.changes.applied(self.table, moment - 1, for_features=True))

    def is_title(self, name: str) -> bool:
        """Whether the column with this `name` was chosen as the items' names, or is called like a name."""
        return name == self.title or is_called_like_a_title(name)

    def _inferred(self, most: int | None) -> "Attributes":
        table = self._grouping
        numeric = []
        groups = {}
        for name in sorted(set(table.columns) - {"user", "time", AS_OF, self.parent or AS_OF}):
            values = table[name].drop_nulls()
            if values.dtype == pl.Array:
                continue
            if values.dtype.is_numeric() and not CODE_NAME.search(name):
                numeric.append(name)
            elif 1 < values.n_unique() <= max(_MAX_DISTINCT_SHARE * len(values), 2):
                groups[name] = Ids().extended(values)
        if most is not None:
            groups = _spread_out(table, groups, most)
        if self.parent is not None:
            groups[self.parent] = Ids().extended(table[self.parent].drop_nulls())
        coarse = tuple(name for name, ids in groups.items() if len(ids) <= _MAX_COARSE_VALUES)
        return replace(self, numeric=tuple(numeric), vocabularies=groups, coarse=coarse)

    @cached_property
    def _grouping(self) -> pl.DataFrame:
        """The table, with a row's broadest and narrowest tag in place of its list."""
        table = self.table
        for name in self.tags:
            commonest, rarest = commonest_and_rarest(self.values_of(name))
            table = table.with_columns(commonest.alias(name), rarest.alias(name + RAREST))
        return table

    def values_of(self, name: str) -> pl.Series:
        """The column `name` as lists: each row's tags, or else its one value."""
        lists = tag_lists(self.table[name], for_sure=name in self.tags)
        if lists is not None:
            return lists
        return self.table.select(pl.concat_list(name).list.drop_nulls()).to_series()

    @cached_property
    def variants(self) -> Variants:
        """Which items are one product."""
        return Variants() if self.parent is None else Variants.of(self.table[self.parent])

    @cached_property
    def _latest(self) -> "Attributes":
        latest = self.table.unique("user", keep="last")
        codes = pl.Series("user", np.arange(len(self.listed)), latest["user"].dtype).to_frame()
        return replace(
            self, table=codes.join(latest, on="user", how="left", maintain_order="left").drop("user", "time")
        )

    @property
    def today(self) -> "Attributes":
        """With one row for each user code: the latest, if the table is dated."""
        return self._latest if self.dated else self

    @property
    def dated(self) -> bool:
        """Whether the table has a row for each user and time, and not one for each code."""
        return "time" in self.table.columns

    @cached_property
    def numbers(self) -> dict[str, Array]:
        """Each numeric column as float32, with NaN where the value is missing or infinite."""
        numbers = {}
        for name in self.numeric:
            values = self.table[name].cast(pl.Float32).to_numpy()
            finite = np.where(np.isinf(values), np.nan, values)
            numbers[name] = np.append(finite, np.float32("nan"))
        return numbers

    @property
    def vectors(self) -> dict[str, Array]:
        """Each column of vectors as float32 [codes, width], with zeros for what is missing or infinite."""
        vectors = {}
        for column in self.table:
            if isinstance(column.dtype, pl.Array):
                present = np.append(column.is_not_null().to_numpy(), False)
                block = np.zeros((len(present), column.dtype.size), np.float32)
                block[present] = column.drop_nulls().to_numpy()
                vectors[column.name] = np.nan_to_num(block, copy=False, posinf=0, neginf=0)
        return vectors

    @cached_property
    def categories(self) -> dict[str, Array]:
        """int32 codes, -1 where the value is missing."""
        return {
            name: np.append(ids.encode(self._grouping[name]), np.int32(-1)) for name, ids in self.vocabularies.items()
        }

    @property
    def n_traits(self) -> int:
        """How many attributes `traits` gives."""
        return len(self.numeric) + len(self.vocabularies)

    def traits(self, codes: Array, now: Array | int) -> dict[str, Array]:
        """Every attribute of the given codes as float32, as it stood before `now`. Code -1 has none."""
        if self.dated:
            return self._dated_traits(self.rows_at(codes, now))
        return dict(zip((*self.numeric, *self.vocabularies), self._traits.take(codes, axis=1), strict=True))

    @cached_property
    def _traits(self) -> Array:
        columns = [*self.numbers.values(), *(np.where(c < 0, np.nan, c) for c in self.categories.values())]
        return np.array(columns, np.float32) if columns else np.zeros((0, len(self.listed) + 1), np.float32)

    @cached_property
    def texts(self) -> pl.Series:
        """All of each row's words."""
        parts = [pl.col(name) for name in self._prose if name not in self.tags]
        parts += [pl.lit(self.values_of(name).list.join(". ")) for name in self.tags]
        if not parts:
            return pl.repeat("", len(self.listed), eager=True)
        joined = pl.concat_str(parts, separator=". ", ignore_nulls=True)
        return self.table.select(joined.fill_null("")).to_series()

    @cached_property
    def titles(self) -> pl.Series | None:
        """Each row's name to show."""
        return None if self.title_column is None else self.table[self.title_column].cast(pl.String)

    @cached_property
    def title_column(self) -> str | None:
        """The chosen one. Or else a name before a description, unless it is the name of something that groups items."""
        if self.title:
            return self.title
        return likeliest_title({name: self.table[name].n_unique() for name in self._prose if name not in self.tags})

    def with_rows(self, rows: pl.DataFrame | None, key: str, ids: Ids, listing: bool = True) -> "Attributes":
        """These attributes for a longer table of ids, updated by new rows.

        Args:
            rows: What is newly known, or None if there are only more ids.
            key: The column of `rows` with the ids: "user" or "item".
            ids: The known ids, followed by any new ones.
            listing: Whether the rows come from a catalogue or a table of users. Those mark their ids as listed and
                replace what was known. Other rows only fill the gaps of an undated table.
        """
        n_new = len(ids) - len(self.listed)
        listed = np.append(self.listed, np.zeros(n_new, bool))
        table = self.table
        if table.width and not self.dated:
            blank_rows = table.clear(len(ids) - len(table))
            table = pl.concat([table, blank_rows])
        if rows is not None:
            table, given = self._updated(table, rows, key, ids, listing)
            listed |= given & listing
        longer = replace(self, table=table, listed=listed)
        vocabularies = {name: known.extended(longer._grouping[name]) for name, known in self.vocabularies.items()}
        return replace(longer, vocabularies=vocabularies)

    def with_catalogue(self, rows: pl.DataFrame | None, ids: Ids, log_end: int | None) -> "Attributes":
        """Like `with_rows` for a catalogue, of which an item may have several dated rows.

        Args:
            rows: What is newly known, or None if there are only more ids.
            ids: The known item ids, followed by any new ones.
            log_end: The time of the log's last event, from which an undated row holds. None without a calendar.
        """
        if rows is None:
            return self.with_rows(None, "item", ids)
        latest = latest_rows(rows)
        updated = self.with_rows(latest, "item", ids)
        if log_end is None:
            return updated
        reaches_ahead = "time" in rows.columns and (rows["time"].to_physical() > log_end).any()
        if self.changes is None and len(latest) == len(rows) and not reaches_ahead:
            return updated
        earlier = self.with_rows(rows.clear(), "item", ids).table  # with all of the new rows' codes and columns
        dates = earlier[AS_OF].to_physical()
        if self.changes is not None and "time" not in rows.columns:
            changing = [name for name in self.changes.names if name in rows.columns]  # the others hold for all time
            since = dates.gather(ids.encode(rows["item"])).fill_null(log_end).clip(lower_bound=log_end)
            rows = rows.select("item", *changing, time=since)
        new = timed_rows(rows, ids)
        new = new.with_columns(typed_like(column, earlier[column.name]) for column in new.drop("item", "time"))
        so_far = self.changes
        if so_far is None:
            codes = np.flatnonzero(self.listed).astype(np.int32)
            so_far = ItemChanges(pl.DataFrame({"item": codes, "time": dates.gather(codes).fill_null(ALWAYS)}))
        return replace(updated, changes=so_far.with_rows(new, earlier).since(log_end))

    def _updated(
        self, table: pl.DataFrame, rows: pl.DataFrame, key: str, ids: Ids, listing: bool
    ) -> tuple[pl.DataFrame, Array]:
        """The table with the rows' values, and which codes the rows have."""
        if key == "item" and "time" in rows.columns:
            rows = not_older(rows.rename({"time": AS_OF}), table, ids)
        if self.dated and "time" not in rows.columns:
            latest = pl.lit(table["time"].max(), table["time"].dtype)
            rows = rows.with_columns(time=latest)
        # New columns are no features until the next fit, but rules can use them.
        unseen = [column for column in rows if column.name not in (key, "time", *table.columns)]
        if key == "user":
            unseen = [*Attributes.of_users(pl.DataFrame(unseen), self.listed).table] if unseen else []
        rows_needed = len(table) if self.dated else len(ids)
        table = pl.DataFrame([*table, *(column.clear(rows_needed) for column in unseen)])

        shared = [name for name in table.columns if name in rows.columns]
        table = table.with_columns(widened(table[name], rows[name]) for name in shared)
        converted = [typed_like(rows[name], table[name]) for name in shared if name != key]
        rows = rows.select(key, *converted)

        if self.dated:
            new, given = dated_rows(rows, ids)
            return with_dated_rows(table, new), given
        new, given = aligned(rows, key, ids)
        if listing:
            is_given = pl.Series(given)
            columns = [column.zip_with(is_given, table[column.name]) for column in new]
        else:
            columns = [table[column.name].fill_null(column) for column in new]
        return table.with_columns(columns), given

    def only(self, kept: Array) -> "Attributes":
        """Only the codes that `kept` marks, and without the values that the others alone had."""
        table = self.table
        if self.dated:
            user = table["user"].to_numpy()
            new_codes = np.cumsum(kept, dtype=np.int32) - 1
            table = table.with_columns(user=new_codes[user]).filter(kept[user])
        elif table.width:
            table = table.filter(kept)
        table = table.with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))  # their types remember old values
        vocabularies = {name: ids.keeping(ids.encode(table[name].unique())) for name, ids in self.vocabularies.items()}
        return replace(self, table=table, listed=self.listed[kept], vocabularies=vocabularies)

    def _dated_traits(self, rows: Array) -> dict[str, Array]:
        """Gathered on demand: a dated table is too long to keep a second copy of."""
        index = pl.Series(rows).set(pl.Series(rows < 0), None)
        traits = {column.name: column.gather(index).cast(pl.Float32).to_numpy() for column in self._whole_numeric}
        traits = {name: np.where(np.isinf(values), np.nan, values) for name, values in traits.items()}
        for name, codes in self._packed_categories.items():
            traits[name] = np.where(codes[rows] < 0, np.nan, codes[rows]).astype(np.float32)
        return traits

    @cached_property
    def _whole_numeric(self) -> list[pl.Series]:
        """A loaded table comes in many chunks, which are slow to gather from."""
        return [self.table[name].rechunk() for name in self.numeric]

    @cached_property
    def _packed_categories(self) -> dict[str, Array]:
        packed = {}
        for name, ids in self.vocabularies.items():
            codes = np.append(ids.encode(self.table[name]), np.int32(-1))
            smallest_type = np.min_scalar_type(-len(ids) - 1)
            packed[name] = codes.astype(smallest_type)
        return packed

    def rows_at(self, codes: Array, now: Array | int) -> Array:
        """The row of the table that describes each of the `codes` just before `now`, or -1."""
        if not self.dated:
            return codes
        moments, keys = self._timeline
        wanted = codes.astype(np.int64) << _RANK_BITS | np.searchsorted(moments, now)
        rows = np.searchsorted(keys, wanted) - 1
        if not len(keys):
            return rows
        same_user = keys[rows] >> _RANK_BITS == codes
        return np.where((rows >= 0) & same_user, rows, -1)

    @cached_property
    def _timeline(self) -> tuple[Array, Array]:
        """The distinct times, and each row's key of its user and the rank of its time."""
        time = self.table["time"].to_physical()
        moments = time.unique().sort().to_numpy()
        keys = self.table["user"].to_numpy().astype(np.int64) << _RANK_BITS
        keys |= np.searchsorted(moments, time.to_numpy())
        return moments, keys

    @cached_property
    def _prose(self) -> list[str]:
        """The text columns that are not codes or paths."""

        def is_prose(column: pl.Series) -> bool:
            words = column.str.contains(r"\p{L}{2}") & ~column.str.contains(r"(?i)\.(jpe?g|png|webp)$|^https?://")
            return 2 * words.sum() > column.count() and not column.name.endswith(("_id", "_code"))

        return sorted(column.name for column in self.table if column.dtype == pl.String and is_prose(column))


def _spread_out(table: pl.DataFrame, groups: dict[str, Ids], most: int) -> dict[str, Ids]:
    """From coarse to fine, without columns that only rename another."""
    kept: list[str] = []
    for name in sorted(groups, key=lambda name: len(groups[name])):
        distinct = table[name].n_unique()
        if not any(table[other].n_unique() == distinct == table.select(name, other).n_unique() for other in kept):
            kept.append(name)
    picks = np.linspace(0, len(kept) - 1, min(most, len(kept))).round().astype(int)
    return {kept[at]: groups[kept[at]] for at in picks}
