"""Tables of users or of items: catalogues, lists of ids, and pairs."""

import re
import reprlib
from collections.abc import Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Literal

import polars as pl

from nextpick.data.account import Account
from nextpick.data.columns import find_column, find_named, find_usual, listing
from nextpick.data.ids import as_ids, id_keys
from nextpick.data.read_spec import ReadSpec
from nextpick.data.vocabulary import bare_name
from nextpick.errors import InputError
from nextpick.io.cells.ids import NO_ITEM, checked_ids, in_case, without_placeholders
from nextpick.io.cells.numbers import Decimals
from nextpick.io.cells.times import parse_side_table_times
from nextpick.io.cells.values import BadValue, is_text
from nextpick.io.cells.vectors import to_vectors
from nextpick.io.files.parts import FileSettings, Part
from nextpick.io.files.sources import TableSource, read_parts
from nextpick.io.layouts import layout_for
from nextpick.io.lists import named
from nextpick.io.tables import canonical_names, naming_the_file, stack, with_attributes, without_totals
from nextpick.questions import OpenQuestions, Question
from nextpick.runtime.progress import counted, logger

Key = Literal["user", "item"]
_PAIR = ("user", "item")

# Where an id has several rows, these say when each was true. The first that fits counts.
_AS_OF = (
    re.compile("asof|validfrom|effective|snapshot|update|modified|exported"),
    re.compile("date|^dt$|^day$|^month$|at$"),
)
_SINCE = re.compile("asof(date)?|validfrom|effective(from|date)|(date|last)?(updated|modified)(at|on|date)?")


def read_keyed(source: TableSource, key: Key, spec: ReadSpec, ids_only: bool = False) -> pl.DataFrame:
    """A table of users or items: the ids as `key`, any times as `time`, and typed attributes in lower case.

    Args:
        source: The files or the frame to read.
        key: Whose table it is.
        spec: What the user said of the log's columns, whose names are tried first.
        ids_only: Whether to skip the other columns, so that nothing in them can stand in the way.
    """
    given = read_parts(source, FileSettings(spec.encoding, ids=(key,)))
    account = Account()
    parts: list[Part] = []
    originals: dict[str, str] = {}
    for part in given:
        part = replace(part, table=_with_products_values(_renamed(part.table, spec)))
        roles: dict[str, str] = {key: _id_column(part, key, spec)}
        if ids_only:
            part = replace(part, table=part.table.select(roles[key]))
        if time := _time_column(part, roles[key], spec, len(given) > 1, key):
            roles["time"] = time
        renamed = canonical_names(part.table.columns, roles, reserved=[key, "time"])
        originals |= {canonical: name for name, canonical in renamed.items()}
        part = without_totals(replace(part, table=part.table.rename(renamed)), [key], account)
        if time and "created" in time.lower() and part.table[key].is_unique().all():  # a sign-up or a launch, for rules
            part = replace(part, table=part.table.with_columns(pl.col("time").alias(time.lower())))
        parts.append(replace(part, table=part.table.with_columns(_ids(part, key, originals[key], spec))))
    with naming_the_file(parts, originals):
        table = stack([part.table for part in parts])
        table = account.drop(table, table[key].is_null(), f"with no {key}")
        account.log_left_out(parts[0].where)
        if "time" in table.columns:
            table = table.with_columns(parse_side_table_times(table["time"], spec.time_format))
        dated = key == "user" and "time" in table.columns  # as long as the log, so its Enums must stay compact
        untouched = [key, "time"]
        if dated:
            untouched += [column.name for column in table.drop(key) if column.dtype == pl.Enum]
        if key == "item":
            converted = map(to_vectors, table.drop(key))
            vectors = [column for column in converted if column is not None]
            table = table.with_columns(vectors)
            untouched += [column.name for column in vectors]
        return with_attributes(table, untouched, Decimals(tuple(given), spec.decimal))


def read_attributes(source: TableSource, key: Key, spec: ReadSpec) -> pl.DataFrame:
    """`read_keyed` with the same arguments, down to one row for each id and date."""
    table = read_keyed(source, key, spec)
    keys = [name for name in (key, "time") if name in table.columns]
    if table.select(keys).n_unique() == len(table) and _one_spelling_each(table[key]):
        return table
    table = table.with_columns(pl.col(key).first().over(id_keys(table[key])))
    if not spec.accepts("conflicts"):
        _check_agreement(table, keys, named(source, f"The {key}s table"), spec)
    return table.group_by(keys, maintain_order=True).agg(pl.all().drop_nulls().first())


def read_pairs(source: TableSource, spec: ReadSpec) -> pl.DataFrame:
    """The users and items of a `source` such as a log or earlier lists. The names in the `spec` are tried first."""
    tables = []
    for part in read_parts(source, FileSettings(spec.encoding)):
        names = part.table.columns
        found = {key: find_column(names, key, spec, part.where) for key in _PAIR}
        if None in found.values():
            raise InputError(f"{part.where} needs the columns user and item, but has {', '.join(names) or 'none'}.")
        pairs = replace(part, table=part.table.select(**found))
        tables.append(pl.DataFrame([_ids(pairs, key, str(name), spec) for key, name in found.items()]))
    table = stack(tables)
    complete = table.drop_nulls()
    if incomplete := len(table) - len(complete):
        logger.info(
            "Of %s, left out %s with no user or no item.", named(source, "the pairs"), counted(incomplete, "row")
        )
    return complete


