"""SQL over tables that were read from files."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from nextpick.errors import InputError
from nextpick.io.databases.read_only import check_select
from nextpick.io.files.finding import before_wildcards
from nextpick.io.files.parts import Part
from nextpick.runtime.long_tables import Shelf, batches, concatenated, renamed

Tables = dict[str, list[Part]]  # by name, in lower case

# In SQL a bare `user` is a function, and in a log it is a column. Texts, quoted names and comments are passed over.
_BARE_USER = re.compile(r"""(?is)('[^']*'|"[^"]*"|`[^`]*`|--[^\n]*|/\*.*?\*/)|\buser\b""")


def run_query(sql: str, sources: Sequence[tuple[str, list[Part]]], shelf: Shelf) -> Part:
    """The rows that the `sql` gives, on the `shelf`. It can read only the `sources`: each a path, with its parts."""
    check_select(sql)
    sql = _BARE_USER.sub(lambda match: match[1] or f'"{match[0]}"', sql)
    tables = _by_name(sources)
    used = {name: parts for name, parts in tables.items() if _mentions(name, sql)}
    context = pl.SQLContext(allow_file_reads=False, allow_file_writes=False)
    try:
        for name, parts in used.items():
            frame = _stacked(parts, sql)
            context.register_many(dict.fromkeys(_mentions(name, sql), frame))
        table = shelf.stacked(batches(context.execute(sql)))
    except pl.exceptions.PolarsError as error:
        raise _failure(error, tables) from None
    parts = list(itertools.chain(*used.values()))
    separators = [part.separator for part in parts]  # a semicolon hints at decimal commas
    is_typed = all(part.typed for part in parts)
    return Part("The query", table, is_typed, separator=";" if ";" in separators else None)


def _by_name(sources: Sequence[tuple[str, list[Part]]]) -> Tables:
    """Of two with one name, a sheet wins over a file, and a file over a folder that holds unlike tables."""
    by_source: Tables = defaultdict(list)
    by_file: Tables = defaultdict(list)
    by_sheet: Tables = defaultdict(list)
    for path, parts in sources:
        for part in parts:
            if part.table.width:
                by_source[_table_name(path)].append(part)
                by_file[_table_name(part.where)].append(part)
            for name, table in part.sheets.items():
                by_sheet[name.lower()].append(replace(part, table=table))
    alike = {name: parts for name, parts in by_source.items() if len(set(map(_columns, parts))) == 1}
    files = {name: parts for name, parts in by_file.items() if len(parts) >= len(alike.get(name, ()))}
    return {**by_source, **files, **by_sheet}


def _table_name(source: str) -> str:
    """A file's or folder's name without its extensions, and a glob's folder's."""
    path = before_wildcards(Path(source))
    return re.sub(r"(\.[a-z]\w*)+$", "", path.absolute().name.lower())


def _columns(part: Part) -> frozenset[str]:
    return frozenset(map(str.lower, part.table.columns))


def _mentions(name: str, sql: str) -> list[str]:
    """Each place where the SQL has the name, in the letter case that it has there."""
    return re.findall(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", sql)


def _stacked(parts: list[Part], sql: str) -> pl.DataFrame:
    """With the columns spelt as in the SQL, since Polars tells letter cases apart."""
    spellings: dict[str, str] = {}
    for name in {name: None for part in parts for name in part.table.columns}:
        mentions = _mentions(name, sql)
        is_spelt_otherwise = mentions and name not in mentions
        spellings.setdefault(name.lower(), mentions[0] if is_spelt_otherwise else name)
    return concatenated([renamed(part.table, lambda name: spellings[name.lower()]) for part in parts])


def _failure(error: Exception, tables: Tables) -> InputError:
    lines = ["The query failed: " + str(error).partition("\n")[0]]
    if re.search(r"(?i)\bstr(ing)?\b", lines[0]):
        lines.append(
            "The cells of a CSV file or a sheet are text. Convert them, as in CAST(quantity AS INTEGER) > 0, "
            "or convert the other side of a join, as in CAST(order_id AS TEXT)."
        )
    lines.append("It can read these tables. Put a name with spaces or signs in double quotes.")
    lines += [f"  {name}: {', '.join(parts[0].table.columns)}" for name, parts in tables.items()]
    return InputError("\n".join(lines))
