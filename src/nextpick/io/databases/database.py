"""A query's rows in, and lists out to a table. No message or object made here shows a password."""

import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import polars as pl

from nextpick.errors import InputError, require
from nextpick.io.databases.read_only import check_query, run_read_only
from nextpick.options import locations
from nextpick.runtime.limits import check_shape
from nextpick.runtime.long_tables import Shelf, computed, concatenated
from nextpick.runtime.permissions import close_to_others
from nextpick.runtime.store_urls import is_store_url

if TYPE_CHECKING:
    from sqlalchemy import URL, Connection, Engine

_PLAIN = (type(None), str, int, float, date)
_BATCH_ROWS = 50_000
_NO_FILE = re.compile(r":memory:|(md|motherduck|ducklake):|\w+://")


@dataclass(frozen=True)
class Query:
    """A source whose rows an SQL query gives.

    Attributes:
        url: A database's URL. Or else a list of files and folders, each of which is a table by its name.
        sql: One SELECT.
    """

    url: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] = field(repr=False)
    sql: str

    @property
    def is_over_files(self) -> bool:
        """Whether it reads files. A text that names none counts as a URL, so that no error repeats its password."""
        return not isinstance(self.url, str) or is_store_url(self.url) or os.path.exists(self.url)  # noqa: PTH110


def is_url(value: object) -> bool:
    """Whether a source or a destination names a database, and not a file or an object in a store."""
    return locations.is_url(value) and not is_store_url(value)


def read_query(query: Query, shelf: Shelf | None = None) -> pl.DataFrame:
    """The `query`'s rows, on the `shelf`. It cannot write, and its transaction is never committed."""
    url = _parsed(str(query.url))
    check_query(query.sql, url.get_backend_name())
    shelf = shelf or Shelf()
    frames = []
    nested: set[str] = set()
    count = 0
    with _connected(url, read_only=True) as connection:
        result = run_read_only(connection, query.sql)
        names = list(result.keys())
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InputError(f"The query gives two columns named {repeated[0]!r}. Rename one with AS.")
        for rows in result.partitions(_BATCH_ROWS):
            count += len(rows)
            check_shape("The query", count, len(names))
            by_column = zip(*rows, strict=True)
            columns = [_column(name, values, nested) for name, values in zip(names, by_column, strict=True)]
            frames.append(shelf.put(pl.DataFrame(columns)))
    table = concatenated(frames) if frames else pl.DataFrame(schema=dict.fromkeys(names, pl.String))
    for name in nested:
        with suppress(pl.exceptions.PolarsError):  # documents that have no one shape stay text
            table = table.with_columns(
                computed(table[name], lambda rows: rows.str.json_decode(infer_schema_length=None))
            )
    return table


def write_lists(lists: pl.DataFrame | Iterable[pl.DataFrame], url: str, table: str) -> int:
    """Writes the `lists` to a `table` of the database at `url`, and returns the row count.

    It creates the table, or replaces the lists written to it earlier, in one transaction.
    """
    parsed = _parsed(url)
    from nextpick.io.databases.list_tables import replace_lists  # it needs the extra

    frames = iter([lists] if isinstance(lists, pl.DataFrame) else lists)
    file = _file_of(parsed)
    is_new = file is not None and not file.exists()
    with _connected(parsed) as connection, connection.begin():
        if file is not None and is_new:
            close_to_others(file)
        first = next(frames)
        return replace_lists(connection, table, first.schema, itertools.chain([first], frames))


def _column(name: str, values: Sequence[Any], nested: set[str]) -> pl.Series:
    """Lists and records become JSON, and their column's name goes into `nested`."""
    kinds = set(map(type, values))
    if kinds & {list, dict}:
        nested.add(name)
        values = [None if value is None else json.dumps(value, default=_text) for value in values]
    elif not all(issubclass(kind, _PLAIN) for kind in kinds):
        values = [value if isinstance(value, _PLAIN) else _text(value) for value in values]
    return pl.Series(name, values, strict=False)


def _text(value: object) -> str:
    """Of bytes, UUIDs, exact decimals and the like. It loses no digit of an id."""
    return value.hex() if isinstance(value, bytes | memoryview) else str(value)


@contextmanager
def _connected(url: "URL", read_only: bool = False) -> Iterator["Connection"]:
    import sqlalchemy as sql

    try:
        with (_read_only_engine(url) if read_only else _engine(url)).connect() as connection:
            yield connection
    except sql.exc.NoSuchModuleError:
        raise InputError(f"{url.drivername} needs its dialect for SQLAlchemy, which is not installed.") from None
    except ModuleNotFoundError as error:
        raise InputError(f"{url.drivername} needs the driver {error.name}, which is not installed.") from None
    except sql.exc.SQLAlchemyError as error:
        reason = str(getattr(error, "orig", None) or error).partition("\n")[0]
        for secret in filter(None, (url.password, *url.normalized_query.get("password", ()))):
            reason = reason.replace(secret, "***")
        raise InputError(f"The {url.get_backend_name()} database reported: {reason}") from None


def _engine(url: "URL") -> "Engine":
    import sqlalchemy as sql

    return sql.create_engine(url, poolclass=sql.NullPool, hide_parameters=True)


def _read_only_engine(url: "URL") -> "Engine":
    import sqlalchemy as sql

    backend = url.get_backend_name()
    if backend == "postgresql":  # other drivers would send several statements, of which one may be COMMIT
        return _engine(url.set(drivername="postgresql+psycopg").difference_update_query(["autocommit"]))
    file = _file_of(url)
    if file is None:
        return _engine(url)
    if not file.is_file():
        raise InputError(f"There is no {backend} database at {file}. A path from the root has four slashes before it.")
    if backend == "sqlite":
        uri = url.set(database=file.absolute().as_uri())
        return _engine(uri.update_query_dict({"uri": "true", "mode": "ro"}))
    engine = _engine(url)
    sql.event.listen(engine, "do_connect", _connect_to_duckdb)
    return engine


def _connect_to_duckdb(dialect: Any, record: object, arguments: list[Any], options: dict[str, Any]) -> Any:
    import duckdb

    try:
        return dialect.connect(*arguments, **options | {"read_only": True})
    except duckdb.ConnectionException:
        # This process has the file open for writing, as a notebook may. Still nothing but one SELECT is run.
        return dialect.connect(*arguments, **options)


def _file_of(url: "URL") -> Path | None:
    """Where a database that is one file lies."""
    name = url.database or ":memory:"
    if url.get_backend_name() not in ("sqlite", "duckdb") or _NO_FILE.match(name):
        return None
    if name.startswith("file:"):  # SQLite's own URIs
        name = url2pathname(urlsplit(name).path)
    return Path(name)


def _parsed(text: str) -> "URL":
    sql = require("sqlalchemy", "database")
    advice = "Write it like postgresql://user:password@host:5432/shop, with %40 for an @ in the password."
    if text.count("@") > 1:  # the password's tail would be taken for the host, and be printed as that
        raise InputError(f"The database URL has more than one @. {advice}")
    try:
        url = sql.make_url(text.strip())
    except (sql.exc.ArgumentError, ValueError):
        raise InputError(f"The database URL cannot be read. {advice}") from None
    if _file_of(url) is not None and url.database.startswith("~"):
        return url.set(database=str(Path(url.database).expanduser()))
    return url.set(drivername="postgresql+psycopg") if url.drivername in ("postgres", "postgresql") else url
