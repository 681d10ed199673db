"""Attributes that hold several values a cell, such as `wine|gift`."""

import numpy as np
import polars as pl

_LIST = r"^\s*(\[.*\]|\{[^:]*\})\s*$"  # as JSON, Python or PostgreSQL write one
_LONGEST_TAG = 40
_LENGTH_QUANTILE = 0.9  # a few tags may be longer
_LIST_SHARE = 0.25  # of the distinct cells; with more in brackets, the column is one of lists
_RECURRING = 0.5


def tag_lists(values: pl.Series, for_sure: bool = False) -> pl.Series | None:
    """Each cell's distinct tags, sorted, or None if the column is not one of tags.

    `for_sure` says that it is, as a fit found, whatever later rows look like.
    """
    if values.dtype != pl.String:
        return None
    cells = values.drop_nulls().unique()
    if for_sure or cells.str.contains(_LIST).sum() > _LIST_SHARE * len(cells):
        return _split(values, "[|;,\n]")
    for separators in ("[|;,\n]", "[|;\n]", r"\|"):
        if cells.str.contains(separators).any() and _are_tags(cells, separators, values.count()):
            return _split(values, separators)
    return None


def pieces(values: pl.Series) -> pl.Series:
    """Each text cell in all pieces that could be values of their own, also the levels of `Drinks > Wine`."""
    parted = values.cast(pl.String).str.replace_all(r"(\p{L})\s*/\s*(\p{L}{2})", "${1}|${2}")
    return _split(parted, "[|;,>\n]")


def commonest_and_rarest(tags: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Each row's broadest tag, and the narrowest that it shares with another row."""
    entries = tags.to_frame("tag").with_row_index("row").explode("tag").with_columns(uses=pl.len().over("tag"))
    shared_first = [pl.col("uses") == 1, "uses", "tag"]
    picks = entries.group_by("row", maintain_order=True).agg(
        commonest=pl.col("tag").sort_by(["uses", "tag"], descending=[True, False]).first(),
        rarest=pl.col("tag").sort_by(shared_first).first(),
    )
    rows = tags.to_frame().with_row_index("row").select("row")
    picks = rows.join(picks, on="row", how="left", maintain_order="left")
    return picks["commonest"], picks["rarest"]


def _are_tags(cells: pl.Series, separators: str, rows: int) -> bool:
    """Tags are short, and come back in other company. A comma in a name or a sentence parts no such pieces."""
    lists = _split(cells, separators)
    in_company = lists.filter(lists.list.len() > 1).explode().drop_nulls()
    if in_company.is_empty():
        return False
    lengths = in_company.str.len_chars().to_numpy()
    if np.quantile(lengths, _LENGTH_QUANTILE) > _LONGEST_TAG:
        return False
    if separators == r"\|":
        return True
    tags = lists.explode().drop_nulls().str.to_lowercase()
    recurring = tags.is_duplicated().sum()
    few_tags = tags.n_unique() <= rows / 2
    return bool(recurring >= _RECURRING * len(tags) or (recurring and few_tags))


def _split(values: pl.Series, separators: str) -> pl.Series:
    """Distinct and sorted. In a list as JSON or Python write one, a separator between quotes parts nothing."""
    is_list = values.str.contains(_LIST)
    inner = values.set(~is_list, None).str.strip_chars(" []{}")
    listed = inner.str.extract_all(r"""(?:"(?:[^"\\]|\\.)*"|'[^']*'|[^,\s][^,]*)""")
    listed = listed.list.eval(pl.element().str.strip_chars(" \"'"))
    plain = values.str.replace_all(separators, "|").str.split("|")
    table = pl.DataFrame({"is_list": is_list, "listed": listed, "plain": plain})
    lists = table.select(pl.when("is_list").then("listed").otherwise("plain").alias(values.name)).to_series()
    tag = pl.element().str.strip_chars()
    return lists.list.eval(tag.filter(tag != "")).list.unique().list.sort()
