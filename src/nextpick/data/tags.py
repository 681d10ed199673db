"""Attributes that hold several values a cell, such as `wine|gift`."""

import polars as pl

_LIST = r"^\s*[\[{].*[\]}]\s*$"  # as JSON, Python or PostgreSQL write one
_LONGEST_TAG = 40
_RECURRING = 0.5


def tag_lists(values: pl.Series, for_sure: bool = False) -> pl.Series | None:
    """Each cell's distinct tags, sorted, or None if the column is not one of tags.

    `for_sure` says that it is, as a fit found, whatever later rows look like.
    """
    if values.dtype != pl.String:
        return None
    cells = values.drop_nulls().unique()
    if len(cells) and cells.str.contains(_LIST).all():
        listed = values.str.strip_chars(" []{}").str.extract_all(r""""(?:[^"\\]|\\.)*"|'[^']*'|[^,\s][^,]*""")
        return _tidied(listed.list.eval(pl.element().str.strip_chars(" \"'")))
    for separator in "|;,":
        if cells.str.contains(separator, literal=True).any() and _are_tags(cells, separator):
            return _tidied(values.str.split(separator))
    return _tidied(values.str.replace_all("[;,]", "|").str.split("|")) if for_sure else None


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


def _are_tags(cells: pl.Series, separator: str) -> bool:
    """Tags are short, and come back in other company. A comma in a name or a sentence parts no such pieces."""
    pieces = _tidied(cells.str.split(separator))
    in_company = pieces.filter(pieces.list.len() > 1).explode().drop_nulls()
    if in_company.is_empty() or in_company.str.len_chars().quantile(0.9) > _LONGEST_TAG:  # type: ignore[operator]
        return False
    if separator == "|":
        return True
    uses = pieces.explode().drop_nulls().str.to_lowercase().to_frame("tag").select(pl.len().over("tag")).to_series()
    return bool((uses > 1).sum() >= _RECURRING * len(uses))


def _tidied(lists: pl.Series) -> pl.Series:
    tag = pl.element().str.strip_chars()
    return lists.list.eval(tag.filter(tag != "")).list.unique().list.sort()
