"""An ordered, durable list of events, outside any model's folder. A model records how much of it it holds."""

import secrets
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from typing import Any

import polars as pl
from pydantic_core import from_json, to_json

from nextpick.data.erasure import Erased
from nextpick.data.impressions import MOST_SEEN
from nextpick.errors import JournalError, ModelError
from nextpick.live.databases import Connection, database_at
from nextpick.live.records import EVENT, IMPRESSION, SIGN_IN, Record
from nextpick.model import store
from nextpick.model.manifests import read_manifest, read_previous

FORMAT = "1"
MOST_EVENTS = 1000  # of one user, by a query
MOST_VISITORS = 10  # of one customer
_CHUNK = 20_000  # rows
_HOLD_SECONDS = 14 * 24 * 3600  # after which a model that nothing has served or updated holds back no trimming
_COUNTED_MODELS = 200
_ERASED_VISITORS = "erased visitors"

_COLUMNS = {
    "key": "BIGINT",
    "kind": "SMALLINT",
    "user_id": "TEXT",
    "item": "TEXT",
    "time": "BIGINT",
    "event": "TEXT",
    "place": "INTEGER",
    "details": "TEXT",
    "visitor": "TEXT",
    "model_id": "TEXT",
    "user_hash": "BIGINT",  # a write changes a page of each index for each row, so they are kept narrow
}
_READ = ", ".join(["position", *list(_COLUMNS)[1:-1]])
_IS_USER = "user_hash = ? AND user_id = ?"
_TABLES = (
    "CREATE TABLE IF NOT EXISTS nextpick_events (position {position}, {columns}, UNIQUE (key))",
    "CREATE INDEX IF NOT EXISTS nextpick_by_user ON nextpick_events (user_hash, kind, position)",
    "CREATE INDEX IF NOT EXISTS nextpick_by_visitor ON nextpick_events (visitor) WHERE visitor IS NOT NULL",
    "CREATE TABLE IF NOT EXISTS nextpick_facts (name TEXT PRIMARY KEY, value TEXT)",
    "CREATE TABLE IF NOT EXISTS nextpick_holds (name TEXT PRIMARY KEY, position BIGINT, renewed BIGINT)",
    "CREATE TABLE IF NOT EXISTS nextpick_answers "
    "(model_id TEXT, event TEXT, events BIGINT, latest BIGINT, PRIMARY KEY (model_id, event))",
)
_COUNT_ANSWERS = """
    INSERT INTO nextpick_answers
    SELECT model_id, coalesce(event, ''), count(*), max(position) FROM nextpick_events
    WHERE position > ? AND model_id IS NOT NULL GROUP BY 1, 2
    ON CONFLICT (model_id, event)
    DO UPDATE SET events = nextpick_answers.events + excluded.events, latest = excluded.latest
"""
_OF_USER = " UNION ALL ".join(
    f"SELECT * FROM (SELECT * FROM nextpick_events WHERE {_IS_USER} AND kind = {kind} "
    f"AND position > ? AND position <= ? ORDER BY position DESC LIMIT {most}) AS kind_{kind}"
    for kind, most in ((EVENT, MOST_EVENTS), (IMPRESSION, MOST_SEEN), (SIGN_IN, MOST_VISITORS))
)


