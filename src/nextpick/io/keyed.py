"""Tables of users or of items: catalogues, lists of ids, and pairs."""

import re
from dataclasses import replace
from typing import Literal

import polars as pl

from nextpick.data.account import Account
from nextpick.data.columns import Columns, bare_name, find_column, find_named, find_usual, joined_names, listing
from nextpick.data.ids import id_keys
from nextpick.errors import InputError
from nextpick.io.cells.ids import check_undamaged, present_ids
from nextpick.io.cells.numbers import Decimals
from nextpick.io.cells.times import parse_times
from nextpick.io.cells.values import BadValue, is_text
from nextpick.io.cells.vectors import to_vectors
from nextpick.io.files.parts import FileOptions, Part
from nextpick.io.files.sources import TableSource, read_parts
from nextpick.io.lists import named
from nextpick.io.tables import canonical_names, naming_the_file, stack, with_attributes, without_totals
from nextpick.runtime.progress import counted, logger

Key = Literal["user", "item"]
_PAIR = ("user", "item")

# Where an id has several rows, these say when each was true. The first that fits counts.
_AS_OF = (
    re.compile("asof|validfrom|effective|snapshot|update|modified|exported"),
    re.compile("date|^dt$|^day$|^month$|at$"),
)


def read_keyed(source: TableSource, key: Key, columns: Columns, ids_only: bool = False) -> pl.DataFrame:
    """A table of users or items: the ids as `key`, any times as `time`, and typed attributes in lower case.

    Args:
        source: The files or the frame to read.
        key: Whose table it is.
        columns: What the user said of the log's columns, whose names are tried first.
        ids_only: Whether to skip the other columns, so that nothing in them can stand in the way.
    """
    given = read_parts(source, FileOptions(columns.encoding))
    account = Account()
    parts: list[Part] = []
    originals: dict[str, str] = {}
    for part in given:
        roles: dict[str, str] = {key: _id_column(part, key, columns)}
        if ids_only:
            part = replace(part, table=part.table.select(roles[key]))
        if time := _time_column(part, roles[key], columns, one_of_several=len(given) > 1):
            roles["time"] = time
        renamed = canonical_names(part.table.columns, roles, reserved=[key, "time"])
        originals |= {canonical: name for name, canonical in renamed.items()}
        part = without_totals(replace(part, table=part.table.rename(renamed)), [key], account)
        parts.append(replace(part, table=part.table.with_columns(_ids(part, key, originals[key]))))
    with naming_the_file(parts, originals):
        table = stack([part.table for part in parts])
        table = account.drop(table, table[key].is_null(), f"with no {key}")
        for description, count in account.left_out.items():
            logger.info("%s: left out %s %s.", parts[0].where, counted(count, "row"), description)
        if "time" in table.columns:
            table = table.with_columns(parse_times(table["time"], columns.time_format)[0])
        dated = key == "user" and "time" in table.columns  # as long as the log, so its Enums must stay compact
        untouched = [key, "time"]
        if dated:
            untouched += [column.name for column in table.drop(key) if column.dtype == pl.Enum]
        if key == "item":
            vectors = [found for column in table.drop(key) if (found := to_vectors(column)) is not None]
            table = table.with_columns(vectors)
            untouched += [column.name for column in vectors]
        return with_attributes(table, untouched, Decimals(tuple(given), columns.decimal))


def read_attributes(source: TableSource, key: Key, columns: Columns) -> pl.DataFrame:
    """`read_keyed` with the same arguments, down to one row for each id and date."""
    table = read_keyed(source, key, columns)
    keys = [name for name in (key, "time") if name in table.columns]
    if table.select(keys).n_unique() == len(table) and _one_spelling_each(table[key]):
        return table
    table = table.with_columns(pl.col(key).first().over(id_keys(table[key])))
    _check_agreement(table, keys, named(source, f"The {key}s table"))
    return table.group_by(keys, maintain_order=True).agg(pl.all().drop_nulls().first())


