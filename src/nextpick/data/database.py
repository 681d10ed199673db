"""A query's rows in, and lists out to a table. No message or object made here shows a password."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date
from typing import TYPE_CHECKING, Any

import polars as pl

from nextpick.data.limits import check_shape
from nextpick.errors import InputError, require

if TYPE_CHECKING:
    from sqlalchemy import URL, Connection, Table

_MARK = "nextpick_lists"  # the name of a constraint, by which a table is known to be ours
_LIST_COLUMNS = {"user", "item", "rank", "score", "event", "reason"}
_BATCH_ROWS = 50_000


@dataclass(frozen=True)
class Query:
    """A source whose rows come from a database."""

    url: str = field(repr=False)
    sql: str


def is_url(value: object) -> bool:
    return isinstance(value, str) and re.match(r"\s*[\w+.-]+://", value) is not None


def read_query(query: Query) -> pl.DataFrame:
    """The transaction is never committed."""
    options: dict[str, Any] = {"stream_results": True, "no_parameters": True, "postgresql_readonly": True}
    with _connected(query.url) as connection:
        result = connection.execution_options(**options).exec_driver_sql(query.sql)
        names, frames, count = list(result.keys()), [], 0
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InputError(f"The query gives two columns named {repeated[0]!r}. Rename one with AS.")
        for rows in result.partitions(_BATCH_ROWS):
            count += len(rows)
            check_shape("The query", count, len(names))
            frames.append(pl.DataFrame(list(map(_column, names, zip(*rows, strict=True)))))
    return pl.concat(frames, how="vertical_relaxed") if frames else pl.DataFrame(schema=dict.fromkeys(names, pl.String))


def write_lists(lists: pl.DataFrame | Iterable[pl.DataFrame], url: str, table: str) -> int:
    """Creates the table, or replaces the lists written to it earlier, in one transaction. Returns the row count."""
    frames = iter([lists] if isinstance(lists, pl.DataFrame) else lists)
    with _connected(url) as connection, connection.begin():
        first, count = next(frames), 0
        target = _definition(table, first.schema)
        _make_room(connection, target)
        for frame in itertools.chain([first], frames):
            for batch in frame.iter_slices(_BATCH_ROWS):
                connection.execute(target.insert(), batch.to_dicts())
            count += len(frame)
    return count


def _column(name: str, values: Sequence[Any]) -> pl.Series:
    """UUIDs, exact decimals and the like become text, which loses no digit of an id."""
    plain = [value if value is None or isinstance(value, str | int | float | date) else str(value) for value in values]
    return pl.Series(name, plain, strict=False)


def _definition(name: str, columns: pl.Schema) -> "Table":
    import sqlalchemy as sql

    if not {"user", "item", "rank"} <= set(columns) <= _LIST_COLUMNS:
        raise InputError(f"Only lists from `recommend` can be written to a database, not {', '.join(columns)}.")
    schema, _, table = name.rpartition(".")
    if not table.strip():
        raise InputError(f"--table is {name!r}. Write it like lists, or shop.lists with a schema.")
    fields: list[sql.Column[Any]] = [
        sql.Column(
            column,
            sql.BigInteger if kind.is_integer() else sql.Double if kind.is_float() else sql.Text,
            primary_key=column in ("user", "event", "rank"),  # also stops two writers from mixing their lists
            autoincrement=False,
            quote=True,
        )
        for column, kind in columns.items()
    ]
    mark = sql.CheckConstraint(sql.column("rank") >= 1, name=_MARK)
    return sql.Table(table, sql.MetaData(), *fields, mark, schema=schema or None, quote=True, quote_schema=True)


def _make_room(connection: "Connection", target: "Table") -> None:
    """Emptying a table keeps its grants, indexes and views, so it is made anew only if its columns must change."""
    import sqlalchemy as sql

    inspector = sql.inspect(connection)
    if inspector.has_table(target.name, target.schema):
        marks = {check["name"] for check in inspector.get_check_constraints(target.name, target.schema)}
        found = {own["name"]: own["type"].python_type for own in inspector.get_columns(target.name, target.schema)}
        if _MARK not in marks or not found.keys() <= _LIST_COLUMNS:
            raise InputError(
                f"The table {target.fullname!r} exists and holds more than nextpick's lists, so it is left as it is. "
                "Name another with --table."
            )
        connection.execute(target.delete())
        if found == {column.name: column.type.python_type for column in target.columns}:
            return
        target.drop(connection)
    target.create(connection)


@contextmanager
def _connected(text: str) -> Iterator["Connection"]:
    sql = require("sqlalchemy", "database")
    url = _parsed(text)
    try:
        with sql.create_engine(url, poolclass=sql.NullPool, hide_parameters=True).connect() as connection:
            yield connection
    except ModuleNotFoundError as error:
        raise InputError(f"{url.drivername} needs the driver {error.name}, which is not installed.") from None
    except sql.exc.SQLAlchemyError as error:
        reason = str(getattr(error, "orig", None) or error).partition("\n")[0]
        for secret in filter(None, (url.password, *url.normalized_query.get("password", ()))):
            reason = reason.replace(secret, "***")
        raise InputError(f"The {url.get_backend_name()} database reported: {reason}") from None


def _parsed(text: str) -> "URL":
    import sqlalchemy as sql

    advice = "Write it like postgresql://user:password@host:5432/shop, with %40 for an @ in the password."
    if text.count("@") > 1:  # the password's tail would be taken for the host, and be printed as that
        raise InputError(f"The database URL has more than one @. {advice}")
    try:
        url = sql.make_url(text.strip())
    except (sql.exc.ArgumentError, ValueError):
        raise InputError(f"The database URL cannot be read. {advice}") from None
    return url.set(drivername="postgresql+psycopg") if url.drivername in ("postgres", "postgresql") else url