class Journal:
    """The journal at `where`: a folder or a PostgreSQL URL. It is made if it is missing, unless it `must_exist`.

    Attributes:
        database: What keeps it.
        id: Tells it from any other, wherever it is moved.
    """

    def __init__(self, where: str | Path, must_exist: bool = False) -> None:
        self.database = database = database_at(where)
        if must_exist and not database.exists():
            raise JournalError(f"There is no journal at {database.name}. `nextpick serve --journal` makes one.")
        self._writer = Connection(database)
        self._reader = Connection(database)  # apart, so that no list waits for a disk
        columns = ", ".join(f"{name} {kind}" for name, kind in _COLUMNS.items())
        with self._writer.transaction():
            for statement in _TABLES:
                self._writer.run(statement.format(position=database.position, columns=columns))
            for fact in (("id", secrets.token_hex(8)), ("format", FORMAT), ("trimmed", "0")):
                self._writer.run("INSERT INTO nextpick_facts VALUES (?, ?) ON CONFLICT DO NOTHING", *fact)
        if self._fact("format") != FORMAT:
            raise JournalError(f"The journal {database.name} was written by a later nextpick. Upgrade this one.")
        self.id = self._fact("id")

    def append(self, records: Sequence[Record]) -> set[int]:
        """Add those `records` whose keys are new, all or none, and return those keys once they are durable."""
        writer = self._writer
        source = self.database.from_json(list(_COLUMNS.values()))
        insertion = f"INSERT INTO nextpick_events ({', '.join(_COLUMNS)}) {source} ON CONFLICT DO NOTHING"
        rows = to_json([(*record, _hash_of(record.user)) for record in records]).decode()
        with writer.transaction():
            end = writer.run("SELECT coalesce(max(position), 0) FROM nextpick_events")
            writer.run(insertion, rows)
            writer.run(_COUNT_ANSWERS, end)
            added = writer.run(self.database.as_json("key", "SELECT key FROM nextpick_events WHERE position > ?"), end)
        return {key for (key,) in from_json(added)}

    def after(self, position: int) -> Iterator[list[Record]]:
        """The records after a `position`, in order, some thousands at a time."""
        following = f"SELECT * FROM nextpick_events WHERE position > ? ORDER BY position LIMIT {_CHUNK}"
        while records := self._records(following, position):
            yield records
            if len(records) < _CHUNK:
                return
            position = records[-1].key

    def of_user(self, user: str, after: int, until: int) -> list[Record]:
        """A `user`'s latest records of each kind, in order, among those `after` one position and `until` another."""
        return self._records(_OF_USER, *(_hash_of(user), user, after, until) * 3)

    def customers_of(self, visitor: str, until: int) -> set[str]:
        """Two at most of the users who had signed in as a `visitor` `until` a position."""
        sign_ins = "SELECT user_id FROM nextpick_events WHERE visitor = ? AND position <= ? LIMIT 2"
        return {user for (user,) in self._rows("user_id", sign_ins, visitor, until)}

    def answers(self) -> list[tuple[str, str, int]]:
        """How many events of each name have answered the lists of each `model_id`, for the latest models."""
        latest = f"SELECT * FROM nextpick_answers ORDER BY latest DESC LIMIT {_COUNTED_MODELS}"
        return sorted(map(tuple, self._rows("model_id, event, events", latest)))

    @property
    def trimmed(self) -> int:
        """The position up to which its records are gone."""
        return int(self._fact("trimmed"))

    @property
    def erased_visitors(self) -> Erased:
        """Those who had signed in as a user whom it has erased. A model may not have seen those sign-ins."""
        return Erased(frozenset((self._fact(_ERASED_VISITORS) or "").split()))

    def hold(self, folder: str | Path) -> None:
        """Keep the records that the model in a `folder` lacks, or that the one before it does, for a rollback."""
        folder = store.resolved(folder)
        manifests = [read_manifest(folder)]
        with suppress(ModelError):  # then nothing can be rolled back to
            manifests += filter(None, [read_previous(folder)])
        positions = [manifest.get("journals", {}).get(self.id, 0) for manifest in manifests]
        holding = (
            "INSERT INTO nextpick_holds VALUES (?, ?, ?) "
            "ON CONFLICT (name) DO UPDATE SET position = excluded.position, renewed = excluded.renewed"
        )
        with self._writer.transaction():
            self._writer.run(holding, str(folder), min(positions), int(time.time()))
            # A journal that came back from a backup would give new records positions that the model takes for read.
            for statement in self.database.skipping if max(positions) else ():
                self._writer.run(statement.format(position=int(max(positions))))

    def trim(self) -> int:
        """Remove the records that no model `hold`s, and return how many there were."""
        writer = self._writer
        with writer.transaction():
            writer.run("DELETE FROM nextpick_holds WHERE renewed < ?", int(time.time()) - _HOLD_SECONDS)
            end = writer.run("SELECT coalesce(min(position), 0) FROM nextpick_holds")
            count = writer.run("SELECT count(*) FROM nextpick_events WHERE position <= ?", end)
            first = writer.run("SELECT coalesce(min(position), 0) FROM nextpick_events")
            self._set_fact("trimmed", str(max(end, self.trimmed)))
        for position in range(first, end + _CHUNK, _CHUNK) if count else ():  # so that no server waits for long
            with writer.transaction():
                writer.run("DELETE FROM nextpick_events WHERE position <= ?", min(position, end))
        return count

    def erase(self, erased: Erased) -> None:
        """Remove the records of `erased` users, and of the visitors who were only they."""
        if not erased:
            return
        found: set[str] = set()
        for records in self.after(0):
            users = pl.Series(list({record.user for record in records}), dtype=pl.String)
            found.update(users.filter(erased.covers(users)))
        for user in found:
            self._erase(user)
        for statement in self.database.tidying if found else ():
            self._writer.value(statement)

    def erase_once(self, erased: Erased) -> None:
        """`erase`, unless that was done for these very `erased` users. Since then, their events have been refused."""
        name = "erased " + blake2b(" ".join(sorted(erased.digests)).encode(), digest_size=8).hexdigest()
        if erased and self._fact(name) is None:
            self.erase(erased)
            with self._writer.transaction():
                self._set_fact(name, "")

    def close(self) -> None:
        """Its connections, until it is used again."""
        self._writer.close()
        self._reader.close()

    def _erase(self, user: str) -> None:
        sole_visitors = f"""
            SELECT visitor FROM nextpick_events AS mine WHERE {_IS_USER} AND visitor IS NOT NULL AND NOT EXISTS
            (SELECT 1 FROM nextpick_events WHERE visitor = mine.visitor AND user_id <> mine.user_id)
        """
        writer = self._writer
        with writer.transaction():
            found = writer.run(self.database.as_json("visitor", sole_visitors), _hash_of(user), user)
            visitors = [visitor for (visitor,) in from_json(found)]
            if visitors:
                erased = self.erased_visitors | Erased.of(pl.Series(visitors))
                self._set_fact(_ERASED_VISITORS, " ".join(erased.digests))
            for key in [*visitors, user]:
                writer.run(f"DELETE FROM nextpick_events WHERE {_IS_USER}", _hash_of(key), key)
            writer.run("DELETE FROM nextpick_events WHERE visitor = ?", user)

    def _records(self, query: str, *values: object) -> list[Record]:
        return list(map(Record._make, sorted(self._rows(_READ, query, *values))))

    def _rows(self, columns: str, query: str, *values: object) -> list[Any]:
        return from_json(self._reader.value(self.database.as_json(columns, query), *values))

    def _fact(self, name: str) -> Any:
        return self._reader.value("SELECT value FROM nextpick_facts WHERE name = ?", name)

    def _set_fact(self, name: str, value: str) -> None:
        upsert = "INSERT INTO nextpick_facts VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
        self._writer.run(upsert, name, value)


def _hash_of(user: str) -> int:
    """Users may share one."""
    return zlib.crc32(user.encode())
