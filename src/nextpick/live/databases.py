"""The two databases that can keep a journal, and how their SQL differs.

Rows go in and come out as one JSON text. A driver would otherwise give up the GIL for each row, and wait for it.
"""

import sqlite3
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar

from nextpick.errors import InputError, JournalError, require
from nextpick.options.locations import each_password, is_url
from nextpick.runtime.permissions import FILE_MODE, FOLDER_MODE

_WAIT_SECONDS = 10  # for another writer, or for a server
_FILE = "journal.sqlite"


class Connection:
    """One connection, which threads take turns with. It is opened when first needed, and anew after a failure."""

    def __init__(self, database: "Database") -> None:
        self._database = database
        self._lock = threading.RLock()
        self._open: Any = None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Holds the journal's one lock for writing, so that positions are committed in their order."""
        with self._lock:
            self.value(self._database.begin)
            try:
                yield
                self.run("COMMIT")
            except BaseException:
                self.close()  # which rolls back
                raise

    def run(self, statement: str, *values: object) -> Any:
        """Run a `statement` with a `?` for each of the `values`, and return the first value of its result, if any."""
        with self._lock:
            try:
                self._open = self._open or self._database.connect()
                cursor = self._open.execute(statement.replace("?", self._database.placeholder), values or ())
                rows = cursor.fetchall() if cursor.description else None
            except self._database.errors as error:
                self.close()
                raise JournalError(f"The journal {self._database.name} cannot be used: {error}") from None
        return rows[0][0] if rows else None

    def value(self, statement: str, *values: object) -> Any:
        """Like `run`, for a `statement` and its `values` that may be repeated: a server may have restarted since."""
        with self._lock:
            if self._open is not None and self._database.is_remote:
                with suppress(JournalError):
                    return self.run(statement, *values)
            return self.run(statement, *values)

    def close(self) -> None:
        """Until the next statement."""
        with self._lock:
            if self._open is not None:
                self._open.close()
            self._open = None


class Database(ABC):
    """Where a journal is kept.

    Attributes:
        name: What messages call it. It shows no password.
        errors: What its driver raises.
        is_remote: Whether a statement may wait for a network.
        placeholder: What stands for a value in a statement.
        begin: Starts a transaction that no other writer runs beside.
        position: The definition of a column that numbers the rows, and never uses a number twice.
        skipping: What makes that column's next number greater than a `{position}`.
        tidying: What frees the room of deleted rows, and leaves no copy of them.
    """

    name: str
    errors: tuple[type[Exception], ...]
    is_remote: ClassVar[bool]
    placeholder: ClassVar[str]
    begin: ClassVar[str]
    position: ClassVar[str]
    skipping: ClassVar[tuple[str, ...]]
    tidying: ClassVar[tuple[str, ...]]

    def exists(self) -> bool:
        """Whether there is such a database. A server says so when it is asked to connect."""
        return True

    @abstractmethod
    def connect(self) -> Any:
        """A new connection of its driver, on which each statement commits unless a transaction was begun."""

    @abstractmethod
    def from_json(self, types: Sequence[str]) -> str:
        """A SELECT of the rows in one value, a JSON array of arrays, in their order and as columns of these `types`."""

    @abstractmethod
    def as_json(self, columns: str, rows: str) -> str:
        """A SELECT of one JSON text: an array of the `columns` for each result of the query `rows`, in any order."""


