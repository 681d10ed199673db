"""What is known about items or users beside the log."""

import re
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from nextpick.arrays import Array
from nextpick.ids import Ids

MAX_CATEGORIES = 8  # per item table: each costs several features
_CODE_NAME = re.compile(r"(^|[_ ])(id|no|code|key)$|[a-z]I[dD]$|category|aisle|department|brand", re.IGNORECASE)
_TITLE_NAME = re.compile(r"name|title|desc|type", re.IGNORECASE)


@dataclass(frozen=True)
class Attributes:
    """Row c of `table` describes code c. Arrays have one blank row more, for codes that the model has never met."""

    table: pl.DataFrame
    listed: Array  # bool: whether the user's own table had the row
    numeric: tuple[str, ...] = ()
    vocabularies: dict[str, Ids] = field(default_factory=dict)  # the values of each category column

    @classmethod
    def blank(cls, rows: int) -> "Attributes":
        return cls(pl.DataFrame(), np.zeros(rows, bool))

    @classmethod
    def infer(cls, table: pl.DataFrame, listed: Array, most: int | None = None) -> "Attributes":
        """Take numbers as numbers, and columns whose values group rows as categories."""
        numeric, groups = [], {}
        for name in sorted(table.columns):
            values = table[name].drop_nulls()
            if values.dtype.is_numeric() and not _CODE_NAME.search(name):
                numeric.append(name)
            elif 1 < values.n_unique() <= max(0.8 * len(values), 2):
                groups[name] = Ids().extended(values)
        if most is not None:
            groups = _spread_out(table, groups, most)
        return cls(table, listed, tuple(numeric), groups)

    @cached_property
    def numbers(self) -> dict[str, Array]:
        columns = {name: self.table[name].cast(pl.Float32).to_numpy() for name in self.numeric}
        return {name: np.append(np.where(np.isinf(v), np.nan, v), np.float32("nan")) for name, v in columns.items()}

    @cached_property
    def categories(self) -> dict[str, Array]:
        """int32 codes, -1 where the value is missing."""
        return {name: np.append(ids.encode(self.table[name]), np.int32(-1)) for name, ids in self.vocabularies.items()}

    def traits(self, codes: Array) -> dict[str, Array]:
        """Every attribute of the given rows as float32. Code -1 reads the blank row."""
        categories = {name: np.where(c[codes] < 0, np.nan, c[codes]) for name, c in self.categories.items()}
        return {n: v[codes] for n, v in self.numbers.items()} | {n: v.astype(np.float32) for n, v in categories.items()}

    @cached_property
    def texts(self) -> pl.Series:
        """All of each row's words."""
        names = sorted(n for n, kind in self.table.schema.items() if kind == pl.String and self._is_prose(n))
        if not names:
            return pl.repeat("", len(self.listed), eager=True)
        return self.table.select(pl.concat_str(names, separator=". ", ignore_nulls=True)).to_series().fill_null("")

    @cached_property
    def titles(self) -> pl.Series | None:
        """The column that best serves as a name to show."""
        names = [n for n, kind in self.table.schema.items() if kind == pl.String and self._is_prose(n)]
        best = max(names, key=lambda n: (bool(_TITLE_NAME.search(n)), self.table[n].n_unique()), default=None)
        return None if best is None else self.table[best]

    def _is_prose(self, name: str) -> bool:
        """Not codes, and not paths."""
        column = self.table[name]
        words = column.str.contains(r"\p{L}{2}") & ~column.str.contains(r"(?i)\.(jpe?g|png|webp)$|^https?://")
        return 2 * words.sum() > column.count() and not name.lower().endswith(("_id", "_code"))


def _spread_out(table: pl.DataFrame, groups: dict[str, Ids], most: int) -> dict[str, Ids]:
    """From coarse to fine, without columns that only rename another."""
    kept: list[str] = []
    for name in sorted(groups, key=lambda name: len(groups[name])):
        distinct = table[name].n_unique()
        if not any(table[other].n_unique() == distinct == table.select(name, other).n_unique() for other in kept):
            kept.append(name)
    picks = np.linspace(0, len(kept) - 1, min(most, len(kept))).round().astype(int)
    return {kept[at]: groups[kept[at]] for at in picks}


def aligned(table: pl.DataFrame, key: str, ids: Ids) -> tuple[pl.DataFrame, Array]:
    """One row per code, and which codes the table has. Of several rows for an id, the same one wins in any order."""
    rows = table.with_columns(pl.Series(key, ids.encode(table[key]))).filter(pl.col(key) >= 0)
    if rows[key].is_duplicated().any():
        rows = rows.sort(sorted(rows.columns), nulls_last=True).unique(key, keep="first")
    listed = np.zeros(len(ids), bool)
    listed[rows[key].to_numpy()] = True
    codes = pl.DataFrame({key: np.arange(len(ids), dtype=np.int32)})
    return codes.join(rows, on=key, how="left", maintain_order="left").drop(key), listed
