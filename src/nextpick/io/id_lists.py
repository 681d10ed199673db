"""Users or items as a caller gives them: a file, a table, or the ids themselves."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import polars as pl

from nextpick.data.read_spec import ReadSpec
from nextpick.errors import InputError
from nextpick.io.cells.ids import checked_ids, in_case
from nextpick.io.cells.values import BadValue
from nextpick.io.databases.database import Query, is_url
from nextpick.io.files.sources import TableSource
from nextpick.io.keyed_tables import Key, read_keyed
from nextpick.runtime.store_urls import is_store_url

IdList = TableSource | Iterable[str | int]  # a table with the id column, or the ids themselves


def read_ids(ids: IdList | None, key: Key, spec: ReadSpec) -> pl.Series | None:
    """The `ids` of the users or items that `key` names, if any are given. The `spec` says how to read a file."""
    return None if ids is None else read_id_table(ids, key, spec, ids_only=True)[key]


def read_id_table(ids: IdList, key: Key, spec: ReadSpec, ids_only: bool = False) -> pl.DataFrame:
    """Like `read_ids`, with a table's other columns unless `ids_only` is set."""
    if np.isscalar(ids) and not _names_a_source(ids):
        raise InputError(f"Give a file, a table or a list of {key}s. For one {key}, write [{ids!r}].")
    if isinstance(ids, str | Path | Query | pl.LazyFrame) or hasattr(ids, "columns"):
        return read_keyed(ids, key, spec, ids_only)
    values = ids if isinstance(ids, pl.Series) else pl.Series(list(ids), strict=False)  # type: ignore[arg-type]
    if values.dtype == pl.Null:
        values = values.cast(pl.String)
    try:
        values = checked_ids(values).drop_nulls()
    except BadValue as bad:
        raise InputError(f"In the list of {key}s, {bad.value!r} {bad}") from None
    return in_case(values, spec.user_case if key == "user" else None).to_frame(key)


def _names_a_source(value: object) -> bool:
    return isinstance(value, str) and bool(
        is_url(value) or is_store_url(value) or Path(value).suffix or Path(value).exists()
    )
