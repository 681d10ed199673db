"""The table that lists are written to, in each database's own terms."""

import secrets
import zlib
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import polars as pl
import sqlalchemy as sql

from nextpick.errors import InputError
from nextpick.io.databases.read_only import MYSQL
from nextpick.runtime.progress import logger
from nextpick.signals.common.reason import COLUMNS

_MARK = "nextpick_lists"  # starts the name of a constraint, by which a table is known to be ours
_LIST_COLUMNS = {"user", "item", "rank", "score", "event", "reason", *COLUMNS}
_KEY = ("user", "event", "rank")  # also stops two writers from mixing their lists
_KEY_LENGTHS = {"user": 512, "event": 191}  # where a key cannot be TEXT; MySQL's holds 3,072 bytes, 4 a character
_TEXT_KEYS = ("postgresql", "sqlite", "duckdb")
_FILES = ("sqlite", "duckdb")  # they have no grants, and cannot alter a key
_BATCH_ROWS = 50_000


def replace_lists(connection: sql.Connection, name: str, columns: pl.Schema, frames: Iterable[pl.DataFrame]) -> int:
    """Put these lists in the place of any that the table holds, and return their rows.

    The table is emptied, and altered if its columns must change, which keeps its grants, indexes and views.

    Args:
        connection: Inside the caller's transaction.
        name: The table's name.
        columns: The names and types of the lists' columns.
        frames: The lists, a piece at a time.
    """
    if not {"user", "item", "rank"} <= set(columns) <= _LIST_COLUMNS:
        raise InputError(f"Only lists from `recommend` can be written to a database, not {', '.join(columns)}.")
    schema, _, table = name.rpartition(".")
    if not table.strip():
        raise InputError(f"--table is {name!r}. Write it like lists, or shop.lists with a schema.")
    is_mysql = connection.dialect.name in MYSQL
    if is_mysql:  # or an id that is too long could be cut short in silence
        connection.exec_driver_sql("SET SESSION sql_mode = CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES')")
    target = _definition(connection, schema, table, columns)
    stored = _stored_columns(connection, target)
    fits = stored == _families(connection.dialect, target)
    is_remade = stored is not None and not fits and (is_mysql or connection.dialect.name in _FILES)
    if is_remade:
        logger.warning("The columns of %s change, so it is made anew. Add any indexes of your own again.", name)
    if is_mysql and not fits:
        return _fill_and_swap(connection, target, columns, frames, exists=stored is not None)
    if stored is None:
        target.create(connection)
        return _fill(connection, target, frames)
    connection.execute(target.delete())  # also before a DROP, since SQLite's driver starts its transaction only here
    if is_remade:
        target.drop(connection)
        target.create(connection)
    elif not fits:
        _alter(connection, target, stored)
    return _fill(connection, target, frames)


def _alter(connection: sql.Connection, target: sql.Table, stored: dict[str, str]) -> None:
    """Give an empty table that has the `stored` columns those of the `target`."""
    dialect = connection.dialect
    quoted = dialect.identifier_preparer.quote_identifier
    wanted = _families(dialect, target)
    changes = [f"DROP COLUMN {quoted(name)}" for name in stored if name not in wanted]
    for column in target.columns:
        definition = sql.schema.CreateColumn(column).compile(dialect=dialect)
        if column.name not in stored:
            changes.append(f"ADD {definition}")
        elif stored[column.name] == wanted[column.name]:
            continue
        elif dialect.name == "postgresql":
            changes.append(f"ALTER COLUMN {quoted(column.name)} TYPE {column.type.compile(dialect)} USING NULL")
        else:
            changes += [f"DROP COLUMN {quoted(column.name)}", f"ADD {definition}"]
    if any(stored.get(name) != wanted.get(name) for name in _KEY):
        if old_key := sql.inspect(connection).get_pk_constraint(target.name, target.schema)["name"]:
            changes.insert(0, f"DROP CONSTRAINT {quoted(old_key)}")
        changes.append(f"ADD PRIMARY KEY ({', '.join(quoted(column.name) for column in target.primary_key)})")
    for change in changes:
        # The dialect has doubled each percent sign in a name, as its driver wants.
        connection.exec_driver_sql(f"ALTER TABLE {dialect.identifier_preparer.format_table(target)} {change}")


def _definition(connection: sql.Connection, schema: str | None, table: str, columns: pl.Schema) -> sql.Table:
    dialect = connection.dialect
    fields = [
        sql.Column(name, _column_type(dialect, name, kind), primary_key=name in _KEY, autoincrement=False, quote=True)
        for name, kind in columns.items()
    ]
    return sql.Table(
        table,
        sql.MetaData(),
        *fields,
        _mark(dialect),
        schema=schema or None,
        quote=True,
        quote_schema=True,
        **_table_options(dialect),
    )


def _column_type(dialect: sql.Dialect, name: str, kind: pl.DataType) -> sql.types.TypeEngine[Any]:
    if kind.is_integer():
        return sql.BigInteger()
    if kind.is_float():
        return sql.Double()
    if name in _KEY and dialect.name not in _TEXT_KEYS:
        return sql.Unicode(_KEY_LENGTHS[name])
    return sql.UnicodeText()


def _mark(dialect: sql.Dialect) -> sql.CheckConstraint:
    check = sql.column(sql.quoted_name("rank", quote=True)) >= 1
    if dialect.name == "duckdb":  # which forgets a constraint's name, and keeps its text
        return sql.CheckConstraint(check & (sql.literal(_MARK) != ""))
    if dialect.name in _TEXT_KEYS:
        return sql.CheckConstraint(check, name=_MARK)
    return sql.CheckConstraint(check, name=f"{_MARK}_{secrets.token_hex(4)}")  # two tables cannot share a name there


