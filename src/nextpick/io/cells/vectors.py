"""Cells that each hold a vector."""

import polars as pl

from nextpick.io.cells.values import MISSING

_NUMBER = r"(?i)[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|null|inf)"
_VECTOR = rf"^[\[{{]\s*(?:{_NUMBER}(?:[,\s]+{_NUMBER})*)?\s*[\]}}]$"  # as JSON, NumPy or PostgreSQL write one
_SHORTEST = 2
_SAMPLE = 20  # cells are looked at before a whole column is


def to_vectors(values: pl.Series) -> pl.Series | None:
    """The `values` as float32 arrays, or None unless all that are not empty are lists of numbers of one length.

    Lists of distinct whole numbers, none negative, are the ids of tags, and no vectors.
    """
    lists = _number_lists(values)
    if lists is None:
        return None
    lists = lists.to_frame().select(pl.when(pl.first().list.len() > 0).then(pl.first())).to_series()
    widths = lists.list.len().drop_nulls().unique()
    if len(widths) != 1 or widths[0] < _SHORTEST:
        return None
    if values.dtype != pl.Array and _are_ids(lists.drop_nulls()):
        return None
    return lists.cast(pl.Array(pl.Float32, widths[0])).rename(values.name)


def _number_lists(values: pl.Series) -> pl.Series | None:
    if isinstance(values.dtype, pl.List | pl.Array):
        return values.cast(pl.List(pl.Float32)) if values.dtype.inner.is_numeric() else None
    if values.dtype != pl.String:
        return None
    texts = values.str.strip_chars().replace(MISSING, None)
    for cells in (texts.drop_nulls().head(_SAMPLE), texts):
        if not cells.str.contains(_VECTOR).all():
            return None
    return texts.str.extract_all(_NUMBER).cast(pl.List(pl.Float32), strict=False)


def _are_ids(lists: pl.Series) -> bool:
    numbers = lists.explode()
    whole = ((numbers >= 0) & (numbers == numbers.floor())).all()
    return whole and (lists.list.n_unique() == lists.list.len()).all()