def read_pins(source: TableSource | Mapping[str | int, int], spec: ReadSpec) -> pl.DataFrame:
    """The `item`, `rank` and `user` of each pin in a `source`, which may be ranks by item. The `spec` names columns.

    A pin with no user is everyone's. Without ranks, each user's pins lead in the order of their rows.
    """
    if isinstance(source, Mapping):
        source = pl.DataFrame({"item": as_ids(source), "rank": list(source.values())}, strict=False)
    tables = []
    for part in read_parts(source, FileSettings(spec.encoding)):
        names = part.table.columns
        user = find_column(names, "user", spec, part.where)
        item = _id_column(part, "item", spec)
        rank = next(filter(None, (find_named(names, name) for name in ("rank", "position", "place"))), None)
        if None in (user, rank) and (unread := [name for name in names if name not in (user, item, rank)]):
            lacking = "user, so its pins are everyone's" if user is None else "rank, so its pins lead the lists"
            logger.warning("%s has no column %s. It has %s, which is not read.", part.where, lacking, listing(unread))
        columns = {"user": user or pl.lit(None, pl.String), "item": item, "rank": rank or pl.lit(None)}
        pins = replace(part, table=part.table.select(**columns))
        table = pins.table.with_columns(_ids(pins, "user", str(user), spec), _ids(pins, "item", item, spec))
        table = table.drop_nulls("item")
        if rank is None:
            table = table.with_columns(rank=pl.int_range(1, pl.len() + 1).over("user"))
        ranks = table["rank"].cast(pl.String).str.strip_chars().cast(pl.Float64, strict=False)
        if (is_bad := ~((ranks >= 1) & (ranks % 1 == 0)).fill_null(False)).any():
            bad = table["rank"].filter(is_bad)[0]
            raise InputError(f"{part.where}, column {rank!r}: {bad!r} is no place in a list, which counts from 1.")
        tables.append(table.with_columns(rank=ranks))
    return stack(tables)


def _renamed(table: pl.DataFrame, spec: ReadSpec) -> pl.DataFrame:
    """A table that still has the old name needs no other column for it."""
    old_names = {}
    for new, old in spec.rename.items():
        name = find_named(table.columns, new)
        if name and not find_named(table.columns, old):
            old_names[name] = old
    return table.rename(old_names)


def _with_products_values(table: pl.DataFrame) -> pl.DataFrame:
    """A known export may state a product's values only on its first variant's row."""
    layout = layout_for(table.columns)
    if not (product := find_named(table.columns, layout.product)):
        return table
    of_variants = [pattern.lower() for pattern in layout.of_variants]
    shared = [name for name in table.columns if not any(fnmatchcase(name.lower(), pattern) for pattern in of_variants)]
    return table.with_columns(pl.col(name).fill_null(pl.col(name).first().over(product)) for name in shared)


def _ids(part: Part, key: str, original: str, spec: ReadSpec) -> pl.Series:
    with naming_the_file([part], {key: original}):
        ids = checked_ids(part.table[key], part.typed)
    return in_case(ids, spec.user_case) if key == "user" else without_placeholders(ids, NO_ITEM)


def _id_column(part: Part, key: Key, spec: ReadSpec) -> str:
    names = part.table.columns
    if not names:
        raise InputError(f"{part.where} is empty. It needs a header with the column {key!r}.")
    if found := find_column(names, key, spec, part.where, last_resort=False):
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


def _time_column(part: Part, ids: str, spec: ReadSpec, one_of_several: bool, key: Key) -> str | None:
    """With one row for an id, a date is mostly an attribute. Only a sure name says since when an item's row holds."""
    table = part.table
    names = [name for name in table.columns if name != ids]
    usual = find_column(names, "time", spec, part.where, last_resort=False)
    surest, vaguer = ([name for name in names if form.search(bare_name(name))] for form in _AS_OF)
    repeats = one_of_several or table[ids].n_unique() < table.height
    if not repeats:
        surest = [name for name in surest if key == "item" and _SINCE.fullmatch(bare_name(name))]
        vaguer = []
    candidates = filter(None, [*surest, usual, *vaguer])
    return next((name for name in candidates if _are_times(table[name], spec)), None)


def _are_times(values: pl.Series, spec: ReadSpec) -> bool:
    """Texts that look like dates count also where they do not parse, so that their error is shown."""
    if is_text(values) and values.cast(pl.String).str.contains(r"\d[-/.]\d+[-/.]\d").any():
        return True
    try:
        return parse_side_table_times(values, spec.time_format).count() > 0
    except BadValue:
        return False


def _one_spelling_each(ids: pl.Series) -> bool:
    distinct = ids.unique()
    return ids.dtype.is_integer() or id_keys(distinct).n_unique() == len(distinct)


def _check_agreement(table: pl.DataFrame, keys: list[str], where: str, spec: ReadSpec) -> None:
    values = table.group_by(keys, maintain_order=True).agg(pl.all().drop_nulls().unique(maintain_order=True))
    names = [name for name in values.drop(keys).columns if (values[name].list.len() > 1).any()]
    if not names:
        return
    clashing = values.filter(pl.any_horizontal(pl.col(names).list.len() > 1))
    row = clashing.filter(pl.col(names[0]).list.len() > 1).row(0, named=True)
    first, second = map(reprlib.repr, row[names[0]][:2])
    advice = " on one date. Keep one row" if "time" in keys else ". Keep one row, or date them in a column `date`"
    text = (
        f"{where}, column {names[0]!r}: the {keys[0]} {row[keys[0]]!r} has both {first} and {second}{advice}. "
        f"In all, the rows of {reprlib.repr(clashing[keys[0]].to_list())} disagree. Should the first values count?"
    )
    raise OpenQuestions([Question(text, [{"accept": [*spec.accept, "conflicts"]}])])