def _table_options(dialect: sql.Dialect) -> dict[str, Any]:
    """By default MySQL takes ids that differ in case, accents or trailing spaces for one."""
    if dialect.name not in MYSQL:
        return {}
    collation = "utf8mb4_nopad_bin" if getattr(dialect, "is_mariadb", False) else "utf8mb4_0900_bin"
    options = {"engine": "InnoDB", "charset": "utf8mb4", "collate": collation}
    return {f"{dialect.name}_{option}": value for option, value in options.items()}


def _stored_columns(connection: sql.Connection, target: sql.Table) -> dict[str, str] | None:
    """Each column's family of types, or None if there is no such table. A table that is not ours is an error."""
    describe = _describe_on_duckdb if connection.dialect.name == "duckdb" else _describe
    columns, marks = describe(connection, target)
    if not columns:
        return None
    if not any(_MARK in mark.lower() for mark in marks) or not columns.keys() <= _LIST_COLUMNS:
        raise InputError(
            f"The table {target.fullname!r} exists and holds more than nextpick's lists, so it is left as it is. "
            "Name another with --table."
        )
    return columns


def _describe(connection: sql.Connection, target: sql.Table) -> tuple[dict[str, str], list[str]]:
    inspector = sql.inspect(connection)
    if not inspector.has_table(target.name, target.schema):
        return {}, []
    described = inspector.get_columns(target.name, target.schema)
    columns = {column["name"]: _family(connection.dialect, column["type"]) for column in described}
    checks = []
    with suppress(NotImplementedError):  # then no table is known to be ours
        checks = inspector.get_check_constraints(target.name, target.schema)
    return columns, [check["name"] or "" for check in checks]


def _describe_on_duckdb(connection: sql.Connection, target: sql.Table) -> tuple[dict[str, str], list[str]]:
    """From its own catalogue, since its dialects reflect as if it were PostgreSQL. Names have no case there."""
    names = {"name": str(target.name), "schema": target.schema and str(target.schema)}

    def select(what: str) -> list[Any]:
        query = sql.text(
            f"SELECT {what} WHERE database_name = current_database() AND lower(table_name) = lower(:name) "
            "AND lower(schema_name) = lower(coalesce(:schema, current_schema()))"
        )
        return list(connection.execute(query, names))

    families = {"BIGINT": "integer", "DOUBLE": "float", "VARCHAR": "text"}
    columns = {name: families.get(kind, kind) for name, kind in select("column_name, data_type FROM duckdb_columns()")}
    return columns, [text for (text,) in select("constraint_text FROM duckdb_constraints()")]


def _families(dialect: sql.Dialect, table: sql.Table) -> dict[str, str]:
    return {column.name: _family(dialect, column.type) for column in table.columns}


def _family(dialect: sql.Dialect, kind: sql.types.TypeEngine[Any]) -> str:
    if isinstance(kind, sql.Integer):
        return "integer"
    if isinstance(kind, sql.Float):
        return "float"
    if dialect.name == "mssql" and not isinstance(kind, sql.Unicode | sql.UnicodeText):
        return str(kind)  # its VARCHAR turns all that its code page lacks into question marks
    return "text" if isinstance(kind, sql.String) else str(kind)


def _fill(connection: sql.Connection, target: sql.Table, frames: Iterable[pl.DataFrame]) -> int:
    rows = 0
    for frame in frames:
        if connection.dialect.name == "duckdb":
            _insert_on_duckdb(connection, target, frame)
        else:
            for batch in frame.iter_slices(_BATCH_ROWS):
                connection.execute(target.insert(), batch.to_dicts())
        rows += len(frame)
    return rows


def _insert_on_duckdb(connection: sql.Connection, target: sql.Table, frame: pl.DataFrame) -> None:
    """Whole, since it takes rows one at a time very slowly."""
    driver: Any = connection.connection.driver_connection
    driver.register("nextpick_batch", frame.to_arrow())
    batch = sql.table("nextpick_batch", *(sql.column(sql.quoted_name(name, quote=True)) for name in frame.columns))
    connection.execute(target.insert().from_select(frame.columns, batch.select()))


def _fill_and_swap(
    connection: sql.Connection, target: sql.Table, columns: pl.Schema, frames: Iterable[pl.DataFrame], exists: bool
) -> int:
    """MySQL commits each CREATE and DROP at once, so the new table is filled under another name.

    Its grants go by a table's name, so they pass to the new one.
    """
    tag = f"{zlib.crc32(target.name.encode()):08x}"
    new = _definition(connection, target.schema, f"nextpick_new_{tag}", columns)
    old = _definition(connection, target.schema, f"nextpick_old_{tag}", columns)

    def drop_both() -> None:
        for table in (new, old):
            connection.execute(sql.schema.DropTable(table, if_exists=True))

    drop_both()  # what a killed run left
    try:
        new.create(connection)
        rows = _fill(connection, new, frames)
        moves = [(target, old), (new, target)] if exists else [(new, target)]
        name_of = connection.dialect.identifier_preparer.format_table
        renames = ", ".join(f"{name_of(before)} TO {name_of(after)}" for before, after in moves)
        connection.exec_driver_sql(f"RENAME TABLE {renames}")  # one step, so readers always find a table
    except BaseException:
        with suppress(sql.exc.SQLAlchemyError):  # the connection may be what failed
            drop_both()
        raise
    drop_both()
    return rows
