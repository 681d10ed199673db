"""A competition's CSV files, typed a batch at a time so that their text is never held whole."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import polars as pl

from nextpick.errors import InputError
from nextpick.runtime.progress import stage

Types = Mapping[str, type[pl.DataType]]

_BATCH_BYTES = 16 << 20
_EXPECTED = {pl.Date: "a date like 2016-05-28", pl.Boolean: "0 or 1", pl.Float32: "a number"}


def read_csv(path: Path, types: Types, required: Iterable[str] = ()) -> pl.DataFrame:
    """The named columns, without padding. Blanks and NA are null, which the `required` columns may not be."""
    if not path.is_file():
        raise InputError(f"{path.parent} has no {path.name}. Give the folder of the competition's unpacked files.")
    try:
        with stage(f"Reading {path.name}"):
            table = pl.concat([_typed(batch, types, path) for batch in _batches(path)], rechunk=False)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise InputError(f"{path} cannot be read: {str(error).splitlines()[0]}") from error
    for name in required:
        if table[name].has_nulls():
            raise InputError(f"{path}, column {name!r}: row {table[name].is_null().arg_true()[0] + 1} is empty.")
    return table


def joined_lists(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Each user's items as one text, best first. "Nothing" is spelt None."""
    items = pl.col("item").cast(pl.String).fill_null("None").str.join(" ")
    return (recs.group_by("user", maintain_order=True).agg(items=items) for recs in batches)


def _batches(path: Path) -> Iterator[pl.DataFrame]:
    with path.open("rb") as stream:
        header = stream.readline()
        yield pl.read_csv(header, infer_schema=False)
        while text := stream.read(_BATCH_BYTES) + stream.readline():
            yield pl.read_csv(header + text, infer_schema=False)


def _typed(batch: pl.DataFrame, types: Types, path: Path) -> pl.DataFrame:
    if missing := [name for name in types if name not in batch.columns]:
        raise InputError(f"{path} has no column {missing[0]!r}. Its columns are: {', '.join(batch.columns)}.")
    stripped = pl.col(list(types)).str.strip_chars()
    text = batch.lazy().select(pl.when((stripped != "") & (stripped != "NA")).then(stripped)).collect()
    text = text.filter(pl.any_horizontal(pl.all().is_not_null()))
    typed = text.select(_parsed(pl.col(name), kind).alias(name) for name, kind in types.items())
    for name, kind in types.items():
        if typed[name].null_count() > text[name].null_count():
            wrong = text[name].filter(typed[name].is_null()).drop_nulls()[0]
            raise InputError(f"{path}, column {name!r}: {wrong!r} is not {_EXPECTED.get(kind, 'a whole number')}.")
    return typed.rechunk()


def _parsed(text: pl.Expr, kind: type[pl.DataType]) -> pl.Expr:
    if kind == pl.Date:
        return text.str.to_date("%Y-%m-%d", strict=False)
    if kind == pl.Boolean:
        number = text.cast(pl.Float32, strict=False)
        return pl.when((number == 0) | (number == 1)).then(number == 1)
    return text.cast(kind, strict=False)
