"""Cells as text, and the marks of a missing one. Text is examined once for each distinct value."""

from collections.abc import Mapping, Sequence

import polars as pl

from nextpick.questions import Answer
from nextpick.runtime.long_tables import computed, distinct

MISSING = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N"]
TRUTHS = {
    **dict.fromkeys(["1", "1.0", "true", "t", "yes", "y", "x", "ja", "wahr", "oui", "vrai", "si", "sí"], True),
    **dict.fromkeys(["0", "0.0", "false", "f", "no", "n", "nein", "falsch", "non", "faux", "nee"], False),
}


class BadValue(Exception):
    """A cell that cannot be read. Whoever knows the file makes an error of it, or with `answers` a question."""

    def __init__(self, column: str, value: object, problem: str, answers: Sequence[Answer] = ()) -> None:
        super().__init__(problem)
        self.column = column
        self.value = value
        self.answers = answers


def is_text(values: pl.Series) -> bool:
    """Whether the column holds strings, in any of Polars' forms."""
    return values.dtype in (pl.String, pl.Categorical, pl.Enum)


def distinct_text(values: pl.Series) -> pl.Series:
    """The distinct values as they are spelt, without the missing ones."""
    texts = as_text(distinct(values).drop_nulls())
    return texts.filter(~texts.str.strip_chars().is_in(MISSING))


def map_values(values: pl.Series, texts: pl.Series, results: pl.Series) -> pl.Series:
    """The result for each of the `values`, given the `results` for the `texts` that `distinct_text` found in them."""
    if texts.is_empty():
        return results.rename(values.name).clear(len(values))
    return computed(
        values, lambda part: as_text(part).replace_strict(texts, results, default=None, return_dtype=results.dtype)
    )


def looked_up(texts: pl.Series, truths: Mapping[str, bool]) -> pl.Series:
    """What the `truths` have for each of some `texts` in any letter case, or null."""
    return pl.Series([truths.get(text.strip().lower()) for text in texts], dtype=pl.Boolean)


def as_text(values: pl.Series) -> pl.Series:
    """Any column as String: nested values as JSON, and bytes that are not text in hexadecimal."""
    if values.dtype.is_nested():
        encoded = values.to_frame("value").select(pl.struct("value").struct.json_encode()).to_series()
        return encoded.str.strip_prefix('{"value":').str.strip_suffix("}").replace("null", None).rename(values.name)
    if isinstance(values.dtype, pl.Duration):
        return values.dt.to_string()
    if values.dtype == pl.Object:
        return pl.Series(values.name, [None if value is None else str(value) for value in values], dtype=pl.String)
    if values.dtype == pl.Binary:
        try:
            return values.cast(pl.String)
        except pl.exceptions.PolarsError:  # a hash or a UUID, and not text that its writer left unmarked
            return values.bin.encode("hex")
    return values.cast(pl.String)
