"""A competition's CSV files, typed as they stream, so that their text is never held whole."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import polars as pl

from nextpick.errors import InputError
from nextpick.runtime.progress import stage

Types = Mapping[str, type[pl.DataType]]

_EXPECTED = {pl.Date: "a date like 2016-05-28", pl.Boolean: "0 or 1", pl.Float32: "a number"}


def read_csv(path: Path, types: Types, required: Iterable[str] = ()) -> pl.DataFrame:
    """Some columns of a competition's file, without padding. Blanks and NA are null.

    Args:
        path: The file.
        types: The columns to read, each with its type.
        required: The columns that may have no nulls.
    """
    if not path.is_file():
        raise InputError(f"{path.parent} has no {path.name}. Give the folder of the competition's unpacked files.")
    try:
        with stage(f"Reading {path.name}"):
            table = _read_typed(path, types)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise InputError(f"{path} cannot be read: {str(error).splitlines()[0]}") from error
    for name in required:
        if table[name].has_nulls():
            row = table[name].is_null().arg_true()[0] + 1
            raise InputError(f"{path}, column {name!r}: row {row} is empty.")
    return table


def require_columns(path: Path, columns: Sequence[str], needed: Iterable[str]) -> None:
    """Refuse the file at `path` if its `columns` lack any that is `needed`."""
    for name in needed:
        if name not in columns:
            raise InputError(f"{path} has no column {name!r}. Its columns are: {', '.join(columns)}.")


def joined_lists(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Each user's items in the `batches` of recommendations as one text, best first. "Nothing" is spelt None."""
    items = pl.col("item").cast(pl.String).fill_null("None").str.join(" ")
    return (recs.group_by("user", maintain_order=True).agg(items=items) for recs in batches)


def _read_typed(path: Path, types: Types) -> pl.DataFrame:
    scan = pl.scan_csv(path, infer_schema=False, glob=False)
    require_columns(path, scan.collect_schema().names(), types)
    stripped = pl.col(list(types)).str.strip_chars()
    text = scan.select(pl.when((stripped != "") & (stripped != "NA")).then(stripped))
    text = text.filter(pl.any_horizontal(pl.all().is_not_null()))

    parsed = {name: _parsed(pl.col(name), dtype) for name, dtype in types.items()}
    malformed = {name: pl.col(name).is_not_null() & values.is_null() for name, values in parsed.items()}
    any_malformed = pl.any_horizontal(malformed.values())
    every_field = pl.QueryOptFlags(projection_pushdown=False)  # or a row with too many fields would pass unseen
    table = text.select(**parsed, any_malformed=any_malformed).collect(engine="streaming", optimizations=every_field)
    if table.drop_in_place("any_malformed").any():
        row = text.filter(any_malformed).head(1).collect(engine="streaming")
        name = next(name for name in types if row.select(malformed[name]).item())
        expected = _EXPECTED.get(types[name], "a whole number")
        raise InputError(f"{path}, column {name!r}: {row[name].item()!r} is not {expected}.")
    return table


def _parsed(text: pl.Expr, dtype: type[pl.DataType]) -> pl.Expr:
    if dtype == pl.Date:
        return text.str.to_date("%Y-%m-%d", strict=False)
    if dtype == pl.Boolean:
        number = text.cast(pl.Float32, strict=False)
        return pl.when((number == 0) | (number == 1)).then(number == 1)
    return text.cast(dtype, strict=False)