def read_pairs(source: TableSource, columns: Columns) -> pl.DataFrame:
    """The users and items of a `source` such as a log or earlier lists. The names in `columns` are tried first."""
    tables = []
    for part in read_parts(source, FileOptions(columns.encoding)):
        names = part.table.columns
        found = {key: find_column(names, key, columns, part.where) for key in _PAIR}
        if None in found.values():
            raise InputError(f"{part.where} needs the columns user and item, but has {joined_names(names)}.")
        pairs = replace(part, table=part.table.select(**found))
        tables.append(pl.DataFrame([_ids(pairs, key, str(name)) for key, name in found.items()]))
    table = stack(tables)
    complete = table.drop_nulls()
    if incomplete := len(table) - len(complete):
        logger.info(
            "Of %s, left out %s with no user or no item.", named(source, "the pairs"), counted(incomplete, "row")
        )
    return complete


def _ids(part: Part, key: str, original: str) -> pl.Series:
    with naming_the_file([part], {key: original}):
        ids = present_ids(part.table[key], part.typed)
        check_undamaged(ids)
    return ids


def _id_column(part: Part, key: Key, columns: Columns) -> str:
    names = part.table.columns
    if not names:
        raise InputError(f"{part.where} is empty. It needs a header with the column {key!r}.")
    if found := find_column(names, key, columns, part.where, last_resort=False):
        return found
    vague = find_usual(names, key, part.where)
    plain_id = find_named(names, "id")
    if vague and not _is_wordy(part.table[vague], plain_id):
        return vague
    if plain_id:
        return plain_id
    raise InputError(f"{part.where} has no {key} column. Rename it to {key!r}. {listing(names)}")


def _is_wordy(values: pl.Series, plain_id: str | None) -> bool:
    """Beside a column `id`, a column `product` of several words a cell is the name."""
    return plain_id is not None and values.dtype == pl.String and 2 * values.str.contains(" ").sum() > values.count()


def _time_column(part: Part, ids: str, columns: Columns, one_of_several: bool) -> str | None:
    table = part.table
    names = [name for name in table.columns if name != ids]
    usual = find_column(names, "time", columns, part.where, last_resort=False)
    if not one_of_several and table[ids].n_unique() == table.height:
        return usual if usual and _are_times(table[usual], columns) else None  # or else minutes, or a year
    surest, vaguer = ([name for name in names if form.search(bare_name(name))] for form in _AS_OF)
    candidates = [*surest, *filter(None, [usual]), *vaguer]
    return next((name for name in candidates if _are_times(table[name], columns)), None)


def _are_times(values: pl.Series, columns: Columns) -> bool:
    """Texts that look like dates count also where they do not parse, so that their error is shown."""
    if is_text(values) and values.cast(pl.String).str.contains(r"\d[-/.]\d+[-/.]\d").any():
        return True
    try:
        return parse_times(values, columns.time_format)[0].count() > 0
    except BadValue:
        return False


def _one_spelling_each(ids: pl.Series) -> bool:
    distinct = ids.unique()
    return ids.dtype.is_integer() or id_keys(distinct).n_unique() == len(distinct)


def _check_agreement(table: pl.DataFrame, keys: list[str], where: str) -> None:
    values = table.group_by(keys, maintain_order=True).agg(pl.all().drop_nulls().unique(maintain_order=True))
    for name in values.drop(keys).columns:
        if len(clashing := values.filter(pl.col(name).list.len() > 1)):
            row = clashing.row(0, named=True)
            dated = "time" in keys
            advice = "Keep one of the rows." if dated else "Keep one of the rows, or date them in a column `date`."
            raise InputError(
                f"{where}, column {name!r}: the {keys[0]} {row[keys[0]]!r} has both {row[name][0]!r} and "
                f"{row[name][1]!r}{' on one date' if dated else ''}. {advice}"
            )
