"""Run a user's query so that it cannot write.

The database itself enforces this wherever it can, with a read-only connection that takes one statement. The text is
searched only for what such a connection lets through, and on databases that are not known to have one.
"""

import re
import sqlite3
from typing import TYPE_CHECKING, Any

from nextpick.errors import InputError

if TYPE_CHECKING:
    from sqlalchemy import Connection, CursorResult

MYSQL = ("mysql", "mariadb")

# No comment is skipped that one database would nest, or that MySQL would run.
_OPENING = re.compile(r"(?:[\s(\ufeff]|--[^\r\n]*|/\*(?!M?!)(?:(?!/\*|\*/).)*\*/)*+(\w*)", re.DOTALL)
_READING = ("select", "with", "values", "table", "from")

# A read-only transaction guards the tables, but not the server's files or another connection.
_SIDE_EFFECTS = {
    "postgresql": (
        r"\b(lo_export|dblink\w*|pg_file_\w+|pg_stat\w*_reset\w*|pg_\w*replication_slot\w*|pg_logical_\w+"
        r'|pg_terminate_backend|pg_cancel_backend|pg_promote)"?\s*\('
    ),
    "duckdb": r'\b(nextval|\w*checkpoint|enable_logging|enable_profiling|write_\w+|\w+_execute)"?\s*\(',
    **dict.fromkeys(MYSQL, r"into\b.*?(outfile|dumpfile)\b"),
}

# SQL Server needs no semicolon between statements, so each word that can start or make a write is looked for.
_WRITING = re.compile(
    r";|(?<![a-z_])(insert|update|upsert|delete|merge|into|create|alter|drop|truncate|rename|grant|revoke|deny|commit"
    r"|exec|execute|call|backup|restore|dbcc|kill|shutdown|reconfigure|enable|disable|writetext|updatetext|receive"
    r"|send|openquery|openrowset|opendatasource|nextval|next\s+value|add\s+signature)\b",
    re.IGNORECASE,
)
_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`""")
_UNSURE_QUOTING = re.compile(r"""[\\$#\[]|--|/[*/]|'''|\"\"\"|\bn?q'""", re.IGNORECASE)  # databases differ on these


def check_select(text: str) -> None:
    """Refuse a `text` that is plainly no SELECT."""
    opening = _OPENING.match(text)
    if opening is None or opening[1].lower() not in _READING:
        raise InputError("A query may only read. Give one statement that starts with SELECT or WITH.")


def check_query(text: str, backend: str) -> None:
    """Refuse a `text` that is plainly no SELECT, or would write in spite of a read-only connection.

    It needs no connection: `backend` names the kind of database.
    """
    check_select(text)
    if backend in _SIDE_EFFECTS:
        if found := re.search(_SIDE_EFFECTS[backend], text, re.IGNORECASE | re.DOTALL):
            raise InputError(f"A query may only read, and {found[1]} can write.")
    elif backend != "sqlite":
        _check_words(text, backend)


def run_read_only(connection: "Connection", text: str) -> "CursorResult[Any]":
    """The rows of a query whose `text` has passed `check_query`.

    A `connection` to a database in a file must have been opened read-only.
    """
    backend = connection.engine.url.get_backend_name()
    driver: Any = connection.connection.driver_connection
    if backend == "postgresql":
        # psycopg streams through a cursor, whose declaration the server takes as exactly one SELECT.
        connection.execution_options(postgresql_readonly=True)
    elif backend == "sqlite":
        driver.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # VACUUM INTO attaches its file too
    elif backend in MYSQL:
        connection.exec_driver_sql("SET SESSION TRANSACTION READ ONLY")
        connection.exec_driver_sql("START TRANSACTION READ ONLY")
        _check_one_statement_on_mysql(connection, text)
    elif backend == "duckdb":
        _check_one_select_on_duckdb(driver, text)
    return connection.execution_options(stream_results=True, no_parameters=True).exec_driver_sql(text)


def _check_words(text: str, backend: str) -> None:
    searched = text if _UNSURE_QUOTING.search(text) else _QUOTED.sub(" ", text)
    if found := _WRITING.search(searched.rstrip().removesuffix(";")):
        raise InputError(
            f"A query may only read. nextpick cannot open {backend} read-only, so it refuses any query with "
            f"{found[0]!r} in it. If this one only reads, make it a view and select from that."
        )


def _check_one_statement_on_mysql(connection: "Connection", text: str) -> None:
    """Some drivers send several statements at once, but the server prepares only one."""
    import sqlalchemy as sql

    connection.execute(sql.text("SET @nextpick_query = :query"), {"query": text})
    connection.exec_driver_sql("PREPARE nextpick_query FROM @nextpick_query")


def _check_one_select_on_duckdb(driver: Any, text: str) -> None:
    """Even a read-only DuckDB runs COPY TO and EXPORT, so its parser is asked what the text is."""
    import duckdb

    try:
        kinds = [statement.type for statement in driver.extract_statements(text)]
    except duckdb.Error as error:
        reason = str(error).partition("\n")[0]
        raise InputError(f"The duckdb database reported: {reason}") from None
    if kinds != [duckdb.StatementType.SELECT]:
        raise InputError("A query may only read. Give one SELECT, and no other statement.")