class Sqlite(Database):
    """A file in a `folder`, for the processes of one machine."""

    errors = (sqlite3.Error, OSError)
    is_remote = False
    placeholder = "?"
    begin = "BEGIN IMMEDIATE"
    position = "INTEGER PRIMARY KEY AUTOINCREMENT"
    skipping = (
        "INSERT INTO nextpick_events (position) VALUES ({position}) ON CONFLICT DO NOTHING",
        "DELETE FROM nextpick_events WHERE position = {position} AND key IS NULL",
    )
    tidying = ("PRAGMA temp_store = FILE", "VACUUM", "PRAGMA temp_store = MEMORY", "PRAGMA wal_checkpoint(TRUNCATE)")
    _SETTINGS = (
        "page_size = 1024",  # a row changes a page of each index, which is written whole
        "journal_mode = WAL",
        "synchronous = FULL",
        "fullfsync = ON",  # a Mac's plain fsync stops at the drive's cache
        "secure_delete = ON",
        "temp_store = MEMORY",  # or an insertion would first copy each page that it changes to a temporary file
        "cache_size = -65536",
        "wal_autocheckpoint = 65536",
        "journal_size_limit = 100000000",
    )

    def __init__(self, folder: Path) -> None:
        self.name = str(folder)
        self._file = folder / _FILE

    def exists(self) -> bool:
        """See the base."""
        return self._file.exists()

    def connect(self) -> sqlite3.Connection:
        """The folder and the file are made if they are missing, closed to others."""
        if not self.exists():  # closing a file that this process has open would drop SQLite's locks on it
            self._file.parent.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
            self._file.touch(FILE_MODE)
        connection = sqlite3.connect(self._file, _WAIT_SECONDS, isolation_level=None, check_same_thread=False)
        for setting in self._SETTINGS:
            connection.execute(f"PRAGMA {setting}")
        return connection

    def from_json(self, types: Sequence[str]) -> str:
        """Its columns take any type."""
        columns = ", ".join(f"json_extract(value, '$[{at}]')" for at in range(len(types)))
        return f"SELECT {columns} FROM json_each(?) WHERE true"  # or ON CONFLICT would parse as a join's

    def as_json(self, columns: str, rows: str) -> str:
        """See the base."""
        return f"SELECT json_group_array(json_array({columns})) FROM ({rows})"


class Postgres(Database):
    """Tables in the PostgreSQL database at a `url`, for several machines."""

    is_remote = True
    placeholder = "%s"
    begin = (
        "BEGIN ISOLATION LEVEL READ COMMITTED; "  # at a higher one, it would not see the writer that it waited for
        "SET LOCAL synchronous_commit = on; "
        "SELECT pg_advisory_xact_lock(hashtext('nextpick_events'))"
    )
    position = "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"
    skipping = (
        "SELECT setval(name, greatest({position}, nextval(name))) "
        "FROM pg_get_serial_sequence('nextpick_events', 'position') AS name",
    )
    tidying = ("VACUUM nextpick_events",)
    _SETTINGS = (
        f"lock_timeout = '{_WAIT_SECONDS}s'",
        f"idle_in_transaction_session_timeout = '{_WAIT_SECONDS}s'",  # or a machine that hangs would keep the lock
        "enable_seqscan = off",  # a plan that was made for an empty journal would go on reading all of a full one
        "jit = off",  # which the planner's penalty for the small tables' scans would start
    )

    def __init__(self, url: str) -> None:
        self._driver = require("psycopg", "database")
        self._url = url
        self.name = each_password(url, lambda _: "***")
        self.errors = (self._driver.OperationalError, self._driver.DatabaseError, self._driver.InterfaceError)
        try:
            self._driver.conninfo.conninfo_to_dict(url)
        except self._driver.Error:  # its message quotes the URL
            raise InputError(f"--journal {self.name} is no URL that PostgreSQL's client can read.") from None

    def connect(self) -> Any:
        """No wait is without end."""
        waits = {
            "connect_timeout": _WAIT_SECONDS,
            "tcp_user_timeout": 1000 * _WAIT_SECONDS,
            "keepalives_idle": _WAIT_SECONDS // 2,  # for a server that took a statement and then went silent
            "keepalives_interval": 1,
        }
        connection = self._driver.connect(self._url, autocommit=True, client_encoding="utf8", **waits)
        for setting in self._SETTINGS:
            connection.execute(f"SET {setting}")
        return connection

    def from_json(self, types: Sequence[str]) -> str:
        """See the base."""
        columns = ", ".join(f"(value->>{at})::{kind}" for at, kind in enumerate(types))
        return f"SELECT {columns} FROM jsonb_array_elements(?::jsonb) WITH ORDINALITY ORDER BY ordinality"

    def as_json(self, columns: str, rows: str) -> str:
        """See the base."""
        return f"SELECT coalesce(json_agg(json_build_array({columns})), '[]')::text FROM ({rows}) AS found"


def database_at(where: str | Path) -> Database:
    """The one that `--journal` names: a folder, or a PostgreSQL URL."""
    if not is_url(where):
        return Sqlite(Path(where).expanduser())
    scheme, _, rest = str(where).strip().partition("://")
    if scheme.partition("+")[0] not in ("postgres", "postgresql"):
        raise InputError(f"--journal must be a folder or a postgresql:// URL, not one of {scheme}://.")
    return Postgres(f"postgresql://{rest}")
