"""Keep a spreadsheet from running the text cells of a CSV file as formulas.

Such a cell gets an apostrophe in front. So does one that only looks escaped, which makes the step exactly reversible.
"""

import polars as pl

_FORMULA = r"^[' ]*[=+\-@\t\r\n]"  # some spreadsheets trim spaces first
_NUMBER = r"^[+-]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?$"


def escape_formulas(text: pl.Expr) -> pl.Expr:
    """The text, with an apostrophe before any value that starts like a formula and is not a plain number."""
    return pl.when(~_needs_escape(text)).then(text).otherwise(pl.lit("'") + text)


def unescape_formulas(text: pl.Expr) -> pl.Expr:
    """The exact inverse of `escape_formulas`. Any other value, such as `'tis` or `'-5`, stays as it is."""
    bare = text.str.strip_prefix("'")
    return pl.when(_needs_escape(bare)).then(bare).otherwise(text)


def escape_table(frame: pl.DataFrame) -> pl.DataFrame:
    """`escape_formulas` for the header and for every column of text."""
    texts = frame.select(pl.selectors.string(include_categorical=True) | pl.selectors.enum()).cast(pl.String)
    risky = [column for column in texts if column.str.contains(_FORMULA).any()]  # rare, and quicker to rule out
    escaped = frame.with_columns(escape_formulas(pl.lit(column)) for column in risky)
    header = pl.DataFrame({"name": frame.columns}).select(escape_formulas(pl.col("name")))
    return escaped.rename(dict(zip(frame.columns, header["name"], strict=True)))


def _needs_escape(text: pl.Expr) -> pl.Expr:
    return text.str.contains(_FORMULA) & ~text.str.contains(_NUMBER)
